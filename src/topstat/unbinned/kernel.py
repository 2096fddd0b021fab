"""The unbinned likelihood's value, gradient and Hessian.

With p an event's rate and T the rate's integral, each subsample adds to −2 ln L

    −2 Σ w ln p + 2 T              with extended yields,
    −2 Σ w ln p + 2 (Σ w) ln T     with fractions,

and each constraint adds (x − centre)²/σ². `tilts` has the part of nuisance parameters.
"""

import math

import numpy as np

from topstat._jit.compiled import inlined, is_finite, kernel, stay_separate
from topstat._support.arrays import Bools, Floats
from topstat.model import hooks
from topstat.model.cholesky import factorise_dense, inverse_diagonal, solve_dense
from topstat.unbinned.layout import CHUNK, Current, Terms, UnbinnedKernel
from topstat.unbinned.splines import blend, cell_of, curvature_row, slope_row
from topstat.unbinned.tilts import add_tilts, dot, to_inner_point

_SAFE_PRODUCT = 1e280


@inlined
def copy_column(table: Floats, current: Current, column: int) -> None:
    if not current.copied[column]:
        current.copied[column] = True
        out, place = current.columns[column], np.uint64(column)
        for i in range(current.end[-1] + 1):
            out[i] = table[np.uint64(current.rows[i]), place]


@inlined
def _copy_cell(table: Floats, current: Current, first: int) -> None:
    """Copy the four columns of one spline cell, in one pass if none is there yet."""
    copied, columns = current.copied[first:], current.columns[first:]
    if not (copied[0] or copied[1] or copied[2] or copied[3]):
        copied[0] = copied[1] = copied[2] = copied[3] = True
        a, b, c, d = columns[0], columns[1], columns[2], columns[3]
        for i in range(current.end[-1] + 1):
            row = table[np.uint64(current.rows[i]), first:]
            a[i], b[i], c[i], d[i] = row[0], row[1], row[2], row[3]
    for column in range(first, first + 4):
        copy_column(table, current, column)


@inlined
def signal_share(terms: Terms, subsample: int, x: Floats) -> float:
    """The signal density's coefficient in the rate."""
    share = 0.0 if terms.extended[subsample] else 1.0
    for term in range(terms.first[subsample], terms.first[subsample + 1]):
        share += terms.slope[term] * x[terms.parameter[term]]
    return share


@hooks.implements(hooks.rescue, UnbinnedKernel)
def _rescue(model: UnbinnedKernel, x: Floats, fixed: Bools) -> bool:
    """Where fractions add up to over 1, shrink the free ones to half of what the fixed leave."""
    terms, moved = model.terms, False
    for subsample in range(len(terms.extended)):
        share, movable = signal_share(terms, subsample, x), 0.0
        own = terms.parameter[terms.first[subsample] : terms.first[subsample + 1]]
        for i in own:
            movable += 0.0 if fixed[i] else x[i]
        if share < 0.0 <= share + movable:
            moved = True
            for i in own:
                x[i] *= 1.0 if fixed[i] else 0.5 * (share + movable) / movable
    return moved


@hooks.implements(hooks.evaluate, UnbinnedKernel)
def _evaluate(model: UnbinnedKernel, x: Floats, gradient: Floats, relax: bool) -> float:
    has_tilts = len(model.tilts.power) > 0
    for i in range(len(x)):
        model.scratch.point[i] = x[i]
    if has_tilts:
        to_inner_point(model, x)
    value = sum_events(model, model.inner.gradient if has_tilts else gradient)
    if has_tilts:
        value += add_tilts(model, gradient)
    for i in range(len(x)):
        miss = x[i] - model.current.centres[i]
        value += model.precision[i] * miss * miss
        gradient[i] += 2.0 * model.precision[i] * miss
        model.scratch.hessian[i, i] += 2.0 * model.precision[i]
    return value if is_finite(value) else math.inf


