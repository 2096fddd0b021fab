"""A likelihood's constraint terms, one by one, so that a cost can take some of them out."""

from collections.abc import Sized
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import gammaln, kl_div, xlogy

from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.base import Likelihood
from topstat.model.binned.datasets import BinnedLikelihood


class Constraints(NamedTuple):
    """One entry per term, in the units of its `parameter` x.

    A term adds `least` to −2 ln L, and (x − c)²/σ² or, if `poisson`, 2 [x − c + c ln(c/x)]/σ².
    """

    parameter: Ints
    centre: Floats
    width: Floats
    poisson: Bools
    least: Floats

    @classmethod
    def of(cls, model: Likelihood, dataset: Sized) -> Self:
        """Those of one dataset, placeholders included."""
        parameters, centres, widths = model.parameters, model.centres(dataset), model.prefit()[1]
        if not isinstance(model, BinnedLikelihood):
            own = np.flatnonzero(parameters.constrained)
            return cls(own, centres[own], widths[own], np.zeros(len(own), bool), np.zeros(len(own)))
        places, poisson, factor, origin, width, _ = model.configuration.constraints
        data = np.asarray(dataset)[0, model.bins : model.bins + len(places)]
        least, counts = np.log(2 * np.pi * width**2), data[poisson]
        centre, width = origin + data / factor, np.where(poisson, width, width / factor)
        least[poisson] = 2 * (counts + gammaln(counts + 1) - xlogy(counts, counts))
        return cls(places.astype(np.intp), centre, width, poisson, least)

    def take(self, chosen: Bools) -> Self:
        """Some of the terms."""
        columns: list[Any] = [each[chosen] for each in self]
        return type(self)(*columns)

    def chi2(self, values: Floats) -> float:
        """The terms' sum above their least values, given all the model's parameters."""
        x = values[self.parameter]
        terms = np.where(self.poisson, 2 * kl_div(self.centre, x), (x - self.centre) ** 2)
        return float(terms @ self.width**-2)

    def slopes(self, values: Floats) -> Floats:
        """Each term's derivative by its parameter."""
        x = values[self.parameter]
        ratio = np.divide(self.centre, x, out=np.zeros(len(x)), where=self.poisson & (x > 0))
        return 2 * np.where(self.poisson, 1 - ratio, x - self.centre) / self.width**2
