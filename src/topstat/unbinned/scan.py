"""−2 ln L over the whole grid of hypotheses, and its local minima.

The scan is quick and rough: it holds the fractions and yields, and reads each node's spline
coefficient for its density.
"""

import math

import numpy as np

from topstat._jit.compiled import inlined
from topstat._jit.lanes import WIDTH, add, load, load_single, store, where_less
from topstat._support.arrays import Bools, Floats, Ints
from topstat.unbinned.kernel import signal_share
from topstat.unbinned.layout import CHUNK, SplineGrid, UnbinnedKernel

# Rates lie between about 1e-12 and 1, so twelve cannot take a product from 1e-150 to zero.
_RUN = 12
_BOOST = 1e150
_LOG_BOOST = math.log(_BOOST)


@inlined
def scan_grid(model: UnbinnedKernel, x: Floats, fixed: Bools) -> None:
    """Fill the scan's `values` and `minima`, with the amounts and any fixed axes as in `x`."""
    grid, values, product = model.grid, model.scan.values, model.scan.product
    for node in range(len(values)):
        values[node], product[node] = 0.0, 1.0
    for subsample in range(len(model.current.begin)):
        _scan_subsample(model, subsample, x)
    for axis in range(len(grid.size)):
        stride, length = grid.stride[axis], grid.size[axis] + 2
        for place in range(length):
            # The first and the last coefficient have no node.
            value = grid.low[axis] + (place - 1) * grid.spacing[axis]
            penalty = model.precision[axis] * (value - model.current.centres[axis]) ** 2
            elsewhere = fixed[axis] and abs(value - x[axis]) > 0.501 * grid.spacing[axis]
            if elsewhere or not 0 < place < length - 1:
                penalty = math.inf
            first = place * stride
            while first < grid.width:
                for node in range(first, first + stride):
                    values[np.uint64(node)] += penalty
                first += stride * length
    for node in range(grid.width):
        if values[node] < math.inf:
            values[node] -= 2.0 * math.log(product[node])
    _list_minima(grid, values, model.scan.minima)


@inlined
def _scan_subsample(model: UnbinnedKernel, subsample: int, x: Floats) -> None:
    terms, current, background = model.terms, model.current, model.scratch.by_rate
    share = norm = signal_share(terms, subsample, x)
    first, last = terms.first[subsample], terms.first[subsample + 1]
    for term in range(first, last):
        norm += x[terms.parameter[term]] * (terms.slope[term] <= 0.0)
    begin, end = current.begin[subsample], current.end[subsample]
    for chunk in range(begin, end, CHUNK):
        count = min(CHUNK, end - chunk)
        for i in range(count):
            background[i] = 0.0
        for term in range(first, last):
            amount, density = (
                x[terms.parameter[term]] / norm,
                current.columns[terms.column[term], chunk:],
            )
            for i in range(count):
                background[i] += amount * density[i]
        if len(model.batch.weights):
            for i in range(count):
                _add_logs(model, chunk + i, share / norm, background[i], current.weights[chunk + i])
        else:
            _multiply(model, current.rows[chunk : chunk + count], share / norm, background)
    if terms.extended[subsample]:
        integrals = model.batch.table[current.rows[end]]
        for node in range(model.grid.width):
            model.scan.values[node] += 2.0 * share * integrals[node]
    elif terms.has_total[subsample]:
        _add_logs(model, end, share, norm - share, -current.total_weight[subsample])


@inlined
def _add_logs(
    model: UnbinnedKernel, event: int, signal: float, background: float, weight: float
) -> None:
    row = model.batch.table[model.current.rows[event]]
    for node in range(model.grid.width):
        model.scan.values[node] -= 2.0 * weight * math.log(signal * row[node] + background)


@inlined
def _multiply(model: UnbinnedKernel, rows: Ints, signal: float, background: Floats) -> None:
    """Multiply every node's product by these rows' rates, boosting those that grow small."""
    table, scan = model.batch.table, model.scan
    for run in range(0, len(rows), _RUN):
        last = min(run + _RUN, len(rows))
        for node in range(0, len(scan.product), WIDTH):
            product = load(scan.product, node)
            for i in range(np.uint64(run), np.uint64(last)):
                product *= signal * load_single(table, (rows[i], node)) + background[i]
            store(scan.product, node, product * where_less(product, 1 / _BOOST, _BOOST, 1.0))
            add(scan.values, node, where_less(product, 1 / _BOOST, 2.0 * _LOG_BOOST, 0.0))


@inlined
def _list_minima(grid: SplineGrid, values: Floats, minima: Ints) -> None:
    """Write the nodes of the lowest local minima, in rising order."""
    count, most = 0, len(minima) - 1
    for node in range(1, grid.width - 1):
        value = values[node]
        along = value < values[node - 1] and value <= values[node + 1]
        if along and _is_lowest(grid, values, node):
            place = count
            while place > 0 and value < values[minima[place - 1]]:
                minima[place] = minima[place - 1]
                place -= 1
            minima[place], count = node, min(count + 1, most)
    minima[count] = -1


@inlined
def _is_lowest(grid: SplineGrid, values: Floats, node: int) -> bool:
    """Whether no neighbour is lower, along the other axes or a diagonal, as in a valley."""
    value = values[node]
    for axis in range(1, len(grid.size)):
        stride = grid.stride[axis]
        if not (value < values[node - stride] and value <= values[node + stride]):
            return False
        for other in range(axis):
            for step in (stride - grid.stride[other], stride + grid.stride[other]):
                if not (value < values[node - step] and value <= values[node + step]):
                    return False
    return True


@inlined
def move_to_minimum(model: UnbinnedKernel, node: int, x: Floats, fixed: Bools) -> None:
    """Move each free axis to the vertex of the parabola through a node and its neighbours."""
    grid, values = model.grid, model.scan.values
    for axis in range(len(grid.size)):
        if not fixed[axis]:
            stride = grid.stride[axis]
            before, after = values[node - stride], values[node + stride]
            offset = 0.5 * (before - after) / (before - 2.0 * values[node] + after)
            position = node_on_axis(grid, node, axis) + (offset if abs(offset) <= 1.0 else 0.0)
            x[axis] = grid.low[axis] + position * grid.spacing[axis]


@inlined
def node_on_axis(grid: SplineGrid, node: int, axis: int) -> int:
    """Which of an axis's hypotheses a coefficient belongs to."""
    return node // grid.stride[axis] % (grid.size[axis] + 2) - 1
