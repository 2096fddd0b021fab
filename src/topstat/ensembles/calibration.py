"""The linearity line, and the correction that it gives."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc

from topstat._support.arrays import Floats
from topstat.ensembles.asimov import AsimovFit
from topstat.ensembles.estimates import Estimate, Number
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.pool_errors import Effects

_CLEARLY = 0.01
# Asimov fits of the same events can share all their noise. This much is taken to be their own.
_LEAST_OWN = 0.01


@dataclass(frozen=True)
class Calibration:
    """median = reference + offset + slope × (truth − reference).

    `chi2` says how well a line describes the medians. Where it clearly does not, `misfit` is
    their distance from it beyond their errors. `cross_slopes` say how the median follows the truths
    of other parameters of interest, where the points vary those separately.
    """

    reference: float
    slope: Estimate
    offset: Estimate
    correlation: Number
    chi2: Number
    degrees_of_freedom: int
    misfit: Number = 0.0
    cross_slopes: dict[str, Estimate] | None = None

    def correct(self, fitted: float) -> float:
        """The true value whose median fit is `fitted`."""
        return self.reference + (fitted - self.reference - self.offset.value) / self.slope.value

    def error_at(self, truth: float) -> float:
        """The line's error at a true value."""
        lever = (truth - self.reference) * self.slope.error
        offset = self.offset.error
        variance = offset**2 + 2 * self.correlation * offset * lever + lever**2
        return math.sqrt(variance + self.misfit**2)


def toy_error(estimate: Estimate) -> float:
    """The part of an error that more toys remove."""
    return math.sqrt(max(estimate.error**2 - estimate.pool_error**2, 0.0))


def combined(
    weights: Floats, estimates: Sequence[Estimate], effects: Sequence[Effects]
) -> Estimate:
    """Σ weight × estimate, over points whose toys are independent but may share events."""
    value = weights @ [estimate.value for estimate in estimates]
    noise = np.linalg.norm(weights * [toy_error(estimate) for estimate in estimates])
    pool = Effects.combine(zip(weights, effects, strict=True)).error
    return Estimate(float(value), float(noise)).with_pool(pool)


@dataclass(frozen=True, eq=False)
class Slope:
    """What shifts are divided by, with its toys' noise and each simulated event's effect on it."""

    value: float = 1.0
    noise: float = 0.0
    effects: Effects = field(default_factory=Effects)


def fit_line(
    points: Sequence[PointSummary | AsimovFit],
    effects: Sequence[Effects],
    reference: float,
    others: Mapping[str, Floats] | None = None,
) -> tuple[Calibration, Slope] | None:
    """Generalised least squares through the medians, if there are two truths or more.

    Each of the `others`, a distance from the reference for every point, gets a slope too.
    """
    others = others or {}
    usable = [i for i, point in enumerate(points) if point.median.error > 0]
    if len({points[i].truth for i in usable}) < 2:
        return None
    medians = [points[i].median.scaled(1.0, origin=reference) for i in usable]
    effects = [effects[i] for i in usable]
    covariance = np.diag([max(toy_error(each), _LEAST_OWN * each.error) ** 2 for each in medians])
    covariance += [[a.covariance(b) for b in effects] for a in effects]
    moves = [np.array([point.truth - reference for point in points]), *others.values()]
    design = np.column_stack([np.ones(len(points)), *moves])[usable]
    precision = np.linalg.inv(covariance)
    line_covariance = np.linalg.inv(design.T @ precision @ design)
    weights = line_covariance @ design.T @ precision
    offset, slope, *cross = (combined(row, medians, effects) for row in weights)
    residuals = [median.value for median in medians] - design @ [
        e.value for e in (offset, slope, *cross)
    ]
    chi2, freedom, misfit = (
        float(residuals @ precision @ residuals),
        len(usable) - len(weights),
        0.0,
    )
    if freedom and chdtrc(freedom, chi2) < _CLEARLY:
        misfit = math.sqrt(residuals @ residuals / freedom * (1 - freedom / chi2))
    line = Calibration(
        reference=reference,
        slope=slope,
        offset=offset,
        correlation=float(line_covariance[0, 1] / np.sqrt(np.diag(line_covariance)[:2].prod())),
        chi2=chi2,
        degrees_of_freedom=freedom,
        misfit=misfit,
        cross_slopes=dict(zip(others, cross, strict=True)) or None,
    )
    on_slope = Effects.combine(zip(weights[1], effects, strict=True))
    return line, Slope(slope.value, toy_error(slope), on_slope)
