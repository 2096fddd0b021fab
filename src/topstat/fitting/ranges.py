"""The search of a parameter's whole range, for minima that no descent from the start reaches.

It walks along the profile, outwards from the best fit, and fits every dip that it passes. Steps
are long while the profile's rise follows a power of the distance, and short where it does not.
A second minimum shows long before it is reached: for yields quadratic in t with minima at 0 and
D, the rise goes as t² (D − t)², and the power falls from 2 to 0 on the way to D/2.

A walk follows one valley. With several coefficients another valley may lie beyond a ridge, so fits
also start from points that are scattered over their ranges.
"""

import math
from typing import Any

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.search import Search, copy_into
from topstat.fitting.starts import DISTINCT, NOTHING_HELD, note_minimum, try_other_minima
from topstat.model import hooks

_MOST_ROUNDS = 4
_MOST_STEPS = 120
_TOLERANCE = 0.02
_WITHIN_REACH = 25.0
# A step multiplies the distance by a ratio between these.
_SHORTEST, _LONGEST = 1.2, 6.0
# Where the profile is irregular, the range is crossed in no fewer steps than this.
_LEAST_STEPS = 20
# How far a walk goes where there is no bound, in errors.
_FARTHEST, _FARTHEST_OPEN_ENDED = 1e3, 1e6
# The least ratio beyond the usual range of an open-ended parameter.
_SHORTEST_BEYOND = 1.4
# Scattered starts reach this many times as far as the best fit has moved, and so many errors.
_BEYOND_BEST, _BEYOND_ERROR = 3.0, 30.0
# A factor whose relative error is above the first is tried that many errors higher.
_POORLY_KNOWN, _PROBE = 0.3, 3.0


@kernel
def search_ranges(
    model: Any, search: Search, best: Floats, minimum: float, status: Status
) -> tuple[float, Status]:
    """Move `best`, a minimum, to the lowest one in the ranges of `search.searched`.

    The model must be factorised at `best`, and is left factorised at the result.
    """
    stay_separate()
    floating = 0
    for i in search.searched:
        floating += not search.fixed[i]
    if floating > 1 and len(search.scattered) and is_minimum(status):
        minimum, status = _try_scattered(model, search, best, minimum)
    unchanged = 0
    for turn in range(_MOST_ROUNDS * len(search.searched)):
        i = search.searched[turn % len(search.searched)]
        if unchanged == floating or not is_minimum(status):
            break
        if search.fixed[i]:
            continue
        copy_into(search.origin, best)
        error, lowest = _error(model, search, i), minimum
        if not search.thorough and search.free[i] and hooks.has_covered(model, i, error * error):
            unchanged += 1
            continue
        for side in (-1.0, 1.0):
            lowest = _walk(model, search, i, side, error, minimum, best, lowest)
        unchanged = 1 if lowest < minimum else unchanged + 1
        minimum, status = _settle(model, search, best, lowest < minimum)
    return minimum, status


@kernel
def _try_scattered(
    model: Any, search: Search, best: Floats, minimum: float
) -> tuple[float, Status]:
    """Move `best` to the lowest minimum that one of the scattered starts leads to."""
    stay_separate()
    x, lowest, first = search.dip, minimum, search.searched[0]
    low, high = search.behind, search.ahead
    for i in search.searched:
        if search.open_ended[i] and not search.fixed[i]:
            centre, error = search.default[i], _error(model, search, i)
            reach = _BEYOND_BEST * abs(best[i] - centre) + _BEYOND_ERROR * error
            low[i] = max(min(search.usual_lower[i], centre - reach), search.lower[i])
            high[i] = min(max(search.usual_upper[i], centre + reach), search.upper[i])
    for shares in search.scattered:
        copy_into(x, best)
        for i in search.searched:
            if search.open_ended[i] and not search.fixed[i]:
                x[i] = low[i] + shares[i] * (high[i] - low[i])
        lowest = _fit_dip(
            model, search, first, search.lower[first], search.upper[first], best, lowest
        )
    return _settle(model, search, best, lowest < minimum)


