"""What the fit knows of each event."""

from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.jagged import Jagged
from topstat.events.selection import jet_column
from topstat.events.table import Events
from topstat.top.reconstruction.assignments import JETS
from topstat.top.reconstruction.settings import FitSettings

_MUON = 13


class Measurements(NamedTuple):
    """Four-momenta are (E, px, py, pz). A precision is (pT/σ)², or 1/σ² if unclustered."""

    lepton: Floats
    lepton_precision: Floats
    # Each of the leading jets, corrected as a b jet and as a light jet.
    b_jets: Floats
    b_precision: Floats
    light_jets: Floats
    light_precision: Floats
    # The x and y of the transverse momentum of everything else.
    unclustered: Floats
    unclustered_precision: Floats


def measure(events: Events, settings: FitSettings) -> Measurements:
    """The fit's inputs, for events that have at least four jets in falling order of pT."""
    pt, eta, phi, mass = (
        leading_jets(jet_column(events, f"jet_{name}")).astype(np.float64)
        for name in ("pt", "eta", "phi", "mass")
    )
    jets = _four_momenta(pt, eta, phi, mass)
    b_factor = settings.b_jet_correction.factor(pt)
    light_factor = settings.light_jet_correction.factor(pt)
    b_pt, light_pt = b_factor * pt, light_factor * pt

    lepton_pt, lepton_eta, lepton_phi, met, met_phi = map(
        events.numbers, ("lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi")
    )
    lepton = _four_momenta(lepton_pt, lepton_eta, lepton_phi, np.zeros(1))
    lepton_variance = np.where(
        "lepton_flavour" in events and np.abs(events.numbers("lepton_flavour")) == _MUON,
        settings.muon_resolution.variance(lepton_pt),
        settings.electron_resolution.variance(lepton_pt),
    )
    missing = np.column_stack([met * np.cos(met_phi), met * np.sin(met_phi)])
    return Measurements(
        lepton=lepton,
        lepton_precision=lepton_pt**2 / lepton_variance,
        b_jets=jets * b_factor[..., None],
        b_precision=b_pt**2 / settings.b_jet_resolution.variance(b_pt),
        light_jets=jets * light_factor[..., None],
        light_precision=light_pt**2 / settings.light_jet_resolution.variance(light_pt),
        unclustered=-(missing + lepton[:, 1:3] + jets[..., 1:3].sum(axis=1)),
        unclustered_precision=1 / _unclustered_variance(events, settings),
    )


def leading_jets(column: Jagged) -> np.ndarray:
    """A per-jet column's first four values in each event."""
    return column.values[column.offsets[:-1, None] + np.arange(JETS)]


def _unclustered_variance(events: Events, settings: FitSettings) -> Floats:
    """Further jets count as unclustered energy, and share their variance between x and y."""
    pt = jet_column(events, "jet_pt")
    further = pt.keep(pt.positions >= JETS)
    variance = further.with_values(settings.light_jet_resolution.variance(further.values)).sum()
    return settings.unclustered_resolution**2 + variance / 2


def _four_momenta(pt: Floats, eta: Floats, phi: Floats, mass: Floats) -> Floats:
    pz = pt * np.sinh(eta)
    energy = np.sqrt(pt**2 + pz**2 + mass**2)
    return np.stack([energy, pt * np.cos(phi), pt * np.sin(phi), pz], axis=-1)
