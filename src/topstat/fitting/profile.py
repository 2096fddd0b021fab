"""The profile likelihood of one parameter, and its interval."""

import math
from typing import Any

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.ranges import search_ranges
from topstat.fitting.search import Search, copy_into, move
from topstat.fitting.starts import DISTINCT, NOTHING_HELD, lowest_minimum, try_other_minima
from topstat.fitting.steps import newton_step
from topstat.model import hooks
from topstat.model.parameters import FARTHEST

_PROFILE_TOLERANCE = DISTINCT
# Newton's last step squares this miss, leaving the end within about 1e-3 of an error.
_CROSSING_TOLERANCE = 0.05
_AGREEMENT = 2e-3
_MOST_CROSSING_STEPS = 60
# At a barrier the slope can be so far off that only bisection gets anywhere.
_MOST_NEWTON_STEPS = 12
# A profile that is still low this many errors out has levelled off, and rounding ends the search.
_ENDLESS = 1e3
# The Hessian so many errors out is no guide to the next fit.
_FAR = 10.0


@inlined
def find_valley(model: Any, search: Search, poi: int) -> float:
    """Write how the other parameters follow the POI at a minimum, and return its error."""
    for i in range(len(search.valley)):
        search.valley[i] = 1.0 if i == poi else 0.0
    if not search.free[poi]:
        return min(search.scale[poi], 1.0 / abs(search.gradient[poi]))
    hooks.solve(model, search.valley)
    half_variance = search.valley[poi]
    # A formula's slopes can all vanish, as a square's do at zero. It is then as if on a bound.
    if half_variance == 0.0:
        search.valley[poi], search.free[poi] = 1.0, False
        return search.scale[poi]
    for i in range(len(search.valley)):
        search.valley[i] /= half_variance
    return math.sqrt(2.0 * half_variance)


@kernel
def profile_at(model: Any, search: Search, best: Floats, poi: int, target: float) -> float:
    """−2 ln L minimised with the POI held at `target`; NaN if that fit fails.

    It starts from `search.point`, moved along the valley, and leaves its minimum there.
    Other minima are sought as in a free fit, and in a thorough search from the default start too.
    """
    stay_separate()
    point = search.point
    was_fixed, was_careful = search.fixed[poi], search.careful[0]
    search.fixed[poi] = True
    move(search, point, search.valley, target - point[poi], point)
    value, status, point[poi] = math.nan, Status.STALLED, target
    for attempt in range(3 if search.derived[poi] else 2):
        search.careful[0] = was_careful or attempt == 2
        value, status = minimise(model, search, point, _PROFILE_TOLERANCE, poi)
        if is_minimum(status):
            break
        value = math.inf if status == Status.UNDEFINED else math.nan
        # Where a formula's slopes vanish, no descent from the best fit reaches another value.
        copy_into(point, search.default if search.derived[poi] else best)
        point[poi] = target
    search.careful[0] = was_careful
    if search.thorough:
        value = _try_default_start(model, search, poi, value)
    if is_finite(value) and (_has_ranges(search) or hooks.may_have_other_minima(model)):
        newton_step(model, search, point, True)
        copy_into(search.other_minimum, point)
        lowest, status = try_other_minima(model, search, point, search.other_minimum, value, status)
        lowest, status = search_ranges(model, search, search.other_minimum, lowest, status)
        value = _keep_lower(search, value, lowest, status)
    search.fixed[poi] = was_fixed
    return value


@inlined
def _has_ranges(search: Search) -> bool:
    found = False
    for i in search.searched:
        found |= not search.fixed[i]
    return found


@inlined
def _try_default_start(model: Any, search: Search, poi: int, value: float) -> float:
    """The lower of `value` and a fit from the default start. The model is left at that one."""
    search.default[poi] = search.point[poi]
    lowest, status = lowest_minimum(model, search, search.default, search.other_minimum)
    value = _keep_lower(search, value, lowest, status)
    if is_finite(value) and value != lowest:
        copy_into(search.other_minimum, search.point)
        minimise(model, search, search.other_minimum, search.tolerance, NOTHING_HELD)
    return value


@inlined
def _keep_lower(search: Search, value: float, lowest: float, status: Status) -> float:
    """Move `search.point` to `search.other_minimum`, if the fit that ended there is better."""
    if lowest >= value or not is_minimum(status):
        return value
    copy_into(search.point, search.other_minimum)
    return lowest


@inlined
def undercuts(rise: float) -> bool:
    """Whether a profile fit has ended below the supposed minimum by more than its precision."""
    return rise < -DISTINCT


@kernel
def crossing(
    model: Any, search: Search, best: Floats, minimum: float, poi: int, guess: float, level: float
) -> tuple[float, float]:
    """Where the profile rises by level², on the side of `guess`, a signed distance.

    Returns that POI value and the profile's slope there, which is infinite if a bound comes first.
    On failure the value is NaN, and the slope is negative if `search.point` is below the supposed
    minimum.
    """
    stay_separate()
    side = math.copysign(1.0, guess)
    bound = search.upper[poi] if side > 0.0 else search.lower[poi]
    room = abs(bound - best[poi])
    copy_into(search.point, best)
    if room == 0.0:
        return bound, math.inf
    interior = search.lower[poi] < best[poi] < search.upper[poi]
    inside, outside, distance = 0.0, math.inf, abs(guess)
    inner_rise, outer_rise = 0.0, math.inf
    for step in range(_MOST_CROSSING_STEPS):
        distance = min(distance, room)
        target = bound if distance == room else best[poi] + side * distance
        rise = profile_at(model, search, best, poi, target) - minimum
        search.stale[0] |= distance > _FAR * abs(guess)
        is_level = math.isnan(rise) or (search.derived[poi] and 0.0 <= rise < level**2)
        if is_level and distance > _ENDLESS * abs(guess) and abs(bound) >= FARTHEST:
            return bound, math.inf
        if math.isnan(rise) or undercuts(rise):
            return math.nan, rise
        height = math.sqrt(max(rise, 0.0))
        if height < level and distance == room:
            return bound, math.inf
        if height < level:
            inside, inner_rise = distance, rise
        else:
            outside, outer_rise = distance, rise
        # The root of the rise is nearly linear in the POI, so Newton's method suits it.
        slope = side * _profile_slope(search, poi)
        change = (level - height) * 2.0 * height / slope
        usable = inside <= distance + change <= outside and abs(change) < 2.0 * distance
        # That slope is noisy in a narrow valley, so a parabola through the start must agree.
        tangent = level / abs(guess) if interior else height / distance
        check = (level - height) / (2.0 * height / distance - tangent)
        close = abs(height - level) < _CROSSING_TOLERANCE and abs(change) < 0.1 * distance
        if usable and close and abs(change - check) < _AGREEMENT * distance:
            return best[poi] + side * min(distance + change, room), slope
        if outside - inside < 1e-4 * max(distance, 1e-3 * abs(guess)):
            return target, (outer_rise - inner_rise) / (outside - inside)
        if usable and change != 0.0 and step < _MOST_NEWTON_STEPS:
            distance += change
        else:
            distance = 0.5 * (inside + outside) if is_finite(outside) else 3.0 * distance
    return math.nan, math.nan


@inlined
def _profile_slope(search: Search, poi: int) -> float:
    slope = search.gradient[poi]
    for i in range(len(search.valley)):
        if search.free[i] and i != poi:
            slope += search.valley[i] * search.gradient[i]
    return slope
