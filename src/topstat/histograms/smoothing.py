"""Smoothing a variation as far as its own noise warrants."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from topstat._support.arrays import Floats
from topstat.histograms.histogram import Histogram

# The kernel's widths, in bins.
_WIDTHS = (0.6, 0.9, 1.3, 2.0, 3.0, 5.0, 8.0, 15.0, 50.0)
# The local polynomials' degrees, by the number of observables.
_DEGREES = {1: (1, 3), 2: (1, 2)}
_RIDGE = 1e-9


def smoothed(rows: Floats, nominal: Histogram) -> Floats:
    """A change whose ratio to the nominal is fitted by local polynomials. Its sum is kept.

    Their degree and width minimise Stein's unbiased estimate of the squared error,
    |y − Ly|² + 2 tr(LC), with C the change's own covariance or, if unknown, the nominal's.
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
    axes = places.shape[1]
    for degree, width in product(_DEGREES.get(axes, (1,)), _WIDTHS):
        offsets = (places[None] - places[:, None]) / width
        powers = [p for p in product(range(degree + 1), repeat=axes) if sum(p) <= degree]
        terms = np.stack(
            [np.prod(offsets ** np.array(power), axis=-1) for power in powers], axis=-1
        )
        kernel = np.exp(-np.sum(offsets**2, axis=-1) / 2)
        moments = (terms * (kernel * contents)[..., None]).transpose(0, 2, 1) @ terms
        ridge = _RIDGE * moments[:, :1, :1] * np.diag(np.arange(len(powers)) > 0)
        intercept = np.linalg.inv(moments + ridge)[:, 0]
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
