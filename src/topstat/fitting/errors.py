"""The Hessian's errors at a minimum, and the parameters for which a bound leaves none."""

import math
from typing import Any

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._support.arrays import Bools, Floats
from topstat.fitting.search import Search, move, on_bound
from topstat.model import hooks

_ON_BOUND = 1e-5
# A zero rate holds a parameter if its variance would otherwise be this many times larger.
_HELD = 1.5


@inlined
def leave_out_corners(model: Any, search: Search) -> None:
    """Factorise the minimum again without any corner that it lies on."""
    if hooks.release_corners(model):
        _factorise(model, search)


@inlined
def settle_on_bound(search: Search, best: Floats, poi: int, error: float) -> bool:
    """Put a POI that only rounding keeps off a bound onto it, as in Asimov data at the bound.

    Returns whether it is on one.
    """
    for bound in (search.lower[poi], search.upper[poi]):
        if 0.0 < abs(bound - best[poi]) <= _ON_BOUND * error:
            move(search, best, search.valley, bound - best[poi], best)
            best[poi] = bound
    return on_bound(search, best, poi)


@inlined
def hessian_errors(
    model: Any, search: Search, best: Floats, undetermined: Bools, at_bound: Bools, errors: Floats
) -> None:
    """Write the errors, with the parameters that are `at_bound` held there.

    Those that a zero rate holds are added to `at_bound`. If a POI is one, its entry of
    `search.poi_errors` grows to the error that it would have without that rate.
    """
    changed = False
    for i in range(len(best)):
        changed |= search.free[i] & at_bound[i] & (not undetermined[i])
    if changed:
        for i in range(len(best)):
            search.free[i] &= undetermined[i] or not at_bound[i]
        _factorise(model, search)
    hooks.variances(model, errors)
    if hooks.release_barriers(model):
        _mark_held(model, search, best, errors, at_bound)
    for i in range(len(errors)):
        known = search.free[i] & (not (at_bound[i] | undetermined[i]))
        errors[i] = math.sqrt(2.0 * errors[i]) if known else math.nan


@kernel
def _mark_held(model: Any, search: Search, best: Floats, held: Floats, at_bound: Bools) -> None:
    """Compare the variances without the barriers to those that they `held`, then put them back."""
    stay_separate()
    loose = search.trial
    _factorise(model, search)
    hooks.variances(model, loose)
    for i in range(len(best)):
        if search.free[i] and loose[i] > _HELD * held[i]:
            at_bound[i] = True
            for k in range(len(search.pois)):
                released = math.sqrt(2.0 * loose[i])
                if i == search.pois[k] and released > search.poi_errors[k]:
                    search.poi_errors[k] = released
    hooks.evaluate(model, best, search.gradient, False)
    hooks.release_corners(model)
    _factorise(model, search)


@inlined
def _factorise(model: Any, search: Search) -> None:
    if not hooks.factorise(model, search.free, search.damping, True):
        hooks.factorise(model, search.free, search.damping, False)
