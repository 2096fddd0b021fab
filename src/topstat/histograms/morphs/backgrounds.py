"""Smooth expectations of the samples that do not move."""

from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.choice import moving_axes
from topstat.histograms.morphs.density_fit import DensityFit
from topstat.histograms.morphs.nodes import Monomials, Nodes

# From so many effective events on, a bin's own variance will do.
_MANY_EVENTS = 100.0
# In errors: a bin that is farther from the smooth shape is a true feature.
_REACH = 3.0


def smooth_shares(histogram: Histogram) -> Floats:
    """Each bin's share of a smooth density that is fitted to the histogram."""
    nowhere, values = np.zeros((1, 1)), histogram.values[None]
    variances = np.asarray(histogram.variances)[None]
    nodes = Nodes(histogram.binning, values, variances, 0 * values[None])
    fit = DensityFit.of(nodes, nowhere, Monomials.of(nowhere, 0), moving_axes(histogram))
    return fit.rows(nowhere, histogram.binning, 1)[0, 0]


def with_expected_variances(histogram: Histogram) -> Histogram:
    """With the variances of the events that its sparse bins expect, and not of those they got.

    A bin that fluctuated down would otherwise seem the better known. A fit then sees too little
    background in the tails, and moves the peak to make up for it.
    """
    values, variances = histogram.values, histogram.variances
    if variances is None or not (any(moving_axes(histogram)) and histogram.total > 0):
        return histogram
    sparse = (values > 0) & (values**2 < _MANY_EVENTS * variances)
    if not sparse.any():
        return histogram
    ratios = histogram.total * smooth_shares(histogram)[sparse] / values[sparse]
    reach = 1 + _REACH * np.sqrt(variances[sparse]) / values[sparse]
    expected = variances.copy()
    expected[sparse] *= ratios.clip(1 / reach, reach)
    return replace(histogram, variances=expected)
