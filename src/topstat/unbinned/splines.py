"""Cubic B-splines through each event's curve."""

from functools import cache

import numpy as np
import scipy

from topstat._jit.compiled import inlined
from topstat._support.arrays import Floats
from topstat.unbinned.density import Axis
from topstat.unbinned.layout import SplineGrid

# Coefficients are at least this share of an event's largest density, so that every
# interpolated density is positive.
FLOOR = 1e-12


@cache
def to_coefficients(size: int) -> Floats:
    """The matrix from `size` node values to the size + 2 coefficients of their spline."""
    points = np.concatenate([[0.0, 0.5], np.arange(1, size - 1), [size - 1.5, size - 1]])
    through_nodes = scipy.interpolate.CubicSpline(np.arange(size), np.eye(size))(points)
    return np.linalg.solve(basis(size, points), through_nodes)


def basis(size: int, positions: Floats) -> Floats:
    """The coefficients' weights, a row for each position in steps from the first node."""
    knots = np.arange(-3.0, size + 3)
    return scipy.interpolate.BSpline.design_matrix(positions, knots, 3, extrapolate=True).toarray()


def at_nodes(axis: Axis) -> Floats:
    """The coefficients' weights, a row for each node."""
    return basis(axis.size, np.arange(float(axis.size)))


def through_nodes(axis: Axis, value: float) -> Floats:
    """The weights of a curve's nodes in its spline at a value."""
    return interpolation_weights((axis,), np.array([value])) @ to_coefficients(axis.size)


def slope_through_nodes(axis: Axis, value: float) -> Floats:
    """Their weights in its derivative."""
    step = 1e-3 * axis.spacing
    return (through_nodes(axis, value + step) - through_nodes(axis, value - step)) / (2 * step)


def coefficients(curves: Floats) -> Floats:
    """Flattened coefficients of curves of shape (events, *nodes); the first axis runs fastest."""
    for size in reversed(curves.shape[1:]):
        curves = np.moveaxis(curves @ to_coefficients(size).T, -1, 1)
    return np.maximum(curves.reshape(len(curves), np.prod(curves.shape[1:]), order="F"), FLOOR)


def interpolation_weights(axes: tuple[Axis, ...], hypothesis: Floats) -> Floats:
    """The weights of the flattened coefficients at one hypothesis."""
    weights = np.ones(1)
    for axis, value in zip(axes, hypothesis, strict=True):
        position = np.array([(value - axis.low) / axis.spacing])
        weights = np.kron(basis(axis.size, position)[0], weights)
    return weights


@inlined
def cell_of(grid: SplineGrid, axis: int, value: float) -> tuple[int, float]:
    """The cell that holds a value, and the place in it. The outermost go on beyond the grid."""
    position = (value - grid.low[axis]) / grid.spacing[axis]
    cell = int(min(position, grid.size[axis] - 2.0)) if position > 0.0 else 0
    return cell, position - cell


@inlined
def slope_row(axis: int) -> int:
    """Where the derivative by an axis is kept, among a spline's value and derivatives.

    The value is row 0. Each axis then adds its slope, and that slope's derivatives by axes 0 up to
    itself. So the rows before an axis's slope are all that the earlier axes need.
    """
    return (axis + 1) * (axis + 2) // 2


@inlined
def curvature_row(axis: int, other: int) -> int:
    """The row of the second derivative by an axis, and by itself or an earlier one."""
    return slope_row(axis) + 1 + other


@inlined
def blend(
    source: Floats,
    row: int,
    begin: int,
    count: int,
    t: float,
    spacing: float,
    out: tuple[Floats, Floats, Floats],
) -> None:
    """A spline's value, slope and curvature at t in [0, 1], for `count` events.

    Its four coefficients are rows `row` to `row + 3` of `source`.
    """
    c0, c1 = source[row, begin:], source[row + 1, begin:]
    c2, c3 = source[row + 2, begin:], source[row + 3, begin:]
    value, slope, curvature = out
    per_step = 1.0 / spacing
    for i in range(count):
        a, b, c, d = np.float64(c0[i]), np.float64(c1[i]), np.float64(c2[i]), np.float64(c3[i])
        first, second = 0.5 * (c - a), a - 2.0 * b + c
        third = d - a + 3.0 * (b - c)
        value[i] = b + second / 6.0 + t * (first + t * (0.5 * second + t / 6.0 * third))
        slope[i] = (first + t * (second + 0.5 * t * third)) * per_step
        curvature[i] = (second + t * third) * (per_step * per_step)
