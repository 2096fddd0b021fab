"""Finding the parameters that the data leave undetermined."""

from typing import Any

from topstat._jit.compiled import kernel, stay_separate
from topstat._support.arrays import Bools, Floats
from topstat.fitting.search import Search
from topstat.fitting.steps import factorise_damped
from topstat.model import hooks

_LEAST_DAMPING = 1e-8
# A parameter on a bound counts as held there if the slope exceeds this, per unit of its scale.
_PRESSED = 1e-2


@kernel
def find_undetermined(model: Any, search: Search, x: Floats, undetermined: Bools) -> None:
    """Mark the parameters whose variance is set by a faint damping rather than by the data.

    The model is left factorised with damping on those alone, so the others have their errors.
    If one has a flat prior, its range still limits the others, so its width stands in for the data.
    """
    stay_separate()
    _mark(model, search, x, undetermined)
    limited = False
    for i in range(len(x)):
        search.least_damping[i] = search.flat_curvature[i] * undetermined[i]
        limited |= search.least_damping[i] > 0.0
    if limited:
        _mark(model, search, x, undetermined)
        for i in range(len(x)):
            search.least_damping[i] = 0.0


@kernel
def _mark(model: Any, search: Search, x: Floats, undetermined: Bools) -> None:
    stay_separate()
    hooks.evaluate(model, x, search.gradient, False)
    for i in range(len(x)):
        pressed = not search.free[i] and abs(search.gradient[i]) * search.scale[i] > _PRESSED
        search.free[i] = not (search.fixed[i] or pressed)
    loose, tight = search.step, search.trial
    # The stand-in is flat along a curved valley too, where the exact Hessian is not quite.
    damping = factorise_damped(model, search, False, _LEAST_DAMPING, 10.0)
    hooks.variances(model, loose)
    damping = factorise_damped(model, search, False, 100.0 * damping, 10.0)
    hooks.variances(model, tight)
    for i in range(len(x)):
        undetermined[i] = search.free[i] and loose[i] > 2.0 * tight[i]
        search.free[i] &= undetermined[i] or search.lower[i] < x[i] < search.upper[i]
    for power in range(4):
        for i in range(len(x)):
            search.damping[i] = undetermined[i] * 100.0**power * damping / search.scale[i] ** 2
            search.damping[i] += search.least_damping[i]
        if hooks.factorise(model, search.free, search.damping, True):
            return
    factorise_damped(model, search, False, damping, 10.0)
