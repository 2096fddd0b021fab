"""The search for the global minimum: a scan of the whole grid of hypotheses.

The scan holds the other parameters at their starts, and reads each node's spline coefficient
for its density. Both are close enough to tell the minimiser where to begin.
"""

import math

import numpy as np

from topstat.arrays import Bools, Floats
from topstat.compiled import inlined
from topstat.likelihood import hooks
from topstat.likelihood.unbinned.kernel import signal_share
from topstat.likelihood.unbinned.layout import Grid, UnbinnedKernel

# A dip this far above the deepest, in −2 ln L, could still win once it is fitted properly.
_RIVAL_DEPTH = 4.0
_MOST_STARTS = 4
# Rates lie between 1e-12 and 1, so this many cannot take a product from 1e-100 to zero.
_RUN = 16
_SMALL_PRODUCT = 1e-100


@hooks.implements(hooks.propose_start, UnbinnedKernel)
def _propose_start(model: UnbinnedKernel, attempt: int, x: Floats, fixed: Bools) -> bool:
    grid, scan = model.grid, model.scratch.scan
    if attempt == 0:
        _scan(model, x, fixed)
    node = _dip(grid, scan, attempt) if attempt < _MOST_STARTS else -1
    if node < 0:
        return attempt == 0
    stride = 1
    for axis in range(len(grid.size)):
        if not fixed[axis]:
            position = _node_index(grid, node, axis) + _vertex(scan, node, stride)
            x[axis] = grid.low[axis] + position * grid.spacing[axis]
        stride = grid.size[0] + 2
    return True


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
    for node in range(grid.width):
        scan[node], product[node] = 0.0, 1.0
    for subsample in range(len(model.current.begin)):
        _scan_subsample(model, subsample, x)
    _flush(scan, product)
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
    terms, current, table = model.terms, model.current, model.batch.table
    scan, product = model.scratch.scan, model.scratch.product
    share = norm = signal_share(terms, subsample, x)
    first, last = terms.first[subsample], terms.first[subsample + 1]
    for term in range(first, last):
        norm += x[terms.parameter[term]] * (terms.slope[term] <= 0.0)
    begin, end = current.begin[subsample], current.end[subsample]
    per_norm = 1.0 / norm
    signal = share * per_norm
    for i in range(begin, end + terms.has_total[subsample]):
        row = table[np.uint64(current.rows[i])]
        background = 0.0
        for term in range(first, last):
            background += x[terms.parameter[term]] * row[terms.column[term]] * per_norm
        if i == end and terms.extended[subsample]:
            for node in range(len(scan)):
                scan[node] += 2.0 * share * row[node]
        elif i == end or len(model.batch.weights):
            weight = -current.total_weight[subsample] if i == end else current.weights[i]
            for node in range(len(scan)):
                scan[node] -= 2.0 * weight * math.log(signal * row[node] + background)
        else:
            for node in range(len(product)):
                product[node] *= signal * row[node] + background
            if i % _RUN == 0 and _is_small(product):
                _flush(scan, product)


@inlined
def _is_small(product: Floats) -> bool:
    small = 0
    for node in range(len(product)):
        small += product[node] < _SMALL_PRODUCT
    return small > 0


@inlined
def _flush(scan: Floats, product: Floats) -> None:
    for node in range(len(scan)):
        scan[node] -= 2.0 * math.log(product[node])
        product[node] = 1.0


@inlined
def _dip(grid: Grid, scan: Floats, rank: int) -> int:
    """The node of the scan's local minimum of this rank, or −1 if it is no rival."""
    line = grid.size[0] + 2 if len(grid.size) > 1 else 1
    found, floor, ceiling = -1, -math.inf, math.inf
    for step in range(rank + 1):
        found, depth = -1, ceiling
        for node in range(line, len(scan) - line):
            value = scan[node]
            if floor < value < depth:
                along = value <= scan[node - 1] and value <= scan[node + 1]
                if along and value <= scan[node - line] and value <= scan[node + line]:
                    found, depth = node, value
        if found < 0:
            break
        floor = depth
        if step == 0:
            ceiling = depth + _RIVAL_DEPTH
    return found


@inlined
def _vertex(scan: Floats, node: int, stride: int) -> float:
    """The offset of the parabola's vertex through a dip and its neighbours."""
    before, after = scan[node - stride], scan[node + stride]
    offset = 0.5 * (before - after) / (before - 2.0 * scan[node] + after)
    return offset if abs(offset) <= 1.0 else 0.0
