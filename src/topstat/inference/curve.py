"""One parameter's profile likelihood, sampled wherever it is low."""

import math
from functools import cache, cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat.inference.neyman import coefficients
from topstat.inference.pieces import Pieces, minima_within, piece_around, pieces_of, pieces_where
from topstat.inference.profile import Profile
from topstat.model.parameters import FARTHEST

_POINTS_IN_A_PIECE = 33
# Distances from a flat minimum, in units of the parameter's scale.
_LADDER = np.geomspace(1e-3, 1e4, 48)
# A profile is level if it has not risen this far, at this share of the way to its region's end.
_NO_RISE, _PART_WAY = 1e-3, 0.4


class Curve:
    """One parameter's profile, and where it is low.

    If the best fit leaves a coefficient `flat`, the minimiser's errors and its list of minima are
    no guide. The profile is then sampled at all distances instead.
    """

    def __init__(self, profile: Profile, name: str) -> None:
        self.profile, self.name, parameters = profile, name, profile.parameters
        self._index = i = parameters.index(name)
        self.bounds = float(parameters.lower[i]), float(parameters.upper[i])
        others = map(parameters.index, coefficients(profile.model))
        self.flat = bool(profile.best.undetermined[[i, *others]].any())
        self.rise = cache(self._rise)

    def value(self) -> float:
        """The best fit, or NaN if the profile is level beside it."""
        best = self.profile.value(self.name)
        if not self.flat:
            return best
        scale = float(self.profile.parameters.scale[self._index])
        for end in piece_around(self.pieces(1.0), best):
            way = end - best if abs(end) < FARTHEST else math.copysign(scale, end)
            if way and self.rise(best + _PART_WAY * way) < _NO_RISE:
                return math.nan
        return best

    def pieces(self, sigmas: float) -> Pieces:
        """Where the profile is under sigmas²."""
        if not self.flat:
            fits = self.profile.interval(self.name, sigmas)
            return pieces_of(self.profile, self.name, fits, sigmas)

        def room(value: float) -> float:
            return sigmas - math.sqrt(np.fmin(self.rise(value), 4 * sigmas**2))

        grid = self._ladder
        found = pieces_where(room, grid, np.array([*map(room, grid.tolist())]))
        return continued(found, grid, self.bounds)

    def grid(self, sigmas: float) -> tuple[Pieces, Floats]:
        """The pieces of a wide region, and values across them all."""
        profile, name = self.profile, self.name
        with profile.exploring():
            pieces = self.pieces(sigmas)
            minima = [] if self.flat else minima_within(profile.interval(name, sigmas), sigmas)
        parts = [np.array([*minima, profile.value(name)])]
        for low, high in pieces:
            if max(-low, high) < FARTHEST:
                parts.append(np.linspace(low, high, _POINTS_IN_A_PIECE))
            else:
                rungs = np.append(self._ladder, [low, high])
                parts.append(rungs[(low <= rungs) & (rungs <= high) & (np.abs(rungs) < FARTHEST)])
        return pieces, self._fitted(np.concatenate(parts))

    @cached_property
    def _ladder(self) -> Floats:
        """Values at all distances from the best fit and the start, and at the dips between them."""
        from scipy.optimize import minimize_scalar

        parameters, best = self.profile.parameters, self.profile.value(self.name)
        start, scale = parameters.start[self._index], parameters.scale[self._index]
        centres = {best, start, 2 * start - best}
        steps = scale * np.concatenate([-_LADDER, [0.0], _LADDER])
        grid = self._fitted(np.clip(np.add.outer([*centres], steps), *self.bounds))
        rises = np.array([*map(self.rise, grid.tolist())])
        dips = np.flatnonzero(rises[1:-1] + _NO_RISE < np.minimum(rises[:-2], rises[2:]))
        lowest = [
            minimize_scalar(lambda x: np.fmin(self.rise(x), FARTHEST), bounds=grid[[k, k + 2]]).x
            for k in dips
        ]
        return self._fitted(np.append(grid, lowest))

    def _fitted(self, values: Floats) -> Floats:
        """These values in order. Far along a flat direction, rounding can make a fit fail."""
        grid = np.unique(values)
        return grid[~np.isnan([*map(self.rise, grid.tolist())])]

    def _rise(self, value: float) -> float:
        profile, held = self.profile, {self.name: float(value)}
        with profile.exploring():
            found = profile.held(held) if self.flat else profile.required(held, or_impossible=True)
        return profile.rise(found)


def continued(pieces: Pieces, grid: Floats, outermost: tuple[float, float]) -> Pieces:
    """The pieces, of which those that reach an end of the grid go on to the `outermost` values."""
    low, high = outermost
    return tuple((low if a == grid[0] else a, high if b == grid[-1] else b) for a, b in pieces)
