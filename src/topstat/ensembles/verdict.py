"""Whether an ensemble shows that the fit can be trusted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat.ensembles.calibration import Calibration, combined, toy_error
from topstat.ensembles.estimates import ONE_SIGMA, Estimate, Number, share
from topstat.ensembles.point_statistics import SIGMAS_95, PointSummary
from topstat.ensembles.pool_errors import Influence

Outcome = Literal["pass", "fail", "inconclusive"]

# The half-width, in errors, of a 90% interval: each side is then a test at 95%.
_REACH = 1.645
# A right model may fail 5% of the time: half for the toys' checks, and half for the morphing's.
_FALSE_FAILURES = 0.025
_NORMAL = NormalDist()
# A Poisson count's median lies within this many events of its mean.
_MEDIAN_FROM_MEAN = math.log(2)
_COVERAGE = "coverage"


@dataclass(frozen=True)
class Tolerances:
    """How far an ensemble's figures may be from ideal, for its verdict to be "pass".

    A check passes if the figure's 90% interval lies inside the allowed range. So tighter tolerances
    need more toys, or the verdict is "inconclusive".

    Parameters
    ----------
    bias
        The largest |median fitted value − truth|, in units of the median error.
    coverage
        How far the 68% interval's coverage may be from 0.683.
    coverage_95
        How far the 95% interval's coverage may be from 0.95.
    slope
        How far the calibration line's slope may be from 1, for toys of simulated events.
    failed
        The largest share of toys whose fit may fail.

    Examples
    --------
    4,000 toys cannot show that the bias is under 1% of the error:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> model = topstat.build_model(samples, poi="mu")
    >>> for allowed in (topstat.Tolerances(), topstat.Tolerances(bias=0.01)):
    ...     print(topstat.ensemble(model, toys=4000, tolerances=allowed).summary.verdict)
    pass
    inconclusive
    """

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
class VerdictCheck:
    """A figure passes if its 90% interval is inside the allowed range.

    It fails if that interval is outside, and its `deviation` from what a right model would give,
    in standard deviations, is too large to be chance among so many checks.
    `toys_needed` would settle an inconclusive check; it is absent if the pool is too small.
    `reason` explains an outcome that does not come from the toys.
    """

    name: str
    estimate: Estimate
    low: Number
    high: Number
    outcome: Outcome
    toys_needed: int | None = None
    deviation: Number | None = None
    reason: str | None = None

    @property
    def is_of_coverage(self) -> bool:
        """Whether it tests an interval."""
        return _COVERAGE in self.name.split()


@dataclass(frozen=True)
class Closure:
    """The test of a method on held-out events.

    The mean pull width is within 0.06 of 1, and no point is over three errors from it. The
    slope is within three errors of 1, and that error is 0.03 or less.
    """

    holds: bool
    pull_width: Estimate
    largest_deviation: float


def sigmas_among(checks: int) -> float:
    """The deviation that chance seldom gives to any of so many checks (Bonferroni)."""
    return _NORMAL.inv_cdf(1 - _FALSE_FAILURES / (2 * checks))


@dataclass(frozen=True)
class _Figure:
    """What is checked. A right model would give `ideal` ± its error, give or take `slack`.

    `ends` are the figure's own limits: an allowed range that reaches one is open there.
    """

    name: str
    found: Estimate
    low: float
    high: float
    toys: int
    ideal: Estimate | None = None
    slack: float = 0.0
    ends: tuple[float, float] = (-math.inf, math.inf)

    def tested(self, sigmas: float) -> VerdictCheck:
        """To fail, it must deviate by `sigmas`."""
        found, low, high, ideal = self.found, self.low, self.high, self.ideal
        margins = [found.value - low] * (low > self.ends[0])
        margins += [high - found.value] * (high < self.ends[1])
        margin = min(margins, default=math.inf)
        check, demands = (
            VerdictCheck(self.name, found, low, high, "fail"),
            [(margin, _REACH, found)],
        )
        if ideal is not None and ideal.error > 0:
            miss = found.value - ideal.value
            miss = math.copysign(max(abs(miss) - self.slack, 0.0), miss)
            check = replace(check, deviation=miss / ideal.error)
            demands += [(miss, sigmas, ideal)] if margin < 0 else []
        if all(abs(distance) >= errors * each.error for distance, errors, each in demands):
            return replace(check, outcome="pass" if margin >= 0 else "fail")
        needed, rooms = None, [(d / errors) ** 2 - e.pool_error**2 for d, errors, e in demands]
        if all(room > 0 for room in rooms) and math.isfinite(found.error):
            growth = max(toy_error(d[2]) ** 2 / r for d, r in zip(demands, rooms, strict=True))
            # Aim a little past the point at which today's figure would just be settled.
            needed = int(float(f"{1.5 * self.toys * growth + 1:.2g}"))
        return replace(check, outcome="inconclusive", toys_needed=needed)


def _ideal_coverage(point: PointSummary, found: Estimate, sigmas: float, limit: float) -> Estimate:
    """What a right model would cover with this pool, whose noise moves all the pulls together.

    Coverage falls with the square of that move, so over pools it is far from Gaussian, and too
    low on average. Given the move it is Gaussian. Up to `limit` of its errors, the move is taken
    to be the mean pull; the check of the bias says whether that is too large.
    """
    mean, width = point.pull_mean, point.pull_width
    if not math.isfinite(mean.error + width.error):
        return Estimate()
    move = float(np.clip(mean.value, -limit * mean.pool_error, limit * mean.pool_error))
    upper, lower = sigmas - move, -sigmas - move
    covered = _NORMAL.cdf(upper) - _NORMAL.cdf(lower)
    on_width = upper * _NORMAL.pdf(upper) - lower * _NORMAL.pdf(lower)
    noise = max(math.sqrt(covered * (1 - covered) / point.toys), toy_error(found))
    return Estimate(covered, noise).with_pool(on_width * width.pool_error / (width.value or 1.0))


def _coverages(
    label: str,
    points: Sequence[PointSummary],
    influences: Sequence[Influence],
    allowed: Tolerances,
    limit: float,
) -> list[_Figure]:
    """The mean coverage of these points, at both levels."""
    levels = [
        ("68%", [point.coverage for point in points], 1.0, allowed.coverage),
        ("95%", [point.coverage_95 for point in points], SIGMAS_95, allowed.coverage_95),
    ]
    figures = []
    for level, found, sigmas, slack in levels:
        ideal = [_ideal_coverage(*each, sigmas, limit) for each in zip(points, found, strict=True)]
        nominal = math.erf(sigmas / math.sqrt(2))
        figures.append(
            _Figure(
                f"{level} {_COVERAGE} {label}",
                _mean(found, influences),
                nominal - slack,
                1.0 if points[0].is_bounded else nominal + slack,
                points[0].toys,
                _mean(ideal, influences),
                ends=(0, 1),
            )
        )
    return figures


class JointFigure(NamedTuple):
    """One point's joint coverage at one level, and a right model's."""

    level: float
    found: Estimate
    ideal: Estimate
    toys: int
    is_bounded: bool


def joint_checks(
    points: Sequence[tuple[str, Sequence[JointFigure]]], allowed: Tolerances, among: int
) -> list[VerdictCheck]:
    """Check each labelled point's joint regions, `among` so many checks.

    As for one POI, several pools are judged by their mean, and one counts only if it fails.
    """

    def check(label: str, own: Sequence[JointFigure]) -> VerdictCheck:
        level, toys = own[0].level, own[0].toys
        slack = allowed.coverage if level == ONE_SIGMA else allowed.coverage_95
        found, ideal = _plain_mean([e.found for e in own]), _plain_mean([e.ideal for e in own])
        high = 1.0 if own[0].is_bounded else level + slack
        name = f"joint {level:.0%} {_COVERAGE} {label}"
        figure = _Figure(name, found, level - slack, high, toys, ideal, ends=(0, 1))
        return figure.tested(sigmas_among(among))

    singles = [check(label, [each]) for label, levels in points for each in levels]
    if len(points) < 2 or not any(levels[0].found.pool_error for _, levels in points):
        return singles
    clear = [own for _, own in points if not own[0].is_bounded] or [own for _, own in points]
    means = [check("on average", own) for own in zip(*clear, strict=True)]
    return [*means, *(each for each in singles if each.outcome == "fail")]


def _plain_mean(estimates: Sequence[Estimate]) -> Estimate:
    """With the pools' errors taken as fully correlated, which they are at worst."""
    value, pool_error = np.mean([[each.value, each.pool_error] for each in estimates], axis=0)
    noise = math.hypot(*map(toy_error, estimates)) / len(estimates)
    return Estimate(float(value), noise).with_pool(float(pool_error))


