"""Making one dataset of a batch the kernel's current one."""

import numpy as np

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat.model import hooks
from topstat.model.cholesky import factorise_dense, solve_dense
from topstat.unbinned.kernel import copy_column, sum_events
from topstat.unbinned.layout import UnbinnedKernel
from topstat.unbinned.scan import move_to_minimum, scan_grid
from topstat.unbinned.splines import blend, cell_of
from topstat.unbinned.tilts import dot, noise_shift, shift_and_strength

_NEWTON_STEPS = 2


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
    if dot(model.tilts.doubt, model.tilts.doubt, len(model.tilts.doubt)) > 0.0:
        _widen_noise(model)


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
def _widen_noise(model: UnbinnedKernel) -> None:
    """At the values that the linear terms' tilts and the priors give the nuisance parameters."""
    stay_separate()
    tilts, inner, matrix = model.tilts, model.inner, model.scratch.hessian
    x, damping = model.scan.variances[0], model.scan.variances[1]
    for i in range(len(x)):
        x[i], damping[i] = model.precision[i] * model.current.centres[i], 0.0
        for j in range(i + 1):
            matrix[i, j] = 0.0
        matrix[i, i] = model.precision[i] + (i < len(inner.point))
    for term in range(len(tilts.power)):
        place, unit = tilts.parameter[term], tilts.unit[term]
        x[place] += inner.sums[term] / unit * (tilts.power[term] == 1)
        for other in range(len(tilts.power)):
            if tilts.power[term] == 1 and tilts.power[other] == 1:
                entry = inner.covariance[term, other] / (unit * tilts.unit[other])
                x[place] += entry * tilts.origin[other]
                matrix[place, tilts.parameter[other]] += entry * (other <= term)
    if factorise_dense(matrix, inner.all_free, damping, model.scratch.factor):
        solve_dense(model.scratch.factor, x)
        inner.shifts[-1] = noise_shift(tilts, x)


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
