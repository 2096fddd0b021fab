"""Fitting many datasets in one compiled call."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from topstat._jit.compiled import entry_point, inlined
from topstat._jit.references import reference
from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import unknown_name
from topstat.fitting.errors import hessian_errors, settle_on_bound
from topstat.fitting.flat import find_undetermined
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.profile import crossing, find_valley, profile_at, undercuts
from topstat.fitting.ranges import probe_factors, search_ranges
from topstat.fitting.search import MOST_MINIMA, Search, copy_into, on_bound
from topstat.fitting.starts import NOTHING_HELD, lowest_minimum, note_minimum
from topstat.model import hooks
from topstat.model.base import Likelihood

Errors = Literal["profile", "hessian", "none"]

_MOST_RESTARTS = 8
# Between two pieces of an interval, along a parameter in which yields are linear.
_HIGHEST_RIDGE = 6.0
# An end at which the profile is this many times steeper than a parabola's has run into a zero rate.
_BARRIER_STEEPNESS = 200.0


@dataclass(frozen=True, eq=False)
class Fits:
    """One row per dataset.

    `errors` come from the Hessian, and are NaN for a parameter that is fixed, `undetermined` by
    the data, or `at_bound`: on a bound, or held by a rate that cannot go below zero.
    `lower` and `upper` are the ends of the POI's interval, and `cut` says for each whether a bound
    or a zero rate stopped it.
    `statistic` is the rise of the profile's −2 ln L at the tested value of the POI, which is
    infinite beyond its bounds, and negative if the search has missed the lowest minimum.
    A single fit also has `minima`, the POI and −2 ln L of each minimum that the search met, and
    `ends`, every parameter's value at each end of a profile interval. The rest of those is NaN.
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
    cut: Bools
    ends: Floats
    statistic: Floats
    minima: Floats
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
    cut: Bools
    ends: Floats
    statistic: Floats
    minima: Floats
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
    value of the POI at which to find the profile's rise, and changes nothing else.

    If `thorough`, the POI's range is searched for every piece of the interval, and each point
    of its profile is also fitted from the default start.
    """
    model = model.widened()
    parameters, ceiling = model.parameters, model.search_ceilings()
    count, size = len(datasets), len(parameters)
    first = parameters.start if start is None else start
    if errors not in get_args(Errors):
        raise unknown_name("kind of errors", errors, get_args(Errors))
    if thorough:
        poi = parameters.poi_index
        ceiling[poi] = max(ceiling[poi], _HIGHEST_RIDGE + level**2)
    job = _Job(
        start=np.where(parameters.fixed, parameters.start, first).astype(np.float64),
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
        cut=np.zeros((count, 2), dtype=np.bool_),
        ends=np.full((count, 2 * (count == 1), size), np.nan),
        statistic=np.full(count, np.nan),
        minima=np.empty((count, MOST_MINIMA * (count == 1), 2)),
        undetermined=np.empty((count, size), dtype=np.bool_),
        retried=np.empty(count, dtype=np.bool_),
        culprit=np.empty(count, dtype=np.int32),
    )
    _fit_all(model.kernel(datasets), Search.over(model, ceiling, thorough=thorough), job)
    return Fits(**{field.name: getattr(job, field.name) for field in fields(Fits)})


@entry_point("model", "unbinned", "fitting")
def _fit_all(kernel: Any, whole_search: Search, whole_job: _Job) -> None:
    model, search, job = reference(kernel), reference(whole_search), reference(whole_job)
    for dataset in range(len(job.status)):
        hooks.select(model, dataset)
        for careful in (False, True):
            search.careful[0] = job.retried[dataset] = careful
            status = _fit(model, search, job, dataset)
            if is_minimum(status):
                break
        job.status[dataset] = status.value
        job.culprit[dataset] = _culprit(search, search.poi, status)
        for row in range(job.minima.shape[1]):
            met = math.isfinite(search.minima[row, 1])
            for column in range(2):
                job.minima[dataset, row, column] = search.minima[row, column] if met else math.nan
        if status == Status.CONVERGED and not math.isnan(job.tested):
            job.statistic[dataset] = _rise_at_test(model, search, job, dataset)


@inlined
def _fit(model: Any, search: Search, job: _Job, dataset: int) -> Status:
    best = job.values[dataset]
    search.singular[0] = search.ambiguous[0] = False
    for row in range(len(search.minima)):
        search.minima[row, 0] = search.minima[row, 1] = math.inf
    minimum, status = lowest_minimum(model, search, job.start, best)
    if len(search.probed):
        minimum, status = probe_factors(model, search, best, minimum, status)
    for _ in range(_MOST_RESTARTS):
        if len(search.searched):
            minimum, status = search_ranges(model, search, best, minimum, status)
        for i in range(len(best)):
            job.errors[dataset, i], job.undetermined[dataset, i] = math.nan, False
            job.at_bound[dataset, i] = on_bound(search, best, i)
        if not is_minimum(status):
            break
        search.singular[0] |= status == Status.FLAT
        found_lower, status = _describe_minimum(model, search, job, dataset, minimum)
        if not found_lower:
            break
        copy_into(best, search.point)
        minimum, status = minimise(model, search, best, search.tolerance, NOTHING_HELD)
        note_minimum(search, best, minimum, status)
    else:
        status = Status.STALLED
    job.twice_nll[dataset] = minimum
    return status


@inlined
def _describe_minimum(
    model: Any, search: Search, job: _Job, dataset: int, minimum: float
) -> tuple[bool, Status]:
    """Write the errors and the interval, unless the profile leads to a lower minimum."""
    best, poi, undetermined = job.values[dataset], search.poi, job.undetermined[dataset]
    at_bound, errors = job.at_bound[dataset], job.errors[dataset]
    if search.singular[0]:
        find_undetermined(model, search, best, undetermined)
    has_poi = poi >= 0 and not (search.fixed[poi] or undetermined[poi])
    error = find_valley(model, search, poi) if has_poi else math.nan
    if has_poi:
        at_bound[poi] = settle_on_bound(search, best, poi, error)
    # Where minima compete, following the profile is part of the search, so every fit does it.
    follows = has_poi and search.ambiguous[0]
    if job.wants_errors or follows:
        released = hessian_errors(model, search, best, undetermined, at_bound, errors)
        error = released if released > error else error
    if not has_poi:
        return False, Status.FLAT if poi >= 0 and undetermined[poi] else Status.CONVERGED
    if not (job.wants_errors or follows):
        return False, Status.CONVERGED
    reach = job.level * error
    lower, upper = best[poi] - reach, best[poi] + reach
    near_bound = at_bound[poi] or lower < search.lower[poi] or upper > search.upper[poi]
    profiled = job.wants_errors and (job.wants_profile or near_bound)
    if profiled or follows:
        low, high, undercut = _profile_interval(model, search, job, dataset, minimum, reach)
        if undercut or (profiled and math.isnan(low)):
            return undercut, Status.NO_INTERVAL
        if profiled or job.cut[dataset, 0] or job.cut[dataset, 1]:
            lower, upper = low, high
    if job.wants_errors:
        job.lower[dataset], job.upper[dataset] = lower, upper
    return False, Status.CONVERGED


@inlined
def _profile_interval(
    model: Any, search: Search, job: _Job, dataset: int, minimum: float, reach: float
) -> tuple[float, float, bool]:
    """Its ends, or NaN and whether that is because `search.point` is below the minimum."""
    best, poi = job.values[dataset], search.poi
    lower = upper = lower_slope = upper_slope = math.nan
    for side in (-1.0, 1.0):
        end, slope = crossing(model, search, best, minimum, poi, side * reach, job.level)
        if math.isnan(end):
            return math.nan, math.nan, undercuts(slope)
        if job.ends.shape[1]:
            copy_into(job.ends[dataset, int(side > 0.0)], search.point)
            job.ends[dataset, int(side > 0.0), poi] = end
        lower, lower_slope, upper, upper_slope = upper, upper_slope, end, slope
    steep = _BARRIER_STEEPNESS * job.level**2 / (upper - lower)
    job.cut[dataset, 0], job.cut[dataset, 1] = lower_slope >= steep, upper_slope >= steep
    return lower, upper, False


@inlined
def _rise_at_test(model: Any, search: Search, job: _Job, dataset: int) -> float:
    """It comes last, so that the estimate and its interval never see the tested value."""
    best, poi, rise = job.values[dataset], search.poi, math.nan
    if poi < 0 or search.fixed[poi]:
        return rise
    if job.tested < search.lower[poi] or job.tested > search.upper[poi]:
        return math.inf
    for careful in (False, True):
        search.careful[0] |= careful
        copy_into(search.point, best)
        rise = profile_at(model, search, best, poi, job.tested) - job.twice_nll[dataset]
        if not math.isnan(rise):
            break
    return 0.0 if rise < 0.0 and not undercuts(rise) else rise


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