@kernel
def probe_factors(
    model: Any, search: Search, best: Floats, minimum: float, status: Status
) -> tuple[float, Status]:
    """As `search_ranges`, with one fit from far above each poorly known `search.probed` factor."""
    stay_separate()
    for i in search.probed:
        if search.fixed[i] or not is_minimum(status):
            continue
        error = _error(model, search, i)
        if search.free[i] and error < _POORLY_KNOWN * abs(best[i]):
            continue
        search.ambiguous[0], x = True, search.dip
        copy_into(x, best)
        x[i] = min(max(best[i] + _PROBE * error, search.default[i]), search.upper[i])
        search.fixed[i] = True
        value, _ = minimise(model, search, x, _TOLERANCE, NOTHING_HELD)
        search.fixed[i], lowest = False, minimum
        if value < minimum + _PROBE**2:
            lowest = _fit_dip(model, search, i, search.lower[i], search.upper[i], best, minimum)
        minimum, status = _settle(model, search, best, lowest < minimum)
    return minimum, status


@inlined
def _settle(model: Any, search: Search, best: Floats, is_new: bool) -> tuple[float, Status]:
    """Leave the model factorised at the lowest minimum, and search near it if it is new."""
    value, status = minimise(model, search, best, search.tolerance, NOTHING_HELD)
    if not is_new:
        return value, status
    note_minimum(search, best, value, status)
    copy_into(search.origin, best)
    return try_other_minima(model, search, search.origin, best, value, status)


@inlined
def _error(model: Any, search: Search, i: int) -> float:
    """A parameter's error at the factorised minimum."""
    if not search.free[i]:
        return min(search.scale[i], 1.0 / abs(search.gradient[i]))
    for j in range(len(search.step)):
        search.step[j] = 1.0 if j == i else 0.0
    hooks.solve(model, search.step)
    return math.sqrt(2.0 * search.step[i])


@kernel
def _walk(
    model: Any,
    search: Search,
    i: int,
    side: float,
    error: float,
    minimum: float,
    best: Floats,
    lowest: float,
) -> float:
    """Walk one way from `search.origin`. A dip below `lowest` goes to `best`, and is returned."""
    stay_separate()
    centre, behind, ahead = search.origin[i], search.behind, search.ahead
    end = search.usual_upper[i] if side > 0.0 else search.usual_lower[i]
    bound = search.upper[i] if side > 0.0 else search.lower[i]
    width = search.usual_upper[i] - search.usual_lower[i]
    farthest = min(_FARTHEST_OPEN_ENDED * error, side * (bound - centre))
    error = min(error, width / 4.0)
    if not is_finite(end) or side * (end - centre) <= 0.0:
        end = centre + side * min(_FARTHEST * error, side * (bound - centre))
    room = usual_room = side * (end - centre)
    stride = max(room, min(width, 2.0 * room)) / _LEAST_STEPS
    if search.open_ended[i] and farthest > room:
        room, end = farthest, min(max(centre + side * farthest, search.lower[i]), search.upper[i])
    copy_into(behind, search.origin)
    # The first step is compared with the parabola's point at one error.
    distance, rise, slope, started = error, 1.0, 2.0 / error, False
    longest = ratio = min(_LONGEST, math.sqrt(search.ceiling[i]))
    regular = True
    for _ in range(_MOST_STEPS if room > 0.0 else 0):
        short = ratio <= _SHORTEST
        further = min(distance * _SHORTEST, distance + stride) if short else distance * ratio
        if short and not started:
            further = min(0.4 * error, stride)
        elif short and distance > usual_room:
            further = distance * _SHORTEST_BEYOND
        # A step that was refused must not be stretched to the end again.
        if room < further * (1.5 if regular and not short else 1.0):
            further = room
        copy_into(ahead, behind)
        ahead[i] = end if further == room else centre + side * further
        new_rise = _held_minimum(model, search, i, ahead, minimum) - minimum
        new_slope = side * search.gradient[i] if is_finite(new_rise) else math.nan
        regular = _is_power_law(distance, rise, slope, further, new_rise, new_slope)
        if not (regular or short):
            ratio = math.sqrt(further / distance) if started else 1.0
            continue
        if not started:
            rise, slope = 0.0, 1.0
        if not regular and _has_dip(rise, slope, new_rise, new_slope):
            low, high = min(behind[i], ahead[i]), max(behind[i], ahead[i])
            copy_into(search.dip, ahead if new_rise < rise else behind)
            lowest = _fit_dip(model, search, i, low, high, best, lowest)
        if further == room:
            if new_slope < 0.0:
                copy_into(search.dip, ahead)
                lowest = _fit_dip(model, search, i, search.lower[i], search.upper[i], best, lowest)
            break
        if new_rise > search.ceiling[i] and new_slope > 0.0:
            break
        if further > usual_room and not is_finite(new_rise):
            break
        ratio = min(max(ratio, _SHORTEST) ** 2, longest) if regular else 1.0
        distance, rise, slope, started = further, new_rise, new_slope, True
        if is_finite(rise):
            copy_into(behind, ahead)
        behind[i] = ahead[i]
    return lowest


