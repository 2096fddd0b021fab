"""Fitting many datasets in one compiled call, with retries where a fit fails."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from topstat._jit.compiled import entry_point, inlined, is_finite
from topstat._jit.references import reference
from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError, unknown_name
from topstat.fitting.errors import hessian_errors, leave_out_corners, settle_on_bound
from topstat.fitting.flat import find_undetermined
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.profile import crossing, find_valley, undercuts
from topstat.fitting.ranges import probe_factors, search_ranges
from topstat.fitting.search import MOST_MINIMA, Search, copy_into, on_bound
from topstat.fitting.starts import NOTHING_HELD, lowest_minimum, note_minimum
from topstat.fitting.statistic import Found, joint_rise, turn_to, write_rises
from topstat.model import hooks
from topstat.model.base import Likelihood
from topstat.model.parameters import FARTHEST

Errors = Literal["profile", "hessian", "none"]

_MOST_RESTARTS = 8
# Where minima compete, the profiles of this many POIs are followed even if nobody asked for them.
_MOST_FOLLOWED = 3
# Between two pieces of an interval, along a parameter in which yields are linear.
_HIGHEST_RIDGE = 6.0
# An end at which the profile is this many times steeper than a parabola's has run into a zero rate.
_BARRIER_STEEPNESS = 200.0


class PoiProfiles(NamedTuple):
    """What `Fits` has for each parameter of interest, as arrays of [dataset, POI, ...]."""

    lower: Floats
    upper: Floats
    cut: Bools
    ends: Floats
    statistic: Floats
    minima: Floats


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
    These six are the first POI's: `of_poi` gives another's, and `by_poi` holds them all.
    `joint` is the rise with several POIs at their tested values at once, or NaN.
    `retried` marks the fits that needed a second, more careful attempt, and `culprit` is the
    position of the parameter to blame for a failure, or −1.
    """

    values: Floats
    errors: Floats
    at_bound: Bools
    twice_nll: Floats
    status: Ints
    by_poi: PoiProfiles
    joint: Floats
    undetermined: Bools
    retried: Bools
    culprit: Ints

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of several batches, in turn."""
        names = [each.name for each in fields(cls) if each.name != "by_poi"]
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        by_poi = map(np.concatenate, zip(*(part.by_poi for part in parts), strict=True))
        return cls(by_poi=PoiProfiles._make(by_poi), **columns)

    def of_poi(self, place: int) -> Self:
        """These fits, with only the POI that has this place among the POIs."""
        chosen = (each[:, place : place + 1] for each in self.by_poi)
        return replace(self, by_poi=PoiProfiles._make(chosen))

    @property
    def lower(self) -> Floats:
        return self.by_poi.lower[:, 0]

    @property
    def upper(self) -> Floats:
        return self.by_poi.upper[:, 0]

    @property
    def cut(self) -> Bools:
        return self.by_poi.cut[:, 0]

    @property
    def ends(self) -> Floats:
        return self.by_poi.ends[:, 0]

    @property
    def statistic(self) -> Floats:
        return self.by_poi.statistic[:, 0]

    @property
    def minima(self) -> Floats:
        return self.by_poi.minima[:, 0]

    @property
    def valid(self) -> Bools:
        """Which fits converged, with an interval if one was asked for."""
        return self.status == int(Status.CONVERGED)

    @property
    def minimised(self) -> Bools:
        """Which fits' −2 ln L is a minimum, even if it leaves the POI undetermined."""
        return self.valid | (self.status == int(Status.FLAT))

    def reason(self, row: int | np.integer, names: Sequence[str]) -> str:
        """Why one fit failed and which parameter is at fault, or nothing if it is valid."""
        reason, culprit = Status(self.status[row]).reason, int(self.culprit[row])
        return f"{reason} ({names[culprit]})" if culprit >= 0 else reason


