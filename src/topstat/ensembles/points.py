"""The summary of one point's toys."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from topstat.ensembles.estimates import Estimate, Quantiles, share
from topstat.ensembles.toys import Toys

_NORMAL = NormalDist()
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
    Coverage is that of the profile-likelihood interval.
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


def summarise(toys: Toys) -> PointSummary:
    """Medians, widths, pulls and coverage, with errors from the toys and the finite pool."""
    fits, influence = toys.fits, toys.influence
    values, pulls = Quantiles(toys.values), Quantiles(toys.pulls)
    width, pull_width, error = values.width(), pulls.width(), Quantiles(toys.errors).median()
    pull_mean = pulls.mean()
    centre_in_pulls = influence.centre.error / error.value if error.value else 0.0
    statistic = fits.statistic[fits.valid]

    def coverage(sigmas: float) -> Estimate:
        # For Gaussian pulls, coverage moves at first order with their width, and with their
        # mean m through m², whose variance is 4m²σ² + 2σ⁴.
        mean_square = centre_in_pulls * math.hypot(2 * pull_mean.value, 2**0.5 * centre_in_pulls)
        change = math.hypot(influence.pull_width.error, mean_square / 2) if centre_in_pulls else 0
        return share(statistic <= sigmas**2).with_pool(2 * sigmas * _NORMAL.pdf(sigmas) * change)

    return PointSummary(
        truth=toys.true_value,
        toys=len(toys),
        failed=int(np.count_nonzero(~fits.valid)),
        at_bound=int(np.count_nonzero(fits.valid & fits.at_bound[:, toys.parameters.poi_index])),
        median=values.median().with_pool(influence.centre.error),
        width=width.with_pool(width.value * influence.width.error),
        median_error=error.with_pool(error.value * influence.error.error),
        pull_mean=pull_mean.with_pool(centre_in_pulls),
        pull_width=pull_width.with_pool(pull_width.value * influence.pull_width.error),
        coverage=coverage(1.0),
        coverage_95=coverage(SIGMAS_95),
        nuisances=_nuisance_pulls(toys),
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
