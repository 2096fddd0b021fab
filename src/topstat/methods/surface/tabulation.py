"""Turning trained networks into a table."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

from topstat.arrays import Floats
from topstat.methods.surface.coordinates import grid_points
from topstat.methods.surface.table import LogTable

LogShape = Callable[[Floats, Floats], Floats]

# This share of the density is flat, so that no stray event can decide a fit.
_FLOOR = 3e-4
_DECIMALS = 4


def tabulate(log_shape: LogShape, grid: Sequence[Floats], values: Floats) -> LogTable:
    """The table of a shape on `grid`, at each of the parameter's `values`."""
    volumes = _volumes(grid)
    logs = log_shape(grid_points(grid), values)
    logs -= logsumexp(logs, axis=0, b=volumes[:, None])
    logs = np.logaddexp(logs, np.log(_FLOOR / volumes.sum()))
    return LogTable(grid, logs.round(_DECIMALS).reshape(*map(len, grid), len(values)))


def interpolation_error(log_shape: LogShape, grid: Sequence[Floats], nodes: Floats) -> float:
    """The most probability that splines through `nodes` misplace, half way between two."""
    points, volumes, between = grid_points(grid), _volumes(grid), (nodes[1:] + nodes[:-1]) / 2
    at_nodes, exact = np.exp(log_shape(points, nodes)), np.exp(log_shape(points, between))
    errors = np.abs(CubicSpline(nodes, at_nodes, axis=1)(between) - exact)
    return float(np.max(volumes @ errors / (volumes @ exact)))


def _volumes(grid: Sequence[Floats]) -> Floats:
    """Each grid point's weight in the trapezoidal rule."""
    return grid_points([np.convolve(np.diff(axis), [0.5, 0.5]) for axis in grid]).prod(axis=1)
