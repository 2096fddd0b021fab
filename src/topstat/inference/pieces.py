"""The pieces of a profile-likelihood region, where the likelihood has several minima."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat.fitting.batch import Fits
from topstat.inference.profile import Profile

Pieces: TypeAlias = tuple[tuple[float, float], ...]

# Minima closer than this share of the best fit's interval are one.
_APART = 0.02
_PRECISION, _GRID_PRECISION = 1e-4, 3e-3
_HIGHEST_RISE = 1e6


def minima_within(fits: Fits, sigmas: float) -> list[float]:
    """The POI at each distinct minimum of one fit that lies under sigmas² above the lowest."""
    best, nearest = float(fits.twice_nll[0]), _APART * float(fits.upper[0] - fits.lower[0])
    found: list[float] = []
    for place, twice_nll in sorted(fits.minima[0].tolist(), key=lambda m: (math.isnan(m[1]), m[1])):
        if twice_nll < best + sigmas**2 and all(abs(place - other) > nearest for other in found):
            found.append(place)
    return sorted(found)


def pieces_of(profile: Profile, name: str, fits: Fits, sigmas: float) -> Pieces:
    """Every stretch in which a parameter's profile stays under sigmas², from low to high.

    `fits` has its interval around the best fit. Each piece holds one of its minima, and a ridge
    between two neighbours parts them if it rises past that level.
    """
    lower, upper = float(fits.lower[0]), float(fits.upper[0])
    if len(minima := minima_within(fits, sigmas * math.sqrt(profile.inflation(name)))) < 2:
        return ((lower, upper),)
    from scipy.optimize import brentq, minimize_scalar

    @cache
    def excess(value: float) -> float:
        if value in minima:
            return -sigmas
        rise = profile.rise(profile.required({name: value}, or_impossible=True))
        return math.sqrt(min(rise, _HIGHEST_RISE)) - sigmas

    def root(inside: float, outside: float) -> float:
        return brentq(excess, inside, outside, xtol=_PRECISION * (upper - lower))

    i, step = profile.parameters.index(name), (upper - lower) / 4
    bounds = float(profile.parameters.lower[i]), float(profile.parameters.upper[i])
    with profile.exploring():
        ends = [_outer_end(excess, root, minima[0], -step, bounds[0])]
        for left, right in pairwise(minima):
            ridge = minimize_scalar(
                lambda value: -excess(float(value)),
                bounds=(left, right),
                options={"xatol": _APART * (right - left)},
            )
            if ridge.fun < 0:
                ends += [root(left, float(ridge.x)), root(right, float(ridge.x))]
        ends.append(_outer_end(excess, root, minima[-1], step, bounds[1]))
    for end in ends:
        profile.held({name: end})
    return tuple(zip(ends[::2], ends[1::2], strict=True))


def pieces_where(room: Callable[[float], float], grid: Floats, known: Floats) -> Pieces:
    """Every stretch of a grid in which a function is positive. `known` are its values there."""
    from scipy.optimize import brentq

    given, inside = dict(zip(grid.tolist(), known.tolist(), strict=True)), known > 0
    ends = [float(grid[0])] if inside[0] else []
    for k in np.flatnonzero(inside[:-1] != inside[1:]):
        low, high = grid[k : k + 2].tolist()
        tolerance = _GRID_PRECISION * (high - low)
        ends.append(
            brentq(lambda x: given[x] if x in given else room(x), low, high, xtol=tolerance)
        )
    ends += [float(grid[-1])] if inside[-1] else []
    return tuple(zip(ends[::2], ends[1::2], strict=True))


def piece_around(pieces: Pieces, value: float) -> tuple[float, float]:
    """The piece that holds a value, or else is nearest to it."""
    return min(pieces, key=lambda piece: abs(float(np.clip(value, *piece)) - value))


def _outer_end(
    excess: Callable[[float], float],
    root: Callable[[float, float], float],
    inside: float,
    step: float,
    bound: float,
) -> float:
    while inside != bound:
        outside = bound if abs(step) >= abs(bound - inside) else inside + step
        if excess(outside) > 0:
            return root(inside, outside)
        inside, step = outside, 2 * step
    return bound
