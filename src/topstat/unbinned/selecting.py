"""Making one dataset of a batch the kernel's current one."""

import numpy as np

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.model import hooks
from topstat.model.cholesky import factorise_dense, solve_dense
from topstat.unbinned.kernel import copy_column, sum_events
from topstat.unbinned.layout import UnbinnedKernel
from topstat.unbinned.scan import move_to_minimum, scan_grid
from topstat.unbinned.splines import blend, cell_of
from topstat.unbinned.tilts import dot, noise_shift, shift_and_strength

_NEWTON_STEPS = 2
_RIDGE = 1e-6


@hooks.implements(hooks.select, UnbinnedKernel)
def _select(model: UnbinnedKernel, dataset: int) -> None:
    batch, current = model.batch, model.current
    first, last = batch.offsets[dataset], batch.offsets[dataset + 1]
    drawn = batch.rows[first:last]
    subsamples = len(current.begin)
    filled = 0
    for subsample in range(subsamples):
        begin = filled
        for i in range(len(drawn)):
            current.rows[np.uint64(filled)] = drawn[i]
            if len(batch.weights):
                current.weights[filled] = batch.weights[first + i]
            filled += batch.subsample[np.uint64(drawn[i])] == subsample
        current.begin[subsample], current.end[subsample] = begin, filled
        total_weight = float(filled - begin)
        if len(batch.weights):
            total_weight = 0.0
            for i in range(begin, filled):
                total_weight += current.weights[i]
        current.total_weight[subsample] = total_weight
        current.rows[filled] = len(batch.table) - subsamples + subsample
        filled += 1
    for i in range(len(current.centres)):
        current.centres[i] = batch.centres[dataset, i]
    for column in range(len(current.copied)):
        current.copied[column] = False
    for column in model.terms.column:
        copy_column(batch.table, current, column)
    if len(model.tilts.power):
        _sum_responses(model)
        _adapt_shifts(model)


@kernel
def _sum_responses(model: UnbinnedKernel) -> None:
    """Write the shifts; and Σg − Nμ and NΣ, with the tilts' strengths."""
    stay_separate()
    batch, current, inner, size = model.batch, model.current, model.inner, len(model.tilts.power)
    best = _best_hypothesis(model)
    cell, t = cell_of(model.grid, 0, best)
    for term in range(size):
        inner.sums[term] = 0.0
        for other in range(size):
            inner.covariance[term, other] = 0.0
    for subsample in range(len(current.begin)):
        for i in range(current.begin[subsample], current.end[subsample]):
            row = batch.responses[current.rows[i]]
            weight = current.weights[i] if len(batch.weights) else 1.0
            for term in range(size):
                inner.sums[term] += weight * row[term]
        events, mean = current.total_weight[subsample], inner.mean
        blend(batch.means[subsample], cell, 0, size, t, 1.0, (mean[0], mean[1], mean[2]))
        for term in range(size):
            inner.sums[term] -= events * mean[0, term]
            for other in range(size):
                inner.covariance[term, other] += events * batch.covariances[subsample, term, other]
    for term in range(size):
        inner.shifts[term], factor = shift_and_strength(model.tilts, term, best)
        inner.sums[term] *= factor
        for other in range(size):
            inner.covariance[term, other] *= factor
            inner.covariance[other, term] *= factor


@kernel
def _adapt_shifts(model: UnbinnedKernel) -> None:
    """Add the crossed slopes and the doubts, at a linear fit of the other parameters."""
    stay_separate()
    tilts, inner, x = model.tilts, model.inner, model.scan.variances[0]
    has_doubts, is_crossed = dot(tilts.doubt, tilts.doubt, len(tilts.doubt)) > 0.0, False
    for term in range(len(tilts.power)):
        is_crossed |= dot(tilts.crossed[term], tilts.crossed[term], len(x)) > 0.0
    if not ((has_doubts or is_crossed) and _fit_linearly(model, x)):
        return
    for i in range(len(inner.point)):
        x[i] = min(max(x[i], -abs(tilts.usual[i])), abs(tilts.usual[i]))
    for term in range(len(tilts.power)):
        inner.shifts[term] += dot(tilts.crossed[term], x, len(x))
    for i in range(len(x)):
        x[i] += tilts.usual[i]
    if has_doubts:
        inner.shifts[-1] = noise_shift(tilts, x)


@inlined
def _fit_linearly(model: UnbinnedKernel, x: Floats) -> bool:
    """Write one Newton step from the usual values, with the linear terms alone."""
    tilts, inner, matrix = model.tilts, model.inner, model.scratch.hessian
    damping, plain = model.scan.variances[1], len(inner.point)
    for i in range(len(x)):
        x[i], damping[i] = model.precision[i] * (model.current.centres[i] - tilts.usual[i]), 0.0
        for j in range(i + 1):
            matrix[i, j] = model.precision[i] * (i == j)
    x[0], matrix[0, 0] = 0.0, 1.0
    for i in range(1, plain):
        x[i] -= inner.gradient[i] / 2.0
        for j in range(1, i + 1):
            matrix[i, j] += inner.hessian[i, j] / 2.0
        damping[i] = _RIDGE * (abs(matrix[i, i]) + _RIDGE)
    for term in range(len(tilts.power)):
        if tilts.power[term] == 1:
            _add_linear_term(model, term, x)
    if not factorise_dense(matrix, inner.all_free, damping, model.scratch.factor):
        return False
    solve_dense(model.scratch.factor, x)
    return True


@inlined
def _add_linear_term(model: UnbinnedKernel, term: int, x: Floats) -> None:
    """Its tilt, and its changes of the fractions or yields."""
    tilts, inner, place = model.tilts, model.inner, model.tilts.parameter[term]
    row, unit, pairs = model.scratch.hessian[place], tilts.unit[term], inner.pairs
    x[place] += inner.sums[term] / unit
    for other in range(term + 1):
        pairs[other] = inner.covariance[term, other]
    for i in range(1, len(inner.point)):
        x[place] -= inner.gradient[i] / 2.0 * tilts.usual[i] * tilts.moves[i, term] / unit
        bend = 0.0
        for j in range(1, len(inner.point)):
            move = tilts.usual[j] * tilts.moves[j, term]
            bend += inner.hessian[max(i, j), min(i, j)] / 2.0 * move
        row[i] += bend / unit
        for other in range(term + 1):
            pairs[other] += bend * tilts.usual[i] * tilts.moves[i, other]
    for other in range(term + 1):
        if tilts.power[other] == 1:
            row[tilts.parameter[other]] += pairs[other] / (unit * tilts.unit[other])


@inlined
def _best_hypothesis(model: UnbinnedKernel) -> float:
    """Of the events alone, with the fractions or yields at which the responses were learned."""
    grid, inner, x = model.grid, model.inner, model.inner.point
    for i in range(len(x)):
        x[i] = model.tilts.learned_at[i]
    scan_grid(model, x, inner.none_fixed)
    if model.scan.minima[0] >= 0:
        move_to_minimum(model, model.scan.minima[0], x, inner.none_fixed)
    low, spacing = grid.low[0], grid.spacing[0]
    for _ in range(_NEWTON_STEPS):
        if sum_events(model, inner.gradient) < np.inf and inner.hessian[0, 0] > 0.0:
            step = min(max(inner.gradient[0] / inner.hessian[0, 0], -spacing), spacing)
            x[0] = min(max(x[0] - step, low), low + (grid.size[0] - 1) * spacing)
    return x[0]
