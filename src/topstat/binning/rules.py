"""Where to cut a box of cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.binning.boxes import Box, Cut

_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class EnoughEvents:
    """Both sides of a cut must keep `fewest` effective events, (Σw)²/Σw².

    The last axis of `values` and `variances` runs over the sums that need so many. `unseen` is
    added to a side's variance: that of an event which the simulation may have just missed.
    """

    values: Floats
    variances: Floats
    fewest: float
    unseen: float = 0.0

    def allowed(self, box: Box, axis: int) -> Bools:
        """For a cut after each of the box's cells along an axis."""
        values, variances = (
            np.array(box.sides(each, axis)) for each in (self.values, self.variances)
        )
        enough = (values > self._rounding) & (values**2 >= self.fewest * (variances + self.unseen))
        return np.asarray(enough.all(axis=(0, -1)))

    @cached_property
    def _rounding(self) -> Floats:
        """What rounding leaves of a cumulative sum, which must not pass for events."""
        return 1e-9 * np.abs(self.values).reshape(-1, self.values.shape[-1]).sum(axis=0)


@dataclass(frozen=True, eq=False)
class EqualShares:
    """Bins with equal sums of `population`."""

    population: Floats
    guard: EnoughEvents

    def __call__(self, box: Box) -> Cut | None:
        """Cut along the axis of which the box covers the most, in proportion to the bins."""
        bins = box.bins
        axes = sorted(range(len(box.extents)), key=lambda axis: -self._coverage(box, axis))
        for axis in axes if bins > 1 else ():
            if (allowed := self.guard.allowed(box, axis)).any():
                population, _ = box.sides(self.population, axis)
                share = population / (population[-1] or 1)
                last = int(np.argmin(np.where(allowed, np.abs(share - bins // 2 / bins), np.inf)))
                below = int(np.clip(round(share[last] * bins), 1, bins - 1))
                return Cut(bins, axis, last, (below, bins - below))
        return None

    def _coverage(self, box: Box, axis: int) -> float:
        others = tuple(other for other in range(len(box.extents)) if other != axis)
        return float(self.population.sum(axis=others)[box.extents[axis]].sum())


@dataclass(frozen=True, eq=False)
class MostInformation:
    """Bins that keep the most of the Fisher information, Σ slope²/rate.

    The last axis of `rates` and `slopes` runs over the measurements that matter. A measurement
    whose entry of `signs` is −1 is noise, and counts against a cut. A cut must gain `least`.
    """

    rates: Floats
    slopes: Floats
    guard: EnoughEvents
    signs: Floats | float = 1.0
    least: float = 0.0

    def __call__(self, box: Box) -> Cut | None:
        """The cut that gains the most, if any gains."""
        best = None
        for axis in range(len(box.extents)):
            rates, slopes = box.sides(self.rates, axis), box.sides(self.slopes, axis)
            below, above = map(self._information, rates, slopes)
            gains = np.where(self.guard.allowed(box, axis), below + above - below[-1], 0.0)
            if gains.max() > (best.gain if best else self.least):
                best = Cut(float(gains.max()), axis, int(gains.argmax()), (box.bins, box.bins))
        return best

    def _information(self, rates: Floats, slopes: Floats) -> Floats:
        return np.sum(self.signs * slopes**2 / np.maximum(rates, _TINY), axis=-1)
