"""One side of the box of parameter values in which a workspace follows a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.interpolation import normsys_polynomial

_LOGS, _SMALLEST_FACTOR = np.geomspace(1e-4, 8, 120), 0.25
# f(±1) of an even normsys: large, so that f differs from 1 although α stays small.
_EVEN_LOG = np.log(1000.0)


@dataclass(frozen=True)
class Span:
    """A parameter's range. The box lies around `centre`, and α is zero at `origin`.

    `prior` is the width of its constraint, which is then centred on `origin`.
    """

    name: str
    origin: float
    centre: float
    low: float
    high: float
    prior: float | None

    def within(self, reach: float) -> Self:
        """This far from the centre, rounded up to two digits, yet as far as the origin."""
        digit = 10 ** (np.floor(np.log10(reach)) - 1)
        reach = float(f"{np.ceil(reach / digit) * digit:.2g}")
        low, high = min(self.centre, self.origin) - reach, max(self.centre, self.origin) + reach
        return replace(self, low=max(low, self.low), high=min(high, self.high))

    @property
    def reach(self) -> float:
        """The distance from the origin to the farther end."""
        return max(self.high - self.origin, self.origin - self.low)

    @property
    def precision(self) -> float:
        """What is known without data: the prior, and the range, which keeps errors finite."""
        return (self.prior or np.inf) ** -2 + (self.high - self.low) ** -2

    def wide_unit(self, error: float) -> float:
        """A power of ten at which the constraint is negligible, and φ is all but a parabola."""
        return self.prior or float(10 ** np.ceil(np.log10(max(50 * error, 20 * self.reach))))

    def narrow_unit(self, error: float) -> float:
        """High powers of a small α are lost to rounding. At 20 errors, it costs 0.1% of one."""
        unit = max(20 * error, 5 * self.reach)
        decade = 10 ** np.floor(np.log10(unit))
        return self.prior or float(f"{np.ceil(unit / decade) * decade:.1g}")


@dataclass(frozen=True)
class Side:
    """The parameter is `origin` + `unit` × α. It has so many normsys, and is tried at `points`."""

    span: Span
    unit: float
    factors: int
    points: int

    @cached_property
    def values(self) -> Floats:
        """Chebyshev points, at which least squares nearly minimise the largest error."""
        shares = np.sin(np.linspace(0, np.pi / 2, self.points)) ** 2
        return (1 - shares) * self.span.low + shares * self.span.high

    @cached_property
    def logs(self) -> Floats:
        """ln f(1) and ln f(−1) of each normsys f. The first is f = 1, and all stay well above 0."""
        if self.factors <= 2:
            return np.array([[0.0, 0.0], [_EVEN_LOG, _EVEN_LOG]])[: self.factors]
        alpha = self.alpha(self.values)
        lowest = _normsys(np.append(alpha, -alpha), np.outer(_LOGS, [1, -1])).min(axis=0)
        largest = _LOGS[np.minimum.accumulate(lowest) > _SMALLEST_FACTOR].max(initial=_LOGS[0])
        steps = np.arange(self.factors) - self.factors // 2
        return np.outer(
            largest * steps[np.argsort(np.abs(steps), kind="stable")] / steps.max(), [1, -1]
        )

    def alpha(self, values: Floats) -> Floats:
        return (values - self.span.origin) / self.unit

    def normsys(self, values: Floats) -> Floats:
        """Each f, a column each."""
        return _normsys(self.alpha(values), self.logs)

    def histosys(self, values: Floats) -> Floats:
        """α and φ(α), a column each. A pull goes past ±1, where φ is not smooth, so it has none."""
        alpha = self.alpha(values)
        even = alpha**2 * (15 - 10 * alpha**2 + 3 * alpha**4) / 8
        return np.column_stack([alpha, 0 * alpha if self.span.prior else even])


def _normsys(alpha: Floats, logs: Floats) -> Floats:
    """pyhf's code4, with a column for each row of `logs`."""
    inside = 1 + alpha[:, None] ** np.arange(1, 7) @ normsys_polynomial(*logs.T)
    exponents = np.abs(alpha[:, None]) * np.where(alpha[:, None] > 0, *logs.T)
    return np.where(np.abs(alpha[:, None]) < 1, inside, np.exp(exponents.clip(-100, 100)))
