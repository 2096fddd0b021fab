"""Whether samples move, as with a mass, or change in place, as with an EFT coefficient."""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from topstat._support.arrays import Floats
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.density_fit import DensityFit
from topstat.histograms.morphs.nodes import Monomials, Nodes
from topstat.histograms.morphs.polynomials import Polynomials

# An axis with fewer bins cannot tell a move from any other change.
_FEWEST_CELLS = 4
_SIGNIFICANT = 1e-4
# The share of the samples' differences that moving them must explain.
_EXPLAINED = 0.5
# In errors: a bin that is this far below zero belongs to no density.
_NEGATIVE = 5.0
# Weights are often stored in single precision.
_ROUNDING = 1e-6


def fits_if_moving(
    polynomials: Polynomials,
    monomials: Monomials,
    nominal: Mapping[str, Histogram],
    *,
    rate: bool,
) -> dict[str, DensityFit]:
    """Each filled channel's moving density; or none, if the polynomials suit the samples better.

    They do if they pass exactly through more samples than they need, or if they describe the
    samples while moving leaves most of their differences.
    """
    channels, points = polynomials.nodes, polynomials.points
    moves = {c: moving_axes(nominal[c]) for c, each in channels.items() if each.values.max() > 0}
    negative = any((n.values < -_NEGATIVE * np.sqrt(n.variances)).any() for n in channels.values())
    fitted, sums = polynomials.rows(points, 1), np.zeros((3, 2))
    exact = len(points) > len(polynomials.monomials.powers) and all(
        np.allclose(fitted[c][:, 0], each.values, _ROUNDING, 0) for c, each in channels.items()
    )
    if exact or negative or not any(map(any, moves.values())):
        return {}
    fits = {c: DensityFit.of(channels[c], points, monomials, own) for c, own in moves.items()}
    for channel, fit in fits.items():
        nodes = channels[channel]
        totals = np.ones((len(points), 1)) if rate else nodes.values.sum(axis=1, keepdims=True)
        moved = fit.only_moved().rows(points, nodes.binning, 1)[:, 0] * totals
        sums += [
            _chi2(nodes, np.ones_like(moved) * totals, 1),
            _chi2(nodes, moved, 1),
            _chi2(nodes, fitted[channel][:, 0], len(polynomials.monomials.powers)),
        ]
    (still, left, _), (_, moving_fails, polynomials_fail) = (
        sums[:, 0] - sums[:, 1],
        chdtrc(sums[:, 1].clip(1), sums[:, 0]) < _SIGNIFICANT,
    )
    return {} if moving_fails and left > (1 - _EXPLAINED) * still and not polynomials_fail else fits


def moving_axes(histogram: Histogram) -> list[bool]:
    """Those along which a distribution can be seen to move."""
    axes = zip(histogram.axes, histogram.binning.shape, strict=True)
    return [cells >= _FEWEST_CELLS and not axis.labels for axis, cells in axes]


def _chi2(nodes: Nodes, shapes: Floats, terms: int) -> tuple[float, float]:
    """That of the samples against these shapes, with a free factor in each bin, and its freedom."""
    shapes = shapes.clip(1e-300)
    expected = shapes * (nodes.per_event @ nodes.values.clip(0)) / (nodes.per_event @ shapes)
    # One event's variance is added, so that stray events in empty regions do not decide.
    unit = 1 / nodes.per_event[:, None]
    variances = np.maximum(nodes.variances, expected * unit)
    misses = (nodes.values - expected) ** 2 / (variances + unit**2) / nodes.noise_of_differences
    freedom = np.sum(variances / (variances + unit**2)) * (1 - terms / len(shapes))
    return float(misses.sum()), float(freedom)
