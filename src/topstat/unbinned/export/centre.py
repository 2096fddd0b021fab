"""Where the data put a mixture's parameters, so that its workspace can be built there."""

import numpy as np
from iminuit import Minuit

from topstat._support.arrays import Floats
from topstat.events.table import Events
from topstat.unbinned.base import UnbinnedLikelihood

_LEAST_SIGNAL = 0.05


def best_fit(mixture: UnbinnedLikelihood, data: Events) -> Floats:
    """The starting values, with the signal's parameters and the free amounts near their fit.

    The signal's are rounded, since they go into names. No amount is left with nothing to scale.
    """
    parameters, cost = mixture.parameters, mixture.cost(data)
    if parameters.fixed.all():
        return parameters.start.copy()

    def minimum(start: Floats) -> Minuit:
        minuit = Minuit(cost, *start)
        minuit.limits = list(zip(parameters.lower, parameters.upper, strict=True))
        minuit.fixed, minuit.errors = parameters.fixed, parameters.scale
        return minuit.migrad()

    best = minimum(parameters.start)
    if not parameters.fixed[0]:
        # Few events can have several minima.
        nodes = np.clip(mixture.axes[0].nodes, parameters.lower[0], parameters.upper[0])
        start = min(([node, *best.values[1:]] for node in nodes), key=lambda at: cost(*at))
        if cost(*start) < best.fval:
            best = minimum(np.array(start))
    fitted, values = np.array(best.values), parameters.start.copy()
    for i, axis in enumerate(mixture.axes):
        if not parameters.fixed[i]:
            error = np.fmax(np.fmin(best.errors[i], axis.spacing), 1e-4 * axis.spacing)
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
