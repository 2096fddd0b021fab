"""The one minimiser: Newton's method with bounds and a line search.

Where factorising the Hessian costs more than an evaluation, profile fits reuse it.
"""

import math
from enum import IntEnum
from typing import Any

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.fitting.search import Search, copy_into, dot, move
from topstat.fitting.steps import chord_step, concave_step, newton_step
from topstat.model import hooks

_MOST_STEPS = 200
_MOST_CAREFUL_STEPS = 2000
_MOST_BACKTRACKS = 40
_MOST_DEPARTURES = 20
_MOST_CORNERS = 2
# After a step that promised more than this, the exact Hessian would still mislead.
_FAR = 3.0
_SUFFICIENT_DECREASE = 1e-4
# A step that leaves this much of its slope is tried again, longer.
_STILL_STEEP = 0.7
# An old factorisation serves while promises are below _NEAR and shrink by _CHORD_PROGRESS. It
# can understate how far the minimum is, so its last promise must be smaller than Newton's.
_NEAR = 1.0
_CHORD_PROGRESS = 0.1
_CHORD_CAUTION = 0.25


class Status(IntEnum):
    """How a fit ended."""

    CONVERGED = 0
    UNDEFINED = 1
    STALLED = 2
    FLAT = 3
    NO_INTERVAL = 4

    @property
    def reason(self) -> str:
        """Why the fit failed, or nothing if it did not."""
        return (
            "",
            "the likelihood is zero: a rate is negative, or events lie where none are expected",
            "the minimiser did not converge",
            "the data do not determine the parameter of interest",
            "no interval was found for the parameter of interest",
        )[self]


@inlined
def is_minimum(status: Status) -> bool:
    """Whether a fit reached a minimum, even one that leaves a parameter undetermined."""
    return status == Status.CONVERGED or status == Status.FLAT


@kernel
def minimise(
    model: Any, search: Search, x: Floats, tolerance: float, held: int
) -> tuple[float, Status]:
    """Move `x` to the nearest minimum, and return −2 ln L there.

    It stops once a step promises less than `tolerance`. FLAT means that the Hessian there is
    singular. If `held` is −1, the model is left factorised at the minimum, over `search.free`.
    Otherwise this is a profile fit of that parameter, which starts from the last factorisation.
    """
    stay_separate()
    has_barriers = hooks.soften(model)
    has_ties = hooks.hold(model, x, search.fixed, search.careful[0])
    # A factorisation that holds a barrier would make every step away from it look useless.
    warm = held >= 0 and not (search.stale[0] or has_ties)
    may_rescue, may_pad, departures = not has_barriers, True, 0
    copy_into(search.departure, x)
    while True:
        value, promised, status = _descend(model, search, x, tolerance, held, warm)
        warm = False
        if may_rescue and status == Status.UNDEFINED:
            may_rescue, has_barriers = False, hooks.rescue(model, x, search.fixed)
            if has_barriers:
                continue
        if not (has_barriers or has_ties):
            search.stale[0] = False
            if promised > 0.0:
                move(search, x, search.step, 1.0, x)
            return value - promised, status
        touched = hooks.active_barriers(model)
        search.stale[0] = touched > 0
        if promised > 0.0:
            value = _last_step(model, search, x, value)
            # The step's small promise was the barrier's doing, if it has led off one.
            if touched and hooks.active_barriers(model) < touched and departures < _MOST_DEPARTURES:
                departures, held = departures + 1, -1
                continue
        if hooks.sharpen(model):
            held = -1
            continue
        if not (may_pad and has_barriers and status == Status.UNDEFINED and hooks.pad(model)):
            return (value, status) if hooks.is_allowed(model) else (math.inf, Status.UNDEFINED)
        copy_into(x, search.departure)
        may_pad = False


@inlined
def _descend(
    model: Any, search: Search, x: Floats, tolerance: float, held: int, warm: bool
) -> tuple[float, float, Status]:
    """The value reached, the promise of a last step that is still to be taken, and the status."""
    value = hooks.evaluate(model, x, search.gradient, True)
    if not is_finite(value):
        return value, 0.0, Status.UNDEFINED
    worthwhile = _NEAR
    # Far from the minimum, the exact Hessian misleads.
    exact = warm or search.careful[0]
    may_reuse = held >= 0 and search.reuses and not search.careful[0]
    reuse = may_reuse and warm
    for _ in range(_MOST_CAREFUL_STEPS if search.careful[0] else _MOST_STEPS):
        promised = chord_step(model, search, x, held) if reuse else math.nan
        if promised < _CHORD_CAUTION * tolerance and _room(search, x) >= 1.0:
            return value, promised, Status.CONVERGED
        fresh = not promised < worthwhile
        exact &= not promised > _FAR
        if fresh:
            promised, own = newton_step(model, search, x, exact)
            if math.isnan(promised):
                break
            if promised < tolerance and (promised < 1e-6 * tolerance or _room(search, x) >= 1.0):
                if own:
                    return value, promised, Status.CONVERGED
                if exact:
                    lowered = _leave_saddle(model, search, x, value - tolerance)
                    if math.isnan(lowered):
                        return value, 0.0, Status.FLAT
                    value = lowered
                exact, reuse = True, False
                continue
        exact = promised < _FAR or search.careful[0]
        lowered, length = _line_search(model, search, x, value)
        if lowered <= value:
            worthwhile = _CHORD_PROGRESS * promised
            value, reuse = lowered, may_reuse and length == 1.0 and promised < _NEAR
            copy_into(x, search.trial)
        else:
            hooks.evaluate(model, x, search.gradient, True)
            if fresh:
                break
            reuse = False
    return value, 0.0, Status.STALLED


