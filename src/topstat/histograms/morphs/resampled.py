"""A morph's resampled noise, as a staterror and a few nuisance parameters.

Resampling the simulation changes the morph at every value of the parameters. One part of that is
the noise of each pooled bin, which is a staterror. The rest, such as the noise of how fast the peak
moves, is a few smooth changes that grow away from the centre of the samples.
"""

import numpy as np

from topstat._support.arrays import Floats
from topstat.histograms.morphs.nodes import Monomials

# A smaller part of the noise, as a χ², is left out. Along the parameters it counts for more.
_LEAST, _ALONG = 0.1, 25.0
# A missing variance is smoothed by a polynomial, and rounded off within this share of the whole.
_DEGREES, _ROUNDED = {1: 4}, 0.04


def components(spread: Floats, pooled: Floats, slopes: Floats, points: Floats) -> Floats:
    """Independent changes which, with the `pooled` part, scatter a fit as the `spread` does.

    All arrays are [point, row, bin], in units of the bins' errors. The rows of `slopes` are the
    parameters.
    """
    rest, along = (
        spread - pooled,
        slopes / (np.linalg.norm(slopes, axis=-1, keepdims=True) + 1e-300),
    )
    visible = np.concatenate([rest, np.sqrt(_ALONG) * rest @ along.swapaxes(1, 2)], axis=-1)
    flat = visible.swapaxes(0, 1).reshape(rest.shape[1], -1)
    sizes, mixtures = np.linalg.eigh(flat @ flat.T / len(points))
    mixtures = mixtures[:, sizes > _LEAST][:, ::-1]
    mixtures *= np.sign(mixtures[np.abs(mixtures).argmax(axis=0), range(mixtures.shape[1])])
    found = mixtures.T @ rest

    def scatter(rows: Floats) -> Floats:
        return np.sum((rows @ along.swapaxes(1, 2)) ** 2, axis=1)

    # The two parts are not quite independent, and small components were left out.
    whole, terms = (
        scatter(spread),
        Monomials.of(points, _DEGREES.get(points.shape[1], 2)).at(points),
    )
    missing = terms @ np.linalg.lstsq(terms, whole - scatter(pooled) - scatter(found))[0]
    least = _ROUNDED * whole.mean(axis=0)
    needed = missing.max(axis=0) > np.maximum(least, _LEAST / _ALONG)
    missing = (missing + np.hypot(missing, least)) / 2
    return np.hstack([found, (np.sqrt(missing)[..., None] * along)[:, needed]])
