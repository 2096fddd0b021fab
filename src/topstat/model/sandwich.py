"""Errors for weighted data: the sandwich covariance (Langenbruch, arXiv:1911.01303).

With s an event's or a bin's gradient of ln L, the likelihood takes F = Σ w s sᵀ for the
information, but the gradient scatters by J = Σ w² s sᵀ. So the fit scatters by F⁻¹ J F⁻¹ and not by
F⁻¹, and their ratio is the inflation of a variance. Equal weights w make it exactly w.

The kernels weigh the constraints by the mean weight, Σ w²/Σ w, of the channels that they act
on, so that the scale of the weights does not decide how much a constraint counts.
"""

from collections.abc import Sequence, Sized
from typing import Self

import numpy as np
from scipy.special import kl_div

from topstat._support.arrays import Bools, Floats
from topstat.model.base import Likelihood, WeightedRows

# In units of a parameter's scale.
_STEP = 1e-3


class Sandwich:
    """The inflation of a weighted dataset's errors, at some parameter values.

    `information` is F and `scatter` is J, with each parameter in units of its scale.
    """

    def __init__(self, model: Likelihood, rows: WeightedRows, values: Floats) -> None:
        parameters, self.rows, self._scale = model.parameters.widened, rows, model.parameters.scale
        self._floating, self._values = ~parameters.fixed, values
        self._inside = (parameters.lower < values) & (values < parameters.upper)
        # Scores and constraints are in units of the scale, which keeps the matrices balanced.
        self._scores = np.zeros((len(rows.weights), len(values)))
        for i in np.flatnonzero(self._floating):
            ends = np.array([values, values])
            steps = values[i] + _STEP * self._scale[i] * np.array([-1, 1])
            ends[:, i] = np.clip(steps, parameters.lower[i], parameters.upper[i])
            below, above = (model.log_rates(rows.encoded, each) for each in ends)
            self._scores[:, i] = (above - below) * self._scale[i] / np.ptp(ends[:, i])
        self._precision = np.nan_to_num((self._scale / model.prefit()[1]) ** 2)
        self.constraint_weights = model.constraint_weights(rows)
        self.information, self.scatter = (
            (self._scores.T * sums) @ self._scores
            + np.diag(self._precision * self.constraint_weights**power)
            for sums, power in ((rows.weights, 1), (rows.squares, 2))
        )

    @classmethod
    def of(cls, model: Likelihood, dataset: Sized, values: Floats) -> Self | None:
        """None if the data have no weights."""
        rows = model.weighted_rows(dataset)
        return cls(model, rows, values) if rows else None

    def inflations(self) -> Floats:
        """Each parameter's, with those on a bound held there."""
        plain, true = map(np.diag, self._covariances(self._floating & self._inside))
        return np.divide(true, plain, out=np.ones(len(plain)), where=plain > 0)

    def inflation(
        self, chosen: Sequence[int], moves: Floats | None = None, held: Bools | None = None
    ) -> float:
        """What divides the profile's rise when the `chosen` parameters are moved by `moves`."""
        free = self._floating & self._inside & (True if held is None else ~held)
        free[list(chosen)] = True
        plain, true = (each[np.ix_(chosen, chosen)] for each in self._covariances(free))
        moves = np.ones(len(chosen)) if moves is None or not moves.any() else moves
        direction = moves / self._scale[list(chosen)]
        seen, real = (direction @ np.linalg.pinv(each) @ direction for each in (plain, true))
        return float(seen / real) if seen > 0 and real > 0 else self.rows.mean_weight

    def inflated(self, covariance: Floats) -> Floats:
        """The Hessian's covariance, with the sandwich's errors and correlations."""
        plain, true = self._covariances(np.diag(covariance) > 0)
        variances = np.diag(plain)
        ratios = np.divide(np.diag(covariance), variances, out=0 * variances, where=variances > 0)
        return true * np.sqrt(np.outer(ratios, ratios))

    def deviance(self, rates: Floats, centres: Floats) -> float:
        """That of each bin's effective events, after the linear step that minimises it.

        `rates` are the bins' expected counts, and `centres` those of the constraints.
        """
        rows, rates, roots = self.rows, np.maximum(rates, 0), np.sqrt(self._precision)
        # An empty bin does not show its events' weight, so it gets the largest.
        weights = np.divide(rows.squares, rows.weights, out=0 * rates, where=rows.weights > 0)
        weights[weights == 0] = weights.max()
        misses = np.sign(rows.weights - rates) * np.sqrt(
            2 * kl_div(rows.weights, rates).clip(0) / weights
        )
        pulls = np.nan_to_num(centres - self._values) / self._scale * roots * self._floating
        slopes = np.vstack([self._scores * np.sqrt(rates / weights)[:, None], np.diag(roots)])
        slopes, residuals = slopes[:, self._floating & self._inside], np.append(misses, pulls)
        return float(np.sum((residuals - slopes @ np.linalg.lstsq(slopes, residuals)[0]) ** 2))

    def _covariances(self, free: Bools) -> tuple[Floats, Floats]:
        """F⁻¹ and F⁻¹ J F⁻¹ over the free parameters, with zeros for the rest."""
        diagonal = np.abs(np.diag(self.information))
        unit = np.divide(1, np.sqrt(diagonal), out=0 * diagonal, where=free & (diagonal > 0))
        units = np.outer(unit, unit)
        plain = np.linalg.pinv(self.information * units, 1e-10, hermitian=True) * units
        return plain, plain @ self.scatter @ plain
