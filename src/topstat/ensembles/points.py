"""The summary of one point's toys."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

from topstat.ensembles.estimates import Estimate, Quantiles, share
from topstat.ensembles.toys import Toys

_NORMAL = NormalDist()
_SHARE_ON_BOUND = 0.01
SIGMAS_95 = _NORMAL.inv_cdf(0.975)


@dataclass(frozen=True)
class NuisancePull:
    """A nuisance parameter's (fitted − true)/error, over the toys in which it has an error."""

    pull_mean: Estimate
    pull_width: Estimate


@dataclass(frozen=True)
class PointSummary:
    """The fit as it is, before calibration. Failed toys are counted, and otherwise left out.

    Widths are half the central 68% interval. `at_bound` counts toys with the POI on a bound.
    Coverage is that of the profile-likelihood interval. `at` has the true values of scanned
    nuisance parameters, and `failure` says why the first failed toy did.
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

    @property
    def label(self) -> str:
        """The truth, with any other parameter that is scanned."""
        others = (f"{name} = {value:g}" for name, value in (self.at or {}).items())
        return ", ".join([f"{self.truth:g}", *others])

    @property
    def is_bounded(self) -> bool:
        """Whether so many toys end on a bound that pulls narrow and intervals cover too often."""
        return self.at_bound > _SHARE_ON_BOUND * self.toys


def summarise(toys: Toys) -> PointSummary:
    """Medians, widths, pulls and coverage, with errors from the toys and the finite pool."""
    fits, influence = toys.fits, toys.influence
    values, pulls = Quantiles(toys.values), Quantiles(toys.pulls)
    width, pull_width, error = values.width(), pulls.width(), Quantiles(toys.errors).median()
    pull_mean = pulls.mean()
    centre_in_pulls = influence.centre.error / error.value if error.value else 0.0
    statistic = fits.statistic[fits.valid]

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
        toys=len(toys),
        failed=toys.failed,
        at_bound=toys.at_bound,
        median=values.median().with_pool(influence.centre.error),
        width=width.with_pool(width.value * influence.width.error),
        median_error=error.with_pool(error.value * influence.error.error),
        pull_mean=pull_mean.with_pool(centre_in_pulls),
        pull_width=pull_width.with_pool(pull_width.value * influence.pull_width.error),
        coverage=coverage(1.0),
        coverage_95=coverage(SIGMAS_95),
        nuisances=_nuisance_pulls(toys),
        failure=fits.reason(int(fits.valid.argmin()), toys.parameters.names) or None,
    )


def _nuisance_pulls(toys: Toys) -> dict[str, NuisancePull]:
    parameters, fits = toys.parameters, toys.fits
    valid, found = fits.valid, {}
    for index, name in enumerate(parameters.names):
        if name != parameters.poi and not parameters.fixed[index]:
            pulls = (fits.values[:, index] - toys.truth[index]) / fits.errors[:, index]
            quantiles = Quantiles(pulls[valid])
            mean, width = quantiles.mean(), quantiles.width()
            on_mean, on_width = toys.influence.nuisances.get(name, (0.0, 0.0))
            found[name] = NuisancePull(
                mean.with_pool(on_mean), width.with_pool(on_width and on_width * width.value)
            )
    return found
