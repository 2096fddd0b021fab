"""A log-density tabulated on a grid, and interpolated with cubic splines."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import BSpline, NdBSpline, make_interp_spline

from topstat._support.arrays import Floats
from topstat.model.quadrature import gauss_rule

_DEGREE = 3
_BLOCK = 2**20
_PRECISION = 1e-4
_MOST_POINTS = 2**22


class LogTable:
    """`values[i, j, ..., h]` is a log-density at a point of `grid`, under hypothesis h."""

    def __init__(self, grid: Sequence[Floats], values: Floats) -> None:
        self.grid = tuple(grid)
        self.values = values
        knots = []
        coefficients = values
        for axis, points in enumerate(grid):
            spline = make_interp_spline(points, coefficients, k=_DEGREE, axis=axis)
            coefficients = np.moveaxis(spline.c, 0, axis)
            knots.append(spline.t)
        self._knots = tuple(knots)
        self._coefficients = np.ascontiguousarray(coefficients)

    def __call__(self, points: Floats) -> Floats:
        """The log-density of each point (a row), under each hypothesis (a column)."""
        logs = np.empty((len(points), self.values.shape[-1]))
        coefficients = self._coefficients.reshape(-1, logs.shape[1])
        step = _BLOCK // (_DEGREE + 1) ** len(self.grid)
        for start in range(0, len(points), step):
            basis = NdBSpline.design_matrix(points[start : start + step], self._knots, _DEGREE)
            # scipy ends the matrix at the last coefficient that these points use.
            logs[start : start + step] = basis @ coefficients[: basis.shape[1]]
        return logs

    def integrals(self, edges: Sequence[Floats]) -> Floats:
        """The density's integral over each bin, with the hypotheses on the last axis."""
        order = 4 if len(edges) <= 3 else 3
        found = self._by_gauss_rules(edges, order)
        intervals = math.prod(len(a) + len(b) for a, b in zip(edges, self.grid, strict=True))
        # Beside a cliff or a spike, the density changes by a large factor between two grid points.
        while intervals * (order := order * 3 // 2) ** len(edges) <= _MOST_POINTS:
            finer = self._by_gauss_rules(edges, order)
            bins = tuple(range(len(edges)))
            if not np.any(np.abs(finer - found).sum(bins) > _PRECISION * finer.sum(bins)):
                break
            found = finer
        return found

    def _by_gauss_rules(self, edges: Sequence[Floats], order: int) -> Floats:
        rules = [
            gauss_rule(bounds, points, order)
            for bounds, points in zip(edges, self.grid, strict=True)
        ]
        bases = [
            BSpline.design_matrix(points, knots, _DEGREE, extrapolate=True).toarray()
            for (points, _), knots in zip(rules, self._knots, strict=True)
        ]
        sums = [weights for _, weights in rules]
        return np.stack(
            [
                contract(np.exp(contract(coefficients, bases)), sums)
                for coefficients in np.moveaxis(self._coefficients, -1, 0)
            ],
            axis=-1,
        )


def contract(array: Floats, matrices: Sequence[Floats]) -> Floats:
    """Apply one matrix along each axis."""
    for matrix in matrices:
        array = np.tensordot(array, matrix, axes=(0, 1))
    return array
