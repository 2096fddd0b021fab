"""What a generator hands to the detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias

import awkward as ak
import numpy as np
import vector
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats, Ints

CHARM, BOTTOM, ELECTRON, MUON, GLUON, PHOTON = 4, 5, 11, 13, 21, 22
NEUTRINOS = (12, 14, 16)
# The hadrons that decay weakly, and their heaviest quark.
HEAVY_HADRONS = {
    **dict.fromkeys((411, 421, 431, 4122, 4132, 4232, 4332), CHARM),
    **dict.fromkeys((511, 521, 531, 541, 5122, 5132, 5232, 5332), BOTTOM),
}
_TRACKED = ("charge", "x_mm", "y_mm", "z_mm")

Row: TypeAlias = tuple[float, ...]


@dataclass(frozen=True)
class Normalisation:
    """What turns a generator's weights into cross-sections."""

    # In pb, with any forced decays. None for a file that does not say.
    cross_section: float | None
    mean_weight: float
    # With every decay allowed, where that is known.
    inclusive_cross_section: float | None = None


@dataclass(frozen=True)
class GeneratedEvents:
    """A batch of generated events, from any generator."""

    identifiers: Ints
    weights: Floats
    # Each event's final state: four-vectors with a `pdg_id`. For the tracker they also have a
    # `charge`, and the place where they were made: `x_mm`, `y_mm` and `z_mm` from the collision.
    particles: ak.Array
    # The quarks from top decays, in the order of `jet_parton`; None where there are no tops.
    top_quarks: ak.Array | None = None
    # Numbers that are stored as they are, one per event.
    truth: Mapping[str, Floats] = field(default_factory=dict)
    # Those of HEAVY_HADRONS; None if the final state is partons.
    heavy_hadrons: ak.Array | None = None


def four_vectors(**fields: Any) -> ak.Array:
    """Jagged four-vectors, from `px, py, pz, E` or `pt, eta, phi, mass` and any other fields."""
    return ak.zip(fields, with_name="Momentum4D", behavior=vector.backends.awkward.behavior)


def from_rows(events: Sequence[Sequence[Row]], signs: ArrayLike = 1) -> ak.Array:
    """Jagged four-vectors, from rows of px, py, pz, E, pdg_id and perhaps charge, x, y and z.

    CP is applied to the events whose sign is −1: pp̄ collisions are symmetric under it.
    """
    counts, rows = [len(event) for event in events], list(chain.from_iterable(events))
    table = np.array(rows, dtype=float) if rows else np.empty((0, 5))
    px, py, pz, energy, pdg_id, *others = np.ascontiguousarray(table.T)
    sign = np.repeat(np.broadcast_to(signs, len(counts)), counts)
    pdg_id = np.where(np.isin(pdg_id, (GLUON, PHOTON)), pdg_id, sign * pdg_id).astype(np.int32)
    tracked = {name: sign * values for name, values in zip(_TRACKED, others, strict=False)}
    momenta = {"px": sign * px, "py": sign * py, "pz": sign * pz, "E": energy}
    return ak.unflatten(four_vectors(**momenta, pdg_id=pdg_id, **tracked), counts)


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
