"""From generated collisions to stored events."""

from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat.events.table import Events
from topstat.top.simulation import clustering, jets, leptons
from topstat.top.simulation.collisions import (
    ELECTRON,
    MUON,
    NEUTRINOS,
    GeneratedEvents,
    flat,
    per_event,
)
from topstat.top.simulation.response import Calorimeter, Detector, Stored
from topstat.top.simulation.selections import FOUR_JETS, Selection
from topstat.top.simulation.tagged_jets import tagged_jets

# `jet_parton` of a jet that matches a parton in an event without top quarks.
QCD_PARTON = 5
_PARTONS_RESOLVED = 4


@dataclass(frozen=True)
class _Measured:
    """The collisions that passed."""

    rows: Ints
    weights: Floats
    leptons: ak.Array
    jets: ak.Array
    missing: Floats
    # The visible particles, less the isolated leptons.
    particles: ak.Array


def detect(
    collisions: GeneratedEvents,
    detector: Detector,
    random: np.random.Generator,
    *,
    selection: Selection = FOUR_JETS,
    fake_lepton: bool = False,
) -> Events | None:
    """Measure the collisions, and keep those that pass the storage thresholds, if any do.

    With `fake_lepton` one jet of each event is taken for a lepton.
    """
    if (found := _measure(collisions, detector, random, selection, fake_lepton)) is None:
        return None
    labels = {"event_id": collisions.identifiers[found.rows], "weight": found.weights}
    if selection.tagger == "tracks":
        return tagged_jets(Events(labels), found.jets, found.particles, random)
    if selection.tagger == "muon":
        muon_pt = jets.tagging_muons(found.jets, found.particles, detector.leptons, random)
        width = jets.widths(found.jets, found.particles, detector.jets.radius)
        details = {"jet_btag": (muon_pt > 0) * 1, "jet_muon_pt": muon_pt, "jet_width": width}
    else:
        details = _tags(found.jets, detector, random)
        if collisions.heavy_hadrons is None:
            details |= _partons(found, collisions, detector, fake_lepton)
    return Events(
        {
            **labels,
            **{name: values[found.rows] for name, values in collisions.truth.items()},
            **_lepton_columns(found.leptons, selection),
            "met": np.hypot(*found.missing),
            "met_phi": np.arctan2(found.missing[1], found.missing[0]),
            **{f"jet_{name}": found.jets[name] for name in ("pt", "eta", "phi", "mass", "flavour")},
            **details,
        }
    )


def _measure(
    collisions: GeneratedEvents,
    detector: Detector,
    random: np.random.Generator,
    selection: Selection,
    fake_lepton: bool,
) -> _Measured | None:
    has_leptons = leptons.has_electron_and_muon if selection.emu else leptons.has_one_lepton
    true_leptons, hadronic = leptons.isolate(_visible(collisions.particles, detector), detector)
    found = leptons.measure(true_leptons, detector.leptons, random)
    # Clustering is the slow step, so events without their leptons leave before it.
    if not fake_lepton:
        rows = np.flatnonzero(has_leptons(found, detector))
    elif selection.emu:
        rows = np.flatnonzero(leptons.has_central_muon(found, detector))
    else:
        rows = np.arange(len(found))
    if not len(rows):
        return None
    found, hadronic, weights = found[rows], hadronic[rows], collisions.weights[rows]

    true_jets = clustering.find_jets(hadronic, detector.jets.radius)
    unclustered = _unclustered(hadronic, true_jets, detector.calorimeter, random)
    if fake_lepton:
        kinds = (ELECTRON,) if selection.emu else (ELECTRON, MUON)
        faked, true_jets, candidates = leptons.fake(true_jets, detector, random, flavours=kinds)
        found, weights = ak.concatenate([faked, found], axis=1), weights * candidates
    settings, heavy = detector.jets, hadronic
    if collisions.heavy_hadrons is not None:
        # The hadrons have decayed, so their neutrinos are already gone.
        settings = settings.model_copy(update={"semileptonic_b": 0.0, "semileptonic_c": 0.0})
        heavy = collisions.heavy_hadrons[rows]
    flavour = jets.flavours(true_jets, heavy, settings.radius)
    measured = jets.measure(true_jets, flavour, settings, random)
    missing = -(_transverse(found) + _transverse(measured) + unclustered)

    stored = detector.stored
    measured = measured[(measured.pt > stored.jet_pt) & (abs(measured.eta) < stored.jet_eta)]
    keep = has_leptons(found, detector) & (weights != 0) & _has_jets(measured, stored)
    keep &= np.hypot(*missing) > stored.min_met
    if not keep.any():
        return None
    found, measured = found[keep], measured[keep]
    return _Measured(
        rows=rows[keep],
        weights=weights[keep],
        leptons=found[leptons.is_primary(found, detector.leptons)],
        jets=measured[ak.argsort(measured.pt, ascending=False)],
        missing=missing[:, keep],
        particles=hadronic[keep],
    )


