"""Whether an ensemble shows that the fit can be trusted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from topstat.ensembles.calibration import Calibration, combined, toy_error
from topstat.ensembles.estimates import ONE_SIGMA, Estimate, share
from topstat.ensembles.influence import Influence
from topstat.ensembles.points import PointSummary
from topstat.errors import InputError, unknown_name

Outcome = Literal["pass", "fail", "inconclusive"]

# The half-width, in errors, of a 90% interval: each side is then a test at 95%.
_REACH = 1.645


@dataclass(frozen=True)
class Tolerances:
    """How far each figure may be from ideal. The bias is in units of the median error."""

    bias: float = 0.2
    coverage: float = 0.05
    coverage_95: float = 0.025
    slope: float = 0.1
    failed: float = 0.01

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise InputError(f"the tolerance on {name} must be positive, not {value}")

    @classmethod
    def with_changes(cls, changes: Mapping[str, float]) -> Self:
        """The default tolerances, with some changed by name."""
        known = vars(cls())
        for name in changes.keys() - known.keys():
            raise unknown_name("tolerance", name, known)
        return cls(**changes)


@dataclass(frozen=True)
class Check:
    """A figure passes if its 90% interval is inside the allowed range, and fails if outside.

    `toys_needed` would settle an inconclusive check; it is absent if the pool is too small.
    """

    name: str
    estimate: Estimate
    low: float
    high: float
    outcome: Outcome
    toys_needed: int | None = None


@dataclass(frozen=True)
class Closure:
    """The test of a method on held-out events.

    The mean pull width is within 0.06 of 1, and no point is over three errors from it. The
    slope is within three errors of 1, and that error is 0.03 or less.
    """

    holds: bool
    pull_width: Estimate
    largest_deviation: float


def _check(
    name: str,
    estimate: Estimate,
    low: float,
    high: float,
    toys: int,
    ends: tuple[float, float] = (-math.inf, math.inf),
) -> Check:
    """`ends` are the figure's own limits: an allowed range that reaches one is open there."""
    margins = [estimate.value - low] * (low > ends[0]) + [high - estimate.value] * (high < ends[1])
    margin = min(margins, default=math.inf)
    if abs(margin) >= _REACH * estimate.error:
        return Check(name, estimate, low, high, "pass" if margin >= 0 else "fail")
    room = (margin / _REACH) ** 2 - estimate.pool_error**2
    needed = None
    if room > 0 and math.isfinite(estimate.error):
        # Aim a little past the point at which today's figure would just be settled.
        needed = int(float(f"{1.5 * toys * toy_error(estimate) ** 2 / room + 1:.2g}"))
    return Check(name, estimate, low, high, "inconclusive", needed)


def _coverage_checks(
    label: str, at_68: Estimate, at_95: Estimate, bounded: bool, allowed: Tolerances, toys: int
) -> list[Check]:
    levels = [
        ("68%", at_68, ONE_SIGMA, allowed.coverage),
        ("95%", at_95, 0.95, allowed.coverage_95),
    ]
    return [
        _check(
            f"{name} coverage {label}",
            found,
            ideal - slack,
            1.0 if bounded else ideal + slack,
            toys,
            (0, 1),
        )
        for name, found, ideal, slack in levels
    ]


def _clear_of_bounds(
    points: Sequence[PointSummary], influences: Sequence[Influence]
) -> tuple[list[PointSummary], list[Influence]]:
    """The points whose pulls no bound narrows, or all if there is none."""
    clear = [i for i, point in enumerate(points) if not point.is_bounded] or range(len(points))
    return [points[i] for i in clear], [influences[i] for i in clear]


def _bias(median: Estimate, origin: float, point: PointSummary) -> Estimate:
    return median.scaled(1 / (point.median_error.value or math.nan), origin=origin)


def _point_checks(point: PointSummary, allowed: Tolerances) -> list[Check]:
    label, bias = f"at {point.label}", _bias(point.median, point.truth, point)
    return [
        _check(f"bias/error {label}", bias, -allowed.bias, allowed.bias, point.toys),
        *_coverage_checks(
            label, point.coverage, point.coverage_95, point.is_bounded, allowed, point.toys
        ),
    ]


def _mean(estimates: Sequence[Estimate], influences: Sequence[Influence]) -> Estimate:
    """The mean over points of a figure that moves with the pull width."""
    effects = [influence.pull_width for influence in influences]
    rescaled = [
        type(e)(e.keys, e.changes * (estimate.pool_error / e.error if e.error else 0.0))
        for e, estimate in zip(effects, estimates, strict=True)
    ]
    return combined(np.full(len(estimates), 1 / len(estimates)), estimates, rescaled)


def run_checks(
    points: Sequence[PointSummary],
    influences: Sequence[Influence],
    line: Calibration | None,
    allowed: Tolerances,
) -> list[Check]:
    """Check bias, coverage and failed fits.

    Finite pools limit each point's precision, so where they give a line, the line and the mean
    coverage are checked, and a single point counts only if it fails.
    """
    toys, failed = sum(point.toys for point in points), sum(point.failed for point in points)
    failures = share(np.arange(toys) < failed)
    checks = [_check("failed fits", failures, 0.0, allowed.failed, points[0].toys, (0, 1))]
    each_point = [check for point in points for check in _point_checks(point, allowed)]
    if line is None or not any(point.median.pool_error for point in points):
        return each_point + checks
    central = min(points, key=lambda point: abs(point.truth - line.reference))
    bias = _bias(line.offset, 0.0, central)
    points, influences = _clear_of_bounds(points, influences)
    at_68 = _mean([point.coverage for point in points], influences)
    at_95 = _mean([point.coverage_95 for point in points], influences)
    bounded = points[0].is_bounded
    return [
        _check("bias/error of the line", bias, -allowed.bias, allowed.bias, central.toys),
        _check("slope", line.slope, 1 - allowed.slope, 1 + allowed.slope, central.toys),
        *_coverage_checks("on average", at_68, at_95, bounded, allowed, central.toys),
        *checks,
        *(check for check in each_point if check.outcome == "fail"),
    ]


def overall(checks: Sequence[Check]) -> Outcome:
    """The worst of the checks' outcomes."""
    return max((check.outcome for check in checks), key=("pass", "inconclusive", "fail").index)


def closure(
    points: Sequence[PointSummary], influences: Sequence[Influence], line: Calibration
) -> Closure:
    """Test the pull widths and the slope."""
    points, influences = _clear_of_bounds(points, influences)
    mean = _mean([point.pull_width for point in points], influences)
    largest = max(
        abs(p.pull_width.value - mean.value) / (p.pull_width.error or math.nan) for p in points
    )
    linear = abs(line.slope.value - 1) <= 3 * line.slope.error and line.slope.error <= 0.03
    return Closure(abs(mean.value - 1) <= 0.06 and largest <= 3 and linear, mean, largest)
