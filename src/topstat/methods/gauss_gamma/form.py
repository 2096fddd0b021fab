"""The Gaussian+Gamma form, and its fit to histograms.

A shape is an array whose first axis holds the six numbers in `NAMES`:

    (1 − f) Normal(x; μ, σ) + f λ^(1+α) (x − x0)^α exp(−λ(x − x0)) / Γ(1 + α)
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import least_squares
from scipy.special import gammainc, gammaln, kl_div, ndtr, xlogy

from topstat._support.arrays import Floats

NAMES = ("f", "mu", "sigma", "alpha", "lambda", "x0")

# This share of the density is flat, so that no stray event can decide a fit.
_FLOOR = 3e-4
_LARGEST_POWER = 50.0
_TINY = 1e-200
# Starting points: f, α, and the Gaussian's offset and width in standard deviations.
_STARTS = (
    (0.7, 3.0, -0.2, 0.4),
    (0.4, 1.5, -0.3, 0.7),
    (0.7, 6.0, 1.0, 1.3),
    (0.3, 2.0, 0.0, 0.6),
    (0.5, 10.0, -0.6, 0.5),
)
_FIRST_STEPS, _MOST_STEPS = 25, 200


def density(shape: Floats, x: Floats, limits: tuple[float, float]) -> Floats:
    """The density within `limits`, with a row per x and a column per shape."""
    share, mean, width, power, rate, threshold = shape
    z = rate * np.maximum(x[:, None] - threshold, 0)
    gamma = (z > 0) * rate * np.exp(xlogy(power, z) - z - gammaln(1 + power))
    gauss = np.exp(-(((x[:, None] - mean) / width) ** 2) / 2) / (width * np.sqrt(2 * np.pi))
    total = np.diff(_below(shape, np.array(limits)), axis=0) + _TINY
    return (1 - _FLOOR) * ((1 - share) * gauss + share * gamma) / total + _FLOOR / np.ptp(limits)


def probabilities(shape: Floats, edges: Floats) -> Floats:
    """The same density's integrals, with a row per bin."""
    contents = np.maximum(np.diff(_below(shape, edges), axis=0), _TINY)
    flat = np.diff(edges)[:, None] / np.ptp(edges)
    return (1 - _FLOOR) * contents / contents.sum(axis=0) + _FLOOR * flat


def between(ends: Floats, positions: Floats) -> Floats:
    """The shapes on the line from `ends[:, 0]`, at position 0, to `ends[:, -1]`, at 1."""
    return ends[:, :1] + (ends[:, -1:] - ends[:, :1]) * positions


def fit_ends(edges: Floats, counts: Floats, positions: Floats) -> Floats:
    """The ends of the line that has the largest likelihood; one histogram gives one shape.

    `counts` has a column for each position. Bounds on the ends keep every shape between them
    valid. The form has several minima, so a few starts compete before the best is finished.
    """
    origin, size = edges[0], np.ptp(edges)
    edges = (edges - origin) / size
    columns = min(len(positions), 2)
    narrowest = np.diff(edges).min()
    lower = np.repeat([0, -1, narrowest, 0, 0.1, -10], columns)
    upper = np.repeat([1, 2, 2, _LARGEST_POWER, 10 / narrowest, 1], columns)

    def deviance_residuals(flat: Floats) -> Floats:
        shapes = between(flat.reshape(len(NAMES), columns), positions)
        expected = probabilities(shapes, edges) * counts.sum(axis=0)
        deviance = 2 * np.maximum(kl_div(counts, expected), 0)
        return (np.sign(counts - expected) * np.sqrt(deviance)).ravel()

    def descend(start: Floats, steps: int) -> tuple[float, Floats]:
        start = np.clip(start, lower, upper)
        result = least_squares(
            deviance_residuals,
            start,
            bounds=(lower, upper),
            x_scale="jac",
            ftol=1e-5,
            max_nfev=steps,
        )
        return result.cost, result.x

    tried = [descend(start.ravel(), _FIRST_STEPS) for start in _starts(edges, counts, positions)]
    best = descend(min(tried, key=lambda each: each[0])[1], _MOST_STEPS)[1]
    scales, offsets = np.array([[1, size, size, 1, 1 / size, size], [0, origin, 0, 0, 0, origin]])
    return (best.reshape(len(NAMES), columns).T * scales + offsets).T


def _below(shape: Floats, x: Floats) -> Floats:
    share, mean, width, power, rate, threshold = shape
    gamma = gammainc(1 + power, rate * np.maximum(x[:, None] - threshold, 0))
    return (1 - share) * ndtr((x[:, None] - mean) / width) + share * gamma


def _starts(edges: Floats, counts: Floats, positions: Floats) -> Iterator[Floats]:
    """Shapes whose Gamma function has the mean and spread of the outermost histograms."""
    outermost = counts[:, np.unique([positions.argmin(), positions.argmax()])]
    centres, shares = (edges[1:] + edges[:-1]) / 2, outermost / outermost.sum(axis=0)
    mean = centres @ shares
    spread = np.sqrt(np.sum((centres[:, None] - mean) ** 2 * shares, axis=0)) + np.diff(edges).min()
    for share, power, offset, width in _STARTS:
        root = np.sqrt(1 + power)
        gauss, gamma = (
            (mean + offset * spread, width * spread),
            (root / spread, mean - root * spread),
        )
        yield np.array(np.broadcast_arrays(share, *gauss, power, *gamma))
