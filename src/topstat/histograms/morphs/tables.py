"""Functions of a morph's parameters, as the smallest splines that follow them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.morphing import Basis, Morphing, grid_of

# By the number of parameters: the points along each, and the most functions of each.
_POINTS, _POINTS_BEYOND = {1: 41, 2: 13, 3: 7, 4: 5}, 3
_FUNCTIONS, _FUNCTIONS_BEYOND = {1: 24, 2: 9, 3: 5, 4: 4}, 3
_DEGREE = 5
_CHECKED_ALONG, _CHECKED = 201, 5000


@dataclass(frozen=True, eq=False)
class Box:
    """The range of each parameter, and a grid of `points` in it whose last is the reference."""

    parameters: Sequence[str]
    reference: Floats
    low: Floats
    high: Floats

    @cached_property
    def points(self) -> Floats:
        count = _POINTS.get(len(self.parameters), _POINTS_BEYOND)
        # Closer at the ends, where a fitted polynomial would otherwise stray the most.
        even = np.linspace(0, 1, count)
        shares = (even + np.sin(even * np.pi / 2) ** 2) / 2
        axes = [(1 - shares) * a + shares * b for a, b in zip(self.low, self.high, strict=True)]
        return np.vstack([grid_of(axes), self.reference])

    @property
    def checked(self) -> Floats:
        """A finer grid, on which bins are kept from going negative."""
        count = min(_CHECKED_ALONG, int(_CHECKED ** (1 / len(self.parameters))))
        return grid_of([*np.linspace(self.low, self.high, count).T])

    def bases(self) -> Iterator[tuple[Basis, ...]]:
        """From straight lines up: polynomials, and then splines with ever more knots."""
        most = _FUNCTIONS.get(len(self.parameters), _FUNCTIONS_BEYOND)
        ends = np.column_stack([self.reference, self.low, self.high]).tolist()
        for size in (n for n in (2, 3, 4, 5, 6, 7, 9, 12, 17, 24) if n <= most):
            degree = min(size - 1, _DEGREE)
            yield tuple(
                Basis(
                    name,
                    reference,
                    tuple(
                        np.pad(np.linspace(low, high, size - degree + 1), degree, "edge").tolist()
                    ),
                    degree,
                )
                for name, (reference, low, high) in zip(self.parameters, ends, strict=True)
            )

    def following(
        self, values: Floats, errors: Floats, tolerance: float, degree: int | None = None
    ) -> Morphing:
        """The first spline whose changes from the reference are within so many errors of these.

        `values` is [point, function, bin], and each function is judged by itself. Polynomials of a
        known `degree` are followed exactly.
        """
        changes = values - values[-1]
        for bases in (each for each in self.bases() if each[0].degree >= (degree or 1)):
            found = Morphing.through(bases, self.points, changes.reshape(len(changes), -1))
            misses = found.shifts_at(self.points).reshape(changes.shape) - changes
            if distances(misses, errors).max(initial=0.0) <= tolerance:
                break
        return found


def distances(changes: Floats, errors: Floats) -> Floats:
    """Each function's largest √χ² over the points."""
    return np.sqrt(np.sum((changes / errors[:, None]) ** 2, axis=-1).max(axis=0))
