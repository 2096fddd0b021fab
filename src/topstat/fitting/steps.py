"""Choosing the minimiser's next step."""

import math
from typing import Any

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.fitting.search import Search, add_into, copy_into, dot, points_out
from topstat.model import hooks

_FIRST_DAMPING = 1e-4
_MOST_DAMPING = 1e14
_INVERSE_ITERATIONS = 12


@kernel
def newton_step(model: Any, search: Search, x: Floats, exact: bool) -> tuple[float, bool]:
    """Factorise afresh and write the step. Returns its promise, and whether it is Newton's own.

    The promise is the decrease at the bottom of the parabola, or NaN if there is no step. Where
    the Hessian is not positive definite the model's stand-in serves, or damping if `careful`.
    """
    stay_separate()
    for i in range(len(x)):
        search.free[i] = not (search.fixed[i] | points_out(search, x, i, -search.gradient[i]))
        search.damping[i] = 0.0
    while True:
        own = exact and hooks.factorise(model, search.free, search.damping, True)
        if not own:
            damping = factorise_damped(model, search, search.careful[0], 0.0, 8.0)
            search.singular[0] |= damping > 0.0
            if damping > _MOST_DAMPING:
                return math.nan, False
            exact = exact and damping == 0.0
        for i in range(len(x)):
            search.step[i] = -search.gradient[i]
        hooks.solve(model, search.step)
        if not _leaves_bounds(search, x):
            return -0.5 * dot(search.gradient, search.step), own
        for i in range(len(x)):
            search.free[i] &= not points_out(search, x, i, search.step[i])


@kernel
def factorise_damped(model: Any, search: Search, exact: bool, least: float, growth: float) -> float:
    """Factorise with the first damping, from `least` on, that succeeds, and return that."""
    stay_separate()
    damping = least
    while damping <= _MOST_DAMPING:
        for i in range(len(search.scale)):
            search.damping[i] = search.least_damping[i] + damping / search.scale[i] ** 2
        if hooks.factorise(model, search.free, search.damping, exact):
            break
        damping = growth * damping if damping else _FIRST_DAMPING
    return damping


@inlined
def _leaves_bounds(search: Search, x: Floats) -> bool:
    leaves = False
    for i in range(len(x)):
        leaves |= points_out(search, x, i, search.step[i])
    return leaves


@inlined
def chord_step(model: Any, search: Search, x: Floats, held: int) -> float:
    """Write a step from the old factorisation.

    Returns its promise, or NaN if other parameters are now on bounds. The parameter `held`, if
    not −1, is fixed but may be free in the factorisation, which then gave `search.valley`.
    """
    step, changed = search.step, 0
    for i in range(len(x)):
        step[i] = -search.gradient[i]
        changed += search.free[i] == (search.fixed[i] | points_out(search, x, i, step[i]))
    projects = held >= 0 and search.free[held]
    if changed > projects:
        return math.nan
    hooks.solve(model, step)
    if projects:
        add_into(step, -step[held], search.valley)
        step[held] = 0.0
    return math.nan if _leaves_bounds(search, x) else -0.5 * dot(search.gradient, step)


@kernel
def concave_step(model: Any, search: Search) -> None:
    """Write a step of the parameters' own scale, along which the Hessian is most negative.

    It comes from inverse iteration on the Hessian, damped just enough.
    """
    stay_separate()
    factorise_damped(model, search, True, _FIRST_DAMPING, 2.0)
    step, scale = search.step, search.scale
    for i in range(len(step)):
        # Any start serves that shares no symmetry with the model.
        step[i] = scale[i] * (1.0 + 0.618 * i % 1.0)
    for _ in range(_INVERSE_ITERATIONS):
        for i in range(len(step)):
            step[i] /= scale[i] ** 2
        hooks.solve(model, step)
        largest = 0.0
        for i in range(len(step)):
            largest = max(largest, abs(step[i] / scale[i]))
        add_into(step, 1.0 / largest - 1.0, step)
    copy_into(search.old_gradient, search.gradient)
