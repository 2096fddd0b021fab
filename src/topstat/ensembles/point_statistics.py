"""The summary of one point's toys."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from topstat._support.arrays import Bools
from topstat.ensembles.discreteness import spread_over, step_of
from topstat.ensembles.estimates import Estimate, Quantiles, share
from topstat.ensembles.recording import Recorded

_NORMAL = NormalDist()
_SHARE_ON_BOUND = 0.01
SIGMAS_95 = _NORMAL.inv_cdf(0.975)


@dataclass(frozen=True)
class NuisancePull:
    """A nuisance parameter's (fitted − true)/error, over the toys in which it has an error.

    `at_bound` counts the toys that leave it on a bound, if any do.
    """

    pull_mean: Estimate
    pull_width: Estimate
    at_bound: int | None = None


@dataclass(frozen=True)
class PointSummary:
    """The fits of one source's toys, before calibration. Failed toys are only counted.

    Each figure has a `value` and an `error`. A width is half the central 68% interval.

    Attributes
    ----------
    truth
        The true value of the parameter of interest.
    toys
        The number of toys.
    failed
        The number whose fit failed.
    at_bound
        The number that ended with the parameter of interest on a bound.
    median
        The median fitted value.
    width
        The spread of the fitted values.
    median_error
        The median of the errors that the fits report.
    pull_mean
        The mean of the pulls, (fitted − true)/error. It is 0 for an unbiased fit.
    pull_width
        Their width. It is 1 if the errors are right.
    coverage
        The share of toys whose 68% profile-likelihood interval holds the truth.
    coverage_95
        The same for the 95% interval.
    nuisances
        The other parameters' pull means and widths, by name.
    at
        The true values of any other parameters that differ between the points; or if those are
        many, the number of the `point`.
    failure
        Why the first failed toy failed.
    step
        With so few events that the fitted values are discrete, their spacing, over which they are
        spread.
    missed
        The number of toys whose search missed the lowest minimum, as the fit at the truth shows.
    """

    truth: float
    toys: int
    failed: int
    at_bound: int
    median: Estimate
    width: Estimate
    median_error: Estimate
    pull_mean: Estimate
    pull_width: Estimate
    coverage: Estimate
    coverage_95: Estimate
    nuisances: dict[str, NuisancePull] = field(default_factory=dict)
    at: dict[str, float] | None = None
    failure: str | None = None
    step: float | None = None
    missed: int | None = None

    @property
    def label(self) -> str:
        """The truth, with any other parameter that is scanned."""
        others = (f"{name} = {value:g}" for name, value in (self.at or {}).items())
        return ", ".join([f"{self.truth:g}", *others])

    @property
    def bias(self) -> Estimate:
        """(median − truth)/median error."""
        return self.median.scaled(1 / (self.median_error.value or math.nan), origin=self.truth)

    @property
    def bounded_nuisances(self) -> list[str]:
        """The other parameters that a bound often holds."""
        least = _SHARE_ON_BOUND * self.toys
        return [name for name, each in self.nuisances.items() if (each.at_bound or 0) > least]

    @property
    def is_bounded(self) -> bool:
        """Whether so many toys end on a bound that pulls narrow and intervals cover too often."""
        return self.at_bound > _SHARE_ON_BOUND * self.toys


def summarise(toys: Recorded) -> PointSummary:
    """Medians, widths, pulls and coverage, with errors from the toys and the finite pool."""
    influence, valid = toys.influence, toys.valid
    # One column is held at a time, so that the toys need not fit in memory.
    columns = toys.columns("error", "pull", "value", "at_bound", "statistic")
    (error,) = _figures(next(columns)[valid], Quantiles.median)
    pull_mean, pull_width = _figures(next(columns)[valid], Quantiles.mean, Quantiles.width)
    values, on_bound = next(columns)[valid], next(columns)[valid]
    spacing = step_of(values, on_bound, error.value)
    values = spread_over(spacing, values, on_bound)
    median, width = _figures(values, Quantiles.median, Quantiles.width)
    del values
    statistic = next(columns)[valid]
    if (missed := statistic < 0).any():
        # Such a toy's interval lies around the wrong minimum, and its pull says if that covers.
        statistic[missed] = next(toys.columns("pull"))[valid][missed] ** 2
    centre_in_pulls = influence.centre.error / error.value if error.value else 0.0

    def coverage(sigmas: float) -> Estimate:
        # Gaussian pulls of mean m and width w cover Φ((σ − m)/w) − Φ((−σ − m)/w). That is flat
        # in m at m = 0, where the second order takes over.
        change = 0.0
        if centre_in_pulls and pull_width.value > 0:
            ends = [(side * sigmas - pull_mean.value) / pull_width.value for side in (1, -1)]
            upper, lower = map(_NORMAL.pdf, ends)
            step, bend = centre_in_pulls / pull_width.value, ends[0] * upper - ends[1] * lower
            on_width = bend * influence.pull_width.error
            change = math.hypot(step * (upper - lower), step**2 * bend / 2**0.5, on_width)
        return share(statistic <= sigmas**2).with_pool(change)

    return PointSummary(
        truth=toys.true_value,
        toys=len(valid),
        failed=toys.failed,
        at_bound=toys.at_bound,
        median=median.with_pool(influence.centre.error),
        width=width.with_pool(width.value * influence.width.error),
        median_error=error.with_pool(error.value * influence.error.error),
        pull_mean=pull_mean.with_pool(centre_in_pulls),
        pull_width=pull_width.with_pool(pull_width.value * influence.pull_width.error),
        coverage=coverage(1.0),
        coverage_95=coverage(SIGMAS_95),
        nuisances=_nuisance_pulls(toys, valid) if toys.poi == toys.parameters.poi_index else {},
        failure=None if valid.all() else toys.rows.row(int(valid.argmin()))["reason"],
        step=spacing,
        missed=int(np.count_nonzero(missed)),
    )


def _figures(values: np.ndarray, *figures: Callable[[Quantiles], Estimate]) -> list[Estimate]:
    quantiles = Quantiles(values)
    return [figure(quantiles) for figure in figures]


def _nuisance_pulls(toys: Recorded, valid: Bools) -> dict[str, NuisancePull]:
    parameters, found = toys.parameters, {}
    names = [n for n, fixed in zip(parameters.names, parameters.fixed, strict=True) if not fixed]
    names = [name for name in names if name not in parameters.pois]
    columns = toys.rows.columns([f"{kind}:{name}" for name in names for kind in ("value", "error")])
    truths = toys.rows.columns([f"truth:{n}" for n in names if parameters.index(n) in toys.drawn])
    for name in names:
        pulls, i = next(columns), parameters.index(name)
        on_bound = (pulls <= parameters.lower[i]) | (pulls >= parameters.upper[i])
        on_bound &= not parameters.flat[i]
        pulls -= next(truths) if i in toys.drawn else toys.truth[i]
        pulls /= next(columns)
        pulls[~valid] = np.nan
        mean, width = _figures(pulls, Quantiles.mean, Quantiles.width)
        on_mean, on_width = toys.influence.nuisances.get(name, (0.0, 0.0))
        found[name] = NuisancePull(
            mean.with_pool(on_mean),
            width.with_pool(on_width and on_width * width.value),
            int(np.count_nonzero(on_bound & valid)) or None,
        )
    return found
