"""Turning trained networks into a table."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

from topstat._support.arrays import Floats
from topstat.binning.edges import grid_points
from topstat.methods.surface.table import LogTable
from topstat.unbinned.density import MOST_NODES

LogShape = Callable[[Floats, Floats], Floats]

# This share of the density is flat, so that no stray event can decide a fit.
_FLOOR = 3e-4
_DECIMALS = 4
_LARGEST_INTERPOLATION_ERROR = 0.01


def tabulate(log_shape: LogShape, grid: Sequence[Floats], values: Floats) -> LogTable:
    """The table of a shape on `grid`, at each of the parameter's `values`."""
    return normalised_table(log_shape(grid_points(grid), values), grid)


def normalised_table(logs: Floats, grid: Sequence[Floats]) -> LogTable:
    """From a shape's logarithms, with a row per point of `grid` and a column per hypothesis."""
    volumes = _volumes(grid)
    logs = logs - logsumexp(logs, axis=0, b=volumes[:, None])
    logs = np.logaddexp(logs, np.log(_FLOOR / volumes.sum()))
    return LogTable(grid, logs.round(_DECIMALS).reshape(*map(len, grid), -1))


def nodes_needed(log_shape: LogShape, grid: Sequence[Floats], nodes: Floats) -> int:
    """How many nodes splines need to follow the shape: these, or with their spacing halved."""
    size = len(nodes)
    while size <= MOST_NODES:
        finer = np.linspace(nodes[0], nodes[-1], size)
        if not _interpolation_error(log_shape, grid, finer) > _LARGEST_INTERPOLATION_ERROR:
            break
        size = 2 * size - 1
    return size


def _interpolation_error(log_shape: LogShape, grid: Sequence[Floats], nodes: Floats) -> float:
    """The most probability that splines through `nodes` misplace, half way between two."""
    points, volumes, between = grid_points(grid), _volumes(grid), (nodes[1:] + nodes[:-1]) / 2
    at_nodes, exact = np.exp(log_shape(points, nodes)), np.exp(log_shape(points, between))
    errors = np.abs(CubicSpline(nodes, at_nodes, axis=1)(between) - exact)
    return float(np.max(volumes @ errors / (volumes @ exact)))


def _volumes(grid: Sequence[Floats]) -> Floats:
    """Each grid point's weight in the trapezoidal rule."""
    return grid_points([np.convolve(np.diff(axis), [0.5, 0.5]) for axis in grid]).prod(axis=1)
