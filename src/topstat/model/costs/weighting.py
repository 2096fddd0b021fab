"""−2 ln L of weighted data or shared events, rescaled so that its curvature gives the sandwich.

With δ the step from the minimum, the rise above it is multiplied by δᵀV⁻¹δ / δᵀHδ, where H is half
the Hessian and V the sandwich covariance. That factor is positive and depends only on δ's
direction. So the minimum stays, the rise keeps its asymmetry, and the likelihood is only ever
evaluated at the values that were asked for. With equal weights w it is 1/w.
"""

from collections.abc import Iterator, Sized
from dataclasses import replace

import numpy as np
from iminuit import Minuit
from numpy.typing import ArrayLike

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.model.base import Likelihood
from topstat.model.evaluator import Evaluator
from topstat.model.parameters import Parameters
from topstat.model.sandwich import Sandwich

# Within this rise of the minimum a step has no direction, and the factor is 1/(mean weight).
# HESSE's steps rise by as little as 1e-7, and must not feel it.
_AT_MINIMUM = 1e-14
# The information that a flat direction is given, as a share of its parameters' own.
_RIDGE = 1e-8
# Shared events can leave a direction with no scatter at all, which Minuit could not follow. It is
# given a share of the variance that the likelihood says, but too little to matter to any POI.
_LEAST_SCATTER, _SHARE_OF_POI = 0.02, 0.1
_NEWTON_STEPS, _ROUNDING = 4, 1e-6
# Shares of the range of a parameter that can have several minima.
_OTHER_STARTS = np.array([1, 3, 5]) / 6


class WeightedEvaluator:
    """An `Evaluator` for data that need a `sandwich`. That is taken at the minimum, `best`."""

    def __init__(self, model: Likelihood, dataset: Sized) -> None:
        rows = model.weighted_rows(dataset)
        self._plain, self._weight = Evaluator(model, dataset), rows.mean_weight if rows else 1.0
        # The evaluator ignores derived quantities.
        own = replace(model.parameters, fixed=model.parameters.fixed | model.parameters.derived)
        found = _minimum(self._plain, model.with_parameters(own), self._weight)
        self.best, self.on_bound = _refined(self._plain, own, found)
        self._least = self._plain.value(self.best)
        sandwich = Sandwich.of(model, dataset, self.best)
        assert sandwich
        self.sandwich = sandwich
        self._curvature, self._precision = self._quadratic_forms(own)

    def value(self, values: ArrayLike) -> float:
        """The rescaled −2 ln L."""
        rise = self._plain.value(values) - self._least
        return self._least / self._weight + rise * self._factor(values)[0]

    def gradient(self, values: ArrayLike) -> Floats:
        """Its gradient."""
        rise, (factor, slopes) = self._plain.value(values) - self._least, self._factor(values)
        return factor * self._plain.gradient(values) + (rise * slopes if np.isfinite(rise) else 0.0)

    def _factor(self, values: ArrayLike) -> tuple[float, Floats]:
        """What multiplies the rise, and its gradient."""
        step = np.subtract(values, self.best)
        wanted, given = self._precision @ step, self._curvature @ step
        divisor = step @ given + _AT_MINIMUM * self._weight
        factor = float((step @ wanted + _AT_MINIMUM) / divisor)
        return factor, 2 * (wanted - factor * given) / divisor

    def _quadratic_forms(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """H and V⁻¹, worked out in coordinates in which the information F is the unit matrix."""
        inside = np.flatnonzero(~(parameters.fixed | self.on_bound))
        order, n = np.append(inside, np.flatnonzero(self.on_bound)), len(inside)
        unit = np.sqrt(np.abs(np.diag(self.sandwich.information)))[order]
        unit[unit == 0] = 1.0

        def balanced(matrix: Floats, ridge: float) -> Floats:
            return matrix[np.ix_(order, order)] / np.outer(unit, unit) + ridge * np.eye(len(unit))

        hessian = self._plain.hessian(self.best) * np.outer(parameters.scale, parameters.scale) / 2
        root = np.linalg.cholesky(_power(balanced(self.sandwich.information, _RIDGE), 1))
        whiten = np.linalg.inv(root)
        scatter = whiten @ balanced(self.sandwich.scatter, _RIDGE * self._weight) @ whiten.T
        if self.sandwich.shared:
            pois = (self.sandwich.inflation([parameters.index(n)]) for n in parameters.pois)
            least = min([_LEAST_SCATTER, *(_SHARE_OF_POI * each for each in pois)])
            scatter = _power(scatter, 1, least)
        # As in a fit, the other parameters' errors hold those on a bound where they are.
        scatter[:n, n:] = scatter[n:, :n] = 0.0
        curvature = whiten[:n, :n] @ balanced(hessian, _RIDGE)[:n, :n] @ whiten[:n, :n].T
        # H differs from F by the data's fluctuations. This takes a step to where H is the unit.
        coordinates = np.zeros((len(order), len(parameters)))
        coordinates[:, order] = root.T * unit / parameters.scale[order]
        coordinates[:n] = _power(curvature, 0.5) @ coordinates[:n]
        return coordinates.T @ coordinates, coordinates.T @ np.linalg.solve(scatter, coordinates)


def _power(matrix: Floats, exponent: float, least: float = _RIDGE) -> Floats:
    """That of a symmetric matrix, made positive first: negative weights can leave it otherwise."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(np.abs(values), least) ** exponent) @ vectors.T


def _minimum(plain: Evaluator, model: Likelihood, weight: float) -> Floats:
    """The lowest minimum that MIGRAD finds."""
    parameters, minima = model.parameters, []
    for start in _starts(model):
        if np.isfinite(plain.value(start)):
            minuit = Minuit(plain.value, start, grad=plain.gradient)
            minuit.errordef, minuit.errors = weight, parameters.scale
            minuit.limits = np.transpose(parameters.limits).tolist()
            minima.append(np.array(minuit.migrad().values))
    minima = [each for each in minima if np.isfinite(plain.value(each))]
    if not minima:
        raise InputError(
            "the errors of these data come from a fit, but the likelihood is zero at the "
            "starting values: a rate is negative, or events lie where none are expected"
        )
    return min(minima, key=plain.value)


def _starts(model: Likelihood) -> Iterator[Floats]:
    parameters = model.parameters
    yield parameters.start
    bounded = np.isfinite(parameters.usual).all(axis=0)
    for i in np.flatnonzero((model.search_ceilings() > 0) & bounded & ~parameters.fixed):
        for value in np.interp(_OTHER_STARTS, [0, 1], parameters.usual[:, i]):
            yield parameters.values({parameters.names[i]: value})


def _refined(plain: Evaluator, parameters: Parameters, x: Floats) -> tuple[Floats, Bools]:
    """The minimum to the last digits, and the parameters that a bound holds there.

    MIGRAD stops short of both, and a slope that is left would put a kink into the cost.
    """
    (lower, upper), scale = parameters.limits, parameters.scale
    for _ in range(_NEWTON_STEPS):
        slopes, hessian = plain.gradient(x) * scale, plain.hessian(x) * np.outer(scale, scale)
        alone = x - scale * slopes / np.maximum(np.abs(np.diag(hessian)), _RIDGE)
        free = (lower < alone) & (alone < upper)
        trial = np.where(free, x, alone)
        trial[free] -= scale[free] * np.linalg.lstsq(hessian[np.ix_(free, free)], slopes[free])[0]
        trial = trial.clip(lower, upper)
        if not plain.value(trial) <= plain.value(x) + _ROUNDING:
            break
        x = trial
    return x, ((x <= lower) | (x >= upper)) & ~parameters.fixed
