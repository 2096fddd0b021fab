"""The profile likelihood of one parameter, and its interval."""

import math
from typing import Any

from topstat.arrays import Floats
from topstat.compiled import inlined, kernel, stay_separate
from topstat.fitting.newton import Status, minimise
from topstat.fitting.search import Search, copy_into, move
from topstat.likelihood import hooks

_PROFILE_TOLERANCE = 2e-3
# Newton's last step squares this miss, leaving the end within about 1e-3 of an error.
_CROSSING_TOLERANCE = 0.05
_AGREEMENT = 2e-3
_MOST_CROSSING_STEPS = 60


@inlined
def find_valley(model: Any, search: Search, poi: int) -> float:
    """Write how the other parameters follow the POI at a minimum, and return its error."""
    for i in range(len(search.valley)):
        search.valley[i] = 1.0 if i == poi else 0.0
    if not search.free[poi]:
        return min(search.scale[poi], 1.0 / abs(search.gradient[poi]))
    hooks.solve(model, search.valley)
    half_variance = search.valley[poi]
    for i in range(len(search.valley)):
        search.valley[i] /= half_variance
    return math.sqrt(2.0 * half_variance)


@kernel
def profile_at(model: Any, search: Search, best: Floats, poi: int, target: float) -> float:
    """−2 ln L minimised with the POI held at `target`; NaN if that fit fails.

    It starts from `search.point`, moved along the valley, and leaves its minimum there.
    """
    stay_separate()
    point = search.point
    was_fixed = search.fixed[poi]
    search.fixed[poi] = True
    move(search, point, search.valley, target - point[poi], point)
    value = math.nan
    for _ in range(2):
        point[poi] = target
        value, status = minimise(model, search, point, _PROFILE_TOLERANCE, poi)
        if status == Status.CONVERGED or status == Status.FLAT:
            break
        value = math.inf if status == Status.UNDEFINED else math.nan
        copy_into(point, best)
    search.fixed[poi] = was_fixed
    return value


@kernel
def crossing(
    model: Any, search: Search, best: Floats, minimum: float, poi: int, guess: float, level: float
) -> tuple[float, float]:
    """Where the profile rises by level², on the side of `guess`, a signed distance.

    Returns that POI value (the bound, if it comes first; NaN on failure) and the last rise.
    A negative rise means that `search.point` is below the supposed minimum.
    """
    stay_separate()
    side = math.copysign(1.0, guess)
    bound = search.upper[poi] if side > 0.0 else search.lower[poi]
    room = abs(bound - best[poi])
    if room == 0.0:
        return bound, 0.0
    copy_into(search.point, best)
    interior = search.lower[poi] < best[poi] < search.upper[poi]
    inside, outside, distance = 0.0, math.inf, abs(guess)
    for _ in range(_MOST_CROSSING_STEPS):
        distance = min(distance, room)
        target = bound if distance == room else best[poi] + side * distance
        rise = profile_at(model, search, best, poi, target) - minimum
        if math.isnan(rise) or rise < -_PROFILE_TOLERANCE:
            return math.nan, rise
        height = math.sqrt(max(rise, 0.0))
        if height < level and distance == room:
            return bound, rise
        if height < level:
            inside = distance
        else:
            outside = distance
        # The root of the rise is nearly linear in the POI, so Newton's method suits it.
        change = (level - height) * 2.0 * height / (side * _profile_slope(search, poi))
        usable = inside <= distance + change <= outside and abs(change) < 2.0 * distance
        # That slope is noisy in a narrow valley, so a parabola through the start must agree.
        tangent = level / abs(guess) if interior else height / distance
        check = (level - height) / (2.0 * height / distance - tangent)
        close = abs(height - level) < _CROSSING_TOLERANCE and abs(change) < 0.1 * distance
        if usable and close and abs(change - check) < _AGREEMENT * distance:
            return best[poi] + side * min(distance + change, room), rise
        if outside - inside < 1e-4 * distance:
            return target, rise
        if usable and change != 0.0:
            distance += change
        else:
            distance = 0.5 * (inside + outside) if math.isfinite(outside) else 3.0 * distance
    return math.nan, 0.0


@inlined
def _profile_slope(search: Search, poi: int) -> float:
    slope = search.gradient[poi]
    for i in range(len(search.valley)):
        if search.free[i] and i != poi:
            slope += search.valley[i] * search.gradient[i]
    return slope
