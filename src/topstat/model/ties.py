"""Tying derived quantities to their formulas, for minimisers and Hessians outside the kernel.

An `Evaluator` ignores the values that it is given for derived quantities. A tie adds λ m + (m/s)²
to its −2 ln L, where the miss m is the formula less that value.
"""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Bools, Floats
from topstat.model.base import Likelihood
from topstat.model.evaluator import Evaluator
from topstat.model.hessian import Hessian
from topstat.model.quantities import Quantities

# s as a share of a quantity's error, which it enlarges by half the square of that. With a
# stiffer tie, HESSE's differences go wrong where the formula bends.
_SLACK = 0.1
# In units of a parameter's scale.
_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Tied:
    """An evaluator, with each quantity's 1/s² as its `weights` and its λ as its `multipliers`."""

    plain: Any
    quantities: Quantities
    scale: Floats
    weights: Floats
    multipliers: Floats

    @classmethod
    def for_minuit(cls, plain: Any, model: Likelihood, dataset: Sized) -> Self:
        """Every quantity is then a parameter like any other, with an error and an interval."""
        parameters, rows = model.parameters, model.weighted_rows(dataset)
        quantities = parameters.quantities
        assert quantities
        start, scale = parameters.start, parameters.scale * ~parameters.fixed
        hessian = Evaluator(model, model.asimov(start)).hessian(start) * np.outer(scale, scale)
        slopes = quantities.slopes(start) * scale
        # Where the start tells nothing of a parameter, its scale stands for its error.
        hessian = np.nan_to_num(hessian, posinf=0.0, neginf=0.0) + np.eye(len(scale))
        variances = 2 * np.sum(slopes * np.linalg.solve(hessian, slopes.T).T, axis=1)
        variances *= rows.mean_weight if rows else 1.0
        variances = np.where(
            variances > 0, variances, _SLACK * parameters.scale[quantities.first :] ** 2
        )
        return cls(plain, quantities, parameters.scale, 1 / (_SLACK**2 * variances), 0 * variances)

    @classmethod
    def at_minimum(cls, plain: Evaluator, model: Likelihood, x: Floats, free: Bools) -> Self:
        """At a minimum over the `free` parameters, with the other quantities held.

        It is then a minimum over their inputs too. The ties are loose, and leave the covariance
        as it is once that is taken at the held values.
        """
        quantities = model.parameters.quantities
        assert quantities
        first, hessian = quantities.first, plain.sparse_hessian(x)
        shared, scale = hessian.shared, model.parameters.scale
        curvatures = np.maximum(np.diag(hessian.matrix) / 2, scale[shared] ** -2.0)
        errors = free[shared] / np.sqrt(curvatures)
        slopes = quantities.slopes(x)[:, shared] * errors * ~free[first:, None]
        multipliers = np.linalg.lstsq(slopes.T, -plain.gradient(x)[shared] * errors)[0]
        squares = np.sum(slopes**2, axis=1)
        weights = np.divide(1, squares, out=0 * squares, where=squares > 0)
        return cls(plain, quantities, scale, weights, multipliers)

    def value(self, values: ArrayLike) -> float:
        """−2 ln L with the ties."""
        value, misses = self.plain.value(values), self._misses(values)
        total = value + float(misses @ (self.multipliers + self.weights * misses))
        return np.inf if np.isnan(total) else total

    def gradient(self, values: ArrayLike) -> Floats:
        """Its gradient."""
        x, pulls = np.asarray(values, np.float64), self._pulls(values)
        gradient = self.plain.gradient(x) + pulls @ self.quantities.slopes(x)
        gradient[self.quantities.first :] -= pulls
        return gradient

    def sparse_hessian(self, values: ArrayLike) -> Hessian:
        """Its Hessian among the independent parameters."""
        x, pulls = np.asarray(values, np.float64), self._pulls(values)
        hessian, slopes = self.plain.sparse_hessian(x), self.quantities.slopes(x)
        shared = hessian.shared
        matrix = hessian.matrix + 2 * (slopes[:, shared].T * self.weights) @ slopes[:, shared]
        for row in np.flatnonzero(self.quantities.reads[pulls != 0].any(axis=0)[shared]):
            step = _STEP * self.scale * (np.arange(len(x)) == shared[row])
            change = self.quantities.slopes(x + step) - self.quantities.slopes(x - step)
            matrix[row] += pulls @ change[:, shared] / (2 * step.sum())
        return replace(hessian, matrix=matrix)

    def _misses(self, values: ArrayLike) -> Floats:
        x = np.asarray(values, np.float64)
        misses = self.quantities.values(x) - x[self.quantities.first :]
        return np.where(self.weights > 0, misses, 0.0)

    def _pulls(self, values: ArrayLike) -> Floats:
        return self.multipliers + 2 * self.weights * self._misses(values)
