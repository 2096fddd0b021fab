"""The chain rule from derived coefficients back to the parameters.

The kernel treats a derived coefficient c as one more column, ahead of all the parameters'. Each
gradient, row and matrix is then folded: what stands in c's column goes to its inputs' columns,
times ∂c/∂x, and leaves zeros. A model without formulas or morphs has no such columns.
"""

import math

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.model.binned.state import BinnedKernel
from topstat.model.formulas.tape import run


@kernel
def derive(model: BinnedKernel) -> None:
    """Put the derived coefficients into `alpha`. One without a finite slope becomes NaN."""
    stay_separate()
    tape, point = model.tape, model.point
    run(tape, point.theta, point.steps, 0, tape.slope_steps)
    for column in range(len(tape.result)):
        value = point.steps[tape.result[column]]
        for entry in range(tape.first_slope[column], tape.first_slope[column + 1]):
            value = value if is_finite(point.steps[tape.slope_step[entry]]) else math.nan
        point.alpha[column] = value


@kernel
def fold_gradient(model: BinnedKernel) -> None:
    """Add `derived_gradient` to the parameters' gradient."""
    stay_separate()
    tape, point = model.tape, model.point
    for column in range(len(tape.result)):
        for entry in range(tape.first_slope[column], tape.first_slope[column + 1]):
            slope = point.steps[tape.slope_step[entry]]
            point.gradient[tape.slope_input[entry]] += point.derived_gradient[column] * slope


@inlined
def fold_rows(model: BinnedKernel, rows: Floats, first: int, count: int) -> None:
    """Fold `count` rows of derivatives, from `first` on."""
    tape = model.tape
    for column in range(len(tape.result)):
        for entry in range(tape.first_slope[column], tape.first_slope[column + 1]):
            slope, target = _slope(model, entry)
            for row in range(first, first + count):
                rows[row, target] += slope * rows[row, column]
        for row in range(first, first + count):
            rows[row, column] = 0.0


@kernel
def fold_matrix(model: BinnedKernel) -> None:
    """Turn the upper triangle M of second derivatives into Jᵀ M J + Σ (∂L/∂c) ∇²c."""
    stay_separate()
    tape, point, matrix = model.tape, model.point, model.factor.matrix
    for row in range(len(tape.result)):
        first, last = tape.first_slope[row], tape.first_slope[row + 1]
        for entry in range(first, last):
            slope, i = _slope(model, entry)
            for j in range(row + 1, len(model.shared)):
                matrix[min(i, j), max(i, j)] += (2.0 if i == j else 1.0) * slope * matrix[row, j]
            for other in range(first, last):
                other_slope, j = _slope(model, other)
                if i <= j:
                    matrix[i, j] += slope * other_slope * matrix[row, row]
        for j in range(row, len(model.shared)):
            matrix[row, j] = 0.0
    run(tape, point.theta, point.steps, tape.slope_steps, len(point.steps))
    for entry in range(len(tape.bend_step)):
        i, j = model.column[tape.bend_inputs[entry, 0]], model.column[tape.bend_inputs[entry, 1]]
        bend = point.steps[tape.bend_step[entry]]
        matrix[i, j] += point.derived_gradient[tape.bend_formula[entry]] * bend


@inlined
def _slope(model: BinnedKernel, entry: int) -> tuple[float, int]:
    """One ∂c/∂x, and the column of that x."""
    tape = model.tape
    return model.point.steps[tape.slope_step[entry]], int(model.column[tape.slope_input[entry]])
