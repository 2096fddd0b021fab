"""Fitting many datasets in one compiled call."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from topstat.arrays import Bools, Floats, Ints
from topstat.compiled import entry_point, inlined
from topstat.errors import unknown_name
from topstat.fitting.flat import find_undetermined
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.profile import crossing, find_valley, profile_at, undercuts
from topstat.fitting.search import Search, copy_into, move
from topstat.fitting.starts import NOTHING_HELD, lowest_minimum
from topstat.likelihood import hooks
from topstat.likelihood.base import Likelihood
from topstat.references import reference

Errors = Literal["profile", "hessian", "none"]

_MOST_RESTARTS = 8
_ON_BOUND = 1e-5


@dataclass(frozen=True, eq=False)
class Fits:
    """One row per dataset.

    `errors` come from the Hessian, and are NaN for a parameter that is fixed, on a bound or
    `undetermined` by the data.
    `lower` and `upper` are the ends of the POI's interval, which stop at its bounds.
    `statistic` is the rise of the profile's −2 ln L at the tested value of the POI, which is
    infinite beyond its bounds.
    `retried` marks the fits that needed a second, more careful attempt, and `culprit` is the
    position of the parameter to blame for a failure, or −1.
    """

    values: Floats
    errors: Floats
    at_bound: Bools
    twice_nll: Floats
    status: Ints
    lower: Floats
    upper: Floats
    statistic: Floats
    undetermined: Bools
    retried: Bools
    culprit: Ints

    @property
    def valid(self) -> Bools:
        """Which fits converged, with an interval if one was asked for."""
        return self.status == int(Status.CONVERGED)

    @property
    def minimised(self) -> Bools:
        """Which fits' −2 ln L is a minimum, even if it leaves the POI undetermined."""
        return np.isin(self.status, (Status.CONVERGED, Status.FLAT))

    def reason(self, row: int | np.integer, names: Sequence[str]) -> str:
        """Why one fit failed and which parameter is at fault, or nothing if it is valid."""
        reason, culprit = Status(self.status[row]).reason, int(self.culprit[row])
        return f"{reason} ({names[culprit]})" if culprit >= 0 else reason


class _Job(NamedTuple):
    start: Floats
    poi: int
    wants_errors: bool
    wants_profile: bool
    level: float
    tested: float
    values: Floats
    errors: Floats
    at_bound: Bools
    twice_nll: Floats
    status: Ints
    lower: Floats
    upper: Floats
    statistic: Floats
    undetermined: Bools
    retried: Bools
    culprit: Ints


def fit_batch(
    model: Likelihood,
    datasets: Sized,
    *,
    errors: Errors = "profile",
    test: float | None = None,
    start: Floats | None = None,
    level: float = 1.0,
    thorough: bool = False,
) -> Fits:
    """Fit every dataset.

    The POI's interval spans `level` standard deviations of its profile likelihood or of the
    Hessian's parabola; a parabola that crosses a bound gives way to the profile. `test` is a
    value of the POI at which to find the profile's rise. The profile follows the best fit's
    valley; if `thorough`, each of its points is also fitted from the default start.
    """
    parameters = model.parameters
    count, size = len(datasets), len(parameters)
    first = parameters.start if start is None else start
    if errors not in get_args(Errors):
        raise unknown_name("kind of errors", errors, get_args(Errors))
    job = _Job(
        start=np.where(parameters.fixed, parameters.start, first).astype(np.float64),
        poi=-1 if parameters.poi is None else parameters.poi_index,
        wants_errors=errors != "none",
        wants_profile=errors == "profile",
        level=float(level),
        tested=math.nan if test is None else float(test),
        values=np.empty((count, size)),
        errors=np.empty((count, size)),
        at_bound=np.empty((count, size), dtype=np.bool_),
        twice_nll=np.empty(count),
        status=np.empty(count, dtype=np.int8),
        lower=np.full(count, np.nan),
        upper=np.full(count, np.nan),
        statistic=np.empty(count),
        undetermined=np.empty((count, size), dtype=np.bool_),
        retried=np.empty(count, dtype=np.bool_),
        culprit=np.empty(count, dtype=np.int32),
    )
    _fit_all(model.kernel(datasets), Search.over(model, thorough=thorough), job)
    return Fits(**{field.name: getattr(job, field.name) for field in fields(Fits)})


