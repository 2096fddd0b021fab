"""Bins that share the events evenly, and leave none starved of simulation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.table import TableLike, is_table
from topstat.histograms.histogram import Histogram
from topstat.model.binned.binning import ChannelBinning
from topstat.unbinned.export.boxes import Box, binning_of_boxes, closed

BINS = 20
FEWEST_EVENTS = 25.0
# Candidate edges along each axis, by the number of observables.
_CELLS = {1: 1000, 2: 100, 3: 20}
_CELLS_BEYOND = 8

Simulated: TypeAlias = TableLike | Histogram


def fine_edges(limits: tuple[float, float], observables: int) -> Floats:
    """The edges among which bins are chosen."""
    return np.linspace(*limits, _CELLS.get(observables, _CELLS_BEYOND) + 1)


def automatic_binning(
    signal: Simulated,
    backgrounds: Sequence[Simulated] = (),
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    bins: int = BINS,
    fewest_events: float = FEWEST_EVENTS,
    guard_background: bool = True,
) -> ChannelBinning:
    """At most `bins` boxes, with equal sums of the signal's share and the background's.

    Events need the observables' `ranges`; histograms have their bins merged. Every bin keeps
    `fewest_events` effective simulated events, (Σw)²/Σw²: in all and, with
    `guard_background`, of the background alone.
    """
    if bins < 1 or not fewest_events > 0:
        raise InputError("bins and fewest_events must be positive")
    first, *others = (_on_cells(sample, ranges) for sample in (signal, *backgrounds))
    parts = [first, *([reduce(add, (each.matched(first) for each in others))] if others else [])]
    guarded = [reduce(add, parts), *(parts[1:] if guard_background else [])]
    guarded = [part for part in guarded if part is guarded[0] or part.total > 0]
    if any(part.variances is None for part in guarded):
        raise InputError("a histogram has no variances, so its bins cannot be chosen; give edges")
    shape = first.binning.shape
    shares = [np.maximum(part.values, 0) for part in parts]
    cells = _Cells(
        np.reshape(sum(each / (each.sum() or 1) for each in shares), shape),
        np.stack([part.values for part in guarded], axis=-1).reshape(*shape, -1),
        np.stack([np.asarray(part.variances) for part in guarded], axis=-1).reshape(*shape, -1),
        fewest_events,
    )
    boxes = np.empty(shape, dtype=np.int64)
    for index, box in enumerate(cells.divide(tuple(slice(0, size) for size in shape), bins)):
        boxes[box] = index
    merged = binning_of_boxes(first.binning.edges, boxes, first.binning.cut)
    merged = replace(merged, open_ends=first.binning.open_ends)
    return replace(merged, cells=None) if len(shape) == 1 else merged


@dataclass(frozen=True, eq=False)
class _Cells:
    """The last axis of `values` and `variances` runs over the sums that must not starve."""

    population: Floats
    values: Floats
    variances: Floats
    fewest_events: float

    def divide(self, box: Box, bins: int) -> Iterator[Box]:
        """Cut along the axis of which the box covers the most, in proportion to the bins."""
        axes = sorted(range(len(box)), key=lambda axis: -self._coverage(box, axis))
        for axis in axes if bins > 1 else ():
            population, values, variances = (
                np.cumsum(_along(each, box, axis), axis=0)
                for each in (self.population, self.values, self.variances)
            )
            allowed = self._fed(values, variances)
            allowed &= self._fed(values[-1] - values, variances[-1] - variances)
            if allowed.any():
                share = population / (population[-1] or 1)
                last = np.argmin(np.where(allowed, np.abs(share - bins // 2 / bins), np.inf))
                below = int(np.clip(round(share[last] * bins), 1, bins - 1))
                cut = box[axis].start + int(last) + 1
                halves = slice(box[axis].start, cut), slice(cut, box[axis].stop)
                for half, count in zip(halves, (below, bins - below), strict=True):
                    yield from self.divide((*box[:axis], half, *box[axis + 1 :]), count)
                return
        yield box

    def _coverage(self, box: Box, axis: int) -> float:
        whole = (slice(None),) * len(box)
        return float(_along(self.population, whole, axis)[box[axis]].sum())

    def _fed(self, values: Floats, variances: Floats) -> np.ndarray:
        # What is left of a cumulative sum after rounding must not pass for events.
        filled = values > 1e-9 * np.abs(self.values).reshape(-1, values.shape[-1]).sum(axis=0)
        return np.all(filled & (values**2 >= self.fewest_events * variances), axis=-1)


def _along(cells: Floats, box: Box, axis: int) -> Floats:
    return cells[box].sum(axis=tuple(other for other in range(len(box)) if other != axis))


def _on_cells(sample: Simulated, ranges: Mapping[str, tuple[float, float]] | None) -> Histogram:
    if not is_table(sample):
        histogram = Histogram.of(sample)
        if histogram.binning.cells is not None:
            raise InputError("its bins are already merged, and cannot be merged again")
        return histogram
    if not ranges:
        raise InputError("give the observables' ranges, to choose bins for events")
    edges = {name: closed(fine_edges(limits, len(ranges))) for name, limits in ranges.items()}
    return Histogram.fill(sample, edges)