def _has_jets(measured: ak.Array, stored: Stored) -> Bools:
    tight = _count_tight(measured.pt, measured.eta, stored)
    return np.asarray(ak.num(measured) >= stored.jets) & (tight >= stored.tight_jets)


def _lepton_columns(found: ak.Array, selection: Selection) -> dict[str, Any]:
    named = {"lepton": found}
    if selection.emu:
        kind = abs(found.pdg_id)
        named = {"lepton": found[kind == ELECTRON], "lepton2": found[kind == MUON]}
    columns: dict[str, Any] = {}
    for prefix, lepton in named.items():
        columns |= {f"{prefix}_{name}": flat(lepton[name]) for name in ("pt", "eta", "phi")}
        columns[f"{prefix}_charge"] = -np.sign(flat(lepton.pdg_id))
        columns[f"{prefix}_flavour"] = abs(flat(lepton.pdg_id))
    return columns


def _tags(measured: ak.Array, detector: Detector, random: np.random.Generator) -> dict[str, Any]:
    svx, svx_probability = jets.tag(measured, detector.svx, random)
    slt, slt_probability = jets.tag(measured, detector.slt, random)
    return {
        "jet_svx": svx,
        "jet_slt": slt,
        "jet_svx_probability": svx_probability,
        "jet_slt_probability": slt_probability,
    }


def _partons(
    found: _Measured, collisions: GeneratedEvents, detector: Detector, fake_lepton: bool
) -> dict[str, Any]:
    radius = detector.jets.radius
    if collisions.top_quarks is None:
        partons = clustering.resolve_partons(found.particles, _PARTONS_RESOLVED + fake_lepton)
        number, energy = jets.match(found.jets, partons, radius)
        number = QCD_PARTON * (number > 0)
    else:
        number, energy = jets.match(found.jets, collisions.top_quarks[found.rows], radius)
    return {"jet_parton": number, "jet_parton_energy": energy}


def prescale(events: Events, stored: Stored, floor: float, random: np.random.Generator) -> Events:
    """Keep light events that are short of tight jets with probability weight/floor, at `floor`."""
    is_soft = _count_tight(events["jet_pt"], events["jet_eta"], stored) < stored.jets
    weights = events.weights
    raised = np.where(is_soft, np.maximum(weights, floor), weights)
    survives = random.random(len(events)) * raised < weights
    return events.with_columns({"weight": raised}).take(survives)


def _visible(particles: ak.Array, detector: Detector) -> ak.Array:
    is_neutrino = per_event(np.isin(abs(flat(particles.pdg_id)), NEUTRINOS), like=particles)
    is_inside = abs(particles.pz) < particles.pt * np.sinh(detector.calorimeter.max_eta)
    return particles[is_inside & ~is_neutrino]


def _transverse(objects: ak.Array) -> Floats:
    """Σpx and Σpy of each event."""
    return np.array([np.asarray(ak.sum(part, axis=1)) for part in (objects.px, objects.py)])


def _unclustered(
    particles: ak.Array, true_jets: ak.Array, settings: Calorimeter, random: np.random.Generator
) -> Floats:
    """The measured px and py of everything outside leptons and jets."""
    outside = np.asarray(ak.sum(particles.pt, axis=1) - ak.sum(true_jets.pt, axis=1))
    activity = np.maximum(outside, 0) + settings.underlying_event
    width = settings.unclustered_stochastic * np.sqrt(activity)
    return random.normal(_transverse(particles) - _transverse(true_jets), width)


def _count_tight(pt: ak.Array, eta: ak.Array, stored: Stored) -> Ints:
    return np.asarray(ak.sum((pt > stored.tight_pt) & (abs(eta) < stored.tight_eta), axis=1))
