"""Statistics of toys, with the errors that a finite number of toys gives them."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator

from topstat._support.arrays import Bools, Floats
from topstat.plotting.tables import with_error

# JSON has no NaN, so a number that does not exist is stored as null.
Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]

ONE_SIGMA = math.erf(1 / math.sqrt(2))
_TAIL = (1 - ONE_SIGMA) / 2
_NORMAL = NormalDist()
# How many of its own errors a quantile is followed for, and how much steeper a gap is there.
_NEAR = 1.0
_GAP = 2.5


@dataclass(frozen=True)
class Estimate:
    """A value and its whole error. `pool_error` is the part that more toys do not remove."""

    value: Number = math.nan
    error: Number = math.nan
    pool_error: Number = 0.0

    def __str__(self) -> str:
        return with_error(self.value, self.error)

    def with_pool(self, pool_error: float) -> Self:
        """This estimate of toy noise alone, with the finite pool's error added."""
        return replace(self, error=math.hypot(self.error, pool_error), pool_error=abs(pool_error))

    def scaled(self, factor: float, *, origin: float = 0.0) -> Self:
        """(value − origin) × factor."""
        size = abs(factor)
        return type(self)((self.value - origin) * factor, self.error * size, self.pool_error * size)


class Quantiles:
    """The finite entries of a sample. A quantile's variance is p(1 − p)/(N density²)."""

    def __init__(self, values: Floats) -> None:
        self._sorted = values[np.isfinite(values)]
        self._sorted.sort()

    def __len__(self) -> int:
        return len(self._sorted)

    def at(self, share: float) -> float:
        """The value below which this share of the sample lies."""
        position = share * (len(self) - 1)
        below = math.floor(position)
        low, high = self._sorted[below], self._sorted[min(below + 1, len(self) - 1)]
        return float(low + (position - below) * (high - low))

    def sparsity(self, share: float) -> float:
        """One over the density at a quantile.

        A wide range of ranks measures it best, unless a gap between discrete values lies nearby.
        """
        wide = min(1.5 * len(self) ** (-1 / 3), 0.5) * min(share, 1 - share) * 2
        near = _NEAR * math.sqrt(share * (1 - share) / len(self))
        smooth, local = self._sparsity(share, wide), self._sparsity(share, near)
        return local if local > _GAP * smooth else smooth

    def _sparsity(self, share: float, reach: float) -> float:
        """Taken against a Gaussian's ranks, so that the tails do not enlarge it for few toys."""
        ends = max(share - reach, 0.0), min(share + reach, 1.0)
        low, centre, high = (
            _NORMAL.inv_cdf((each * (len(self) - 1) + 0.625) / (len(self) + 0.25))
            for each in (ends[0], share, ends[1])
        )
        if high == low:
            return 0.0
        return (self.at(ends[1]) - self.at(ends[0])) / (high - low) / _NORMAL.pdf(centre)

    def median(self) -> Estimate:
        """The median."""
        if len(self) < 2:
            return Estimate(self.at(0.5)) if len(self) else Estimate()
        return Estimate(self.at(0.5), 0.5 * self.sparsity(0.5) / math.sqrt(len(self)))

    def width(self) -> Estimate:
        """Half the central 68% interval."""
        if len(self) < 2:
            return Estimate()
        low, high = self.sparsity(_TAIL), self.sparsity(1 - _TAIL)
        variance = _TAIL * ((1 - _TAIL) * (low**2 + high**2) - 2 * _TAIL * low * high)
        half = (self.at(1 - _TAIL) - self.at(_TAIL)) / 2
        return Estimate(half, math.sqrt(variance / len(self)) / 2)

    def mean(self) -> Estimate:
        """The mean."""
        if len(self) < 2:
            return self.median()
        error = self._sorted.std(ddof=1) / math.sqrt(len(self))
        return Estimate(float(self._sorted.mean()), float(error))


def share(outcomes: Bools) -> Estimate:
    """The share that is true. Its error stays positive at 0 and 1 (Laplace's rule)."""
    total, found = len(outcomes), int(np.count_nonzero(outcomes))
    if total == 0:
        return Estimate()
    smoothed = (found + 1) / (total + 2)
    return Estimate(found / total, math.sqrt(smoothed * (1 - smoothed) / total))
