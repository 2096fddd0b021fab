"""From generated collisions to stored lepton + jets events."""

import awkward as ak
import numpy as np

from topstat.arrays import Floats, Ints
from topstat.events.table import Events
from topstat.simulate import clustering, jets, leptons
from topstat.simulate.collisions import NEUTRINOS, Collisions, flat, per_event
from topstat.simulate.settings import Calorimeter, Detector, Stored

# `jet_parton` of a jet that matches a parton in an event without top quarks.
QCD_PARTON = 5
_PARTONS_RESOLVED = 4


def detect(
    collisions: Collisions,
    detector: Detector,
    random: np.random.Generator,
    *,
    fake_lepton: bool = False,
) -> Events | None:
    """Measure the collisions, and keep those that pass the storage thresholds, if any do.

    With `fake_lepton` one jet of each event is taken for the lepton.
    """
    true_leptons, hadronic = leptons.isolate(_visible(collisions.particles, detector), detector)
    found = leptons.measure(true_leptons, detector.leptons, random)
    # Clustering is the slow step, so events without their lepton leave before it.
    rows = np.flatnonzero(fake_lepton | leptons.has_one_lepton(found, detector))
    if not len(rows):
        return None
    found, hadronic, weights = found[rows], hadronic[rows], collisions.weights[rows]

    true_jets = clustering.find_jets(hadronic, detector.jets.radius)
    unclustered = _unclustered(hadronic, true_jets, detector.calorimeter, random)
    if fake_lepton:
        faked, true_jets, candidates = leptons.fake(true_jets, detector, random)
        found, weights = ak.concatenate([faked, found], axis=1), weights * candidates
    flavour = jets.flavours(true_jets, hadronic, detector.jets.radius)
    measured = jets.measure(true_jets, flavour, detector.jets, random)
    missing = -(_transverse(found) + _transverse(measured) + unclustered)

    stored = detector.stored
    measured = measured[(measured.pt > stored.jet_pt) & (abs(measured.eta) < stored.jet_eta)]
    keep = leptons.has_one_lepton(found, detector) & (weights != 0)
    keep &= np.asarray(ak.num(measured) >= stored.jets) & (np.hypot(*missing) > stored.min_met)
    keep &= _count_tight(measured.pt, measured.eta, stored) >= stored.tight_jets
    if not keep.any():
        return None
    rows, found, measured, missing = rows[keep], found[keep], measured[keep], missing[:, keep]
    lepton = found[leptons.is_primary(found, detector.leptons)]
    measured = measured[ak.argsort(measured.pt, ascending=False)]

    if collisions.top_quarks is None:
        partons = clustering.resolve_partons(hadronic[keep], _PARTONS_RESOLVED + fake_lepton)
        number, energy = jets.match(measured, partons, detector.jets.radius)
        number = QCD_PARTON * (number > 0)
    else:
        number, energy = jets.match(measured, collisions.top_quarks[rows], detector.jets.radius)
    svx, svx_probability = jets.tag(measured, detector.svx, random)
    slt, slt_probability = jets.tag(measured, detector.slt, random)
    return Events(
        {
            "event_id": collisions.identifiers[rows],
            "weight": weights[keep],
            **{name: values[rows] for name, values in collisions.truth.items()},
            **{f"lepton_{name}": flat(getattr(lepton, name)) for name in ("pt", "eta", "phi")},
            "lepton_charge": -np.sign(flat(lepton.pdg_id)),
            "lepton_flavour": abs(flat(lepton.pdg_id)),
            "met": np.hypot(*missing),
            "met_phi": np.arctan2(missing[1], missing[0]),
            **{f"jet_{name}": measured[name] for name in ("pt", "eta", "phi", "mass", "flavour")},
            "jet_svx": svx,
            "jet_slt": slt,
            "jet_svx_probability": svx_probability,
            "jet_slt_probability": slt_probability,
            "jet_parton": number,
            "jet_parton_energy": energy,
        }
    )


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
