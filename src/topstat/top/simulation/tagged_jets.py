"""A table of vertex-tagged jets, with the variables of the neural tagger."""

import awkward as ak
import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.events.table import Events
from topstat.top.simulation.collisions import BOTTOM, CHARM, distances, flat
from topstat.top.simulation.tracks import Tracker, Tracks, jet_probability, measure
from topstat.top.simulation.vertices import PASSES, Vertices, find_vertices

_TRACKER = Tracker()
_CONE = 0.4
_MIN_JET_PROBABILITY = 1e-30
# Charm and light jets are seldom tagged, so their tracks are smeared several times.
_MEASUREMENTS = {BOTTOM: 1, CHARM: 4, 0: 48}


def tagged_jets(
    events: Events, jets: ak.Array, particles: ak.Array, random: np.random.Generator
) -> Events | None:
    """One row for each jet that was tagged in any of its measurements, if there is one.

    The row is the first such measurement. `tag_probability` is their share of the jet's
    measurements, and `weight` is that times the event's.
    """
    flavour = flat(jets.flavour)
    repeats = np.select([flavour == each for each in _MEASUREMENTS], list(_MEASUREMENTS.values()))
    jet = np.repeat(np.arange(len(flavour)), repeats)
    tracks = _tracks(jets, particles, jet, random)
    jet_phi = flat(jets.phi)[jet]
    vertices = find_vertices(tracks, jet_phi)
    if not len(tags := np.flatnonzero(vertices.is_tag)):
        return None
    tagged, first, times = np.unique(jet[tags], return_index=True, return_counts=True)
    probability = times / repeats[tagged]
    counts = np.asarray(ak.num(jets))
    event = np.repeat(np.arange(len(events)), counts)[tagged]
    columns = {
        "event_id": events.identifiers[event],
        "weight": events.weights[event] * probability,
        "jets": counts[event],
        "jet": flat(ak.local_index(jets))[tagged],
        "tag_probability": probability,
        "flavour": flavour[tagged],
        "jet_pt": flat(jets.pt)[tagged],
    }
    inputs = variables(tracks, vertices, jet_phi)
    return Events(columns | {name: values[tags[first]] for name, values in inputs.items()})


def variables(tracks: Tracks, vertices: Vertices, jet_phi: Floats) -> dict[str, Floats | Ints]:
    """The tagger's 16 variables. They mean nothing for a jet without a vertex."""
    jets = len(jet_phi)
    total_pt = tracks.total(tracks.pt, jets)
    vertex_pt, vertex_mass = vertices.tracks.pt_and_mass(jets)
    probability = np.maximum(jet_probability(tracks, jet_phi, _TRACKER), _MIN_JET_PROBABILITY)
    with np.errstate(divide="ignore", invalid="ignore"):
        columns: dict[str, Floats | Ints] = {
            "vertex_tracks": vertices.tracks.count(jets),
            "decay_length": vertices.decay_length,
            "decay_significance": vertices.decay_length / vertices.decay_length_error,
            "vertex_chi2": vertices.chi2,
            "pseudo_ctau": vertices.decay_length * vertex_mass / vertex_pt,
            "vertex_mass": vertex_mass,
            "vertex_pt_fraction": vertex_pt / total_pt,
            "vertex_pass": vertices.found_by,
            "good_tracks": tracks.count(jets),
            "jetprob_score": abs(np.log10(probability)),
        }
        for number, attempt in enumerate(PASSES, start=1):
            candidates = tracks.take(attempt.candidates(tracks))
            pt, columns[f"pass{number}_mass"] = candidates.pt_and_mass(jets)
            columns[f"pass{number}_tracks"] = candidates.count(jets)
            columns[f"pass{number}_pt_fraction"] = pt / total_pt
    return columns


def _tracks(jets: ak.Array, particles: ak.Array, jet: Ints, random: np.random.Generator) -> Tracks:
    """The tracks in the cone of each entry of `jet`, which counts through all the events' jets."""
    charged = particles[particles.charge != 0]
    is_inside = distances(jets, charged) < _CONE
    counts = ak.num(charged)
    numbers = ak.local_index(is_inside) + (np.cumsum(counts) - counts)
    members = ak.flatten(numbers[is_inside], axis=1)[jet]
    rows = flat(members)
    momenta = np.stack([flat(charged.pt), flat(charged.eta), flat(charged.phi)], axis=1)
    origins = np.stack([flat(charged[f"{axis}_mm"]) for axis in "xyz"], axis=1)
    owner = np.repeat(np.arange(len(jet)), np.asarray(ak.num(members)))
    return measure(owner, momenta[rows], origins[rows], _TRACKER, random)
