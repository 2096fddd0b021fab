"""What each term must do, so that the fit follows its variation.

A variation changes the sums of the scores by r. With H the curvature of −ln L, the fit then moves
by H⁻¹r, in the model's own parameters and along the tilts. That step is the term.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from topstat._support.arrays import Bools, Floats
from topstat.methods.nuisances.curvature_noise import FAR, CurvatureNoise
from topstat.methods.nuisances.regression import inverse

# In units of a term: a prior that holds it, and one that leaves it free.
_NARROWEST, _WIDEST = 1e-6, 1e4


class Square(NamedTuple):
    """The `step` of a parameter's square, which is `kept` as a term unless it may be noise."""

    step: Floats
    kept: bool

    def miss(self, onto_poi: Floats) -> float:
        """The POI's squared error for one unit: the step's noise, or else what is left out."""
        size, *spread = self.step @ onto_poi
        noise = float(np.sum(np.square(spread)))
        return noise if self.kept else max(size**2 - noise, 0.0)


class Mirror(NamedTuple):
    """A parameter with one `side`. Other guesses of its square differ by these `steps`."""

    side: float
    steps: Floats

    def doubt(self, onto_poi: Floats) -> float:
        """The error of the square's effect on the POI."""
        return float(np.linalg.norm(self.steps @ onto_poi))

    def spread(self, variance: float) -> float:
        """The mean square of t(t − side), for a Gaussian t about zero."""
        return variance * (3 * variance + self.side**2)


class Expected(NamedTuple):
    """The `errors` of the model's parameters and then of the terms.

    The variations' noise adds the variance `noise` to the POI's. An event moves it by its scores
    times `by_score`. Its responses times `by_term` can stand for the tilts' part of that.
    The terms' squares have `doubts`, by their places, which add the variance `doubted` on average.
    """

    errors: Floats
    noise: float
    by_score: Floats
    by_term: Floats
    doubts: dict[int, float]
    doubted: float


@dataclass(frozen=True, eq=False)
class Equations:
    """The events' curvature by the model's `own` parameters, and by the `tilts`.

    The parameters have constraints of some `precision`. A term may move the `movable` ones.
    """

    own: Floats
    tilts: Floats
    precision: Floats
    fixed: Bools
    movable: Bools
    curvature_noise: CurvatureNoise

    def step(self, change: Floats, *, with_tilts: bool) -> Floats:
        """From that of the scores' sums. Both are a row, followed by its spread."""
        found = change @ self._inverse
        found[0, len(self.own) :] *= with_tilts
        return found

    def fit(
        self,
        steps: Sequence[Floats],
        widths: Floats,
        poi: int,
        squares: Mapping[int, Square],
        mirrors: Mapping[int, Mirror],
    ) -> Expected:
        """With these terms, whose priors have these widths. Some have `squares` or `mirrors`.

        Along the plain scores, their noise matters only as far as the data measure a term: the
        prior holds the rest. The mean of a Gaussian's fourth power is thrice its variance squared.
        """
        size, curvature = len(self.own), block_diag(self.own, self.tilts)
        chain = np.vstack([np.eye(size, len(curvature)), *(each[0] for each in steps)])
        priors = np.append(self.precision, np.clip(widths, _NARROWEST, _WIDEST) ** -2.0)
        hessian = chain @ curvature @ chain.T + np.diag(priors)
        covariance = _inverse_of_part(hessian, np.append(~self.fixed, [True] * len(steps)))
        onto_poi, noise = covariance[poi] @ chain @ curvature, 0.0
        by_score, doubts, doubted = covariance[poi] @ chain, {}, 0.0
        statistical = math.sqrt(max(onto_poi @ by_score, 0.0))
        for place, (step, width) in enumerate(zip(steps, widths, strict=True)):
            variance = covariance[size + place, size + place]
            reach, measured = (1.0, 1.0) if np.isinf(width) else (width**2, width**2 - variance)
            along, beyond = (each.sum(axis=1) for each in np.hsplit(step[1:] * onto_poi, [size]))
            noise += measured * along @ along + reach * beyond @ beyond
            if place in squares:
                noise += 3 * measured**2 * squares[place].miss(onto_poi)
            doubts[place] = 0.0 if poi else self.curvature_noise.doubt(step[0, 0], statistical)
            doubted += doubts[place] ** 2 * (FAR**4 if np.isinf(width) else 3 * measured**2)
            if mirror := mirrors.get(place):
                # The error follows the value that the data find, if it shifts the first parameter.
                doubt, unseen = mirror.doubt(onto_poi), reach if poi else min(variance, reach)
                doubts[place] = 0.0 if poi else math.hypot(doubts[place], doubt)
                noise += doubt**2 * mirror.spread(unseen)
                doubted += doubt**2 * (mirror.spread(reach) - mirror.spread(unseen))
        errors = np.sqrt(np.diag(covariance))
        return Expected(errors, noise, by_score, covariance[poi, size:], doubts, doubted)

    def noise_share(self, step: Floats) -> float:
        """The relative error of the information that the tilts have on a term."""
        information, *spread = step[:, len(self.own) :] @ self.tilts @ step[0, len(self.own) :]
        return min(2 * float(np.linalg.norm(spread) / information), 1.0) if information > 0 else 0.0

    @cached_property
    def _inverse(self) -> Floats:
        return block_diag(_inverse_of_part(self.own, self.movable), inverse(self.tilts))


def _inverse_of_part(matrix: Floats, kept: Bools) -> Floats:
    return inverse(matrix * np.outer(kept, kept))
