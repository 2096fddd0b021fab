"""Where to cut a box of cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.binning.boxes import Box, Cut

_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class EqualShares:
    """Bins with equal sums of `population`, and `fewest_events` effective events, (Σw)²/Σw².

    The last axis of `values` and `variances` runs over the sums that need so many events.
    """

    population: Floats
    values: Floats
    variances: Floats
    fewest_events: float

    def __call__(self, box: Box) -> Cut | None:
        """Cut along the axis of which the box covers the most, in proportion to the bins."""
        bins = box.bins
        axes = sorted(range(len(box.extents)), key=lambda axis: -self._coverage(box, axis))
        for axis in axes if bins > 1 else ():
            sides = zip(box.sides(self.values, axis), box.sides(self.variances, axis), strict=True)
            allowed = np.logical_and(*(self._has_enough(*side) for side in sides))
            if allowed.any():
                population, _ = box.sides(self.population, axis)
                share = population / (population[-1] or 1)
                last = int(np.argmin(np.where(allowed, np.abs(share - bins // 2 / bins), np.inf)))
                below = int(np.clip(round(share[last] * bins), 1, bins - 1))
                return Cut(bins, axis, last, (below, bins - below))
        return None

    def _coverage(self, box: Box, axis: int) -> float:
        others = tuple(other for other in range(len(box.extents)) if other != axis)
        return float(self.population.sum(axis=others)[box.extents[axis]].sum())

    @cached_property
    def _rounding(self) -> Floats:
        """What rounding leaves of a cumulative sum, which must not pass for events."""
        return 1e-9 * np.abs(self.values).reshape(-1, self.values.shape[-1]).sum(axis=0)

    def _has_enough(self, values: Floats, variances: Floats) -> Bools:
        enough = (values > self._rounding) & (values**2 >= self.fewest_events * variances)
        return np.asarray(np.all(enough, axis=-1))


@dataclass(frozen=True, eq=False)
class MostInformation:
    """Bins that keep the most of the Fisher information, Σ slope²/rate.

    The last axis of `rates` and `slopes` runs over the measurements that matter. Every bin keeps
    `fewest_events` at the first one's rates.
    """

    rates: Floats
    slopes: Floats
    fewest_events: float

    def __call__(self, box: Box) -> Cut | None:
        """The cut that gains the most, if any gains."""
        best = None
        for axis in range(len(box.extents)):
            rates, slopes = box.sides(self.rates, axis), box.sides(self.slopes, axis)
            below, above = map(_information, rates, slopes)
            gains = below + above - below[-1]
            gains[np.minimum(*rates)[:, 0] < self.fewest_events] = 0
            if gains.max() > (best.gain if best else 0):
                best = Cut(float(gains.max()), axis, int(gains.argmax()), (box.bins, box.bins))
        return best


def _information(rates: Floats, slopes: Floats) -> Floats:
    return np.sum(slopes**2 / np.maximum(rates, _TINY), axis=-1)
