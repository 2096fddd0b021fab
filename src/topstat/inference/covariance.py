"""The parameters' covariance at the best fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat.inference.profile import FitError, Profile
from topstat.inference.quadratic import FLAT, Quadratic
from topstat.model.evaluator import Evaluator
from topstat.model.hessian import Local
from topstat.model.ties import Tied

_FALLING = 1e-4
# A curvature this many times its noise is known well enough.
_CLEAR = 100
_MOST_STEPS = 5
_SHARE_OF_FLAT_DIRECTION = 1e-6
# An error that holding a derived quantity cuts to this share is none.
_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Covariance:
    """A sum of independent moves of 1σ, so that it grows only linearly with the bins.

    Each column of `moves` is one. A row of `local_moves` holds one for every bin at once, of that
    bin's own parameters; `bins` gives each parameter's, or −1.

    Parameters that are fixed or on a bound do not move. The `flat` directions are left out, so it
    still propagates to whatever the data determine. `known` marks the parameters that have an
    error of their own. `plain` is the Hessian's own, times each constraint's weight.
    """

    moves: Floats
    local_moves: Floats
    bins: Ints
    known: Bools
    flat: int = 0
    plain: Floats | None = None

    @classmethod
    def independent(cls, errors: Floats, local: Local) -> Self:
        """Of parameters with these errors, and no correlation."""
        bins = _bins_of(local, len(errors))
        shared = np.flatnonzero((bins < 0) & (errors > 0))
        moves = np.zeros((len(errors), len(shared)))
        moves[shared, np.arange(len(shared))] = errors[shared]
        local_moves = np.zeros((local.rank.max(initial=-1) + 1, len(errors)))
        local_moves[local.rank, local.parameter] = errors[local.parameter]
        return cls(moves, local_moves, bins, errors > 0)

    @cached_property
    def errors(self) -> Floats:
        """Each parameter's error, or NaN."""
        variances = np.einsum("ij,ij->i", self.moves, self.moves) + np.sum(self.local_moves**2, 0)
        return np.where(self.known, np.sqrt(variances), np.nan)

    def between(self, rows: Ints, columns: Ints) -> Floats:
        """Some rows and columns of the matrix."""
        found = self.moves[rows] @ self.moves[columns].T
        i, j = np.nonzero((self.bins[rows, None] == self.bins[columns]) & (self.bins[columns] >= 0))
        found[i, j] += np.sum(
            self.local_moves[:, rows[i]] * self.local_moves[:, columns[j]], axis=0
        )
        return found

    def responses(self, parameter: int) -> Floats:
        """How one parameter's fit follows each constraint's centre, over that one's precision."""
        if self.plain is not None:
            return self.plain[parameter]
        return self.between(np.array([parameter]), np.arange(len(self.known)))[0]


def covariance_of(profile: Profile, held: Bools | bool = False) -> Covariance:
    """Twice the inverse of the exact Hessian of −2 ln L, without the `held` parameters."""
    free = ~(profile.parameters.fixed | profile.on_bound() | held)
    near = _on_the_floor(profile, free)
    if near.curvatures.min(initial=0.0) < -max(near.noise, _FALLING):
        raise FitError("the fit did not end at a minimum, so it has no covariance")
    curved = near.curvatures > near.noise
    lengths = np.sqrt(np.divide(2, near.curvatures, out=np.zeros(len(curved)), where=curved))
    known = free & (near.share_of(~curved) < _SHARE_OF_FLAT_DIRECTION) & ~profile.at_bound()
    bins, flat = _bins_of(profile.model.local, len(free)), int(np.count_nonzero(~curved))
    found = Covariance(*near.moves(lengths), bins, known, flat)
    if profile.parameters.derived.any():
        found = _with_quantities(found, profile, free)
    if not (sandwich := profile.sandwich):
        return found
    matrix = found.between(*[np.arange(len(free))] * 2)
    inflated = sandwich.inflated(matrix)
    errors = np.sqrt(np.diag(inflated))
    unit = np.divide(1, errors, out=0 * errors, where=errors > 0)
    sizes, directions = np.linalg.eigh(inflated * np.outer(unit, unit))
    moves = errors[:, None] * directions[:, sizes > FLAT] * np.sqrt(sizes[sizes > FLAT])
    return replace(
        found,
        moves=moves,
        local_moves=found.local_moves[:0],
        plain=matrix * sandwich.constraint_weights,
    )


def _with_quantities(found: Covariance, profile: Profile, free: Bools) -> Covariance:
    """Derived quantities follow their inputs, and those that are not `free` restrict them."""
    quantities = profile.parameters.quantities
    assert quantities
    moves, derived = found.moves.copy(), profile.parameters.derived
    moves[derived] = quantities.slopes(profile.best.values) @ moves
    before = np.linalg.norm(moves, axis=1)
    if (held := derived & ~free & (before > 0)).any():
        rows = moves[held] / before[held, None]
        moves -= moves @ np.linalg.pinv(rows, _ROUNDING) @ rows
    moving = np.linalg.norm(moves, axis=1) > _ROUNDING * before
    moves[~moving] = 0.0
    known = found.known & (moving | (found.bins >= 0)) & ~(derived & profile.best.undetermined)
    return replace(found, moves=moves, known=known)


def _bins_of(local: Local, parameters: int) -> Ints:
    bins = np.full(parameters, -1)
    bins[local.parameter] = local.bin
    return bins


def _on_the_floor(profile: Profile, free: Bools) -> Quadratic:
    """The likelihood near enough to its minimum to tell a small curvature from none."""
    evaluator: Any = Evaluator(profile.model, profile.dataset)
    parameters = profile.parameters
    values = parameters.completed(profile.best.values.copy())
    if (parameters.derived & ~free).any():
        evaluator = Tied.at_minimum(evaluator, profile.model, values, free)
    free = free & ~parameters.derived
    local = Quadratic(evaluator, values, free, parameters.scale)
    for _ in range(_MOST_STEPS):
        if local.noise == FLAT or (local.curvatures > _CLEAR * local.noise).all():
            break
        values += local.step()
        values = np.clip(values, parameters.lower, parameters.upper)
        nearer = Quadratic(evaluator, values, free, parameters.scale)
        if not nearer.noise < local.noise:
            break
        local = nearer
    return local
