"""A likelihood's constraint terms, one by one, so that a cost can take some of them out."""

from collections.abc import Sized
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import kl_div

from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.base import Likelihood


class ConstraintTerms(NamedTuple):
    """One entry per term, in the units of its `parameter` x.

    A term adds `least` to −2 ln L, and (x − c)²/σ² or, if `poisson`, 2 [x − c + c ln(c/x)]/σ².
    σ is the `width` × (1 ± `skew`), with the sign of x − c.
    """

    parameter: Ints
    centre: Floats
    width: Floats
    skew: Floats
    poisson: Bools
    least: Floats

    @classmethod
    def of(cls, model: Likelihood, dataset: Sized) -> Self:
        """The Gaussian constraints of one dataset, whose least values are zero."""
        own = np.flatnonzero(model.parameters.constrained)
        centres, widths = model.centres(dataset), model.prefit()[1]
        none = np.zeros(len(own))
        return cls(own, centres[own], widths[own], none, none > 0, none)

    def take(self, chosen: Bools) -> Self:
        """Some of the terms."""
        columns: list[Any] = [each[chosen] for each in self]
        return type(self)(*columns)

    def chi2(self, values: Floats) -> float:
        """The terms' sum above their least values, given all the model's parameters."""
        x = values[self.parameter]
        terms = np.where(self.poisson, 2 * kl_div(self.centre, x), (x - self.centre) ** 2)
        return float(terms @ self._precision(x))

    def slopes(self, values: Floats) -> Floats:
        """Each term's derivative by its parameter."""
        x = values[self.parameter]
        ratio = np.divide(self.centre, x, out=np.zeros(len(x)), where=self.poisson & (x > 0))
        return 2 * np.where(self.poisson, 1 - ratio, x - self.centre) * self._precision(x)

    def _precision(self, x: Floats) -> Floats:
        return (self.width * (1 + self.skew * np.sign(x - self.centre))) ** -2
