"""Fitting many datasets in one compiled call."""

import math
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from topstat.arrays import Bools, Floats, Ints
from topstat.compiled import entry_point, inlined, reference
from topstat.fitting.newton import Search, Status, copy_into, minimise
from topstat.fitting.profile import crossing, find_valley, profile_at
from topstat.likelihood import hooks
from topstat.likelihood.base import Likelihood

Errors = Literal["profile", "hessian", "none"]

_TOLERANCE = 1e-4
_MOST_RESTARTS = 5


@dataclass(frozen=True, eq=False)
class Fits:
    """One row per dataset.

    `errors` come from the Hessian, and are NaN for a parameter that is fixed or on a bound.
    `lower` and `upper` are the ends of the POI's interval, which stop at its bounds.
    `statistic` is the rise of the profile's −2 ln L at the tested value of the POI.
    """

    values: Floats
    errors: Floats
    at_bound: Bools
    twice_nll: Floats
    status: Ints
    lower: Floats
    upper: Floats
    statistic: Floats

    @property
    def valid(self) -> Bools:
        """Which fits converged, with an interval if one was asked for."""
        return self.status == int(Status.CONVERGED)


class _Job(NamedTuple):
    start: Floats
    poi: int
    wants_errors: bool
    wants_profile: bool
    level: float
    tested: float
    values: Floats
    errors: Floats
    twice_nll: Floats
    status: Ints
    lower: Floats
    upper: Floats
    statistic: Floats


def fit_batch(
    model: Likelihood,
    datasets: Sized,
    *,
    errors: Errors = "profile",
    test: float | None = None,
    start: Floats | None = None,
    level: float = 1.0,
) -> Fits:
    """Fit every dataset.

    The POI's interval spans `level` standard deviations of its profile likelihood or of the
    Hessian's parabola; a parabola that crosses a bound gives way to the profile. `test` is a
    value of the POI at which to find the profile's rise.
    """
    parameters = model.parameters
    count, size = len(datasets), len(parameters)
    first = parameters.start if start is None else start
    job = _Job(
        start=np.where(parameters.fixed, parameters.start, first).astype(np.float64),
        poi=-1 if parameters.poi is None else parameters.poi_index,
        wants_errors=errors != "none",
        wants_profile=errors == "profile",
        level=float(level),
        tested=math.nan if test is None else float(test),
        values=np.empty((count, size)),
        errors=np.full((count, size), np.nan),
        twice_nll=np.empty(count),
        status=np.empty(count, dtype=np.int8),
        lower=np.full(count, np.nan),
        upper=np.full(count, np.nan),
        statistic=np.full(count, np.nan),
    )
    _fit_all(model.kernel(datasets), Search.over(parameters), job)
    on_edge = (job.values <= parameters.lower) | (job.values >= parameters.upper)
    return Fits(
        values=job.values,
        errors=job.errors,
        at_bound=on_edge & ~parameters.fixed,
        twice_nll=job.twice_nll,
        status=job.status,
        lower=job.lower,
        upper=job.upper,
        statistic=job.statistic,
    )


@entry_point("likelihood", "fitting")
def _fit_all(kernel: Any, search: Search, job: _Job) -> None:
    model = reference(kernel)
    for dataset in range(len(job.status)):
        hooks.select(model, dataset)
        best = job.values[dataset]
        minimum, status = _lowest_minimum(model, search, job, best)
        for _ in range(_MOST_RESTARTS):
            if status != Status.CONVERGED:
                break
            found_lower, status = _describe_minimum(model, search, job, dataset, minimum)
            if not found_lower:
                break
            copy_into(best, search.point)
            minimum, status = minimise(model, search, best, _TOLERANCE)
        job.twice_nll[dataset] = minimum
        job.status[dataset] = status.value


@inlined
def _lowest_minimum(model: Any, search: Search, job: _Job, best: Floats) -> tuple[float, Status]:
    minimum, status = math.inf, Status.UNDEFINED
    attempt, last_is_best = 0, True
    while True:
        copy_into(search.point, job.start)
        if not hooks.propose_start(model, attempt, search.point, search.fixed):
            break
        for i in range(len(best)):
            search.point[i] = min(max(search.point[i], search.lower[i]), search.upper[i])
        value, outcome = minimise(model, search, search.point, _TOLERANCE)
        last_is_best = attempt == 0 or value < minimum
        if last_is_best:
            minimum, status = value, outcome
            copy_into(best, search.point)
        attempt += 1
    if last_is_best:
        return minimum, status
    # The model's factorisation must belong to the minimum that is kept.
    return minimise(model, search, best, _TOLERANCE)


@inlined
def _describe_minimum(
    model: Any, search: Search, job: _Job, dataset: int, minimum: float
) -> tuple[bool, Status]:
    """Write errors, interval and statistic, unless the profile leads to a lower minimum."""
    best, poi = job.values[dataset], job.poi
    if job.wants_errors:
        _hessian_errors(model, search, job.errors[dataset])
    if poi < 0 or search.fixed[poi]:
        return False, Status.CONVERGED
    reach = job.level * find_valley(model, search, poi)
    lower, upper = best[poi] - reach, best[poi] + reach
    near_bound = lower < search.lower[poi] or upper > search.upper[poi]
    if job.wants_profile or (job.wants_errors and near_bound):
        lower, rise = crossing(model, search, best, minimum, poi, -reach, job.level)
        if not rise < 0.0:
            upper, rise = crossing(model, search, best, minimum, poi, reach, job.level)
        if math.isnan(lower + upper):
            return rise < 0.0, Status.NO_INTERVAL
    if job.wants_errors:
        job.lower[dataset], job.upper[dataset] = lower, upper
    if not math.isnan(job.tested):
        copy_into(search.point, best)
        rise = profile_at(model, search, best, poi, job.tested) - minimum
        if not rise > -0.01:
            return rise < 0.0, Status.NO_INTERVAL
        job.statistic[dataset] = max(rise, 0.0)
    return False, Status.CONVERGED


@inlined
def _hessian_errors(model: Any, search: Search, errors: Floats) -> None:
    for i in range(len(errors)):
        errors[i] = math.nan
        if search.free[i]:
            for j in range(len(errors)):
                search.step[j] = 1.0 if i == j else 0.0
            hooks.solve(model, search.step)
            errors[i] = math.sqrt(2.0 * search.step[i])
