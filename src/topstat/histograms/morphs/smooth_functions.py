"""Functions of one observable, from the smoothest to the roughest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats

# The share of the knots that are spaced evenly, so that empty regions have a few.
_EVEN = 0.15
# At a threshold the logarithm's third derivative goes as the cube of its slope.
_EDGE_POWER = 3
_EDGE_SHARE = 0.3
_FEW_EVENTS = 3.0
# In widths.
_NEAR, _BEYOND_EVENTS = 0.5, 2.0


@dataclass(frozen=True, eq=False)
class SmoothFunctions:
    """A line, a parabola, and three sets of cubic splines. Beyond the knots each is a parabola.

    A curve whose third derivative is white noise has independent amounts of the first set, with
    the standard deviations `sizes[0]` (Demmler and Reinsch's basis). The other two are the same for
    noise that lies where the distribution falls steeply, at its lower end and at its upper.
    Outside the `limits` they are constant: no event has kept a parabola from rising there.
    """

    knots: Floats
    coefficients: Floats
    sizes: Sequence[Floats]
    limits: tuple[float, float]

    @classmethod
    def of(
        cls, places: Floats, contents: Floats, widths: Floats, count: int, *, edges: bool
    ) -> Self:
        """For a distribution with these events in cells at these places.

        The line, the parabola and the first set are at most `count` functions.
        """
        order = np.argsort(places)
        places, contents, widths = places[order], contents[order], widths[order]
        weights, steepness = contents / contents.sum(), _steepness(places, contents, widths)
        # Knots are spaced as 1/∛density, as in `binning.edges.adaptive_edges`, and closer at edges.
        steps = np.cbrt(weights * widths**2) * np.array([np.ones(len(places)), steepness])
        measure = np.cumsum(
            np.mean(steps / steps.sum(axis=1, keepdims=True), axis=0)
            + _EVEN * widths / widths.sum()
        )
        levels = np.linspace(measure[0], measure[-1], max(count * 3 // 2, 2))
        knots = np.unique(np.interp(levels, measure, places))
        terms = _terms(knots, places, 0) * np.sqrt(weights + 1e-6 * widths / widths.sum())[:, None]
        basis, triangle = np.linalg.qr(terms[:, :3])
        polynomials, along = np.linalg.pinv(triangle), basis.T @ terms[:, 3:]
        splines, residuals = (
            np.vstack([-polynomials @ along, np.eye(len(knots) - 1)]),
            terms[:, 3:] - basis @ along,
        )
        middles = (knots[1:] + knots[:-1]) / 2
        steep = (np.interp(middles, places, steepness) / steepness.max()) ** _EDGE_POWER
        upper = middles > np.interp(0.5, np.cumsum(weights), places)
        sets = [
            (np.ones(len(middles)), count - 2),
            *((steep * side, int(_EDGE_SHARE * count) * edges) for side in (~upper, upper)),
        ]
        columns, sizes = [np.pad(polynomials[:, 1 : 1 + count], [(0, len(middles)), (0, 0)])], []
        for noise, most in sets:
            _, own, turn = np.linalg.svd(residuals * noise, full_matrices=False)
            kept = np.flatnonzero(own > max(1e-7 * own.max(initial=0.0), 1e-14))[: max(most, 0)]
            columns.append(splines * noise @ turn[kept].T / own[kept])
            sizes.append(own[kept] / own.max(initial=1e-300))
        low, high = -_limit(-places[::-1], contents[::-1]), _limit(places, contents)
        return cls(knots, np.hstack(columns), sizes, (low, high))

    def __len__(self) -> int:
        return self.coefficients.shape[1]

    @property
    def smooth(self) -> int:
        """How many functions come before those of the edges."""
        return len(self) - len(self.sizes[1]) - len(self.sizes[2])

    def at(self, places: Floats, derivative: int = 0) -> Floats:
        """The functions, or their first derivatives, along a new last axis."""
        inside = places.clip(*self.limits)
        found = _terms(self.knots, inside, derivative) @ self.coefficients
        return found * (inside == places)[..., None] if derivative else found


def _limit(places: Floats, contents: Floats) -> float:
    """Somewhat above the last event; or none, if the events reach the end of the range."""
    last = places[min(np.searchsorted(np.cumsum(contents), contents.sum() - 0.5), len(places) - 1)]
    return min(last + _BEYOND_EVENTS, places[-1]) if places[-1] - last > _NEAR else np.inf


def _steepness(places: Floats, contents: Floats, widths: Floats) -> Floats:
    """How fast the logarithm of a tail's events falls, at its steepest so far from the median.

    A density's logarithm bends the more the steeper it falls, and most of all at a threshold.
    """
    below = np.cumsum(contents) - contents / 2
    whole, reach = contents.sum(), np.maximum(widths, 0.05)

    def tail(at: Floats) -> Floats:
        events = np.interp(at, places, below)
        return np.log(np.minimum(events, whole - events) + _FEW_EVENTS)

    slopes = np.abs(tail(places + reach) - tail(places - reach)) / (2 * reach)
    lower, upper = np.split(np.maximum(slopes, 1.0), [np.searchsorted(below, whole / 2)])
    return np.append(np.maximum.accumulate(lower[::-1])[::-1], np.maximum.accumulate(upper))


def _terms(knots: Floats, places: Floats, derivative: int) -> Floats:
    """1, z, z², and for each interval the cubic whose third derivative is constant only there."""
    z = places[..., None]
    beyond = np.maximum(z - knots, 0)
    cubes = beyond * beyond * (3 if derivative else beyond)
    lowest = [0 * z, 1 + 0 * z, 2 * z] if derivative else [1 + 0 * z, z, z * z]
    return np.concatenate([*lowest, np.diff(cubes) / np.sqrt(np.diff(knots))], axis=-1)
