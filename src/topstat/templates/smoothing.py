"""Smoothing a variation as far as its own noise warrants."""

from collections.abc import Iterator

import numpy as np

from topstat.arrays import Floats
from topstat.templates.histogram import Histogram

# The kernel's widths, in bins.
_WIDTHS = (0.6, 0.9, 1.3, 2.0, 3.0, 5.0, 8.0, 15.0, 50.0)
_RIDGE = 1e-6


def smoothed(rows: Floats, nominal: Histogram) -> Floats:
    """A change whose ratio to the nominal is fitted by local straight lines. Its sum is kept.

    The width minimises Stein's unbiased estimate of the squared error, |y − Ly|² + 2 tr(LC),
    with C the change's own covariance or, where that is not known, the nominal's.
    """
    filled = nominal.values > 0
    if np.count_nonzero(filled) < 3:
        return rows
    contents, changes = nominal.values[filled], rows[:, filled]
    covariance = changes[1:].T @ changes[1:]
    if not covariance.any():
        covariance = np.diag(contents if nominal.variances is None else nominal.variances[filled])

    def risk(smoother: Floats) -> float:
        residuals = changes[0] - smoother @ changes[0]
        return float(np.sum((residuals**2 + 2 * np.sum(smoother * covariance, axis=1)) / contents))

    result = rows.copy()
    result[:, filled] = changes @ min(_smoothers(_places(nominal)[filled], contents), key=risk).T
    return result


def _smoothers(places: Floats, contents: Floats) -> Iterator[Floats]:
    """Matrices that act on a change, from none at all to nearly one plane."""
    yield np.eye(len(contents))
    offsets = places[None] - places[:, None]
    terms = np.concatenate([np.ones((*offsets.shape[:2], 1)), offsets], axis=-1)
    slopes_only = np.diag(np.arange(terms.shape[-1]) > 0)
    for width in _WIDTHS:
        kernel = np.exp(-np.sum(offsets**2, axis=-1) / (2 * width**2))
        moments = (terms * (kernel * contents)[..., None]).transpose(0, 2, 1) @ terms
        intercept = np.linalg.inv(moments + _RIDGE * moments[:, :1, :1] * slopes_only)[:, 0]
        smoother = contents[:, None] * kernel * np.sum(terms * intercept[:, None], axis=-1)
        yield smoother + np.outer(contents / contents.sum(), 1 - smoother.sum(axis=0))


def _places(histogram: Histogram) -> Floats:
    """Each bin's centre in the grid, in units of a typical bin."""
    binning = histogram.binning
    cells = np.indices(binning.shape, dtype=np.float64).reshape(len(binning.shape), -1)
    if binning.cells is None:
        return cells.T
    bins = binning.cells + 1
    centres = [np.bincount(bins, axis)[1:] / np.bincount(bins)[1:] for axis in cells]
    return np.transpose(centres) / binning.shape * binning.bins ** (1 / len(binning.shape))