@entry_point("likelihood", "fitting")
def _fit_all(kernel: Any, whole_search: Search, whole_job: _Job) -> None:
    model, search, job = reference(kernel), reference(whole_search), reference(whole_job)
    for dataset in range(len(job.status)):
        hooks.select(model, dataset)
        for careful in (False, True):
            search.careful[0] = job.retried[dataset] = careful
            status = _fit(model, search, job, dataset)
            if is_minimum(status):
                break
        for i, value in enumerate(job.values[dataset]):
            on_edge = (value <= search.lower[i]) | (value >= search.upper[i])
            job.at_bound[dataset, i] = on_edge & (not search.fixed[i])
        job.status[dataset] = status.value
        job.culprit[dataset] = _culprit(search, job.poi, status)


@inlined
def _fit(model: Any, search: Search, job: _Job, dataset: int) -> Status:
    best = job.values[dataset]
    search.singular[0] = False
    job.statistic[dataset] = math.nan
    for i in range(len(best)):
        job.errors[dataset, i], job.undetermined[dataset, i] = math.nan, False
    minimum, status = lowest_minimum(model, search, job.start, best)
    for _ in range(_MOST_RESTARTS):
        if not is_minimum(status):
            break
        search.singular[0] |= status == Status.FLAT
        found_lower, status = _describe_minimum(model, search, job, dataset, minimum)
        if not found_lower:
            break
        copy_into(best, search.point)
        minimum, status = minimise(model, search, best, search.tolerance, NOTHING_HELD)
    else:
        status = Status.STALLED
    job.twice_nll[dataset] = minimum
    return status


@inlined
def _describe_minimum(
    model: Any, search: Search, job: _Job, dataset: int, minimum: float
) -> tuple[bool, Status]:
    """Write errors, interval and statistic, unless the profile leads to a lower minimum."""
    best, poi, undetermined = job.values[dataset], job.poi, job.undetermined[dataset]
    if search.singular[0]:
        find_undetermined(model, search, best, undetermined)
    if job.wants_errors:
        _hessian_errors(model, search, best, undetermined, job.errors[dataset])
    if poi < 0 or search.fixed[poi]:
        return False, Status.CONVERGED
    if undetermined[poi]:
        return False, Status.FLAT
    error = find_valley(model, search, poi)
    _settle_on_bound(search, best, poi, error, job.errors[dataset])
    reach = job.level * error
    if job.tested < search.lower[poi] or job.tested > search.upper[poi]:
        job.statistic[dataset] = math.inf
    elif not math.isnan(job.tested):
        copy_into(search.point, best)
        rise = profile_at(model, search, best, poi, job.tested) - minimum
        if math.isnan(rise) or undercuts(rise):
            return undercuts(rise), Status.NO_INTERVAL
        job.statistic[dataset] = max(rise, 0.0)
    lower, upper = best[poi] - reach, best[poi] + reach
    near_bound = lower < search.lower[poi] or upper > search.upper[poi]
    if job.wants_profile or (job.wants_errors and near_bound):
        lower, undercut = crossing(model, search, best, minimum, poi, -reach, job.level)
        if not undercut:
            upper, undercut = crossing(model, search, best, minimum, poi, reach, job.level)
        if math.isnan(lower + upper):
            return undercut, Status.NO_INTERVAL
    if job.wants_errors:
        job.lower[dataset], job.upper[dataset] = lower, upper
    return False, Status.CONVERGED


@inlined
def _hessian_errors(
    model: Any, search: Search, best: Floats, undetermined: Bools, errors: Floats
) -> None:
    hooks.variances(model, errors)
    for i in range(len(errors)):
        inside = (search.lower[i] < best[i]) & (best[i] < search.upper[i])
        known = search.free[i] & inside & (not undetermined[i])
        errors[i] = math.sqrt(2.0 * errors[i]) if known else math.nan


@inlined
def _settle_on_bound(search: Search, best: Floats, poi: int, error: float, errors: Floats) -> None:
    """Put a POI that only rounding keeps off a bound onto it, as in Asimov data at the bound."""
    for bound in (search.lower[poi], search.upper[poi]):
        if abs(bound - best[poi]) <= _ON_BOUND * error:
            move(search, best, search.valley, bound - best[poi], best)
            best[poi], errors[poi] = bound, math.nan


@inlined
def _culprit(search: Search, poi: int, status: Status) -> int:
    """The parameter to blame: for a stalled fit, the one with the steepest slope left."""
    if status == Status.FLAT or status == Status.NO_INTERVAL:
        return poi
    culprit, steepest = -1, 0.0
    for i in range(len(search.free) if status == Status.STALLED else 0):
        slope = abs(search.gradient[i]) * search.scale[i] * search.free[i]
        if slope > steepest:
            culprit, steepest = i, slope
    return culprit
