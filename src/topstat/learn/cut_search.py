"""The search for the rectangular cuts that maximise a figure of merit."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError, located
from topstat.events.kinematics import with_variables
from topstat.events.table import Events, TableLike
from topstat.learn.columns import check_measured, name_list
from topstat.learn.cuts import Cuts
from topstat.learn.options import LARGEST_SEED, check_whole
from topstat.learn.samples import read_samples

_LEVELS = 256
# The signal's share that each level removes. The steps are finest near none and near all.
_SHARES = np.sin(np.linspace(0, np.pi / 2, _LEVELS + 1)[1:-1]) ** 2
_DIGITS = 5
_KICKED_CUTS = 3


class Sums(NamedTuple):
    """What passes, with a column for each of several candidate cuts.

    `variance` is the total background's, from the finite simulation. It counts one event more
    of each sample, so that a sample of which nothing is left is not taken as known exactly.
    """

    signal: Floats
    backgrounds: Floats
    variance: Floats

    @property
    def background(self) -> Floats:
        """All the backgrounds together."""
        return self.backgrounds.sum(axis=0)

    @property
    def effective_events(self) -> Floats:
        """The unweighted events that would give the background as precisely."""
        return np.maximum(self.background, 0) ** 2 / self.variance


# A figure of merit, which is never negative.
Merit: TypeAlias = Callable[[Sums], Floats]


def scaled_samples(samples: Iterable[Events], factor: float) -> list[Events]:
    """The samples, with their weights multiplied."""
    return [each.with_columns({"weight": each.weights * factor}) for each in samples]


def cut_tables(
    signal: TableLike, backgrounds: Mapping[str, TableLike], columns: Sequence[str]
) -> list[Events]:
    """The signal and then the backgrounds, with only the columns, identifiers and weights."""
    check_measured(name_list("columns", columns))
    tables = []
    for name, events in read_samples(signal, backgrounds).items():
        with located(name):
            if not events.weights.sum() > 0:
                raise InputError(f"the weights of its {len(events)} events have no positive sum")
            events = with_variables(events, columns)
            kept = {column: events.numbers(column) for column in columns}
        tables.append(Events(kept | {"event_id": events.identifiers, "weight": events.weights}))
    return tables


class CutSearch:
    """Lower, and perhaps upper, cuts at quantiles of the signal, which is the first sample.

    Each cut in turn moves to its best place given the others, until none moves. That is
    repeated from the best so far with a few cuts thrown elsewhere, which escapes local optima.
    Cuts that leave fewer than `fewest_events` effective background events are ruled out.
    """

    def __init__(
        self,
        samples: Sequence[Events],
        columns: Sequence[str],
        *,
        two_sided: bool,
        fewest_events: float,
        seed: int,
    ) -> None:
        check_whole("seed", seed, 0, LARGEST_SEED)
        if not fewest_events > 0:
            raise InputError(f"fewest_events must be positive, not {fewest_events}")
        if not all(map(len, samples)):
            raise InputError("a sample has no events on which to choose the cuts; give more")
        events = Events.concatenate(samples)
        # An upper cut is a lower cut on the negative.
        self._sides = [(name, sign) for name in columns for sign in (1, -1)[: 1 + two_sided]]
        self._thresholds = [
            _thresholds(s * samples[0][n], samples[0].weights) for n, s in self._sides
        ]
        self._codes = [
            np.searchsorted(thresholds, sign * events[name], "right").astype(np.uint8)
            for (name, sign), thresholds in zip(self._sides, self._thresholds, strict=True)
        ]
        self._weights, self._count = events.weights, len(samples)
        self._offsets = np.repeat(np.arange(len(samples)) * _LEVELS, list(map(len, samples)))
        self._unseen = sum(np.abs(each.weights).mean() ** 2 for each in samples[1:])
        self._fewest, self._rng = fewest_events, np.random.default_rng(seed)
        self.no_cuts: Ints = np.zeros(len(self._sides), dtype=np.int64)
        available = self.sums(self.no_cuts).effective_events[0]
        if available < fewest_events:
            raise InputError(
                f"before any cut, the background on which cuts are chosen counts as "
                f"{available:.1f} events, and fewest_events is {fewest_events:g}; simulate more"
            )

    def best(self, merit: Merit, starts: Sequence[Ints], kicks: int) -> Ints:
        """The level of each cut, from climbs that begin at `starts` and then `kicks` more."""
        found = max((self._climb(merit, levels) for levels in starts), key=lambda each: each[0])
        for _ in range(kicks if len(self._sides) > 1 else 0):
            levels = found[1].copy()
            for side in self._rng.choice(len(levels), min(_KICKED_CUTS, len(levels)), False):
                highest = len(self._thresholds[side]) // 2
                levels[side] = self._rng.integers(highest + 1) * self._rng.integers(2)
            found = max(found, self._climb(merit, levels), key=lambda each: each[0])
        return found[1]

    def cuts(self, levels: Ints) -> Cuts:
        """The cuts that levels stand for."""
        ranges: dict[str, tuple[float, float]] = {}
        for side in np.flatnonzero(levels):
            name, sign = self._sides[side]
            end = sign * float(self._thresholds[side][levels[side] - 1])
            low, high = ranges.get(name, (-math.inf, math.inf))
            ranges[name] = (end, high) if sign > 0 else (low, end)
        return Cuts(ranges)

    def sums(self, levels: Ints) -> Sums:
        """What passes one set of cuts."""
        rows = np.flatnonzero(self._failures(levels) == 0)
        return Sums(*(each[..., :1] for each in self._scan(0, rows)))

    def _failures(self, levels: Ints) -> Ints:
        failures = np.zeros(len(self._weights), dtype=np.int16)
        for side in np.flatnonzero(levels):
            failures += self._codes[side] < int(levels[side])
        return failures

    def _climb(self, merit: Merit, start: Ints) -> tuple[float, Ints]:
        levels, failures = start.copy(), self._failures(start)
        order, value = self._rng.permutation(len(levels)), -math.inf
        turn = idle = 0
        while idle < len(levels):
            side = order[turn % len(order)]
            codes, level = self._codes[side], int(levels[side])
            failures -= codes < level
            merits = self._merits(merit, self._scan(side, np.flatnonzero(failures == 0)))
            # Among equals this is the loosest. Where no place is allowed, the cut is dropped.
            place = int(np.argmax(merits))
            # Sums in another order differ by rounding, which must not count as progress.
            improves = merits[place] > value * (1 + 1e-12)
            levels[side], value = place, max(value, merits[place])
            idle, turn = 1 if improves else idle + 1, turn + 1
            failures += codes < int(levels[side])
        return value, levels

    def _merits(self, merit: Merit, sums: Sums) -> Floats:
        allowed = (
            (sums.effective_events >= self._fewest) & (sums.background > 0) & (sums.signal > 0)
        )
        with np.errstate(all="ignore"):
            return np.where(allowed, merit(sums), -math.inf)

    def _scan(self, side: int, rows: Ints) -> Sums:
        """The sums over `rows` for every level of one cut."""
        cells, weights = self._offsets[rows] + self._codes[side][rows], self._weights[rows]
        sums, squares = (
            np.bincount(cells, each, self._count * _LEVELS).reshape(-1, _LEVELS)
            for each in (weights, weights**2)
        )
        above = np.cumsum(sums[:, ::-1], axis=1, dtype=np.float64)[:, ::-1]
        variance = np.cumsum(squares[1:].sum(axis=0)[::-1])[::-1] + self._unseen
        return Sums(above[0], above[1:], variance)


def _thresholds(values: Floats, weights: Floats) -> Floats:
    """Quantiles, rounded so that they can be typed."""
    quantiles = np.quantile(values, _SHARES, weights=np.abs(weights), method="inverted_cdf")
    spread = np.ptp(quantiles) or 1.0
    return np.unique(np.round(quantiles, _DIGITS - math.floor(math.log10(spread))))
