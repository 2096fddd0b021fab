"""The search for the global minimum: a scan of the whole grid of hypotheses.

The scan holds the other parameters at their starts, and reads each node's spline coefficient
for its density. Where that is too rough, the minimiser walks along the profile too.
"""

import math

import numpy as np

from topstat._jit.compiled import inlined
from topstat._jit.lanes import WIDTH, add, load, load_single, store, where_less
from topstat._support.arrays import Bools, Floats, Ints
from topstat.model import hooks
from topstat.unbinned.kernel import signal_share
from topstat.unbinned.layout import CHUNK, Grid, UnbinnedKernel

# A dip this far above the deepest, in −2 ln L, could still win once it is fitted properly.
_RIVAL_DEPTH = 4.0
_MOST_STARTS = 4
# Of a variance, when the amounts are set free.
_LARGEST_GROWTH = 1.25
# Rates lie between about 1e-12 and 1, so twelve cannot take a product from 1e-150 to zero.
_RUN = 12
_BOOST = 1e150
_LOG_BOOST = math.log(_BOOST)


@hooks.implements(hooks.propose_start, UnbinnedKernel)
def _propose_start(model: UnbinnedKernel, attempt: int, x: Floats, fixed: Bools) -> bool:
    grid, scan = model.grid, model.scratch.scan
    if attempt == 0:
        _scan(model, x, fixed)
    node = _dip(grid, scan, attempt, _RIVAL_DEPTH) if attempt < _MOST_STARTS else -1
    if node < 0:
        return attempt == 0
    stride = 1
    for axis in range(len(grid.size)):
        if not fixed[axis]:
            position = _node_index(grid, node, axis) + _vertex(scan, node, stride)
            x[axis] = grid.low[axis] + position * grid.spacing[axis]
        stride = grid.size[0] + 2
    return True


@hooks.implements(hooks.has_covered, UnbinnedKernel)
def _has_covered(model: UnbinnedKernel, axis: int, variance: float) -> bool:
    """The scan serves if it shows one dip, and the amounts that it held matter little."""
    hessian, grid = model.scratch.hessian, model.grid
    if len(model.terms.parameter) == 0:
        return True
    curvature = hessian[axis, axis]
    if len(grid.size) > 1:
        curvature -= hessian[1, 0] ** 2 / hessian[1 - axis, 1 - axis]
    alone = _dip(grid, model.scratch.scan, 1, math.inf) < 0
    return alone and 0.0 < variance * curvature < 2.0 * _LARGEST_GROWTH


@inlined
def _node_index(grid: Grid, node: int, axis: int) -> int:
    """A coefficient's node on one axis. The outer two, −1 and size, have none."""
    length = grid.size[0] + 2
    if len(grid.size) == 1:
        return node - 1
    return (node // length if axis else node % length) - 1


@inlined
def _scan(model: UnbinnedKernel, x: Floats, fixed: Bools) -> None:
    grid, scan, product = model.grid, model.scratch.scan, model.scratch.product
    for node in range(len(scan)):
        scan[node], product[node] = 0.0, 1.0
    for subsample in range(len(model.current.begin)):
        _scan_subsample(model, subsample, x)
    for node in range(len(scan)):
        scan[node] = scan[node] - 2.0 * math.log(product[node]) if node < grid.width else math.inf
    for axis in range(len(grid.size)):
        for node in range(grid.width):
            index = _node_index(grid, node, axis)
            value = grid.low[axis] + index * grid.spacing[axis]
            scan[node] += model.precision[axis] * (value - model.current.centres[axis]) ** 2
            elsewhere = fixed[axis] and abs(value - x[axis]) > 0.501 * grid.spacing[axis]
            if elsewhere or not 0 <= index < grid.size[axis]:
                scan[node] = math.inf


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
            model.scratch.scan[node] += 2.0 * share * integrals[node]
    elif terms.has_total[subsample]:
        _add_logs(model, end, share, norm - share, -current.total_weight[subsample])


@inlined
def _add_logs(
    model: UnbinnedKernel, event: int, signal: float, background: float, weight: float
) -> None:
    row = model.batch.table[model.current.rows[event]]
    for node in range(model.grid.width):
        model.scratch.scan[node] -= 2.0 * weight * math.log(signal * row[node] + background)


@inlined
def _multiply(model: UnbinnedKernel, rows: Ints, signal: float, background: Floats) -> None:
    """Multiply every node's product by these rows' rates, boosting those that grow small."""
    table, scratch = model.batch.table, model.scratch
    for run in range(0, len(rows), _RUN):
        last = min(run + _RUN, len(rows))
        for node in range(0, len(scratch.product), WIDTH):
            product = load(scratch.product, node)
            for i in range(np.uint64(run), np.uint64(last)):
                product *= signal * load_single(table, (rows[i], node)) + background[i]
            store(scratch.product, node, product * where_less(product, 1 / _BOOST, _BOOST, 1.0))
            add(scratch.scan, node, where_less(product, 1 / _BOOST, 2.0 * _LOG_BOOST, 0.0))


@inlined
def _dip(grid: Grid, scan: Floats, rank: int, reach: float) -> int:
    """The node of the scan's local minimum of this rank, or −1 if none is within `reach`."""
    line = grid.size[0] + 2 if len(grid.size) > 1 else 1
    found, floor, ceiling = -1, -math.inf, math.inf
    for step in range(rank + 1):
        found, depth = -1, ceiling
        for node in range(line, grid.width - line):
            value = scan[node]
            if floor < value < depth:
                along = value <= scan[node - 1] and value <= scan[node + 1]
                if along and value <= scan[node - line] and value <= scan[node + line]:
                    found, depth = node, value
        if found < 0:
            break
        floor = depth
        if step == 0:
            ceiling = depth + reach
    return found


@inlined
def _vertex(scan: Floats, node: int, stride: int) -> float:
    """The offset of the parabola's vertex through a dip and its neighbours."""
    before, after = scan[node - stride], scan[node + stride]
    offset = 0.5 * (before - after) / (before - 2.0 * scan[node] + after)
    return offset if abs(offset) <= 1.0 else 0.0
