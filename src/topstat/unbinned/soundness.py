"""Refusing densities with which a mixture would give wrong numbers."""

import math

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.unbinned.density import Axis
from topstat.unbinned.integration import Integration
from topstat.unbinned.subsample import SIGNAL, Subsample

# With more observables the points are costly, so only toys and workspaces check the integrals.
_MOST_OBSERVABLES = 2
# Splines follow a peak that moves by its own width between nodes, and fail soon after.
_LARGEST_STEP = 1.05


def check_densities(subsample: Subsample) -> None:
    """Each must integrate to 1 over its ranges, and the signal's grid must be fine enough."""
    signal, ranges = subsample.signal, subsample.ranges
    is_plain = signal.is_smooth and signal.projection is signal
    if not (is_plain and 0 < len(ranges) <= _MOST_OBSERVABLES):
        return
    integration = Integration.of(subsample)
    integration.check_normalised()
    for index, axis in enumerate(signal.axes, start=1):
        _check_grid(axis, np.moveaxis(integration.shares[SIGNAL], index, 1))


def _check_grid(axis: Axis, shares: Floats) -> None:
    """Gaussians that lie d widths apart have an overlap, Σ√(pq), of exp(−d²/8)."""
    roots = np.sqrt(shares / shares.sum(axis=0))
    overlap = np.clip(np.min((roots[:, 1:] * roots[:, :-1]).sum(axis=0)), 1e-300, 1)
    if (step := math.sqrt(-8 * math.log(overlap))) > _LARGEST_STEP:
        raise InputError(
            f"the signal's density changes too fast for {axis.size} hypotheses of {axis.name}; "
            f"give it {math.ceil(step * (axis.size - 1)) + 1} nodes or more, or a narrower span"
        )
