"""From the leading-order probabilities to the likelihood ratio of fully simulated events.

In half of all tt̄ events some jet is not one of the four quarks, so Ps overstates what an event
says of the mass, and understates that it is signal. The ratio is therefore taken as a sum of
three terms, for events that the matrix element describes well, roughly, or not at all:

    r(m) = Σ narrow(m)^a · broad(m)^b · exp Σ_traits trait · quadratic(m)

`narrow` and `broad` are the event's curve Ps/Is, blurred and of unit mean. Its traits are the
curve's level, ln Pb, the pT of any further jets, and a constant for its subsample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from topstat._support.arrays import Floats, Ints
from topstat.unbinned.density import Axis

TERMS, BLURS, TRAITS, POWERS = 3, 2, 3, 3
# Each blur's width and shift in GeV. The first also irons out the integration's noise, and the
# second allows for energy that has left the four jets.
_BLURS = ((4.5, 0.0), (20.0, 10.0))
_FLAT_SHARE = 1e-4
# ln(Ps/Is) in GeV⁻⁵ is typically −33. Far below that, it only says that nothing fits.
_LOWEST_LEVEL, _USUAL_LEVEL, _LEVEL_UNIT = -48.0, -33.0, 4.0
_FURTHER_UNIT = 10.0
_STEPS = 150
_PRIOR_PRECISION = 1.0


class Evidence(NamedTuple):
    """`shapes` is (blur, event, node) and `traits` is (event, trait), both near the range ±1."""

    shapes: Floats
    traits: Floats

    @classmethod
    def of(cls, axis: Axis, signal: Floats, background: Floats, further_pt: Floats) -> Self:
        """From ln Ps/Is at the axis's nodes, and ln Pb."""
        level = logsumexp(signal, axis=1) - np.log(axis.size)
        curves, apart = np.exp(signal - level[:, None]), axis.nodes[:, None] - axis.nodes
        shapes = []
        for width, shift in _BLURS:
            blur = softmax(-0.5 * ((apart - shift) / width) ** 2, axis=1)
            shapes.append(np.log(curves @ blur.T + _FLAT_SHARE))
        levels = np.logaddexp([level, background], _LOWEST_LEVEL) - _USUAL_LEVEL
        traits = [*levels / _LEVEL_UNIT, np.log1p(further_pt / _FURTHER_UNIT)]
        return cls(np.array(shapes, dtype=np.float32), np.column_stack(traits).astype(np.float32))


class LabelledEvidence(NamedTuple):
    """One subsample's events. A class is a generated value or, after those, the background."""

    evidence: Evidence
    classes: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class Blend:
    """`exponents` is (term, blur), and `quadratics` is (term, trait or constant, power)."""

    exponents: Floats
    quadratics: Floats

    def __call__(self, evidence: Evidence) -> Floats:
        """ln r at each node."""
        return logsumexp(self.terms(evidence), axis=0)

    def terms(self, evidence: Evidence) -> Floats:
        """Each term's logarithm, as (term, event, node)."""
        quadratics = self.quadratics.astype(np.float32)
        factors = evidence.traits @ quadratics[:, :-1] + quadratics[:, -1:]
        logs = np.tensordot(self.exponents.astype(np.float32), evidence.shapes, 1)
        return logs + factors @ _powers(evidence.shapes.shape[2])


def _powers(nodes: int) -> Floats:
    return np.vander(np.linspace(-1, 1, nodes, dtype=np.float32), POWERS, True).T.astype(np.float32)


def fit_blends(subsamples: Sequence[LabelledEvidence], to_values: Floats) -> list[Blend]:
    """The blends that best tell each class from the others. Only their constants differ.

    `to_values` (node, generated value) interpolates from the grid to the classes.
    """
    start = np.zeros((TERMS, BLURS + POWERS * (TRAITS + len(subsamples))))
    start[:, 0], start[:, BLURS] = np.linspace(1, 0.1, TERMS), np.linspace(2, 0, TERMS)
    count = sum(each.weights.sum() for each in subsamples)

    def columns(index: int) -> Ints:
        shared = BLURS + POWERS * TRAITS
        return np.append(np.arange(shared), shared + POWERS * index + np.arange(POWERS))

    def blend(numbers: Floats, index: int) -> Blend:
        own = numbers.reshape(TERMS, -1)[:, columns(index)]
        return Blend(own[:, :BLURS], own[:, BLURS:].reshape(TERMS, -1, POWERS))

    def cost(numbers: Floats) -> tuple[float, Floats]:
        gradient = _PRIOR_PRECISION * (numbers.reshape(TERMS, -1) - start)
        value = float(np.sum(gradient**2)) / (2 * _PRIOR_PRECISION)
        for index, examples in enumerate(subsamples):
            loss, slopes = _cross_entropy(blend(numbers, index), examples, to_values)
            value += loss
            gradient[:, columns(index)] += slopes
        return value / count, gradient.ravel() / count

    best = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    return [blend(best.x, index) for index in range(len(subsamples))]


def _cross_entropy(
    blend: Blend, examples: LabelledEvidence, to_values: Floats
) -> tuple[float, Floats]:
    """−Σ w ln(π_c r_c / Σ π r), where the background's r is 1; and its gradient, by term."""
    evidence, classes, weights = examples
    priors = np.bincount(classes, weights, to_values.shape[1] + 1) / weights.sum()
    terms, rows = np.exp(np.clip(blend.terms(evidence), -40, 40)), np.arange(len(classes))
    rates = np.column_stack([terms.sum(axis=0) @ to_values, np.ones(len(rows))])
    totals, own = rates @ priors, rates[rows, classes]
    by_rate = np.outer(weights / totals, priors)
    by_rate[rows, classes] -= weights / own
    terms *= (by_rate[:, :-1] @ to_values.T).astype(np.float32)
    by_power = terms @ _powers(terms.shape[2]).T
    slopes = [
        terms.reshape(TERMS, -1) @ evidence.shapes.reshape(BLURS, -1).T,
        (evidence.traits.T @ by_power).reshape(TERMS, -1),
        by_power.sum(axis=1),
    ]
    return float(weights @ np.log(totals / own)), np.hstack(slopes)
