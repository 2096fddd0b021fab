"""Jet finding, with FastJet."""

import warnings

import awkward as ak
import fastjet

from topstat.top.simulation.collisions import four_vectors

# Softer jets count as unclustered energy.
_MIN_JET_PT = 3.0
_PARTON_RADIUS = 0.7


def find_jets(particles: ak.Array, radius: float) -> ak.Array:
    """Anti-kT jets."""
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, radius)
    return _vectors(_cluster(particles, definition).inclusive_jets(_MIN_JET_PT))


def resolve_partons(particles: ak.Array, count: int) -> ak.Array:
    """Undo the shower with exclusive kT clustering, until `count` partons are left.

    They stand for the partons of a matrix element with that many jets.
    """
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, _PARTON_RADIUS)
    with warnings.catch_warnings():
        # fastjet 3.5 gives its warning about algorithms other than kT for kT as well.
        warnings.filterwarnings("ignore", "dcut and exclusive jets")
        return _vectors(_cluster(particles, definition).exclusive_jets_up_to(count))


def _cluster(particles: ak.Array, definition: fastjet.JetDefinition) -> fastjet.ClusterSequence:
    return fastjet.ClusterSequence(ak.to_packed(particles[["px", "py", "pz", "E"]]), definition)


def _vectors(jets: ak.Array) -> ak.Array:
    return four_vectors(px=jets["px"], py=jets["py"], pz=jets["pz"], E=jets["E"])
