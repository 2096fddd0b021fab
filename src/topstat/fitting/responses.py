"""How a fit answers, to first order, to one more event."""

from collections.abc import Sized
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.fitting.batch import fit_batch
from topstat.model.base import Likelihood
from topstat.model.evaluator import Evaluator
from topstat.model.quantities import propagated
from topstat.model.sandwich import Sandwich

# In units of a parameter's error.
_STEP = 0.02


class Responses:
    """How one more copy of each encoded row moves the fit to the dataset `asimov`."""

    def __init__(self, model: Likelihood, encoded: Any, asimov: Sized, truth: Floats) -> None:
        self._model, self._encoded, parameters = model, encoded, model.parameters
        fits = fit_batch(model, asimov, errors="none", start=truth)
        self.best = best = fits.values[0] if fits.valid[0] else truth
        self.free = free = ~parameters.fixed & (best > parameters.lower) & (best < parameters.upper)
        free[parameters.poi_indices] = True
        scales = np.outer(parameters.scale[free], parameters.scale[free])
        hessian = Evaluator(model, asimov).hessian(best)[np.ix_(free, free)] * scales
        if not np.isfinite(hessian).all():
            raise InputError(
                "the toys' source has events where the model expects none, so their likelihood is "
                "zero; merge the empty bins, or narrow the range"
            )
        self._covariance = 2 * np.linalg.pinv(hessian, hermitian=True) * scales
        if quantities := parameters.quantities:
            jacobian = quantities.jacobian(best)[:, free]
            whole = propagated(self._covariance, jacobian, parameters.derived & ~free)
            self._covariance = whole[np.ix_(free, free)]
        self._sandwich = Sandwich.of(model, asimov, best) if model.shares_events else None

    @classmethod
    def of_bins(cls, model: Likelihood, asimov: Floats, truth: Floats, bins: int) -> Self:
        """With a row for each bin of a workspace."""
        return cls(model, np.arange(bins)[None], asimov, truth)

    def covariances(self, index: int) -> Floats:
        """A free parameter's row of the covariance."""
        row = np.zeros(len(self.free))
        row[self.free] = self._covariance[np.count_nonzero(self.free[:index])]
        return row

    def of(self, index: int) -> tuple[float, Floats, Floats]:
        """A parameter's error, and each row's move and share of the information, in its units."""
        model, parameters = self._model, self._model.parameters
        direction = self.covariances(index)
        error = np.sqrt(abs(direction[index])) or 1.0
        step = _STEP * direction / error
        centre = np.clip(self.best, parameters.lower + abs(step), parameters.upper - abs(step))
        below, at, above = (model.log_rates(self._encoded, centre + t * step) for t in (-1, 0, 1))
        wider = np.sqrt(self._sandwich.inflation([index])) if self._sandwich else 1.0
        moves = (above - below) / (2 * _STEP * wider)
        return error * wider, moves, (2 * at - above - below) / _STEP**2
