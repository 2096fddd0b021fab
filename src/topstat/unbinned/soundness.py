"""Refusing densities with which a mixture would give wrong numbers."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import scipy

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.binning.overlap import widths_apart
from topstat.fitting.batch import fit_batch
from topstat.unbinned.assembly import UnbinnedDatasets
from topstat.unbinned.base import UnbinnedLikelihood
from topstat.unbinned.density import Axis
from topstat.unbinned.integration import Integration
from topstat.unbinned.splines import FLOOR, basis, coefficients
from topstat.unbinned.subsample import SIGNAL, Subsample

# For each axis and each step of its grid: how far the splines move a fit, in errors of one event.
Biases: TypeAlias = list[Floats]

# With more observables the points are costly, so only toys and workspaces check the integrals.
_MOST_OBSERVABLES = 2
# Splines follow a peak that moves by its own width between nodes, and fail soon after.
_LARGEST_STEP = 1.05
# In errors of the fit. Below ten nodes the estimate can be a few times too small.
_LARGEST_BIAS = 0.15
# The steps within this many errors of the fit count.
_NEAR = 2.0
_MOST_ENTRIES = 2**18
# In steps of the grid. A density that changes by less than `_FLAT` in one measures nothing there.
_WITHIN_A_STEP, _NUDGE, _FLAT = (0.2, 0.5, 0.8), 1e-3, 1e-4


def check_densities(subsample: Subsample) -> Biases:
    """Each must integrate to 1 over its ranges, and the signal's grid must be fine enough."""
    if not _is_checked(subsample):
        return []
    integration = Integration.of(subsample)
    integration.check_normalised()
    for index, axis in enumerate(subsample.signal.axes, start=1):
        _check_grid(axis, np.moveaxis(integration.shares[SIGNAL], index, 1))
    return _biases(integration)


def biases_of(subsample: Subsample) -> Biases:
    """What `check_densities` gives, with no check."""
    return _biases(Integration.of(subsample)) if _is_checked(subsample) else []


def check_precision(
    model: UnbinnedLikelihood, dataset: UnbinnedDatasets, biases: Sequence[Biases]
) -> None:
    """Refuse data that are so many that they would see the splines' error, where they fit."""
    members, weights = dataset.curves.subsample, dataset.draws.weights
    weights = np.ones(len(members)) if weights is None else weights
    fits = None
    for index, own in enumerate(biases):
        inside = weights[members == index]
        events = inside.sum() ** 2 / (inside @ inside or 1.0)
        for place, (axis, steps) in enumerate(zip(model.axes, own, strict=False)):
            if steps.max() * math.sqrt(events) <= _LARGEST_BIAS or model.parameters.fixed[place]:
                continue
            fits = fits or fit_batch(model, dataset, errors="hessian")
            values, reach = (
                fits.values[0],
                axis.spacing + _NEAR * np.nan_to_num(fits.errors[0, place]),
            )
            shares, middles = model.shares(index, values), axis.nodes[1:] - axis.spacing / 2
            near = steps[np.abs(middles - values[place]) <= reach].max(initial=0.0)
            bias = near * math.sqrt(events * shares[0] / shares.sum()) if shares[0] > 0 else 0.0
            if bias > _LARGEST_BIAS:
                # A cubic spline's error falls as the fourth power of its step.
                nodes = math.ceil((axis.size - 1) * 1.5 * (bias / _LARGEST_BIAS) ** 0.25) + 1
                raise InputError(
                    f"{axis.size} hypotheses of {axis.name} are too few for so many events, and "
                    f"would bias the fit; give it {nodes} nodes or more, or a narrower span"
                )


def _is_checked(subsample: Subsample) -> bool:
    signal = subsample.signal
    is_plain = signal.is_smooth and signal.projection is signal
    return is_plain and 0 < len(subsample.ranges) <= _MOST_OBSERVABLES


def _check_grid(axis: Axis, shares: Floats) -> None:
    roots = np.sqrt(shares / shares.sum(axis=0))
    overlap = np.min((roots[:, 1:] * roots[:, :-1]).sum(axis=0))
    if (step := widths_apart(overlap)) > _LARGEST_STEP:
        raise InputError(
            f"the signal's density changes too fast for {axis.size} hypotheses of {axis.name}; "
            f"give it {math.ceil(step * (axis.size - 1)) + 1} nodes or more, or a narrower span"
        )


def _biases(integration: Integration) -> Biases:
    """Along each axis, through the middle of the others. The first Sobol points are even too."""
    shares, found = integration.shares[SIGNAL], []
    for index in range(1, shares.ndim):
        line = [slice(None) if i in (0, index) else n // 2 for i, n in enumerate(shares.shape)]
        own = shares[tuple(line)][: 2 ** int(math.log2(_MOST_ENTRIES / shares.shape[index]))]
        found.append(_step_biases(own * len(shares) / len(own)))
    return found


def _step_biases(shares: Floats) -> Floats:
    """The splines' mean score over its width, if the truth is the nearer of two other curves.

    One runs through the densities, which suits polynomials, and one through their logarithms,
    which suits peaks.
    """
    shares = shares[shares.max(axis=1) > FLOOR * shares.max()]
    peaks, nodes = shares.max(axis=1, keepdims=True), np.arange(shares.shape[1])
    shares = np.maximum(shares / peaks, FLOOR)
    places = np.add.outer(nodes[:-1], _WITHIN_A_STEP).ravel()
    splines = coefficients(shares) * peaks
    below, above = (splines @ basis(len(nodes), places + h).T for h in (-_NUDGE, _NUDGE))
    scores = np.log(above / below) - np.log(above.sum(axis=0) / below.sum(axis=0))
    curves = scipy.interpolate.make_interp_spline(
        nodes, np.eye(len(nodes)), 5 if len(nodes) > 5 else 2
    )(places).T
    truths = np.maximum(shares @ curves, 0), np.exp(np.minimum(np.log(shares) @ curves, 1))
    moves = [np.abs(np.average(scores, axis=0, weights=each * peaks)) for each in truths]
    widths = np.sqrt(np.average(scores**2, axis=0, weights=above))
    biases = np.minimum(*moves) / np.maximum(widths, _NUDGE * _FLAT)
    return biases.reshape(-1, len(_WITHIN_A_STEP)).max(axis=1)
