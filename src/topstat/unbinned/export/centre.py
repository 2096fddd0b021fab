"""Where the data put a mixture's parameters, so that its workspace can be built there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.table import Events
from topstat.fitting.batch import fit_batch
from topstat.unbinned.base import UnbinnedLikelihood
from topstat.unbinned.subsample import Subsample

_LEAST_SIGNAL = 0.05


def best_fit(mixture: UnbinnedLikelihood, data: Events) -> Floats:
    """The starting values, with the signal's parameters and the free amounts near their fit.

    The signal's are rounded, since they go into names. No amount is left with nothing to scale.
    """
    parameters = mixture.parameters
    if parameters.fixed.all():
        return parameters.start.copy()
    fits = fit_batch(mixture, mixture.observed(data), errors="hessian")
    fitted, values = fits.values[0], parameters.start.copy()
    for i, axis in enumerate(mixture.axes):
        if not parameters.fixed[i]:
            error = np.fmax(np.fmin(fits.errors[0, i], axis.spacing), 1e-4 * axis.spacing)
            values[i] = fitted[i].round(-int(np.floor(np.log10(error))))
    free = ~(parameters.fixed | parameters.constrained)
    for part in mixture.subsamples:
        own = np.array([parameters.index(part.parameter_name(p)) for p in part.amounts], int)
        moved, held = own[free[own]], own[~free[own]]
        values[moved] = np.maximum(fitted[moved], 1 if part.extended else 1 / len(data))
        if len(moved) and not part.extended:
            room = (1 - _LEAST_SIGNAL) * (1 - values[held].sum())
            values[moved] *= min(room / values[moved].sum(), 1)
    return np.clip(values, parameters.lower, parameters.upper)


def with_fitted_noise(mixture: UnbinnedLikelihood, data: Events | None) -> Sequence[Subsample]:
    """Its subsamples, with the variations' noise as large as it is for these data."""
    terms = mixture.subsamples[0].tilts
    if data is None or mixture.parameters.fixed.all() or not any(term.doubt for term in terms):
        return mixture.subsamples
    shift = mixture.noise_shift(fit_batch(mixture, mixture.observed(data), errors="none").values[0])
    terms = (*terms[:-1], terms[-1].model_copy(update={"shift": shift}))
    return [
        replace(part, responses=part.responses and part.responses.with_terms(terms))
        for part in mixture.subsamples
    ]
