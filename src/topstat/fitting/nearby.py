"""The profile's rise near a minimum, from that minimum's factorised Hessian.

The parabola there says how all the parameters follow a POI. −2 ln L is evaluated at that point,
and a Newton step with the same factorisation gives what is left to gain. Mostly that is so little
that one evaluation is enough, so dozens of POIs cost no further factorisation.
"""

import math
from typing import Any

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.fitting.profile import find_valley
from topstat.fitting.search import Search, add_into, copy_into, dot, on_bound, points_out
from topstat.model import hooks

# Within so many errors of the minimum, the parabola itself serves, if it is this accurate.
_WELL_INSIDE, _ACCURATE = 0.5, 0.003
_MOST_STEPS = 6
# A last step of this size in −2 ln L is not evaluated. Its error is the size, times the share by
# which the Hessian has changed.
_LAST_STEP = 0.02
# Each step must be this much smaller than the one before, or the Hessian has changed too much.
_PROGRESS = 0.25


@inlined
def can_stay_nearby(search: Search, best: Floats) -> bool:
    """Whether the minimum is the only one in sight, with a Hessian that describes it."""
    plain = search.reuses and not (search.singular[0] or search.stale[0] or search.careful[0])
    for i in search.searched:
        plain &= search.fixed[i]
    for i in range(len(search.free)):
        plain &= not (search.derived[i] and (search.fixed[i] or on_bound(search, best, i)))
    return plain


@inlined
def find_valleys(model: Any, search: Search) -> None:
    """Fill `valleys` and `poi_errors`. The model must be at the minimum, and factorised there."""
    for k in range(len(search.pois)):
        if search.pois[k] >= 0:
            search.poi_errors[k] = find_valley(model, search, search.pois[k])
            copy_into(search.valleys[k], search.valley)


@kernel
def nearby_rise(
    model: Any, search: Search, best: Floats, minimum: float, k: int, target: float, level: float
) -> float:
    """The rise with POI k at `target`, or NaN if that needs a fit of its own.

    Its interval spans `level` of the parabola's errors.
    """
    stay_separate()
    poi, x, step, gradient = search.pois[k], search.point, search.step, search.gradient
    if not search.free[poi]:
        return math.nan
    copy_into(search.valley, search.valleys[k])
    copy_into(x, best)
    add_into(x, target - best[poi], search.valley)
    error, allowed = search.poi_errors[k], math.inf
    is_wary = search.ambiguous[0] or len(search.sides) > 0
    distance = abs(target - best[poi]) / error
    # A rate's profile is skewed by its relative error.
    is_close = distance < _WELL_INSIDE * min(level, 1.0)
    is_close &= distance**3 * error < _ACCURATE * abs(best[poi])
    for i in range(len(x) if is_close else 0):
        is_close &= search.fixed[i] or not on_bound(search, best, i)
    if is_close and not (is_wary or _leaves_range(search, x)):
        return distance * distance
    for _ in range(_MOST_STEPS):
        if _leaves_range(search, x):
            break
        value = hooks.evaluate(model, x, gradient, True)
        if not is_finite(value) or hooks.active_barriers(model) or _changes_bounds(search, x):
            break
        if search.derived[poi]:
            # Its slopes have changed, and the step has to make up for its formula's bend.
            error = find_valley(model, search, poi)
        for i in range(len(x)):
            step[i] = -gradient[i]
        hooks.solve(model, step)
        along = target - x[poi] - step[poi]
        add_into(step, along, search.valley)
        # The Hessian times the step is −gradient, plus the force that holds the POI.
        linear, held = dot(gradient, step), 2.0 * along / error**2 * step[poi]
        size = 0.5 * (held - linear)
        if not size < allowed:
            break
        add_into(x, 1.0, step)
        if size < _LAST_STEP and not _leaves_range(search, x):
            if is_wary and hooks.may_have_other_minima(model):
                break
            return value + 0.5 * (held + linear) - minimum
        allowed = _PROGRESS * size
    return math.nan


@inlined
def _leaves_range(search: Search, x: Floats) -> bool:
    leaves = False
    for i in range(len(x)):
        leaves |= (x[i] < search.lower[i]) | (x[i] > search.upper[i])
    return leaves


@inlined
def _changes_bounds(search: Search, x: Floats) -> bool:
    """Whether a parameter has met a bound, or would now leave one."""
    changes = False
    for i in range(len(x)):
        if on_bound(search, x, i):
            changes |= search.free[i] or not points_out(search, x, i, -search.gradient[i])
    return changes
