"""A smooth density that slides and stretches with the parameters.

Along each axis an event at x stands at z = (x − shift)/(1 + stretch), where the shift and the
stretch are polynomials in the parameters. The logarithm of the density is a sum of terms:

    shape     smooth functions of each z, and products of two axes' functions
    fixed     smooth functions of x, for an acceptance that does not move
    vertical  the shape's functions, times powers of the parameters

Every term is one *feature* of the point times one monomial of the parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Floats, Ints
from topstat.histograms.morphs.nodes import Monomials
from topstat.histograms.morphs.quadrature import Quadrature
from topstat.histograms.morphs.smooth_functions import SmoothFunctions

# Functions along each axis, and those that pairs of axes multiply, by the number of axes.
_FUNCTIONS, _FUNCTIONS_BEYOND = {1: 40, 2: 20}, 14
_PAIRED, _PAIRED_BEYOND = {2: 8}, 3
_FIXED, _FIXED_BEYOND = {1: 24}, 8
_LEAST_STRETCH = 0.05
_NUMBERS_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False)
class Features:
    """The features' numbers: each axis's functions, the pairs', the fixed ones, and the moves.

    A move is the change of the logarithm with an axis's shift, or with its stretch.
    """

    shape: Sequence[Ints]
    pairs: dict[tuple[int, int], Ints]
    fixed: Sequence[Ints]
    moves: Ints

    @classmethod
    def of(cls, functions: Sequence[SmoothFunctions], first: int = 0) -> Self:
        counts = [each.smooth for each in functions]

        def take(*shape: int) -> Ints:
            nonlocal first
            return np.arange(first, first := first + int(np.prod(shape))).reshape(shape)

        paired, axes = _PAIRED.get(len(counts), _PAIRED_BEYOND), range(len(counts))
        return cls(
            [take(len(each)) for each in functions],
            {
                (a, b): take(min(counts[a], paired), min(counts[b], paired))
                for a, b in combinations(axes, 2)
            },
            [take(min(n, _FIXED.get(len(counts), _FIXED_BEYOND))) for n in counts],
            take(len(counts), 2),
        )

    def __len__(self) -> int:
        return int(self.moves[-1, -1]) + 1


@dataclass(frozen=True, eq=False)
class MovingDensity:
    """`places` are the points' x along each axis, in units of the distribution's width.

    Its coefficients are an array with a row for each monomial, and a column for each feature.
    """

    quadrature: Quadrature
    monomials: Monomials
    places: Sequence[Floats]
    functions: Sequence[SmoothFunctions]

    @classmethod
    def around(
        cls,
        quadrature: Quadrature,
        moves: Sequence[bool],
        monomials: Monomials,
        points: Floats,
        events: Floats,
        *,
        broad: bool,
    ) -> tuple[Self, Floats]:
        """One that suits these samples, and coefficients from their means and widths.

        A `broad` one has half as many functions, and starts at rest.
        """
        terms, sizes = monomials.at(points), events.sum(axis=1)
        lines = np.flatnonzero(monomials.degrees <= 1)
        roots = np.sqrt(sizes)[:, None]
        places, functions, slopes, bends = [], [], [], []
        for axis, marginals in enumerate(quadrature.marginals(events)):
            x, widths = quadrature.centres[axis], np.diff(quadrature.edges[axis])
            shares = marginals / np.maximum(sizes, 1e-300)[:, None]
            means = shares @ x
            spreads = np.sqrt(np.sum(shares * ((x - means[:, None]) ** 2 + widths**2 / 12), axis=1))
            fitted = np.linalg.lstsq(
                terms[:, lines] * roots, np.column_stack([means, spreads]) * roots
            )[0]
            centre, unit = fitted[0, 0], sizes @ spreads / sizes.sum()
            speeds = np.clip(fitted[1:] / unit, [-np.inf, -0.5], [np.inf, 0.5])
            slopes.append(speeds * (moves[axis] and not broad))
            shift, stretch = (terms[:, lines[1:]] @ slopes[-1]).T[..., None]
            places.append((x - centre) / unit)
            z = (places[-1] - shift) / np.maximum(1 + stretch, _LEAST_STRETCH)
            cells = quadrature.binning.shape[axis]
            count = min(
                _FUNCTIONS.get(len(moves), _FUNCTIONS_BEYOND) // (1 + broad),
                3 * cells if moves[axis] else cells - 1,
            )
            spans = np.tile(widths / unit, len(z))
            functions.append(
                SmoothFunctions.of(
                    z.ravel(), marginals.ravel(), spans, count, edges=moves[axis] and len(moves) < 3
                )
            )
            # A Gaussian, unless that would leave the farthest events no chance.
            farthest = np.abs(z[marginals > 0]).max()
            bends.append(-0.5 * moves[axis] * min(1.0, (4 / max(farthest, 1.0)) ** 2))
        found = cls(quadrature, monomials, places, functions)
        start = np.zeros((len(monomials.powers), len(found.features)))
        for axis, own in enumerate(functions):
            start[np.ix_(lines[1:], found.features.moves[axis])] = slopes[axis]
            if bends[axis]:
                parabola = np.linalg.solve(own.coefficients[1:3, :2], [0, bends[axis]])
                start[0, found.features.shape[axis][:2]] = parabola
        return found, start

    @cached_property
    def features(self) -> Features:
        return Features.of(self.functions)

    def shares(self, amounts: Floats, sums: csr_array) -> Floats:
        """Each bin's share of all the cells' events, for each row of the features' amounts."""
        return self._density(amounts, self._tables(amounts, 0)) @ sums.T

    def with_slopes(self, amounts: Floats, sums: csr_array) -> tuple[Floats, Floats]:
        """The `shares`, and their logarithms' derivatives by each feature, along a last axis."""
        step = max(_NUMBERS_AT_ONCE // (sums.shape[1] * len(self.features)), 1)
        parts = [
            self._with_slopes(amounts[i : i + step], sums) for i in range(0, len(amounts), step)
        ]
        return np.concatenate([each[0] for each in parts]), np.concatenate(
            [each[1] for each in parts]
        )

    def _with_slopes(self, amounts: Floats, sums: csr_array) -> tuple[Floats, Floats]:
        layout, indices = self.features, self.quadrature.indices
        tables, derivatives = self._tables(amounts, 0), self._tables(amounts, 1)
        density = self._density(amounts, tables)
        found = np.empty((density.shape[1], len(amounts), len(layout)))
        spread = [table.swapaxes(0, 1)[own] for table, own in zip(tables, indices, strict=True)]
        for (a, b), own in layout.pairs.items():
            pairs = spread[a][..., : own.shape[0], None] * spread[b][..., None, : own.shape[1]]
            found[..., _as_slice(own)] = pairs.reshape(*found.shape[:2], -1)
        for axis, (z, scale) in enumerate(self._moved(amounts)):
            found[..., _as_slice(layout.shape[axis])] = spread[axis]
            found[..., _as_slice(layout.fixed[axis])] = self._fixed[axis][indices[axis], None]
            mixed = [*tables[:axis], derivatives[axis], *tables[axis + 1 :]]
            along = -self._logarithm(amounts, mixed, only=axis) / scale
            found[..., layout.moves[axis, 0]] = along.T
            found[..., layout.moves[axis, 1]] = (along * z[:, indices[axis]]).T
        found *= density.T[..., None]
        contents = density @ sums.T
        binned = (sums @ found.reshape(len(found), -1)).reshape(-1, *found.shape[1:]).swapaxes(0, 1)
        slopes = binned / np.maximum(contents, 1e-300)[..., None]
        slopes -= found.sum(axis=0)[:, None]
        return contents, slopes

    def _moved(self, amounts: Floats) -> list[tuple[Floats, Floats]]:
        """For each axis, the points' z and 1 + stretch."""
        found = list[tuple[Floats, Floats]]()
        for x, (shift, stretch) in zip(self.places, self.features.moves, strict=True):
            scale = np.maximum(1 + amounts[:, stretch, None], _LEAST_STRETCH)
            found.append(((x - amounts[:, shift, None]) / scale, scale))
        return found

    def _tables(self, amounts: Floats, derivative: int) -> list[Floats]:
        pairs = zip(self.functions, self._moved(amounts), strict=True)
        return [own.at(z, derivative) for own, (z, _) in pairs]

    @cached_property
    def _fixed(self) -> list[Floats]:
        axes = zip(self.functions, self.places, self.features.fixed, strict=True)
        return [own.at(x)[:, : len(kept)] for own, x, kept in axes]

    def _logarithm(
        self, amounts: Floats, tables: Sequence[Floats], only: int | None = None
    ) -> Floats:
        """At every point. With `only`, just the moving terms that hold that axis."""
        layout, indices = self.features, self.quadrature.indices
        found = np.zeros((len(amounts), indices.shape[1]))
        for axis in range(len(tables)) if only is None else [only]:
            along = (tables[axis] @ amounts[:, layout.shape[axis], None])[..., 0]
            if only is None:
                along += amounts[:, layout.fixed[axis]] @ self._fixed[axis].T
            found += along[:, indices[axis]]
        for (a, b), own in layout.pairs.items():
            if only in (None, a, b):
                first, second = tables[a][..., : own.shape[0]], tables[b][..., : own.shape[1]]
                found += (first @ amounts[:, own] @ second.swapaxes(1, 2))[
                    :, indices[a], indices[b]
                ]
        return found

    def _density(self, amounts: Floats, tables: Sequence[Floats]) -> Floats:
        logs = self._logarithm(amounts, tables) + self._log_volumes
        found = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))
        return found / found.sum(axis=1, keepdims=True)

    @cached_property
    def _log_volumes(self) -> Floats:
        """Points that lie in no bin count for nothing."""
        inside = self.quadrature.sums(self.quadrature.binning).sum(axis=0) > 0
        return np.where(inside, np.log(self.quadrature.volumes), -np.inf)


def _as_slice(numbers: Ints) -> slice:
    return slice(numbers.flat[0], numbers.flat[-1] + 1) if numbers.size else slice(0)
