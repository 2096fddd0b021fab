"""One parameter's confidence regions, in all their pieces, from χ² or from toys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.toys import Plan
from topstat.inference.feldman_cousins import Inversion
from topstat.inference.intervals import sigmas_of
from topstat.inference.neyman import Belt, NeymanTest, coefficients, is_jagged
from topstat.inference.pieces import Pieces, minima_within, piece_around, pieces_of, pieces_where
from topstat.inference.profile import FitError, Profile
from topstat.inference.toys import ToyCount
from topstat.inference.wilks import WilksCheck
from topstat.model.parameters import FARTHEST

# Toys' thresholds are first sought up to so many σ above the theorem's, and then further.
_EXTRA_SIGMAS = (1.0, 2.5, 5.0)
_POINTS_IN_A_PIECE = 33
# Nodes are this far apart, in σ of the profile's rise. A level stretch counts as so many σ wide.
_SPACING, _LEVEL_WIDTH = 0.8, 4.0
# Distances from a flat minimum, in units of the parameter's scale.
_LADDER = np.geomspace(1e-3, 1e4, 48)
_SAME_LEVEL = 0.005
# A profile is level if it has not risen this far, at this share of the way to its region's end.
_NO_RISE, _PART_WAY = 1e-3, 0.4


@dataclass(frozen=True)
class Region:
    """The values of one parameter that are allowed at one confidence level.

    Attributes
    ----------
    cl
        The confidence level.
    pieces
        Each stretch as (low, high), from left to right. An end is infinite if the data set none.
    errors
        The uncertainty of each of those ends from the finite number of toys; NaN without toys, or
        at a bound.
    """

    cl: float
    pieces: Pieces
    errors: Pieces

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.pieces)


@dataclass(frozen=True)
class Allowed:
    """One parameter's best fit and confidence regions. `allowed[0.95]` is one `Region`.

    Attributes
    ----------
    value
        The best-fit value; NaN if a flat direction leaves it undetermined.
    regions
        One for each confidence level, rising.
    method
        Where the thresholds come from: "toys", or "asymptotic" for Wilks's theorem.
    toys
        How many toys were `generated` and `failed`; None for Wilks's theorem.
    bounds
        The parameter's own bounds, at which a piece may stop.
    """

    value: float
    regions: tuple[Region, ...]
    method: str
    toys: ToyCount | None
    bounds: tuple[float, float]

    def __getitem__(self, cl: float) -> Region:
        nearest = min(self.regions, key=lambda region: abs(region.cl - cl))
        if abs(nearest.cl - cl) > min(_SAME_LEVEL, (1 - nearest.cl) / 20):
            levels = ", ".join(f"{region.cl:.4g}" for region in self.regions)
            raise InputError(f"there is no region at {cl:g}; the levels are {levels}")
        return nearest


def allowed(check: WilksCheck, name: str, levels: Sequence[float]) -> Allowed:
    """A parameter's regions, with all the others that float profiled."""
    curve, count = _Curve(check.profile, name), None
    if plan := check.plan([name], levels):
        regions, count = _from_toys(curve, levels, plan)
    else:
        regions = [_exact(cl, curve.pieces(sigmas_of(cl))) for cl in levels]
    for end in np.ravel(regions[-1].pieces).tolist():
        if abs(end) < FARTHEST:
            check.profile.held({name: end})
    opened = [Region(r.cl, tuple(map(_open_ended, r.pieces)), r.errors) for r in regions]
    method = "toys" if plan else "asymptotic"
    return Allowed(curve.value(), tuple(opened), method, count, _open_ended(curve.bounds))


class _Curve:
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
        return _continued(found, grid, self.bounds)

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


def _from_toys(curve: _Curve, levels: Sequence[float], plan: Plan) -> tuple[list[Region], ToyCount]:
    profile, name, size = curve.profile, curve.name, 1 - max(levels)
    if is_jagged(profile) and not curve.flat:
        test = NeymanTest(profile, [name], plan)
        return [Region(cl, *Inversion(test, cl).pieces()) for cl in levels], test.count
    for extra in _EXTRA_SIGMAS:
        sigmas = sigmas_of(max(levels)) + extra
        wide, grid = curve.grid(sigmas)
        data = np.array([*map(curve.rise, grid.tolist())])
        belt = Belt(profile, [name], plan, [_nodes(grid, data)])
        p_values, errors = belt.p_values([grid], data, size)
        # A bound or a zero rate can stop a piece early, and then the toys may accept its end.
        limits = np.isin(grid, wide) & (data > (sigmas - 0.2) ** 2)
        if not (p_values[limits] > size).any():
            break
    else:
        raise FitError(f"the toys exclude no value of {name}, even where the theorem clearly does")
    regions = []
    for cl in levels:
        pieces = pieces_where(partial(_excess, belt, 1 - cl), grid, p_values - (1 - cl))
        ends = _continued(pieces, grid, (wide[0][0], wide[-1][1]))
        regions.append(Region(cl, ends, _errors(pieces, grid, p_values - (1 - cl), errors)))
    return regions, belt.count


def _errors(pieces: Pieces, grid: Floats, excess: Floats, errors: Floats) -> Pieces:
    """How far each end moves, on average, if every p-value is raised or lowered by its error."""
    ends, moves = np.array(pieces), []
    for moved in (excess + errors, excess - errors):
        others = pieces_where(partial(np.interp, xp=grid, fp=moved), grid, moved) or pieces
        moves.append(np.abs(ends[:, None] - np.array(others)).min(axis=1))
    # A piece that vanishes has moved by no more than its width.
    moves[1] = np.minimum(moves[1], np.diff(ends))
    mean = np.where(np.isin(ends, grid[[0, -1]]), math.nan, np.mean(moves, axis=0))
    return tuple((low, high) for low, high in mean.tolist())


def _nodes(grid: Floats, data: Floats) -> Floats:
    """Places for toys, which are closer together where the profile is steep."""
    heights = np.sqrt(np.minimum(data, data[np.isfinite(data)].max()))
    steps = np.hypot(np.diff(heights), _LEVEL_WIDTH / (len(grid) - 1))
    path = np.append(0.0, np.cumsum(steps))
    return np.interp(np.linspace(0, path[-1], math.ceil(path[-1] / _SPACING) + 1), path, grid)


def _continued(pieces: Pieces, grid: Floats, outermost: tuple[float, float]) -> Pieces:
    """The pieces, of which those that reach an end of the grid go on to the `outermost` values."""
    low, high = outermost
    return tuple((low if a == grid[0] else a, high if b == grid[-1] else b) for a, b in pieces)


def _excess(belt: Belt, size: float, value: float) -> float:
    return belt.p_value((value,)).value - size


def _exact(cl: float, pieces: Pieces) -> Region:
    return Region(cl, pieces, ((math.nan, math.nan),) * len(pieces))


def _open_ended(ends: tuple[float, float]) -> tuple[float, float]:
    low, high = (math.copysign(math.inf, end) if abs(end) >= FARTHEST else end for end in ends)
    return float(low), float(high)
