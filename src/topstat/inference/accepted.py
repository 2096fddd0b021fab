"""One parameter's confidence regions, in all their pieces, from χ² or from toys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.toys import Plan
from topstat.inference.curve import Curve, continued
from topstat.inference.feldman_cousins import Inversion
from topstat.inference.intervals import sigmas_of
from topstat.inference.neyman import Belt, NeymanTest, is_jagged, with_start
from topstat.inference.pieces import Pieces, pieces_where
from topstat.inference.profile import FitError
from topstat.inference.toys import ToyCount
from topstat.inference.wilks import WilksCheck
from topstat.model.parameters import FARTHEST

# Toys' thresholds are first sought up to so many σ above the theorem's, and then further.
_EXTRA_SIGMAS = (1.0, 2.5, 5.0)
# Nodes are this far apart, in σ of the profile's rise. A level stretch counts as so many σ wide.
_SPACING, _LEVEL_WIDTH = 1.1, 4.0
# An end gets a node of its own, unless one is within this share of their spacing.
_NEAR, _REFINEMENTS = 0.12, 2
_SAME_LEVEL = 0.005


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
    curve, count = Curve(check.profile, name), None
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


def _from_toys(curve: Curve, levels: Sequence[float], plan: Plan) -> tuple[list[Region], ToyCount]:
    profile, name, size = curve.profile, curve.name, 1 - max(levels)
    if is_jagged(profile) and not curve.flat:
        test = NeymanTest(profile, [name], plan)
        return [Region(cl, *Inversion(test, cl).pieces()) for cl in levels], test.count
    for extra in _EXTRA_SIGMAS:
        sigmas = sigmas_of(max(levels)) + extra
        wide, grid = curve.grid(sigmas)
        data = np.array([*map(curve.rise, grid.tolist())])
        nodes = _nodes(grid, data)
        belt = Belt(profile, [name], plan, [with_start(nodes, profile.model.start[name])])
        p_values, errors = belt.p_values([grid], data, size)
        # A bound or a zero rate can stop a piece early, and then the toys may accept its end.
        limits = np.isin(grid, wide) & (data > (sigmas - 0.2) ** 2)
        if not (p_values[limits] > size).any():
            break
    else:
        raise FitError(f"the toys exclude no value of {name}, even where the theorem clearly does")
    for _ in range(_REFINEMENTS):
        # A threshold can turn sharply between two nodes, as it does near a yield's lowest point.
        for end in np.concatenate([_ends(grid, p_values - (1 - cl)) for cl in levels]).ravel():
            steps = np.interp([end, *belt.nodes[0]], nodes, range(len(nodes)))
            if np.abs(steps[1:] - steps[0]).min() > _NEAR:
                belt.nodes = [np.union1d(belt.nodes[0], end)]
        p_values, errors = belt.p_values([grid], data, size)
    regions = []
    for cl in levels:
        pieces = pieces_where(partial(_excess, belt, 1 - cl), grid, p_values - (1 - cl))
        ends = continued(pieces, grid, (wide[0][0], wide[-1][1]))
        regions.append(Region(cl, ends, _errors(pieces, grid, p_values - (1 - cl), errors)))
    return regions, belt.count


def _ends(grid: Floats, excess: Floats) -> Pieces:
    """Where these values are positive, with straight lines between them."""
    return pieces_where(partial(np.interp, xp=grid, fp=excess), grid, excess)


def _errors(pieces: Pieces, grid: Floats, excess: Floats, errors: Floats) -> Pieces:
    """How far each end moves, on average, if every p-value is raised or lowered by its error."""
    ends, moves = np.array(pieces), []
    for moved in (excess + errors, excess - errors):
        others = _ends(grid, moved) or pieces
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


def _excess(belt: Belt, size: float, value: float) -> float:
    return belt.p_value((value,)).value - size


def _exact(cl: float, pieces: Pieces) -> Region:
    return Region(cl, pieces, ((math.nan, math.nan),) * len(pieces))


def _open_ended(ends: tuple[float, float]) -> tuple[float, float]:
    low, high = (math.copysign(math.inf, end) if abs(end) >= FARTHEST else end for end in ends)
    return float(low), float(high)
