"""Several parameters of interest together: their joint regions' coverage, and their correlations.

A toy's joint region holds the truth if −2 ln L, with every independent POI at its true value, rises
by less than that quantile of χ² which has as many degrees of freedom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, chndtr, ndtr

from topstat._support.arrays import Floats
from topstat.ensembles.estimates import ONE_SIGMA, Estimate, Number, share
from topstat.ensembles.pool_errors import Effects
from topstat.ensembles.recording import Recorded
from topstat.ensembles.rows import JOINT_COLUMN, column_name
from topstat.ensembles.verdict import (
    JointFigure,
    Tolerances,
    VerdictCheck,
    joint_checks,
    sigmas_among,
)

LEVELS = ONE_SIGMA, 0.95
_SHARE_ON_BOUND = 0.01
_DIGITS = 4


@dataclass(frozen=True)
class JointPoint:
    """How often the joint regions of one source's toys hold the truth.

    Attributes
    ----------
    degrees_of_freedom
        The number of independent parameters of interest.
    toys
        The number of toys that were tested.
    at_bound
        The number that ended with any of those parameters on a bound.
    coverage
        The share of toys whose joint 68% region holds the truth.
    coverage_95
        The same for the 95% region.
    expected
        What a right model would cover at both levels, on average, if the toys come from a finite
        pool. Its noise moves every parameter a little, and a joint region feels them all.
    """

    degrees_of_freedom: int
    toys: int
    at_bound: int
    coverage: Estimate
    coverage_95: Estimate
    expected: tuple[Number, Number] | None = None


@dataclass(frozen=True)
class Joint:
    """What an ensemble shows of its parameters of interest together.

    Attributes
    ----------
    points
        Each point's joint coverage. It is empty if only one parameter is independent.
    checks
        The tests of that coverage, which count in the verdict.
    correlations
        Those of the fitted values over the toys at the reference point, in the order of
        `Summary.pois`.
    """

    points: list[JointPoint]
    checks: list[VerdictCheck]
    correlations: list[list[Number]]


@dataclass(frozen=True, eq=False)
class JointToys:
    """The mean and covariance of one point's fitted − true POIs, and its joint statistics."""

    toys: Recorded
    valid: int
    mean: Floats
    covariance: Floats
    held: list[int]
    at_bound: int
    statistic: Floats

    @classmethod
    def of(cls, toys: Recorded) -> "JointToys":
        """Rows are read a part at a time. Those that an older release stored have no statistic."""
        parameters, held = toys.parameters, toys.parameters.independent_pois(toys.truth)
        values, bounds = (
            [column_name(kind, poi, parameters.poi) for poi in parameters.pois]
            for kind in ("value", "at_bound")
        )
        bounds, truth = [bounds[k] for k in held], toys.truth[parameters.poi_indices]
        count, at_bound, sums, products = 0, 0, 0 * truth, np.zeros((len(truth),) * 2)
        statistics = [np.empty(0)]
        for table in toys.rows.tables(["valid", *values, *bounds], optional=JOINT_COLUMN):
            valid = table["valid"].to_numpy()
            misses = np.column_stack([table[name].to_numpy() for name in values])[valid] - truth
            count, sums = count + len(misses), sums + misses.sum(axis=0)
            products += misses.T @ misses
            if JOINT_COLUMN in table.column_names:
                statistics.append(table[JOINT_COLUMN].to_numpy()[valid])
                at_bound += np.any([table[name].to_numpy() for name in bounds], axis=0)[valid].sum()
        mean = sums / max(count, 1)
        covariance = (products - count * np.outer(mean, mean)) / max(count - 1, 1)
        return cls(toys, count, mean, covariance, held, int(at_bound), np.concatenate(statistics))

    @staticmethod
    def count_checks(points: Sequence["JointToys"]) -> int:
        """How many of their checks a right model could fail by chance."""
        return len(LEVELS) * (len(points) + (len(points) > 1)) * _are_tested(points)

    def correlations(self) -> list[list[float]]:
        """Of all the POIs, and NaN for one that does not vary."""
        widths = np.sqrt(np.diag(self.covariance).clip(0))
        widths[widths == 0] = np.nan
        return np.round(self.covariance / np.outer(widths, widths), _DIGITS).tolist()

    def tested(self, limit: float) -> tuple[JointPoint, list[JointFigure]]:
        """Its coverage, and what the verdict checks at each level.

        A pool's noise moves the fits by m, so that the statistic is a χ² with the non-centrality
        λ = mᵀ C⁻¹ m. As for one POI, a right model is compared at the λ that is seen, up to the
        largest that the pool gives within `limit` standard deviations.
        """
        freedom, toys = len(self.held), len(self.statistic)
        seen, mean, variance = self._non_centrality()
        # λ is taken to be the multiple of a χ² that has its mean and variance.
        most = mean and variance / (2 * mean) * chdtri(2 * mean**2 / variance, ndtr(-limit))
        widths = [self.toys.influence.of_poi(k).pull_width for k in self.held]
        stretch = 2 * Effects.combine((1 / freedom, each) for each in widths).error
        found, figures, expected = [], [], []
        for level in LEVELS:
            edge = chdtri(freedom, 1 - level)
            usual, moved, ideal = chndtr(
                edge, freedom, [mean, mean + variance**0.5, min(seen, most)]
            )
            on_width = chndtr(edge * (1 + stretch), freedom, mean) - usual
            covered = share(self.statistic <= edge).with_pool(math.hypot(moved - usual, on_width))
            noise = max(math.sqrt(ideal * (1 - ideal) / toys), share(self.statistic <= edge).error)
            right = Estimate(float(ideal), noise).with_pool(float(on_width))
            # Both are moved by what the pool takes away on average, which is no fault of the fit.
            judged, right = (e.scaled(1.0, origin=float(usual) - level) for e in (covered, right))
            figures.append(
                JointFigure(level, judged, right, toys, self.at_bound > _SHARE_ON_BOUND * toys)
            )
            found.append(covered)
            expected.append(float(usual))
        on_pool = (expected[0], expected[1]) if mean else None
        return JointPoint(freedom, toys, self.at_bound, found[0], found[1], on_pool), figures

    def _non_centrality(self) -> tuple[float, float, float]:
        """The λ that the toys show, and its mean and variance over pools."""
        pool = _covariance([self.toys.influence.of_poi(k).centre for k in self.held])
        own, freedom = self.covariance[np.ix_(self.held, self.held)], len(self.held)
        if not (pool.any() and np.all(np.diag(own) > 0)):
            return 0.0, 0.0, 0.0
        units = np.outer(*[np.diag(own) ** -0.5] * 2)
        precision = np.diag(np.diag(units))
        if self.valid > 2 * freedom + 2:
            # The inverse of a sample's covariance is too large by this factor, on average.
            excess = (self.valid - 1) / (self.valid - freedom - 2)
            precision = np.linalg.pinv(own * units, hermitian=True) * units / excess
        seen = self.mean[self.held] @ precision @ self.mean[self.held] - freedom / self.valid
        ratio = precision @ pool
        return max(float(seen), 0.0), float(np.trace(ratio)), 2 * float(np.sum(ratio * ratio.T))


def joint_of(
    points: Sequence[JointToys],
    labels: Sequence[str],
    central: int,
    allowed: Tolerances,
    among: int,
) -> Joint:
    """The joint figures of an ensemble's points, tested `among` so many checks."""
    tested = [each.tested(sigmas_among(among)) for each in points] if _are_tested(points) else []
    figures = [(f"at {label}", own) for label, (_, own) in zip(labels, tested, strict=False)]
    checks = joint_checks(figures, allowed, among)
    return Joint([point for point, _ in tested], checks, points[central].correlations())


def _are_tested(points: Sequence[JointToys]) -> bool:
    return bool(points) and all(len(each.statistic) for each in points)


def _covariance(effects: Sequence[Effects]) -> Floats:
    """One source's effects on its POIs are mostly for the same events, which need no matching."""
    if not all(np.array_equal(each.keys, effects[0].keys) for each in effects):
        return np.array([[a.covariance(b) for b in effects] for a in effects])
    changes = np.array([each.changes for each in effects])
    return changes @ changes.T
