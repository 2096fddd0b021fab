"""The table of a shape that is sharper than its bins, such as a thin ridge or a pile-up.

Networks are fitted at the bins' centres. Around such a shape they, and the table's splines, can
put any amount of probability between two centres, and it changes with every seed. The fitted
bin contents stay sound, so they are tabulated instead, with softened edges.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from topstat._support.arrays import Floats
from topstat.binning.edges import grid_points
from topstat.methods.slices import Slice
from topstat.methods.surface.fitted import MOST_POINTS
from topstat.methods.surface.table import LogTable, contract
from topstat.methods.surface.tabulation import LogShape, normalised_table
from topstat.unbinned.density import MOST_NODES

# With more, integrating every bin costs more than the training.
_MOST_OBSERVABLES = 3
# The bin contents must misplace this much less probability than the smooth table.
_MARGIN = 0.02
_POINTS_IN_A_BIN = 3
# An edge is softened over this share of the narrower bin beside it.
_SOFTNESS = 0.25
# A spline overshoots in an interval that is much longer than its neighbour.
_LARGEST_GROWTH = 2.5


def resolved(
    smooth: LogTable,
    bin_means: LogShape,
    edges: Sequence[Floats],
    parts: Sequence[Slice],
    nodes: Floats,
) -> LogTable:
    """`smooth`, unless a table of the bins' fitted mean densities is clearly nearer the events."""
    if len(edges) > _MOST_OBSERVABLES:
        return smooth
    distance = _distance(smooth, edges, parts, nodes)
    grid = [_graded(axis) for axis in edges]
    sizes = list(map(len, grid))
    if distance <= _MARGIN or max(sizes) > MOST_NODES or math.prod(sizes) > MOST_POINTS:
        return smooth
    logs = bin_means(grid_points([(axis[1:] + axis[:-1]) / 2 for axis in edges]), nodes)
    means = np.exp(logs - logs.max(axis=0)).reshape(*(len(axis) - 1 for axis in edges), -1)
    densities = contract(means, list(map(_soft_bins, edges, grid))).reshape(len(nodes), -1).T
    binned = normalised_table(np.log(np.maximum(densities, 1e-300)), grid)
    return binned if _distance(binned, edges, parts, nodes) < distance - _MARGIN else smooth


def _distance(
    table: LogTable, edges: Sequence[Floats], parts: Sequence[Slice], nodes: Floats
) -> float:
    """The largest gap between the table's and the events' cumulative distributions.

    It is averaged over the generated values. One beyond the nodes is left out, unless all are.
    """
    probabilities = table.integrals(edges)
    probabilities /= probabilities.reshape(-1, len(nodes)).sum(axis=0)
    within = [part for part in parts if nodes[0] <= part.value <= nodes[-1]] or parts
    gaps = []
    for part in within:
        value = np.clip(part.value, nodes[0], nodes[-1])
        mix = CubicSpline(nodes, np.eye(len(nodes)))(value) if len(nodes) > 1 else np.ones(1)
        counts = part.counts(edges).reshape(probabilities.shape[:-1])
        gap = probabilities @ mix - counts / counts.sum()
        for axis in range(gap.ndim):
            gap = gap.cumsum(axis=axis)
        gaps.append(np.abs(gap).max())
    return float(np.average(gaps, weights=[part.effective_size for part in within]))


def _graded(edges: Floats) -> Floats:
    """A few points in each bin, and more in a wide bin where it meets a narrow one."""
    steps = np.arange(len(edges))
    grid = np.interp(np.linspace(0, steps[-1], _POINTS_IN_A_BIN * steps[-1] + 1), steps, edges)
    while len(grid) <= MOST_NODES:
        widths = np.pad(np.diff(grid), 1, mode="edge")
        long = widths[1:-1] > _LARGEST_GROWTH * np.minimum(widths[:-2], widths[2:])
        if not long.any():
            break
        grid = np.sort(np.append(grid, (grid[:-1] + grid[1:])[long] / 2))
    return grid


def _soft_bins(edges: Floats, points: Floats) -> Floats:
    """How much each point (a row) belongs to each bin."""
    widths = np.diff(edges)
    above = ndtr(
        (points[:, None] - edges[1:-1]) / (_SOFTNESS * np.minimum(widths[1:], widths[:-1]))
    )
    return np.maximum(-np.diff(above, prepend=1, append=0), 0)