def unified_checks(
    shares: Mapping[float, Estimate], experiments: int, allowed: Tolerances, others: int
) -> list[VerdictCheck]:
    """Test Feldman-Cousins intervals, by how often they cover each truth, beside `others`.

    With discrete counts they cover too often by construction, so only too little counts.
    """
    ideal = Estimate(ONE_SIGMA, math.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / experiments))
    low, checks = ONE_SIGMA - allowed.coverage, []
    for truth, found in shares.items():
        name = f"68% Feldman-Cousins {_COVERAGE} at {truth:g}"
        figure = _Figure(name, found, low, 1.0, experiments, ideal, ends=(0, 1))
        check = figure.tested(sigmas_among(len(shares) + others))
        if check.outcome == "inconclusive":
            reason = (
                "The Feldman-Cousins coverage needs more experiments: raise them in [inference]."
            )
            check = replace(check, toys_needed=None, reason=reason)
        checks.append(check)
    return checks


def _clear_of_bounds(
    points: Sequence[PointSummary], influences: Sequence[Influence]
) -> tuple[list[PointSummary], list[Influence]]:
    """The points whose pulls no bound narrows, or all if there is none."""
    clear = [i for i, point in enumerate(points) if not point.is_bounded] or range(len(points))
    return [points[i] for i in clear], [influences[i] for i in clear]


