"""The most likely terms of a moving density, under given priors, by Gauss-Newton steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Floats
from topstat.histograms.morphs.parts import SumOfParts
from topstat.histograms.morphs.shrinkage import solve
from topstat.histograms.morphs.terms import Evidence, Terms

_STEPS, _HALVINGS = 40, 20


@dataclass(frozen=True, eq=False)
class State:
    x: Floats
    deviance: float
    shares: Floats
    slopes: Floats
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Fitter:
    """The multinomial likelihood of the samples' effective `events`."""

    density: SumOfParts
    terms: Terms
    points: Floats
    events: Floats
    sums: csr_array

    def coefficients(self, x: Floats) -> Floats:
        found = np.zeros((len(self.density.monomials.powers), len(self.density)))
        found[self.terms.monomial, self.terms.feature] = x
        return found

    def at(self, x: Floats) -> State:
        shares, slopes = self.density.with_slopes(self._monomials @ self.coefficients(x), self.sums)
        # Seen events count too, so that a step is not far too long where the density misses them.
        weighted = slopes * np.sqrt((shares * self._sizes + self.events) / 2)[..., None]
        evidence = Evidence(
            self._monomials, weighted.swapaxes(1, 2) @ weighted, self.events[:, None] @ slopes
        )
        return State(x, self._deviance(shares), shares, slopes, evidence)

    def minimised(self, state: State, widths: Floats, tolerance: float) -> State:
        precision = np.divide(1, widths**2, out=0 * widths, where=widths > 0)
        tolerance *= np.count_nonzero(widths)
        for _ in range(_STEPS):
            information, gradients = state.evidence.on(self.terms, widths > 0)
            gradient = gradients[:, 0] - precision * state.x
            step = solve(information, widths, gradient)
            if gradient @ step < tolerance:
                break
            lowest = state.deviance + precision @ state.x**2
            for x in (state.x + step / 2**n for n in range(_HALVINGS)):
                shares = self.density.shares(self._monomials @ self.coefficients(x), self.sums)
                if (gain := lowest - self._deviance(shares) - precision @ x**2) > 0:
                    state = self.at(x)
                    break
            if not gain > tolerance:
                break
        return state

    @cached_property
    def _monomials(self) -> Floats:
        return self.density.monomials.at(self.points)

    @cached_property
    def _sizes(self) -> Floats:
        return self.events.sum(axis=1, keepdims=True)

    def _deviance(self, shares: Floats) -> float:
        return -2 * float(np.sum(self.events * np.log(np.maximum(shares, 1e-300))))
