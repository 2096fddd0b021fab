"""The terms of −2 ln L that act on formulas: derived quantities' constraints and ties, penalties.

A derived quantity γ = g(θ) has no column in the Hessian. While it is free, `evaluate` sets it, and
products with the inverse Hessian follow from ∇g, so it changes no fit and costs next to nothing.

Where it is held, or meets a bound, a tie adds w m (m + 2 b), with the miss m = g − γ. After each
minimum, b takes up the miss and w grows, until nothing is missed. That is the method of
multipliers (Nocedal and Wright, Numerical Optimization, section 17.3).
"""

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._jit.lanes import WIDTH, store
from topstat._support.arrays import Floats
from topstat.model.binned import matrices
from topstat.model.binned.state import BinnedKernel
from topstat.model.formulas.tape import run
from topstat.model.parameters import FARTHEST

# In units of 1/`spread`²: a tie's first and last w, and the one with which errors are taken.
LOOSEST, _TIGHTEST, _FIRM = 10.0, 1e9, 1e8
_TIGHTENING = 100.0
# w m² is the error of −2 ln L at the minimum.
_EXACT = 1e-6
# Second derivatives are differences of exact slopes, over this share of a parameter's size.
_STEP = 1e-7


@kernel
def set_quantities(model: BinnedKernel) -> bool:
    """Put the quantities' values into `theta`. False if a formula that matters is undefined.

    One that is only reported goes as far as a value can.
    """
    stay_separate()
    terms, theta, defined = model.terms, model.point.theta, True
    tape, steps = terms.tape, terms.steps
    run(tape, theta, steps, 0, tape.slope_steps)
    for term in range(len(tape.result)):
        value = steps[tape.result[term]]
        for entry in range(tape.first_slope[term], tape.first_slope[term + 1]):
            slope = steps[tape.slope_step[entry]]
            terms.slopes[entry] = slope if is_finite(slope) else 0.0
        matters = term >= terms.derived
        if not matters:
            i = terms.first + term
            theta[i] = value if abs(value) < FARTHEST else FARTHEST
            matters = model.precision[i] > 0.0 or terms.weight[term] > 0.0
        defined &= abs(value) < FARTHEST or not matters
    return defined


@kernel
def add_terms(model: BinnedKernel, x: Floats) -> float:
    """The ties' and penalties' sum. Sets the free quantities in `x`, and completes the gradient."""
    stay_separate()
    terms, point, tape, value = model.terms, model.point, model.terms.tape, 0.0
    for term in range(len(tape.result)):
        if term < terms.derived:
            i, weight, offset = terms.first + term, terms.weight[term], terms.offset[term]
            if not terms.held[term]:
                wanted = point.theta[i] + offset
                x[i] = min(max(wanted, model.limits.lower[i]), model.limits.upper[i])
            miss = terms.miss[term] = point.theta[i] - x[i] if weight else 0.0
            inside = model.limits.lower[i] < x[i] < model.limits.upper[i] and not terms.held[term]
            pull = 0.0 if inside else 2.0 * weight * (miss + offset)
            value += weight * miss * (miss + 2.0 * offset)
            slope, point.gradient[i] = point.gradient[i] + pull, -pull
            terms.bend[term], terms.stiffness[term] = point.constraint_curvature[i], 2.0 * weight
        else:
            precision = terms.precision[term - terms.derived]
            miss = terms.steps[tape.result[term]] - terms.centre[term - terms.derived]
            value += precision * miss * miss
            slope, terms.bend[term] = 2.0 * precision * miss, 2.0 * precision
        terms.pull[term] = slope
        for entry in range(tape.first_slope[term], tape.first_slope[term + 1] if slope else 0):
            point.gradient[tape.slope_input[entry]] += slope * terms.slopes[entry]
    return value


@kernel
def add_term_curvature(model: BinnedKernel, exact: bool) -> None:
    """Add L″ ∇g ∇gᵀ to the shared matrix for each term L(g), and if `exact`, L′ ∇²g."""
    stay_separate()
    terms, tape, matrix = model.terms, model.terms.tape, model.factor.matrix
    curved = False
    for term in range(len(tape.result)):
        bend = terms.bend[term] + (0.0 if terms.free[term] else terms.stiffness[term])
        first, last = tape.first_slope[term], tape.first_slope[term + 1]
        for entry in range(first, last if bend else first):
            i = model.column[tape.slope_input[entry]]
            for other in range(first, last):
                j = model.column[tape.slope_input[other]]
                if i <= j:
                    matrix[i, j] += bend * terms.slopes[entry] * terms.slopes[other]
        curved |= terms.is_curved[term] and terms.pull[term] != 0.0
    for i in range(len(terms.inputs) if exact and curved else 0):
        _add_bends(model, terms.inputs[i])