@kernel
def sum_events(model: UnbinnedKernel, gradient: Floats) -> float:
    """The subsamples' part of −2 ln L at the inner point. Its derivatives are written too."""
    stay_separate()
    current, x, value = model.current, model.inner.point, 0.0
    for i in range(len(x)):
        gradient[i] = 0.0
        for j in range(i + 1):
            model.inner.hessian[i, j] = 0.0
    for subsample in range(len(current.begin)):
        share = signal_share(model.terms, subsample, x)
        if not share >= 0.0:
            return math.inf
        begin, end = current.begin[subsample], current.end[subsample]
        while begin < end + model.terms.has_total[subsample]:
            count = max(min(CHUNK, end - begin), 1)
            _interpolate_signal(model, x, begin, count)
            _mix(model, subsample, x, share, begin, count)
            if begin == end:
                value += _weigh_total(model, subsample)
            else:
                value += _weigh_events(model, begin, count)
            _add_derivatives(model, subsample, share, count, gradient)
            begin += count
    return value


@inlined
def _interpolate_signal(model: UnbinnedKernel, x: Floats, begin: int, count: int) -> None:
    """Write `scratch.signal`: S, with its first and second derivatives by the axes."""
    grid, signal, current = model.grid, model.scratch.signal, model.current
    if len(grid.size) == 1:
        cell, t = cell_of(grid, 0, x[0])
        _copy_cell(model.batch.table, current, cell)
        out = (signal[0], signal[1], signal[2])
        blend(current.columns, cell, begin, count, t, grid.spacing[0], out)
    else:
        _interpolate_axes(model, x, begin, count)


@kernel
def _interpolate_axes(model: UnbinnedKernel, x: Floats, begin: int, count: int) -> None:
    """The tensor product of the axes' splines, one axis after another.

    A cell has 4ⁿ⁻¹ lines along axis 0, and a line's number, in base 4, gives its place on the
    other axes. As soon as four results along an axis are there, they are blended into one.
    """
    grid, scratch, current = model.grid, model.scratch, model.current
    axes, corner = len(grid.size), 0
    for axis in range(axes):
        cell, scratch.fractions[axis] = cell_of(grid, axis, x[axis])
        corner += cell * grid.stride[axis]
    for line in range(1 << 2 * (axes - 1)):
        first = corner
        for axis in range(1, axes):
            first += ((line >> 2 * (axis - 1)) & 3) * grid.stride[axis]
        _copy_cell(model.batch.table, current, first)
        rows, place = scratch.partial[0], line & 3
        out = (rows[place], rows[4 + place], rows[8 + place])
        blend(current.columns, first, begin, count, scratch.fractions[0], grid.spacing[0], out)
        axis = 1
        while place == 3:
            place = (line >> 2 * axis) & 3
            if axis == axes - 1:
                _blend_axis(model, axis, count, scratch.signal, 1)
            else:
                _blend_axis(model, axis, count, scratch.partial[axis, place:], 4)
            axis += 1


@kernel
def _blend_axis(model: UnbinnedKernel, axis: int, count: int, out: Floats, step: int) -> None:
    """Interpolate the earlier axes' derivatives along this one, into every `step`-th row."""
    source, spare = model.scratch.partial[axis - 1], slope_row(axis + 1)
    t, spacing, earlier = model.scratch.fractions[axis], model.grid.spacing[axis], 0
    for row in range(slope_row(axis)):
        once, twice = spare, spare + 1
        if row == 0:
            once, twice = slope_row(axis), curvature_row(axis, axis)
        elif row == slope_row(earlier):
            once = curvature_row(axis, earlier)
            earlier += 1
        results = (out[step * row], out[step * once], out[step * twice])
        blend(source, 4 * row, 0, count, t, spacing, results)


@inlined
def _mix(
    model: UnbinnedKernel, subsample: int, x: Floats, share: float, begin: int, count: int
) -> None:
    """Write each event's rate into `by_rate`, and its derivative by each term's parameter."""
    terms, scratch = model.terms, model.scratch
    signal, rate = scratch.signal[0], scratch.by_rate
    for i in range(count):
        rate[i] = share * signal[i]
    first = terms.first[subsample]
    for term in range(first, terms.first[subsample + 1]):
        background = model.current.columns[terms.column[term], begin:]
        feature, amount, slope = (
            scratch.features[term - first],
            x[terms.parameter[term]],
            terms.slope[term],
        )
        for i in range(count):
            rate[i] += amount * background[i]
            feature[i] = background[i] + slope * signal[i]


