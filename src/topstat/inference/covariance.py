"""The parameters' covariance at the best fit."""

from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.inference.profile import FitError, Profile
from topstat.model.evaluator import Evaluator

# Eigenvalues of the Hessian, scaled to a unit diagonal, that count as zero.
_FLAT = 1e-10
_FALLING = 1e-4
# A curvature this many times its noise is known well enough.
_CLEAR = 100
_MOST_STEPS = 5
_SHARE_OF_FLAT_DIRECTION = 1e-6


@dataclass(frozen=True, eq=False)
class Covariance:
    """`matrix` has zeros for parameters that are fixed or on a bound.

    It leaves out the `flat` directions, so it still propagates to whatever the data determine.
    `known` marks the parameters that have an error of their own. `responses`, times a constraint's
    precision, says how the fit follows its centre. It is `matrix` unless the data have weights.
    """

    matrix: Floats
    known: Bools
    flat: int
    responses: Floats

    @property
    def errors(self) -> Floats:
        """Each parameter's error, or NaN."""
        return np.where(self.known, np.sqrt(np.diag(self.matrix)), np.nan)


def covariance_of(profile: Profile) -> Covariance:
    """Twice the inverse of the exact Hessian of −2 ln L."""
    free = ~(profile.parameters.fixed | profile.on_bound())
    local = _on_the_floor(profile, free)
    if local.curvatures.min(initial=0.0) < -max(local.noise, _FALLING):
        raise FitError("the fit did not end at a minimum, so it has no covariance")
    curved = local.curvatures > local.noise
    spread = local.directions[:, curved] * np.sqrt(2 / local.curvatures[curved])
    spread *= local.unit[:, None]
    matrix, known = np.zeros((len(free),) * 2), free.copy()
    matrix[np.ix_(free, free)] = spread @ spread.T
    known[free] = (local.directions[:, ~curved] ** 2).sum(axis=1) < _SHARE_OF_FLAT_DIRECTION
    known &= ~profile.at_bound()
    flat = int(np.count_nonzero(~curved))
    if sandwich := profile.sandwich:
        return Covariance(
            sandwich.inflated(matrix), known, flat, matrix * sandwich.rows.mean_weight
        )
    return Covariance(matrix, known, flat, matrix)


class _Quadratic:
    """−2 ln L around a point, along the eigenvectors of its Hessian scaled to a unit diagonal."""

    def __init__(self, evaluator: Evaluator, values: Floats, free: Bools, scale: Floats) -> None:
        hessian = evaluator.hessian(values)[np.ix_(free, free)]
        root = np.sqrt(np.abs(np.diag(hessian)))
        self.unit = np.divide(1, root, out=np.zeros(len(root)), where=root * scale[free] > _FLAT)
        self.curvatures, self.directions = np.linalg.eigh(hessian * np.outer(self.unit, self.unit))
        self.slopes = (evaluator.gradient(values)[free] * self.unit) @ self.directions
        # Beside a flat valley that bends, the curvature along it is as large as the slope.
        self.noise = max(float(np.linalg.norm(self.slopes)), _FLAT)

    def step(self) -> Floats:
        """Newton's step, damped so that it does not run along a flat valley."""
        return -self.unit * (
            self.directions @ (self.slopes / (np.abs(self.curvatures) + self.noise))
        )


def _on_the_floor(profile: Profile, free: Bools) -> _Quadratic:
    """The likelihood near enough to its minimum to tell a small curvature from none."""
    evaluator, parameters = Evaluator(profile.model, profile.dataset), profile.parameters
    values = profile.best.values.copy()
    local = _Quadratic(evaluator, values, free, parameters.scale)
    for _ in range(_MOST_STEPS):
        if local.noise == _FLAT or (local.curvatures > _CLEAR * local.noise).all():
            break
        values[free] += local.step()
        values = np.clip(values, parameters.lower, parameters.upper)
        nearer = _Quadratic(evaluator, values, free, parameters.scale)
        if not nearer.noise < local.noise:
            break
        local = nearer
    return local