@inlined
def _add_bends(model: BinnedKernel, moved: int) -> None:
    terms, tape, theta = model.terms, model.terms.tape, model.point.theta
    before, row = theta[moved], model.column[moved]
    step = _STEP * (abs(before) + 0.01 * terms.scale[moved])
    theta[moved] = before + step
    run(tape, theta, terms.nearby, 0, tape.slope_steps)
    theta[moved] = before
    for term in range(len(tape.result)):
        for entry in range(tape.first_slope[term], tape.first_slope[term + 1]):
            column = model.column[tape.slope_input[entry]]
            change = terms.nearby[tape.slope_step[entry]] - terms.slopes[entry]
            if row <= column and is_finite(change):
                model.factor.matrix[row, column] += terms.pull[term] * change / step


@kernel
def fold_quantities(model: BinnedKernel, vector: Floats) -> None:
    """Add the free quantities' entries of `vector`, times ∇g, to `shared_vector`."""
    stay_separate()
    terms, tape, shared = model.terms, model.terms.tape, model.curvature.shared_vector
    for term in range(terms.derived):
        amount = vector[terms.first + term]
        if amount != 0.0 and terms.free[term]:
            for entry in range(tape.first_slope[term], tape.first_slope[term + 1]):
                shared[model.column[tape.slope_input[entry]]] += amount * terms.slopes[entry]


@kernel
def follow_inputs(model: BinnedKernel, vector: Floats) -> None:
    """Write how the free quantities move when the other parameters move by `vector`."""
    stay_separate()
    terms, tape = model.terms, model.terms.tape
    for term in range(terms.derived):
        change = 0.0
        for entry in range(tape.first_slope[term], tape.first_slope[term + 1]):
            change += terms.slopes[entry] * vector[tape.slope_input[entry]]
        vector[terms.first + term] = change * terms.free[term]


@kernel
def quantity_variances(model: BinnedKernel, out: Floats) -> None:
    """Write ∇gᵀ H⁻¹ ∇g for each free quantity."""
    stay_separate()
    terms, tape = model.terms, model.terms.tape
    vectors, forms = model.point.by_column, model.curvature.vector
    for first in range(0, terms.derived, WIDTH):
        for column in range(len(vectors)):
            store(vectors, column, 0.0)
        lanes = min(WIDTH, terms.derived - first)
        for lane in range(lanes):
            for entry in range(tape.first_slope[first + lane], tape.first_slope[first + lane + 1]):
                vectors[model.column[tape.slope_input[entry]], lane] = terms.slopes[entry]
        store(forms, 0, matrices.inverse_forms(model.factor, vectors, 0))
        for lane in range(lanes):
            out[terms.first + first + lane] = forms[lane] * terms.free[first + lane]


@kernel
def tighten_ties(model: BinnedKernel) -> bool:
    """Go on to the next stage, or return False if the last point needs none."""
    stay_separate()
    terms, changed = model.terms, False
    for term in range(terms.derived):
        weight, miss = terms.weight[term], terms.miss[term]
        square = terms.spread[term] ** 2
        misses = weight > 0.0 and max(weight, LOOSEST / square) * miss * miss > _EXACT
        if misses and weight * square < 0.5 * _TIGHTEST:
            terms.weight[term], changed = weight * _TIGHTENING, True
            terms.offset[term] = (terms.offset[term] + miss) / _TIGHTENING
    return changed


@inlined
def ties_hold(model: BinnedKernel) -> bool:
    """False if a quantity is held at a value that its formula cannot reach."""
    terms, worst = model.terms, 0.0
    for term in range(terms.derived):
        worst = max(worst, terms.weight[term] * terms.miss[term] ** 2)
    return worst < 1.0


@inlined
def firm_ties(model: BinnedKernel) -> bool:
    """Make the ties so stiff in the Hessian that they add nothing to errors. False if none."""
    terms, found = model.terms, False
    for term in range(terms.derived):
        if terms.weight[term]:
            terms.stiffness[term], found = 2.0 * _FIRM / terms.spread[term] ** 2, True
    return found
