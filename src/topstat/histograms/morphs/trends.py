"""Polynomials through columns of samples, with as much of each degree as is significant."""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from topstat._support.arrays import Floats

_SIGNIFICANT = 0.002
# The width of a relative change that is left free.
_FREE = 100.0


def trend_weights(
    ratios: Floats,
    weights: Floats,
    terms: Floats,
    degrees: Floats,
    noise: float,
    least: Mapping[int, float] | None = None,
) -> Floats:
    """What turns the samples' `ratios` into coefficients, as [column, term, sample].

    Their variances are `noise`/`weights`. The terms of one degree share a Gaussian prior, as wide
    as the columns' excess of χ² says, and at `least` so wide for some degrees.
    """
    moments = terms.T * weights.T[:, None]
    products, sums = moments @ terms, moments @ ratios.T[..., None]
    widths = np.where(degrees == 0, np.inf, 0.0)
    for degree in range(1, int(degrees.max()) + 1):
        own, lower = degrees == degree, np.where(degrees == 0, np.inf, _FREE) * (degrees < degree)
        cross = products[:, own]
        left = cross[..., own] - cross @ _solve(products, lower, noise, cross.swapaxes(1, 2))
        pulls = sums[:, own] - cross @ _solve(products, lower, noise, sums)
        inverse = np.linalg.inv(left + noise / _FREE**2 * np.eye(own.sum()))
        gain = float(np.sum(pulls * (inverse @ pulls))) / noise
        freedom = float(np.einsum("cij,cji->", inverse, left))
        if freedom > 0.5 and chdtrc(freedom, gain) < _SIGNIFICANT:
            widths[own] = np.sqrt(noise * (gain - freedom) / np.einsum("cii->", left))
        widths[own] = np.maximum(widths[own], (least or {}).get(degree, 0.0))
    return _solve(products, widths, noise, moments)


def _solve(products: Floats, widths: Floats, noise: float, right: Floats) -> Floats:
    kept, found = np.flatnonzero(widths), np.zeros(right.shape)
    matrices = products[:, kept][..., kept] + np.diag(noise / widths[kept] ** 2 + 1e-30)
    found[:, kept] = np.linalg.solve(matrices, right[:, kept])
    return found
