"""Errors for weighted data, and for bins that share events: the sandwich covariance.

With s an event's or a bin's gradient of ln L, the likelihood takes F = Σ w s sᵀ for the
information, but the gradient scatters by J = Σ w² s sᵀ. So the fit scatters by F⁻¹ J F⁻¹ and not by
F⁻¹, and their ratio is the inflation of a variance. Equal weights w make it exactly w
(Langenbruch, arXiv:1911.01303).

Bins that share events add Σ cov(n, n′) s s′ᵀ to J, over the pairs of different bins, and so do the
constraints that share simulated events. That may raise a variance or lower it.

The kernels weigh the constraints by the mean weight, Σ w²/Σ w, of the channels that they act
on, so that the scale of the weights does not decide how much a constraint counts.
"""

from collections.abc import Sequence, Sized
from typing import Self

import numpy as np
from scipy.linalg import null_space
from scipy.special import chdtrc, chdtri, kl_div

from topstat._support.arrays import Bools, Floats
from topstat.model.base import Likelihood, SharedRows, WeightedRows
from topstat.model.quantities import propagated

# In units of a parameter's scale.
_STEP = 1e-3
_LEAST_P_VALUE = 1e-300


class Sandwich:
    """The inflation of a dataset's errors, at some parameter values.

    `information` is F and `scatter` is J, with each parameter in units of its scale.
    `shared` is None for weighted data. `mean_weight` is how many times an event counts.
    """

    def __init__(self, model: Likelihood, data: WeightedRows | SharedRows, values: Floats) -> None:
        self.shared = data if isinstance(data, SharedRows) else None
        rows = data.expected if isinstance(data, SharedRows) else data
        self.mean_weight = self.shared.multiplicity if self.shared else rows.mean_weight
        parameters, self.rows, self._scale = model.parameters.widened, rows, model.parameters.scale
        self._floating, self._values = ~parameters.fixed, parameters.completed(values)
        self._derived, self._jacobian = parameters.derived, None
        self._inside = (parameters.lower < values) & (values < parameters.upper)
        # Scores and constraints are in units of the scale, which keeps the matrices balanced.
        self._scores = np.zeros((len(rows.weights), len(values)))
        for i in np.flatnonzero(self._floating & ~self._derived):
            ends = np.array([values, values])
            steps = values[i] + _STEP * self._scale[i] * np.array([-1, 1])
            ends[:, i] = np.clip(steps, parameters.lower[i], parameters.upper[i])
            below, above = (model.log_rates(rows.encoded, each) for each in ends)
            self._scores[:, i] = (above - below) * self._scale[i] / np.ptp(ends[:, i])
        self._precision = np.nan_to_num((self._scale / model.prefit()[1]) ** 2)
        self.constraint_weights = model.constraint_weights(rows)
        penalties = np.zeros((0, len(values)))
        if quantities := parameters.quantities:
            self._jacobian = quantities.jacobian(values) * self._scale / self._scale[:, None]
            penalties = quantities.penalty_slopes(values) * self._scale
        self.information, self.scatter = (
            (self._scores.T * sums) @ self._scores
            + self._folded(
                self._folded(np.diag(self._precision * self.constraint_weights**power)).T
            )
            + penalties.T @ penalties * rows.mean_weight**power
            for sums, power in ((rows.weights, 1), (rows.squares, 2))
        )
        if self.shared:
            slopes = self._slopes(rows.squares)
            self.scatter += slopes.T @ (self.shared.correlations @ slopes)

    @classmethod
    def of(cls, model: Likelihood, dataset: Sized, values: Floats) -> Self | None:
        """None if the data have no weights, and no bins share events."""
        rows = model.shared_rows(dataset, values) or model.weighted_rows(dataset)
        return cls(model, rows, values) if rows else None

    def inflations(self) -> Floats:
        """Each parameter's, with those on a bound held there."""
        plain, true = map(np.diag, self._covariances(self._floating & self._inside))
        found = np.divide(true, plain, out=np.ones(len(plain)), where=plain > 0)
        # Toys take theirs from one fit, and may leave a bound that holds a parameter in that one.
        for i in np.flatnonzero(self._floating & ~self._inside).tolist() if self.shared else ():
            found[i] = self.inflation([i])
        return found

    def inflation(
        self, chosen: Sequence[int], moves: Floats | None = None, held: Bools | None = None
    ) -> float:
        """What divides the profile's rise when the `chosen` parameters are moved by `moves`."""
        plain, true = self._covariances_of(chosen, held)
        moves = np.ones(len(chosen)) if moves is None or not moves.any() else moves
        direction = moves / self._scale[list(chosen)]
        seen, real = (direction @ np.linalg.pinv(each) @ direction for each in (plain, true))
        return float(seen / real) if seen > 0 and real > 0 else self.mean_weight

    def variances(self, index: int) -> tuple[float, float]:
        """A parameter's variance as the likelihood takes it to be, and as it is."""
        plain, true = (
            each.item() * self._scale[index] ** 2 for each in self._covariances_of([index])
        )
        return plain, true

    def covariances(self, chosen: Sequence[int]) -> list[Floats]:
        """The same for the covariance of several."""
        units = np.outer(*[self._scale[list(chosen)]] * 2)
        return [each * units for each in self._covariances_of(chosen)]

    def inflated(self, covariance: Floats) -> Floats:
        """The Hessian's covariance, with the sandwich's errors and correlations."""
        plain, true = self._covariances(np.diag(covariance) > 0)
        variances = np.diag(plain)
        ratios = np.divide(np.diag(covariance), variances, out=0 * variances, where=variances > 0)
        return true * np.sqrt(np.outer(ratios, ratios))

    def deviance(self, rates: Floats, centres: Floats) -> float:
        """That of each bin's effective events, after the linear step that minimises it.

        `rates` are the bins' expected counts, and `centres` those of the constraints. For bins
        that share events it is the χ² that has the same p-value.
        """
        rows, rates, roots = self.rows, np.maximum(rates, 0), np.sqrt(self._precision)
        # An empty bin does not show its events' weight, so it gets the largest.
        weights = np.divide(rows.squares, rows.weights, out=0 * rates, where=rows.weights > 0)
        weights[weights == 0] = weights.max()
        counts = self.shared.counts if self.shared else rows.weights
        misses = np.sign(counts - rates) * np.sqrt(2 * kl_div(counts, rates).clip(0) / weights)
        pulls = np.nan_to_num(centres - self._values) / self._scale * roots * self._floating
        slopes = self._slopes(rates / weights)[:, self._floating & self._inside]
        residuals = np.append(misses, pulls)
        found = float(np.sum((residuals - slopes @ np.linalg.lstsq(slopes, residuals)[0]) ** 2))
        return float(self.as_chi2(np.array(found)))

    def as_chi2(self, deviances: Floats) -> Floats:
        """The values of χ² that are as rare as these deviances of bins that may share events."""
        if not self.shared:
            return deviances
        rates = self.rows.weights
        tested = np.flatnonzero(np.append(rates, self._precision * self._floating) > 0)
        between = self.shared.correlations[tested][:, tested].toarray()
        slopes = self._slopes(rates)[np.ix_(tested, self._floating & self._inside)]
        return _equivalent_chi2(deviances, slopes, between + np.eye(len(tested)))

    def _slopes(self, variances: Floats) -> Floats:
        """How the gradient follows each row and each constraint, per standard deviation."""
        rows = self._scores * np.sqrt(variances)[:, None]
        return np.vstack([rows, self._folded(np.diag(np.sqrt(self._precision)))])

    def _folded(self, rows: Floats) -> Floats:
        """Rows of derivatives, with those by derived quantities passed on to their inputs."""
        return rows if self._jacobian is None else rows @ self._jacobian

    def _covariances_of(self, chosen: Sequence[int], held: Bools | None = None) -> list[Floats]:
        """Those of some parameters, which are released from any bound."""
        free = self._floating & self._inside & (True if held is None else ~held)
        free[list(chosen)] = True
        return [each[np.ix_(chosen, chosen)] for each in self._covariances(free)]

    def _covariances(self, free: Bools) -> tuple[Floats, Floats]:
        """F⁻¹ and F⁻¹ J F⁻¹ over the free parameters, with zeros for the rest."""
        diagonal = np.abs(np.diag(self.information))
        unit = np.divide(1, np.sqrt(diagonal), out=0 * diagonal, where=free & (diagonal > 0))
        units = np.outer(unit, unit)
        plain = np.linalg.pinv(self.information * units, 1e-10, hermitian=True) * units
        if self._jacobian is not None:
            plain = propagated(plain, self._jacobian, self._derived & ~free)
        return plain, plain @ self.scatter @ plain


def _equivalent_chi2(squares: Floats, slopes: Floats, correlation: Floats) -> Floats:
    """The χ² that is as rare as a sum of squares of correlated residuals, after a fit.

    The sum is Σ λ z², over unit Gaussians z and the eigenvalues λ of the correlation that the fit
    leaves. It is taken to follow the shifted and scaled χ² that has its first three moments.
    """
    left = null_space(slopes.T, 1e-8)
    sizes = np.linalg.eigvalsh(left.T @ correlation @ left).clip(0)
    if not sizes.sum() > 1e-6:
        return squares
    first, second, third = (np.sum(sizes**power) for power in (1, 2, 3))
    freedom = second**3 / third**2
    values = np.maximum(freedom + (squares - first) * second / third, 0.0)
    # Where the p-value underflows, the χ² goes on rising as the other does.
    within = np.minimum(values, chdtri(freedom, _LEAST_P_VALUE))
    return chdtri(len(sizes), chdtrc(freedom, within)) + values - within
