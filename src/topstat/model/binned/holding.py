"""Setting up the ties of the derived quantities that a fit holds or bounds: see `terms`."""

import math

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Bools, Floats
from topstat.model import hooks
from topstat.model.binned.curvature import assemble
from topstat.model.binned.state import BinnedKernel
from topstat.model.binned.terms import LOOSEST
from topstat.model.formulas.tape import run
from topstat.model.parameters import FARTHEST

# The spread of a quantity that nothing moves, as a share of its scale.
_LEAST_SPREAD = 1e-3
# A loose tie can let a fit slide to where the formula's slopes vanish, and it then stays there.
_CAREFUL = 1e4


@hooks.implements(hooks.hold, BinnedKernel)
def _hold(model: BinnedKernel, x: Floats, fixed: Bools, careful: bool) -> bool:
    terms, any_tied = model.terms, False
    for term in range(terms.derived):
        terms.held[term] = fixed[terms.first + term]
        terms.weight[term] = terms.offset[term] = 0.0
        any_tied |= _is_tied(model, term)
    if any_tied:
        _find_spreads(model, x, fixed)
    weight = LOOSEST * (_CAREFUL if careful else 1.0)
    for term in range(terms.derived if any_tied else 0):
        terms.weight[term] = _is_tied(model, term) * weight / terms.spread[term] ** 2
        # Far from the minimum a spread can be so large that any miss would pass for none.
        i = terms.first + term
        terms.spread[term] = min(terms.spread[term], max(terms.scale[i], abs(x[i])))
    return any_tied


@inlined
def _is_tied(model: BinnedKernel, term: int) -> bool:
    i, limits = model.terms.first + term, model.limits
    return model.terms.held[term] or limits.lower[i] > -FARTHEST or limits.upper[i] < FARTHEST


@kernel
def _find_spreads(model: BinnedKernel, x: Floats, fixed: Bools) -> None:
    """How far each quantity moves when its inputs move by their errors, each taken alone."""
    stay_separate()
    terms, tape, work, theta = model.terms, model.terms.tape, model.curvature, model.point.theta
    errors = model.others.step
    hooks.evaluate(model, x, model.others.gradient, False)
    for i in range(terms.first):
        work.diagonal[i] = model.point.constraint_curvature[i]
    assemble(model, False, False)
    for i in terms.inputs:
        variance = 2.0 / model.factor.matrix[model.column[i], model.column[i]]
        error = math.sqrt(variance) if 0.0 < variance < terms.scale[i] ** 2 else terms.scale[i]
        errors[i] = 0.0 if fixed[i] else error
        theta[i] += errors[i]
    run(tape, theta, terms.nearby, 0, tape.slope_steps)
    for term in range(terms.derived):
        # What the slopes leave out matters where they vanish, as for a square at zero.
        squares, rest = 0.0, terms.nearby[tape.result[term]] - terms.steps[tape.result[term]]
        for entry in range(tape.first_slope[term], tape.first_slope[term + 1]):
            move = terms.slopes[entry] * errors[tape.slope_input[entry]]
            squares, rest = squares + move * move, rest - move
        spread = math.sqrt(squares + (rest * rest if is_finite(rest) else 0.0))
        usual = _LEAST_SPREAD * terms.scale[terms.first + term]
        terms.spread[term] = spread if 0.0 < spread < FARTHEST else usual