@inlined
def _weigh_events(model: UnbinnedKernel, begin: int, count: int) -> float:
    """Return −2 Σ w ln p, and turn the rates into w/p and w/p²."""
    by_rate, by_rate_squared = model.scratch.by_rate, model.scratch.by_rate_squared
    weighted = len(model.batch.weights) > 0
    product, lowest = 1.0, 0
    for i in range(count):
        rate = by_rate[i]
        product *= rate
        lowest += rate <= 0.0
        by_rate[i] = 1.0 / rate
        by_rate_squared[i] = by_rate[i] * by_rate[i]
    if lowest:
        return math.inf
    # One logarithm serves the whole chunk, unless the product nears the range's ends.
    if not weighted and 1.0 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
        return -2.0 * math.log(product)
    value = 0.0
    for i in range(count):
        weight = model.current.weights[begin + i] if weighted else 1.0
        value += 2.0 * weight * math.log(by_rate[i])
        by_rate[i] *= weight
        by_rate_squared[i] *= weight
    return value


@inlined
def _weigh_total(model: UnbinnedKernel, subsample: int) -> float:
    """As `_weigh_events`, for the row of integrals."""
    by_rate, by_rate_squared = model.scratch.by_rate, model.scratch.by_rate_squared
    total = by_rate[0]
    if model.terms.extended[subsample]:
        by_rate[0], by_rate_squared[0] = -1.0, 0.0
        return 2.0 * total
    events = model.current.total_weight[subsample]
    by_rate[0], by_rate_squared[0] = -events / total, -events / total**2
    return 2.0 * events * math.log(total)


@inlined
def _moments(model: UnbinnedKernel, a: Floats, b: Floats, count: int) -> tuple[float, float]:
    """Σ w a/p and Σ w a b/p²."""
    by_rate, by_rate_squared = model.scratch.by_rate, model.scratch.by_rate_squared
    first, second = 0.0, 0.0
    for i in range(count):
        first += a[i] * by_rate[i]
        second += a[i] * b[i] * by_rate_squared[i]
    return first, second


@inlined
def _add_derivatives(
    model: UnbinnedKernel, subsample: int, share: float, count: int, gradient: Floats
) -> None:
    """gradient −= 2 Σ w p′/p, and the Hessian's lower triangle += 2 Σ w (p′p′/p² − p″/p)."""
    terms, scratch, hessian = model.terms, model.scratch, model.inner.hessian
    first, last = terms.first[subsample], terms.first[subsample + 1]
    for axis in range(len(model.grid.size)):
        slope = scratch.signal[slope_row(axis)]
        mean_slope = 0.0
        for other in range(axis + 1):
            mean_slope, square = _moments(model, slope, scratch.signal[slope_row(other)], count)
            curvature = scratch.signal[curvature_row(axis, other)]
            bend = dot(curvature, scratch.by_rate, count)
            hessian[axis, other] += 2.0 * share * (share * square - bend)
        gradient[axis] -= 2.0 * share * mean_slope
        for term in range(first, last):
            _, cross = _moments(model, slope, scratch.features[term - first], count)
            mixed = share * cross - terms.slope[term] * mean_slope
            hessian[terms.parameter[term], axis] += 2.0 * mixed
    for term in range(first, last):
        mean = 0.0
        for other in range(first, term + 1):
            a, b = scratch.features[term - first], scratch.features[other - first]
            mean, square = _moments(model, a, b, count)
            hessian[terms.parameter[term], terms.parameter[other]] += 2.0 * square
        gradient[terms.parameter[term]] -= 2.0 * mean


@hooks.implements(hooks.factorise, UnbinnedKernel)
def _factorise(model: UnbinnedKernel, free: Bools, damping: Floats, exact: bool) -> bool:
    return factorise_dense(model.scratch.hessian, free, damping, model.scratch.factor)


@hooks.implements(hooks.solve, UnbinnedKernel)
def _solve(model: UnbinnedKernel, vector: Floats) -> None:
    solve_dense(model.scratch.factor, vector)


@hooks.implements(hooks.variances, UnbinnedKernel)
def _variances(model: UnbinnedKernel, out: Floats) -> None:
    inverse_diagonal(model.scratch.factor, out)


@hooks.implements(hooks.hessian, UnbinnedKernel)
def _hessian(model: UnbinnedKernel, out: Floats) -> None:
    for i in range(len(out)):
        for j in range(i + 1):
            out[i, j] = out[j, i] = model.scratch.hessian[i, j]
