"""Correcting a learned ratio on held-out events, so that fits are unbiased and errors right.

Let r(θ) be the ratio and w = s·r/(s·r + b) an event's chance of being signal, where s signal and
b background events are expected. If r is exact then, summed over a dataset generated at θ,

    E Σ w = s,    E Σ w r′/r = 0,    E Σ w r″/r = 0.

The first keeps the fractions unbiased and the second θ. The third makes the likelihood's
curvature equal the variance of its slope, which is what makes an error right. The correction
ln r → power · ln r + polynomial(θ) is fitted to these conditions at every generated value.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from scipy.special import expit

from topstat._support.arrays import Floats, Ints

_DEGREE = 4
# Weak priors, which matter only where there are few events or the conditions say nothing.
_POWER_PRIOR, _OFFSET_PRIOR = 0.1, 1.0


class HeldOut(NamedTuple):
    """A process's events: ln r at each node, their weights, and the signal's generated values."""

    log_ratios: Floats
    weights: Floats
    places: Ints | None = None


@dataclass(frozen=True, eq=False)
class Correction:
    """ln r → power · ln r + offsets, with an offset for each node."""

    power: float
    offsets: Floats

    def __call__(self, log_ratios: Floats) -> Floats:
        """The corrected logarithms."""
        return self.power * log_ratios.astype(np.float64) + self.offsets


def log_mean_ratio(log_ratios: Floats, weights: Floats | None = None) -> Floats:
    """Each column's ln of the mean ratio over its denominator's events: 0 if it is normalised."""
    highest = log_ratios.max(axis=0)
    return highest + np.log(np.average(np.exp(log_ratios - highest), axis=0, weights=weights))


def calibrate(
    nodes: Floats, values: Floats, signal: HeldOut, background: HeldOut | None, odds: Floats
) -> Correction:
    """The correction at the `nodes`. `odds` is b/s at each of the generated `values`."""
    spline = CubicSpline(nodes, np.eye(len(nodes)))
    # From a curve's nodes to its value, slope and curvature at each generated value.
    derivatives = np.array([spline(values, order) for order in range(3)])
    basis = np.polynomial.legendre.legvander(nodes, min(_DEGREE, len(values) - 1))
    places = np.asarray(signal.places)
    own = np.array([np.sum(each[places] * signal.log_ratios, axis=1) for each in derivatives])
    shares = signal.weights / np.bincount(places, signal.weights)[places]
    if background is not None:
        others = background.log_ratios @ derivatives.transpose(0, 2, 1)
        other_shares = background.weights / background.weights.sum()

    def conditions(settings: Floats, *, errors: bool = False) -> Floats:
        """Each condition's miss at each value, over s, or else the errors of those."""
        power, offsets = settings[0], derivatives @ (basis @ settings[1:])
        terms = _terms(power * own + offsets[:, places], odds[places])
        terms[0] -= 1
        exponent = 1 + errors
        sums = np.array([np.bincount(places, (shares * each) ** exponent) for each in terms])
        if background is not None:
            terms = _terms(power * others + offsets[:, None], odds)
            sums += odds**exponent * (other_shares**exponent @ terms**exponent)
        return np.asarray(np.sqrt(sums) if errors else sums, dtype=np.float64)

    start = np.append(1.0, np.zeros(basis.shape[1]))
    priors = np.append(_POWER_PRIOR, np.full(basis.shape[1], _OFFSET_PRIOR))
    errors = np.maximum(conditions(start, errors=True), 1e-9)
    best = least_squares(
        lambda settings: np.append(conditions(settings) / errors, (settings - start) / priors),
        start,
        xtol=1e-4,
    ).x
    return Correction(float(best[0]), basis @ best[1:])


def _terms(curves: Floats, odds: Floats) -> Floats:
    """w, w r′/r and w r″/r, from ln r and its two derivatives."""
    level, slope, curvature = curves
    with np.errstate(divide="ignore"):
        chance = expit(level - np.log(odds))
    return np.array([chance, chance * slope, chance * (curvature + slope**2)])
