"""The one minimiser: Newton's method with bounds, damping and a line search."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from topstat.arrays import Bools, Floats
from topstat.compiled import inlined, kernel, stay_separate
from topstat.likelihood import hooks
from topstat.likelihood.parameters import Parameters

_MOST_STEPS = 200
_MOST_BACKTRACKS = 30
_FIRST_DAMPING = 1e-4
_MOST_DAMPING = 1e14
_SUFFICIENT_DECREASE = 1e-4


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
            "the likelihood is zero at the starting values",
            "the minimiser did not converge",
            "the data do not determine every parameter",
            "no interval was found for the parameter of interest",
        )[self]


class Search(NamedTuple):
    """The parameters' bounds, and the scratch arrays of one thread's fits."""

    lower: Floats
    upper: Floats
    scale: Floats
    fixed: Bools
    free: Bools
    gradient: Floats
    step: Floats
    trial: Floats
    damping: Floats
    point: Floats
    valley: Floats

    @classmethod
    def over(cls, parameters: Parameters) -> "Search":
        """Fresh scratch arrays for these parameters."""
        size = len(parameters)
        limits = (parameters.lower, parameters.upper, parameters.scale)
        lower, upper, scale = (np.array(values, dtype=np.float64) for values in limits)
        free = np.zeros(size, dtype=np.bool_)
        return cls(lower, upper, scale, parameters.fixed.copy(), free, *np.zeros((6, size)))


@inlined
def copy_into(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def move(search: Search, origin: Floats, direction: Floats, length: float, out: Floats) -> None:
    """out = origin + length × direction, held within the bounds."""
    for i in range(len(origin)):
        out[i] = min(max(origin[i] + length * direction[i], search.lower[i]), search.upper[i])


@kernel
def minimise(model: Any, search: Search, x: Floats, tolerance: float) -> tuple[float, Status]:
    """Move `x` to the nearest minimum, and return −2 ln L there.

    It stops once a step promises less than `tolerance`, and takes that last step on trust.
    The model is left factorised over `search.free`.
    """
    stay_separate()
    value = hooks.evaluate(model, x, search.gradient)
    if not math.isfinite(value):
        return value, Status.UNDEFINED
    for _ in range(_MOST_STEPS):
        damping = _newton_step(model, search, x)
        if damping > _MOST_DAMPING:
            break
        promised = 0.0
        for i in range(len(x)):
            promised -= 0.5 * search.gradient[i] * search.step[i]
        if promised < tolerance:
            if damping > 0.0:
                return value, Status.FLAT
            if promised < 1e-6 * tolerance or _room(search, x) >= 1.0:
                move(search, x, search.step, 1.0, x)
                return value - promised, Status.CONVERGED
        lowered = _line_search(model, search, x, value, promised)
        if not lowered <= value:
            break
        value = lowered
    return value, Status.STALLED


@inlined
def _newton_step(model: Any, search: Search, x: Floats) -> float:
    """Write the step, and return the damping that made the Hessian positive definite."""
    for i in range(len(x)):
        pushed_out = (x[i] <= search.lower[i] and search.gradient[i] > 0.0) or (
            x[i] >= search.upper[i] and search.gradient[i] < 0.0
        )
        search.free[i] = not (search.fixed[i] or pushed_out)
        search.step[i] = -search.gradient[i]
        search.damping[i] = 0.0
    damping = 0.0
    while damping <= _MOST_DAMPING and not hooks.factorise(model, search.free, search.damping):
        damping = max(8.0 * damping, _FIRST_DAMPING)
        for i in range(len(x)):
            search.damping[i] = damping / search.scale[i] ** 2
    hooks.solve(model, search.step)
    return damping


@inlined
def _room(search: Search, x: Floats) -> float:
    """The share of the step that fits before the first new bound is met."""
    room = math.inf
    for i in range(len(x)):
        gap = (search.upper[i] if search.step[i] > 0.0 else search.lower[i]) - x[i]
        if gap != 0.0 and abs(gap) < abs(search.step[i]):
            room = min(room, gap / search.step[i])
    return room


@inlined
def _line_search(model: Any, search: Search, x: Floats, value: float, promised: float) -> float:
    """Take as much of the step as lowers the value. Returns NaN if none does."""
    # Overshooting a little lets `move` land exactly on the bound.
    to_bound = _room(search, x) * (1.0 + 1e-9)
    length = 1.0
    for _ in range(_MOST_BACKTRACKS):
        move(search, x, search.step, length, search.trial)
        lowered = hooks.evaluate(model, search.trial, search.gradient)
        if lowered <= value - _SUFFICIENT_DECREASE * length * promised:
            copy_into(x, search.trial)
            return lowered
        length = min(0.4 * length, to_bound) if length > to_bound else 0.4 * length
    return math.nan