class _Job(NamedTuple):
    start: Floats
    wants_errors: bool
    wants_profile: bool
    level: Floats
    tested: Floats
    together: Ints
    joint: Floats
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
    test: float | Sequence[float] | None = None,
    start: Floats | None = None,
    level: float | Sequence[float] = 1.0,
    thorough: bool = False,
    only: str | None = None,
    together: Sequence[int] = (),
) -> Fits:
    """Fit every dataset.

    Each POI's interval spans `level` standard deviations of its profile likelihood or of the
    Hessian's parabola; a parabola that crosses a bound gives way to the profile. `test` is a
    value of the POI at which to find the profile's rise, and changes nothing else. With several
    POIs, each is profiled over the others, and both arguments may have an entry for each.
    `only` names the one parameter whose interval is wanted instead. The POIs at the places
    `together` are also tested all at once.

    If `thorough`, each POI's range is searched for every piece of the interval, and each point
    of its profile is also fitted from the default start.
    """
    model = model.widened()
    parameters, ceiling = model.parameters, model.search_ceilings()
    count, size = len(datasets), len(parameters)
    first = parameters.start if start is None else start
    if errors not in get_args(Errors):
        raise unknown_name("kind of errors", errors, get_args(Errors))
    wanted = map(parameters.index, parameters.pois if only is None else [only])
    still = parameters.still
    pois = [-1 if still[i] else i for i in wanted] or [-1]
    levels, rows = _for_each(len(pois), "level", level), (count, len(pois))
    for poi, sigmas in zip(pois, levels.tolist(), strict=True):
        # The other minima of a derived quantity are those of its inputs.
        if thorough and poi >= 0 and not parameters.derived[poi]:
            ceiling[poi] = max(ceiling[poi], _HIGHEST_RIDGE + sigmas**2)
    job = _Job(
        start=np.where(parameters.fixed, parameters.start, first).astype(np.float64),
        wants_errors=errors != "none",
        wants_profile=errors == "profile",
        level=levels,
        tested=_for_each(len(pois), "test", math.nan if test is None else test),
        together=np.array(together, np.intp),
        joint=np.full(count, np.nan),
        values=np.empty((count, size)),
        errors=np.empty((count, size)),
        at_bound=np.empty((count, size), dtype=np.bool_),
        twice_nll=np.empty(count),
        status=np.empty(count, dtype=np.int8),
        lower=np.full(rows, np.nan),
        upper=np.full(rows, np.nan),
        cut=np.zeros((*rows, 2), dtype=np.bool_),
        ends=np.full((*rows, 2 * (count == 1), size), np.nan),
        statistic=np.full(rows, np.nan),
        minima=np.empty((*rows, MOST_MINIMA * (count == 1), 2)),
        undetermined=np.empty((count, size), dtype=np.bool_),
        retried=np.empty(count, dtype=np.bool_),
        culprit=np.empty(count, dtype=np.int32),
    )
    _fit_all(model.kernel(datasets), Search.over(model, pois, ceiling, thorough=thorough), job)
    filled = job._asdict()
    filled["by_poi"] = PoiProfiles._make(filled[name] for name in PoiProfiles._fields)
    return Fits(**{field.name: filled[field.name] for field in fields(Fits)})


def _for_each(pois: int, argument: str, given: float | Sequence[float]) -> Floats:
    if np.size(given) not in (1, pois):
        raise InputError(
            f"{argument} has {np.size(given)} values, for {pois} parameters of interest"
        )
    return np.full(pois, given, dtype=np.float64)


@entry_point("model", "unbinned", "fitting")
def _fit_all(whole_model: Any, whole_search: Search, whole_job: _Job) -> None:
    model, search, job = reference(whole_model), reference(whole_search), reference(whole_job)
    for dataset in range(len(job.status)):
        hooks.select(model, dataset)
        search.focus[0] = 0
        for careful in (False, True):
            search.careful[0] = job.retried[dataset] = careful
            status = _fit(model, search, job, dataset)
            if is_minimum(status):
                break
        job.status[dataset] = status.value
        job.culprit[dataset] = _culprit(search, search.pois[search.focus[0]], status)
        for k in range(len(search.pois)):
            for row in range(job.minima.shape[2]):
                met = is_finite(search.minima[k, row, 1])
                for column in range(2):
                    found = search.minima[k, row, column]
                    job.minima[dataset, k, row, column] = found if met else math.nan
            if status != Status.CONVERGED:
                job.lower[dataset, k] = job.upper[dataset, k] = math.nan
        if status == Status.CONVERGED:
            # This comes last, so that the estimate and its intervals never see the tested values.
            fit = Found(job.values[dataset], job.twice_nll[dataset], job.undetermined[dataset])
            write_rises(model, search, fit, job.tested, job.level, job.statistic[dataset])
            if len(job.together):
                job.joint[dataset] = joint_rise(
                    model, search, fit, job.tested, job.together, job.start
                )


