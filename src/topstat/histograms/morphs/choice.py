"""Whether samples move, as with a mass, or change in place, as with an EFT coefficient."""

from collections.abc import Mapping

import numpy as np

from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.density_fit import DensityFit
from topstat.histograms.morphs.nodes import Monomials
from topstat.histograms.morphs.polynomials import Polynomials

# An axis with fewer bins cannot tell a move from any other change.
_FEWEST_CELLS = 4
# In −2 ln L.
_SIGNIFICANT = 30.0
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
    samples while moving leaves most of their differences, and those are not of rate alone.
    """
    channels, points = polynomials.nodes, polynomials.points
    moves = {c: moving_axes(nominal[c]) for c, each in channels.items() if each.values.max() > 0}
    negative = any((n.values < -_NEGATIVE * np.sqrt(n.variances)).any() for n in channels.values())
    fitted, deviances = polynomials.rows(points, 1), np.zeros(5)
    exact = len(points) > len(polynomials.monomials.powers) and all(
        np.allclose(fitted[c][:, 0], each.values, _ROUNDING, 0) for c, each in channels.items()
    )
    if exact or negative or not any(map(any, moves.values())):
        return {}
    fits = {c: DensityFit.of(channels[c], points, monomials, own) for c, own in moves.items()}
    for channel, fit in fits.items():
        nodes = channels[channel]
        own = nodes.values.clip(0).sum(axis=1, keepdims=True)
        totals = np.ones_like(own) if rate else own
        whole = fit.rows(points, nodes.binning, 1)[:, 0]
        shapes = (
            np.ones_like(whole) * totals,
            np.ones_like(whole) * own,
            fit.only_moved * totals,
            whole * own,
        )
        deviances += [nodes.deviances(each)[1] for each in (*shapes, fitted[channel][:, 0])]
    still, scaled, moved, best, polynomial = deviances
    unexplained = moved - best > max((1 - _EXPLAINED) * (still - best), _SIGNIFICANT)
    reshaped = scaled - best > _SIGNIFICANT
    return {} if reshaped and unexplained and polynomial < best + _SIGNIFICANT else fits


def moving_axes(histogram: Histogram) -> list[bool]:
    """Those along which a distribution can be seen to move."""
    axes = zip(histogram.axes, histogram.binning.shape, strict=True)
    return [cells >= _FEWEST_CELLS and not axis.labels for axis, cells in axes]
