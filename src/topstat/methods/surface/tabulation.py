"""Turning trained networks into a table, on as few hypotheses as will do."""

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
_NODE_COUNTS = (23, 45, 89)
_LARGEST_MEAN_ERROR = 1e-3
_LARGEST_ERROR = 0.2


def tabulate(log_shape: LogShape, grid: Sequence[Floats], values: Floats) -> LogTable:
    """The table of a shape on `grid`, at each of the parameter's `values`."""
    logs = np.round(_log_density(log_shape, grid, values), _DECIMALS)
    return LogTable(grid, logs.reshape(*map(len, grid), len(values)))


def enough_nodes(log_shape: LogShape, grid: Sequence[Floats], low: float, high: float) -> int:
    """The fewest hypotheses through which cubic splines reproduce the density between them."""
    for count in _NODE_COUNTS[:-1]:
        values = np.linspace(low, high, 2 * count - 1)
        density = np.exp(_log_density(log_shape, grid, values))
        between = density[:, 1::2]
        errors = np.abs(CubicSpline(values[::2], density[:, ::2], axis=1)(values[1::2]) - between)
        close = np.max(_volumes(grid) @ errors) < _LARGEST_MEAN_ERROR
        if close and np.max(errors / between) < _LARGEST_ERROR:
            return count
    return _NODE_COUNTS[-1]


def _log_density(log_shape: LogShape, grid: Sequence[Floats], values: Floats) -> Floats:
    """The shape, roughly normalised, above its floor."""
    volumes = _volumes(grid)
    logs = log_shape(grid_points(grid), values)
    logs -= logsumexp(logs, axis=0, b=volumes[:, None])
    return np.logaddexp(logs, np.log(_FLOOR / volumes.sum()))


def _volumes(grid: Sequence[Floats]) -> Floats:
    """Each grid point's weight in the trapezoidal rule."""
    return grid_points([np.convolve(np.diff(axis), [0.5, 0.5]) for axis in grid]).prod(axis=1)