@inlined
def _room(search: Search, x: Floats) -> float:
    """The share of the step that fits before the first bound is met, if that is below 1."""
    room = math.inf
    for i in range(len(x)):
        target = x[i] + search.step[i]
        if (target < search.lower[i]) | (target > search.upper[i]):
            bound = search.upper[i] if search.step[i] > 0.0 else search.lower[i]
            room = min(room, (bound - x[i]) / search.step[i])
    return room


@inlined
def _try(model: Any, search: Search, x: Floats, length: float) -> tuple[float, float]:
    """Evaluate a trial along the step. Returns its value, and the old slope times the move."""
    move(search, x, search.step, length, search.trial)
    linear = 0.0
    for i in range(len(x)):
        linear += search.old_gradient[i] * (search.trial[i] - x[i])
    return hooks.evaluate(model, search.trial, search.gradient, True), linear


@inlined
def _line_search(model: Any, search: Search, x: Floats, value: float) -> tuple[float, float]:
    """Leave a lower point in `search.trial`. Returns its value, or NaN, and the step's length."""
    copy_into(search.old_gradient, search.gradient)
    length, backtracks, corners = 1.0, 0, 0
    while backtracks < _MOST_BACKTRACKS:
        lowered, linear = _try(model, search, x, length)
        if hooks.has_corners(model) and corners < _MOST_CORNERS:
            share = _corner_on_the_way(search, length, linear, lowered - value)
            if share < 1.0:
                length, corners = share * length, corners + 1
                continue
        if linear < 0.0 and lowered <= value + _SUFFICIENT_DECREASE * linear:
            if backtracks or corners or dot(search.gradient, search.step) > _STILL_STEEP * linear:
                return lowered, length
            return _extend(model, search, x, lowered)
        shorter = -0.5 * linear / (lowered - value - linear)
        shorter = length * (min(shorter, 0.5) if shorter > 0.1 else 0.1)
        # Overshooting a little lets `move` land exactly on the bound.
        to_bound = _room(search, x) * (1.0 + 1e-9)
        stops_at_bound = length > to_bound and (backtracks > 0 or to_bound > shorter)
        length = to_bound if stops_at_bound else shorter
        backtracks += 1
    return math.nan, 0.0


@inlined
def _corner_on_the_way(search: Search, length: float, linear: float, change: float) -> float:
    """The share of a trial at which it crossed a corner that is the lowest point, or else 1.

    Newton's steps would zigzag over it. The slope along them is that of their parabola plus a jump,
    whose size the trial's slope tells, and whose place its value does.
    """
    jump = length * dot(search.gradient, search.step) - linear * (1.0 - length)
    share = 1.0 - (change - linear * (1.0 - 0.5 * length)) / jump
    is_lowest = jump + linear * (1.0 - share * length) > 0.0
    return share if is_lowest and 0.0 < share < 0.9 and -_NEAR < linear < 0.0 else 1.0


@kernel
def _extend(model: Any, search: Search, x: Floats, value: float) -> tuple[float, float]:
    """Lengthen a step that has lowered the value to `value`, for as long as that helps."""
    stay_separate()
    length = 1.0
    for _ in range(_MOST_BACKTRACKS):
        lowered, _ = _try(model, search, x, 3.0 * length)
        if not lowered < value:
            break
        value, length = lowered, 3.0 * length
    return _try(model, search, x, length)[0], length


@kernel
def _leave_saddle(model: Any, search: Search, x: Floats, goal: float) -> float:
    """Move `x` below `goal` along the most concave direction, or return NaN and stay."""
    stay_separate()
    concave_step(model, search)
    length = 0.5
    while abs(length) > 1e-3:
        lowered, _ = _try(model, search, x, length)
        if lowered < goal:
            copy_into(x, search.trial)
            return lowered
        length *= -1.0 if length > 0.0 else -0.3
    hooks.evaluate(model, x, search.gradient, True)
    return math.nan


@kernel
def _last_step(model: Any, search: Search, x: Floats, value: float) -> float:
    """Take the step unless it runs into a barrier; the model is left at the point that is kept."""
    stay_separate()
    lowered, _ = _try(model, search, x, 1.0)
    if lowered <= value:
        copy_into(x, search.trial)
        return lowered
    return hooks.evaluate(model, x, search.gradient, True)
