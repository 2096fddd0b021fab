"""Kinematic variables of a lepton + jets event that hardly depend on the top mass."""

from collections.abc import Callable, Iterable

import numpy as np

from topstat.arrays import Floats
from topstat.errors import InputError, located
from topstat.events.jagged import Jagged
from topstat.events.selection import jet_column, pick_jets
from topstat.events.table import Events

_W_MASS = 80.4
_LEADING_JETS = 4


def aplanarity(events: Events) -> Floats:
    """3/2 of the smallest eigenvalue of Σ pᵢpⱼ / Σ p², over the jets and the leptonic W."""
    pt, eta, phi = _jets(events)
    jets = _momenta(pt.values, eta.values, phi.values)
    w_boson = _lepton(events) + _neutrino(events)
    tensor = np.array(
        [
            [pt.with_values(jets[i] * jets[j]).sum() + w_boson[i] * w_boson[j] for i in range(3)]
            for j in range(3)
        ]
    )
    eigenvalues = np.linalg.eigvalsh(tensor.T)
    return 1.5 * np.maximum(eigenvalues[:, 0], 0) / eigenvalues.sum(axis=1)


def ht2_over_hz(events: Events) -> Floats:
    """The jets' ET without the leading one, over Σ|pz| of the lepton, neutrino and jets."""
    pt, eta, _ = _jets(events)
    along = pt.with_values(np.abs(pt.values * np.sinh(eta.values))).sum()
    along += np.abs(_lepton(events)[2]) + np.abs(_neutrino(events)[2])
    return (pt.sum() - pt.at(0)) / along


def jet_separation(events: Events) -> Floats:
    """ΔR × ET/(lepton ET + missing ET), for the closest two of the four leading jets.

    ET is that of the softer one.
    """
    pt, eta, phi = (np.array([each.at(i) for i in range(_LEADING_JETS)]) for each in _jets(events))
    harder, softer = np.triu_indices(_LEADING_JETS, 1)
    turn = (phi[harder] - phi[softer] + np.pi) % (2 * np.pi) - np.pi
    distances = np.hypot(eta[harder] - eta[softer], turn)
    closest, rows = np.nanargmin(distances, axis=0), np.arange(len(events))
    leptonic = events.numbers("lepton_pt") + events.numbers("met")
    return distances[closest, rows] * pt[softer[closest], rows] / leptonic


VARIABLES: dict[str, Callable[[Events], Floats]] = {
    variable.__name__: variable for variable in (aplanarity, ht2_over_hz, jet_separation)
}
MASS_BLIND = ("met", *VARIABLES)


def with_variables(events: Events, names: Iterable[str]) -> Events:
    """The events with a column for each named variable that they lack. Other names are ignored."""
    for name in names:
        if name in VARIABLES and name not in events:
            with located(f"the variable {name}"):
                events = events.with_columns({name: VARIABLES[name](events)})
    return events


def _jets(events: Events) -> list[Jagged]:
    names = ["jet_pt", "jet_eta", "jet_phi"]
    ordered = pick_jets(events.keep_columns(names))
    columns = [jet_column(ordered, name) for name in names]
    if few := np.count_nonzero(columns[0].counts < 2):
        raise InputError(f"it needs two jets, and {few} events have fewer; cut them first")
    return [column.with_values(column.values.astype(np.float64)) for column in columns]


def _momenta(pt: Floats, eta: Floats, phi: Floats) -> Floats:
    return pt * np.array([np.cos(phi), np.sin(phi), np.sinh(eta)])


def _lepton(events: Events) -> Floats:
    return _momenta(*(events.numbers(f"lepton_{name}") for name in ("pt", "eta", "phi")))


def _neutrino(events: Events) -> Floats:
    """The missing ET, with the smaller |pz| that makes a W; if none does, the roots' real part.

    With μ = MW²/2 + pTℓ·pTν, pz = [μ pzℓ ± Eℓ √(μ² − |pTℓ|²|pTν|²)] / |pTℓ|².
    """
    pt, eta, phi, met, met_phi = map(
        events.numbers, ("lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi")
    )
    mu = _W_MASS**2 / 2 + pt * met * np.cos(phi - met_phi)
    gap = np.cosh(eta) * np.sqrt(np.maximum(mu**2 - (pt * met) ** 2, 0))
    centre = mu * np.sinh(eta)
    pz = (centre - np.copysign(gap, centre)) / pt
    return np.array([met * np.cos(met_phi), met * np.sin(met_phi), pz])
