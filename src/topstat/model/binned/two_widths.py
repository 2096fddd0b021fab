"""A Gaussian whose halves have the same height, and the widths 1 ∓ skew."""

import numpy as np
from scipy.special import ndtr, ndtri

from topstat._support.arrays import Floats


def share_below(z: Floats, skew: Floats) -> Floats:
    """Its cumulative distribution."""
    low, high = 1 - skew, 1 + skew
    return np.where(z < 0, low * ndtr(z / low), 1 - high * ndtr(-z / high))


def quantile(shares: Floats, skew: Floats) -> Floats:
    """The inverse of `share_below`."""
    low, high = 1 - skew, 1 + skew
    is_low = shares < low / 2
    return np.where(is_low, low, -high) * ndtri(np.where(is_low, shares / low, (1 - shares) / high))
