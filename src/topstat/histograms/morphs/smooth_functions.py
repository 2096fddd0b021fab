"""Functions of one observable, from the smoothest to the roughest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats

# The share of the knots that are spaced evenly, so that empty regions have a few.
_EVEN = 0.15


@dataclass(frozen=True, eq=False)
class SmoothFunctions:
    """A line, a parabola, and cubic splines that are orthonormal to them on a distribution.

    A curve whose third derivative is white noise has independent amounts of the splines, with the
    standard deviations `sizes` (Demmler and Reinsch's basis). Beyond the knots each is a parabola.
    """

    knots: Floats
    coefficients: Floats
    sizes: Floats

    @classmethod
    def of(cls, places: Floats, contents: Floats, widths: Floats, count: int) -> Self:
        """At most `count`, for a distribution with these contents in cells at these places."""
        order, weights = np.argsort(places), contents / contents.sum()
        # Knots are spaced as 1/∛density, as in `binning.edges.adaptive_edges`.
        steps = np.cbrt(weights * widths**2)[order]
        measure = np.cumsum(steps / steps.sum() + _EVEN * widths[order] / widths.sum())
        levels = np.linspace(measure[0], measure[-1], max(count - 1, 2))
        knots = np.unique(np.interp(levels, measure, places[order]))
        roots = np.sqrt(weights + 1e-6 * widths / widths.sum())[:, None]
        terms = _terms(knots, places, 0) * roots
        basis, triangle = np.linalg.qr(terms[:, :3])
        polynomials = np.linalg.pinv(triangle)
        along = basis.T @ terms[:, 3:]
        _, sizes, turn = np.linalg.svd(terms[:, 3:] - basis @ along, full_matrices=False)
        kept = np.flatnonzero(sizes > 1e-7 * sizes.max(initial=1e-6))[: max(count - 2, 0)]
        splines = np.vstack([-polynomials @ along, np.eye(len(knots) - 1)]) @ turn[kept].T
        lowest = np.pad(polynomials[:, 1 : 1 + count], [(0, len(knots) - 1), (0, 0)])
        sizes = sizes[kept]
        return cls(knots, np.hstack([lowest, splines / sizes]), sizes / sizes.max(initial=1e-300))

    def __len__(self) -> int:
        return self.coefficients.shape[1]

    def at(self, places: Floats, derivative: int = 0) -> Floats:
        """The functions, or their first derivatives, along a new last axis."""
        return _terms(self.knots, places, derivative) @ self.coefficients


def _terms(knots: Floats, places: Floats, derivative: int) -> Floats:
    """1, z, z², and for each interval the cubic whose third derivative is constant only there."""
    z = places[..., None]
    beyond = np.maximum(z - knots, 0)
    cubes = beyond * beyond * (3 if derivative else beyond)
    lowest = [0 * z, 1 + 0 * z, 2 * z] if derivative else [1 + 0 * z, z, z * z]
    return np.concatenate([*lowest, np.diff(cubes) / np.sqrt(np.diff(knots))], axis=-1)
