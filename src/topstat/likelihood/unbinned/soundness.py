"""Refusing densities with which a mixture would give wrong numbers."""

import math

import numpy as np

from topstat.arrays import Floats
from topstat.errors import InputError
from topstat.likelihood.unbinned.density import Axis
from topstat.likelihood.unbinned.lattice import WORST_INTEGRAL, points_over
from topstat.likelihood.unbinned.subsample import Subsample

# With more observables, the lattice is too sparse to judge by.
_MOST_OBSERVABLES = 2
# Splines follow a peak that moves by its own width between nodes, and fail soon after.
_LARGEST_STEP = 1.05


def check_densities(subsample: Subsample) -> None:
    """Each must integrate to 1 over its ranges, and the signal's grid must be fine enough."""
    signal, ranges = subsample.signal, subsample.ranges
    is_plain = signal.is_smooth and signal.projection is signal
    if not (is_plain and 0 < len(ranges) <= _MOST_OBSERVABLES):
        return
    points = points_over(subsample)
    cell = math.prod(high - low for low, high in ranges.values()) / len(points)
    shares = {
        name: np.exp(density.tabulated(points)) * cell
        for name, density in zip(
            subsample.processes, (signal, *subsample.backgrounds.values()), strict=True
        )
    }
    for name, each in shares.items():
        integrals = np.ravel(each.sum(axis=0))
        if not abs((worst := integrals[np.abs(integrals - 1).argmax()]) - 1) <= WORST_INTEGRAL:
            raise InputError(
                f"the density of {name!r} integrates to {worst:.3g} over {ranges}, not to 1; "
                "normalise it there under every hypothesis"
            )
    for index, axis in enumerate(signal.axes, start=1):
        _check_grid(axis, np.moveaxis(shares[subsample.processes[0]], index, 1))


def _check_grid(axis: Axis, shares: Floats) -> None:
    """Gaussians that lie d widths apart have an overlap, Σ√(pq), of exp(−d²/8)."""
    roots = np.sqrt(shares / shares.sum(axis=0))
    overlap = np.clip(np.min((roots[:, 1:] * roots[:, :-1]).sum(axis=0)), 1e-300, 1)
    if (step := math.sqrt(-8 * math.log(overlap))) > _LARGEST_STEP:
        raise InputError(
            f"the signal's density changes too fast for {axis.size} hypotheses of {axis.name}; "
            f"give it {math.ceil(step * (axis.size - 1)) + 1} nodes or more, or a narrower span"
        )
