"""The parameters' covariance at the best fit."""

from dataclasses import dataclass

import numpy as np

from topstat.arrays import Bools, Floats
from topstat.inference.profile import FitError, Profile
from topstat.likelihood.evaluator import Evaluator

# Eigenvalues of the Hessian, scaled to a unit diagonal, that count as zero.
_FLAT = 1e-10
# A fit that stops just short of a flat valley's floor sees a slight curvature of either sign.
_FALLING = -1e-4
_SHARE_OF_FLAT_DIRECTION = 1e-6


@dataclass(frozen=True, eq=False)
class Covariance:
    """`matrix` has zeros for parameters that are fixed or on a bound.

    It leaves out the `flat` directions, so it still propagates to whatever the data determine.
    `known` marks the parameters that have an error of their own.
    """

    matrix: Floats
    known: Bools
    flat: int

    @property
    def errors(self) -> Floats:
        """Each parameter's error, or NaN."""
        return np.where(self.known, np.sqrt(np.diag(self.matrix)), np.nan)


def covariance_of(profile: Profile) -> Covariance:
    """Twice the inverse of the exact Hessian of −2 ln L."""
    free = ~(profile.parameters.fixed | profile.at_bound())
    block = np.ix_(free, free)
    hessian = Evaluator(profile.model, profile.dataset).hessian(profile.best.values)[block]
    # In units of each parameter's rough error, a curvature this small is rounding.
    alive = np.abs(np.diag(hessian)) * profile.parameters.scale[free] ** 2 > _FLAT**2
    unit = np.divide(1, np.sqrt(np.abs(np.diag(hessian))), out=np.zeros(len(alive)), where=alive)
    curvatures, directions = np.linalg.eigh(hessian * np.outer(unit, unit))
    if curvatures.min(initial=0.0) < _FALLING:
        raise FitError("the fit did not end at a minimum, so it has no covariance")
    curved = curvatures > max(_FLAT, -2 * curvatures.min(initial=0.0))
    spread = directions[:, curved] * unit[:, None] * np.sqrt(2 / curvatures[curved])
    matrix, known = np.zeros((len(free),) * 2), free.copy()
    matrix[block] = spread @ spread.T
    known[free] = (directions[:, ~curved] ** 2).sum(axis=1) < _SHARE_OF_FLAT_DIRECTION
    return Covariance(matrix, known, int(np.count_nonzero(~curved)))