@inlined
def _fit(model: Any, search: Search, job: _Job, dataset: int) -> Status:
    best = job.values[dataset]
    search.singular[0] = search.ambiguous[0] = False
    for k in range(len(search.pois)):
        for row in range(MOST_MINIMA):
            search.minima[k, row, 0] = search.minima[k, row, 1] = math.inf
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
    """Write the errors and the intervals, unless a profile leads to a lower minimum."""
    best, undetermined = job.values[dataset], job.undetermined[dataset]
    at_bound, errors = job.at_bound[dataset], job.errors[dataset]
    if search.singular[0]:
        find_undetermined(model, search, best, undetermined)
    leave_out_corners(model, search)
    search.wandered[0] = False
    floating, flat = False, -1
    # Backwards, so that the valley that is left is the first one's.
    for k in range(len(search.pois) - 1, -1, -1):
        poi = search.pois[k]
        if poi >= 0 and search.derived[poi]:
            undetermined[poi] |= abs(best[poi]) >= FARTHEST
        if poi >= 0 and undetermined[poi]:
            flat = k
        elif poi >= 0:
            floating, search.focus[0] = True, k
            search.poi_errors[k] = find_valley(model, search, poi)
            at_bound[poi] = settle_on_bound(search, best, poi, search.poi_errors[k])
            at_bound[poi] |= search.derived[poi] and not search.free[poi]
    # Where minima compete, following the profile is part of the search, so every fit does it.
    describes = job.wants_errors or (floating and search.ambiguous[0])
    if describes:
        hessian_errors(model, search, best, undetermined, at_bound, errors)
    if flat >= 0:
        search.focus[0] = flat
        return False, Status.FLAT
    for k in range(len(search.pois) if describes else 0):
        if search.pois[k] >= 0:
            undercut, status = _write_interval(model, search, job, dataset, k, minimum)
            if status != Status.CONVERGED:
                return undercut, status
    return False, Status.CONVERGED


@inlined
def _write_interval(
    model: Any, search: Search, job: _Job, dataset: int, k: int, minimum: float
) -> tuple[bool, Status]:
    """That of POI k. If it fails, the flag says whether `search.point` is below the minimum."""
    poi, reach = search.pois[k], job.level[k] * search.poi_errors[k]
    lower, upper = job.values[dataset, poi] - reach, job.values[dataset, poi] + reach
    crosses = lower < search.lower[poi] or upper > search.upper[poi]
    profiled = job.wants_errors and (job.wants_profile or job.at_bound[dataset, poi] or crosses)
    if profiled or (search.ambiguous[0] and k < _MOST_FOLLOWED and not search.derived[poi]):
        low, high, undercut = _profile_interval(model, search, job, dataset, k, minimum)
        if undercut or (profiled and math.isnan(low)):
            return undercut, Status.NO_INTERVAL
        if profiled or job.cut[dataset, k, 0] or job.cut[dataset, k, 1]:
            lower, upper = low, high
    if job.wants_errors:
        job.lower[dataset, k], job.upper[dataset, k] = lower, upper
    return False, Status.CONVERGED


@inlined
def _profile_interval(
    model: Any, search: Search, job: _Job, dataset: int, k: int, minimum: float
) -> tuple[float, float, bool]:
    """Its ends, or NaN and whether that is because `search.point` is below the minimum."""
    best, poi, level = job.values[dataset], search.pois[k], job.level[k]
    if search.focus[0] != k:
        turn_to(model, search, best, job.undetermined[dataset], k)
    reach, search.wandered[0] = level * search.poi_errors[k], True
    lower = upper = lower_slope = upper_slope = math.nan
    for side in (-1.0, 1.0):
        end, slope = crossing(model, search, best, minimum, poi, side * reach, level)
        if math.isnan(end):
            return math.nan, math.nan, undercuts(slope)
        if job.ends.shape[2]:
            copy_into(job.ends[dataset, k, int(side > 0.0)], search.point)
            job.ends[dataset, k, int(side > 0.0), poi] = end
        lower, lower_slope, upper, upper_slope = upper, upper_slope, end, slope
    steep = _BARRIER_STEEPNESS * level**2 / (upper - lower)
    job.cut[dataset, k, 0], job.cut[dataset, k, 1] = lower_slope >= steep, upper_slope >= steep
    return lower, upper, False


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