def _bias(
    label: str, miss: Estimate, point: PointSummary, toys: int, allowed: Tolerances
) -> _Figure:
    """A median's `miss` of the truth, from so many `toys`, in units of this point's error."""
    unit = point.median_error.value or math.nan
    found = miss.scaled(1 / unit)
    # A few toys can put their own median's error far too low, and a right model's is known.
    noise = max(toy_error(found), math.sqrt(math.pi / 2 / toys))
    ideal = Estimate(0.0, noise).with_pool(found.pool_error)
    slack = _MEDIAN_FROM_MEAN * (point.step or 0.0) / unit
    name = f"bias/error {label}"
    return _Figure(name, found, -allowed.bias, allowed.bias, point.toys, ideal, slack)


def _mean(estimates: Sequence[Estimate], influences: Sequence[Influence]) -> Estimate:
    """The mean over points of a figure that moves with the pull width."""
    if len(estimates) == 1:
        return estimates[0]
    effects = [influence.pull_width for influence in influences]
    rescaled = [
        type(e)(e.keys, e.changes * (estimate.pool_error / e.error if e.error else 0.0))
        for e, estimate in zip(effects, estimates, strict=True)
    ]
    return combined(np.full(len(estimates), 1 / len(estimates)), estimates, rescaled)


def count_checks(points: Sequence[PointSummary], line: Calibration | None) -> int:
    """How many of one POI's checks a right model could fail by chance."""
    return 3 * len(points) + (4 if _line_to_check(points, line) else 0)


def _line_to_check(points: Sequence[PointSummary], line: Calibration | None) -> Calibration | None:
    return line if any(point.median.pool_error for point in points) else None


def run_checks(
    points: Sequence[PointSummary],
    influences: Sequence[Influence],
    line: Calibration | None,
    allowed: Tolerances,
    among: int,
) -> list[VerdictCheck]:
    """Check one POI's bias and coverage, and failed fits, `among` so many checks of all the POIs.

    Finite pools limit each point's precision, so where they give a line, the line and the mean
    coverage are checked, and a single point counts only if it fails.
    """
    toys, failed = sum(point.toys for point in points), sum(point.failed for point in points)
    failures = share(np.arange(toys) < failed)
    # A right model has no failed fits, so that check takes no part of the chance of failing.
    fits = _Figure("failed fits", failures, 0.0, allowed.failed, points[0].toys, ends=(0, 1))
    line, sigmas = _line_to_check(points, line), sigmas_among(among)
    singles = []
    for point, influence in zip(points, influences, strict=True):
        label, miss = f"at {point.label}", point.median.scaled(1.0, origin=point.truth)
        singles.append(_bias(label, miss, point, point.toys, allowed))
        singles += _coverages(label, [point], [influence], allowed, sigmas)
    if line is None:
        return [figure.tested(sigmas) for figure in (*singles, fits)]
    central = min(points, key=lambda point: abs(point.truth - line.reference))
    low, high, ideal = 1 - allowed.slope, 1 + allowed.slope, replace(line.slope, value=1.0)
    figures = [
        _bias("of the line", line.offset, central, toys, allowed),
        _Figure("slope", line.slope, low, high, central.toys, ideal),
        *_coverages("on average", *_clear_of_bounds(points, influences), allowed, sigmas),
        fits,
    ]
    each_point = (figure.tested(sigmas) for figure in singles)
    return [
        *(figure.tested(sigmas) for figure in figures),
        *(check for check in each_point if check.outcome == "fail"),
    ]


def overall(checks: Sequence[VerdictCheck]) -> Outcome:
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
