"""Drawing rows with replacement, in proportion to their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topstat._jit.compiled import entry_point, inlined
from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.base import Draws

_WORD = 2.0**32


@dataclass(frozen=True, eq=False)
class Urn:
    """Rows to draw from, with positive weights.

    With an `envelope`, candidates are drawn in proportion to it and kept with probability
    weight/envelope. Urns that share an envelope then draw the same events wherever they can.
    """

    rows: Ints
    weights: Floats
    envelope: Floats | None = None


class _Tables(NamedTuple):
    """Walker's alias tables of all urns, end to end. An `even` urn has no need of its own."""

    first_slot: Ints
    threshold: Ints
    alias: Ints
    row: Ints
    keep: Floats
    even: Bools
    thinned: bool


class Sampler:
    """Draws datasets from several urns, at a cost that does not depend on their sizes."""

    def __init__(self, urns: Sequence[Urn]) -> None:
        envelopes = [urn.weights if urn.envelope is None else urn.envelope for urn in urns]
        first_slot = np.cumsum([0, *map(len, envelopes)])
        threshold = np.empty(first_slot[-1], dtype=np.uint32)
        alias = np.empty(first_slot[-1], dtype=np.uint32)
        for begin, end, envelope in zip(first_slot, first_slot[1:], envelopes, strict=False):
            _build_alias(envelope / envelope.mean(), threshold[begin:end], alias[begin:end])
        keep = np.concatenate([urn.weights for urn in urns]) / np.concatenate(envelopes)
        row = np.concatenate([urn.rows for urn in urns]).astype(np.int32)
        even = np.array([np.ptp(envelope) == 0 for envelope in envelopes])
        thinned = bool(np.any(keep < 1))
        self._tables = _Tables(first_slot, threshold, alias, row, keep, even, thinned)

    def draw(self, counts: Ints, seeds: Ints) -> Draws:
        """`counts[k, u]` rows from urn u for dataset k, each urn's from its own seed."""
        offsets = np.concatenate([[0], np.cumsum(counts.sum(axis=1))])
        rows = np.empty(offsets[-1], dtype=np.int32)
        _draw(self._tables, np.ascontiguousarray(counts), np.ascontiguousarray(seeds), rows)
        return Draws(rows, offsets)

    def seeds(self, toys: int, rng: np.random.Generator) -> Ints:
        """A seed for every dataset and urn."""
        return rng.integers(2**64, size=(toys, len(self._tables.first_slot) - 1), dtype=np.uint64)


@entry_point("model")
def _build_alias(mass: Floats, threshold: Ints, alias: Ints) -> None:
    """Vose's method: each slot keeps its own mass, up to 1, and is topped up by its alias."""
    size = len(mass)
    queue = np.empty(size, dtype=np.int64)
    light, heavy = 0, size
    for slot in range(size):
        threshold[slot], alias[slot] = 0, slot
        if mass[slot] < 1.0:
            queue[light] = slot
            light += 1
        else:
            heavy -= 1
            queue[heavy] = slot
    # Light slots precede heavy ones, so a donor that turns light is already in line.
    taker = 0
    while taker < heavy < size:
        slot, donor = queue[taker], queue[heavy]
        threshold[slot], alias[slot] = int(mass[slot] * _WORD), donor
        mass[donor] = max(mass[donor] - (1.0 - mass[slot]), 0.0)
        if mass[donor] < 1.0:
            heavy += 1
        taker += 1


@inlined
def _scramble(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@entry_point("model")
def _draw(tables: _Tables, counts: Ints, seeds: Ints, rows: Ints) -> None:
    half, low_half = np.uint64(32), np.uint64(0xFFFFFFFF)
    filled = np.uint64(0)
    for toy in range(counts.shape[0]):
        for urn in range(counts.shape[1]):
            first = np.uint64(tables.first_slot[urn])
            size = np.uint64(tables.first_slot[urn + 1]) - first
            state, even = seeds[toy, urn], tables.even[urn]
            end = filled + np.uint64(counts[toy, urn])
            while filled < end:
                state += np.uint64(0x9E3779B97F4A7C15)
                bits = _scramble(state)
                own = ((bits >> half) * size) >> half
                slot = first + own
                if not even:
                    other = np.uint64(tables.alias[slot])
                    # Arithmetic, since a branch here would be mispredicted half the time.
                    stays = np.uint64((bits & low_half) < tables.threshold[slot])
                    slot = first + other + stays * (own - other)
                rows[filled] = tables.row[slot]
                if tables.thinned:
                    filled += np.uint64((_scramble(bits) >> half) < tables.keep[slot] * _WORD)
                else:
                    filled += np.uint64(1)
