"""What a generator hands to the detector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np
import vector

from topstat.arrays import Floats, Ints

CHARM, BOTTOM, ELECTRON, MUON, GLUON, PHOTON = 4, 5, 11, 13, 21, 22
NEUTRINOS = (12, 14, 16)


@dataclass(frozen=True)
class Collisions:
    """A batch of generated events, from any generator."""

    identifiers: Ints
    weights: Floats
    # Each event's final state: four-vectors with a `pdg_id`.
    particles: ak.Array
    # The quarks from top decays, in the order of `jet_parton`; None where there are no tops.
    top_quarks: ak.Array | None = None
    # Numbers that are stored as they are, one per event.
    truth: Mapping[str, Floats] = field(default_factory=dict)


def four_vectors(**fields: Any) -> ak.Array:
    """Jagged four-vectors, from `px, py, pz, E` or `pt, eta, phi, mass` and any other fields."""
    return ak.zip(fields, with_name="Momentum4D", behavior=vector.backends.awkward.behavior)


def per_event(values: Any, *, like: ak.Array) -> ak.Array:
    """Group a flat array as the objects in `like` are grouped."""
    return ak.unflatten(values, ak.num(like))


def flat(values: ak.Array) -> Any:
    """One numpy array of all the events' values."""
    return np.asarray(ak.flatten(values))


def distances(these: ak.Array, those: ak.Array) -> ak.Array:
    """ΔR, indexed by event, then one of `these`, then one of `those`."""
    here, there = ak.unzip(ak.cartesian([_directions(these), _directions(those)], nested=True))
    turn = np.pi - abs(np.pi - abs(here.phi - there.phi))
    return np.hypot(here.eta - there.eta, turn)


def _directions(objects: ak.Array) -> ak.Array:
    # Worked out once per object, and not once per pair.
    return ak.zip({"eta": objects.eta, "phi": objects.phi})