@inlined
def _held_minimum(model: Any, search: Search, i: int, x: Floats, minimum: float) -> float:
    """−2 ln L with parameter i held, or infinity if that fails. It leaves the gradient there."""
    search.fixed[i] = True
    value, status = minimise(model, search, x, _TOLERANCE, NOTHING_HELD)
    value, status = _with_other_minima(model, search, x, value, status, minimum)
    search.fixed[i] = False
    if not is_minimum(status):
        return math.inf
    # With strong correlations, the slope from before the last step can have either sign.
    return hooks.evaluate(model, x, search.gradient, False)


@inlined
def _with_other_minima(
    model: Any, search: Search, x: Floats, value: float, status: Status, minimum: float
) -> tuple[float, Status]:
    """Try the other minima near the one at `x`, unless it is too high for them to matter."""
    if (
        is_minimum(status)
        and value < minimum + _WITHIN_REACH
        and hooks.may_have_other_minima(model)
    ):
        copy_into(search.held_start, x)
        return try_other_minima(model, search, search.held_start, x, value, status)
    return value, status


@inlined
def _is_power_law(
    near: float, near_rise: float, near_slope: float, far: float, far_rise: float, far_slope: float
) -> bool:
    """Whether the rise goes as a steady power of the distance between two points."""
    first, last = near * near_slope / near_rise, far * far_slope / far_rise
    expected = 0.5 * (first + last) * math.log(far / near)
    miss = abs(math.log(far_rise / near_rise) - expected)
    steady = abs(last - first) < 1.2 and miss < 0.1 + 0.15 * abs(expected)
    return steady and near_rise > 0.0 and first > 0.5 and last > 0.5


@inlined
def _has_dip(near_rise: float, near_slope: float, far_rise: float, far_slope: float) -> bool:
    """Whether the profile falls and then rises between two points, of which one may be infinite."""
    if far_rise < near_rise:
        return far_slope >= 0.0
    return near_slope < 0.0


@kernel
def _fit_dip(
    model: Any, search: Search, i: int, low: float, high: float, best: Floats, lowest: float
) -> float:
    """Fit from `search.dip`, with parameter i kept from `low` to `high`."""
    stay_separate()
    x, lower, upper = search.dip, search.lower[i], search.upper[i]
    search.lower[i], search.upper[i] = low, high
    value, status = minimise(model, search, x, search.tolerance, NOTHING_HELD)
    value, status = _with_other_minima(model, search, x, value, status, lowest)
    search.lower[i], search.upper[i] = lower, upper
    note_minimum(search, x, value, status)
    search.ambiguous[0] = True
    if is_minimum(status) and value < lowest - DISTINCT:
        copy_into(best, x)
        return value
    return lowest
