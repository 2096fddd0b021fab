"""Turning trained networks into a table."""

from collections.abc import Callable, Sequence

import numpy as np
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


def _volumes(grid: Sequence[Floats]) -> Floats:
    """Each grid point's weight in the trapezoidal rule."""
    return grid_points([np.convolve(np.diff(axis), [0.5, 0.5]) for axis in grid]).prod(axis=1)
