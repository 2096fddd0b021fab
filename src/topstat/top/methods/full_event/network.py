"""A network that is summed over an event's candidates, as a likelihood is over assignments.

One perceptron gives each candidate a few peaks in the scaled parameter u, and a background rate:

    S(u) = Σ_candidates Σ_peaks exp(a) [1 + λ²(u − anchor − δ)²/8]⁻⁴,    B = Σ_candidates exp(b)

It is trained so that S(u)/B is p(event | u)/p(event | background). scikit-learn has no such
sum, so the gradient is written out here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from topstat._support.arrays import Floats, Ints
from topstat.top.methods.full_event.candidates import PEAKS, Candidates

OUTPUTS = 3 * PEAKS + 1
# Outputs are held within this reach, which single precision can exponentiate.
_REACH = 20.0
_SHIFT = 0.25
_BLOCK = 256


class _Pass(NamedTuple):
    """What the gradient needs of an evaluation. Peaks' arrays are (peak, value, candidate)."""

    layers: list[Floats]
    sharpness: Floats
    distance: Floats
    falloff: Floats
    peaks: Floats
    background: Floats
    rates: Floats


@dataclass(frozen=True, eq=False)
class RatioNetwork:
    """Each of `layers` is a matrix whose last column is its bias. λ is below `sharpest`."""

    layers: Sequence[Floats]
    sharpest: float

    @classmethod
    def random(cls, sizes: Sequence[int], sharpest: float, rng: np.random.Generator) -> Self:
        """An untrained network with these numbers of inputs and of hidden units."""
        layers = [
            rng.normal(0, before**-0.5, (after, before + 1)).astype(np.float32)
            for before, after in pairwise([*sizes, OUTPUTS])
        ]
        layers[-1] *= 0.1
        layers[-1][2 * PEAKS : 3 * PEAKS, -1] = np.linspace(-0.5, -2, PEAKS)
        return cls(layers, sharpest)

    def log_ratios(self, candidates: Candidates, values: Floats) -> Floats:
        """ln S/B, with a row per event and a column per value of u."""
        logs = np.empty((len(candidates), len(values)), dtype=np.float32)
        for first in range(0, len(candidates), _BLOCK):
            events = np.arange(first, min(first + _BLOCK, len(candidates)))
            rates = np.log(self._forward(candidates.take(events), values).rates)
            logs[events] = (rates[:-1] - rates[-1]).T
        return logs

    def chances(self, candidates: Candidates, values: Floats) -> Floats:
        """Each candidate's share of its event's S, summed over the values of u."""
        sums = self._forward(candidates, values).peaks.sum(axis=(0, 1))
        return sums / np.repeat(np.add.reduceat(sums, candidates.firsts), candidates.counts)

    def gradient(
        self, candidates: Candidates, values: Floats, classes: Ints, priors: Floats, signs: Floats
    ) -> list[Floats]:
        """The gradient of the mean of ∓ln(π_c R_c / Σ π R), where c is each event's class.

        The classes are the values and then the background; R is S and then B. `priors` holds π,
        with a row per event, and `signs` those of the events' weights.
        """
        state, events = self._forward(candidates, values), np.arange(len(candidates))
        by_rate = priors.T / np.sum(priors.T * state.rates, axis=0)
        by_rate[classes, events] -= 1 / state.rates[classes, events]
        by_rate = np.repeat(by_rate * signs / len(events), candidates.counts, axis=1)

        terms = state.peaks * by_rate[:-1]
        by_height = terms.sum(axis=1)
        terms *= state.falloff
        terms *= state.distance
        by_shift = terms.sum(axis=1) * state.sharpness * (_SHIFT * self.sharpest)
        by_sharpness = np.einsum("pvc,pvc->pc", terms, state.distance) * (state.sharpness - 1)
        by_output = np.vstack([by_height, by_shift, by_sharpness, by_rate[-1] * state.background])

        gradients = []
        for matrix, below in zip(self.layers[::-1], state.layers[::-1], strict=True):
            gradients.append(np.column_stack([by_output @ below.T, by_output.sum(axis=1)]))
            if below is not state.layers[0]:
                by_output = matrix[:, :-1].T @ by_output
                by_output *= below > 0
        return gradients[::-1]

    def _forward(self, candidates: Candidates, values: Floats) -> _Pass:
        layers = [candidates.inputs.T]
        for matrix in self.layers:
            output = matrix[:, :-1] @ layers[-1]
            output += matrix[:, -1:]
            if matrix is not self.layers[-1]:
                layers.append(np.maximum(output, 0, out=output))
        np.clip(output, -_REACH, _REACH, out=output)
        heights, shifts, logits = output[:-1].reshape(3, PEAKS, 1, -1)
        sharpness = expit(logits)
        distance = values[:, None] - (shifts * _SHIFT + candidates.anchors.T[:, None])
        distance *= sharpness * self.sharpest
        falloff = np.square(distance)
        falloff += 8
        np.divide(8, falloff, out=falloff)
        peaks = np.square(falloff)
        peaks *= peaks
        peaks *= np.exp(heights)
        background = np.exp(output[-1])
        rates = np.add.reduceat(np.vstack([peaks.sum(axis=0), background]), candidates.firsts, 1)
        return _Pass(layers, sharpness[:, 0], distance, falloff, peaks, background, rates)
