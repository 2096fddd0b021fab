"""A sample's yields as a spline or polynomial of one or more parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import scipy

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.formulas.graph import Graph

HIGHEST_DEGREE = 7

_MARGIN = 1.05


@dataclass(frozen=True)
class Basis:
    """The B-splines of one parameter. With no inner `knots` they span the polynomials."""

    parameter: str
    reference: float
    knots: tuple[float, ...]
    degree: int

    def __post_init__(self) -> None:
        steps, degree = np.diff(self.knots), self.degree
        enough = 0 < degree <= HIGHEST_DEGREE and self.size > degree and (steps >= 0).all()
        if not (enough and (steps[degree : self.size] > 0).all()):
            raise InputError(f"the knots of {self.parameter} make no spline of degree {degree}")

    @classmethod
    def polynomial(cls, name: str, reference: float, low: float, high: float, degree: int) -> Self:
        """Bernstein's polynomials from `low` to `high`."""
        return cls(name, reference, (low,) * (degree + 1) + (high,) * (degree + 1), degree)

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.knots) - self.degree - 1

    @property
    def span(self) -> tuple[float, float]:
        """The range in which the spline holds."""
        return self.knots[self.degree], self.knots[self.size]

    def at(self, values: Floats, derivative: int = 0) -> Floats:
        """The functions or their derivatives, with a row for each value."""
        return scipy.interpolate.BSpline(self.knots, np.eye(self.size), self.degree)(
            values, derivative
        )

    def pieces(self, function: int) -> "scipy.interpolate.PPoly":
        """One function, with at most one piece of zeros on either side."""
        first = max(function - 1, self.degree)
        starts = np.array(self.knots[first : min(function + self.degree + 2, self.size) + 1])
        spline = scipy.interpolate.BSpline(
            self.knots, np.arange(self.size) == function, self.degree
        )
        orders = range(self.degree, -1, -1)
        return scipy.interpolate.PPoly(
            [spline(starts[:-1], n) / math.factorial(n) for n in orders], starts
        )


@dataclass(frozen=True, eq=False)
class Morphing:
    """Adds s(x) − s(reference) to a sample, where s is a sum of products of the bases' functions.

    `coefficients` has an axis for each basis, and then the bins.
    """

    bases: tuple[Basis, ...]
    coefficients: Floats

    def __post_init__(self) -> None:
        sizes = tuple(basis.size for basis in self.bases)
        if not sizes or len(set(self.parameters)) < len(sizes):
            raise InputError("a morphing needs one or more parameters, each given once")
        if self.coefficients.shape[:-1] != sizes:
            raise InputError(f"a morphing with bases of sizes {sizes} has other coefficients")

    @classmethod
    def through(cls, bases: Sequence[Basis], points: Floats, yields: Floats) -> Self:
        """The one nearest to `yields`, which have a row for each row of parameter values."""
        fitted = np.linalg.lstsq(_products(bases, points), yields)[0]
        return cls(tuple(bases), fitted.reshape(*(basis.size for basis in bases), -1))

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(basis.parameter for basis in self.bases)

    def scaled(self, factor: float | Floats) -> Self:
        """With `factor` times the changes, or each bin's."""
        return replace(self, coefficients=factor * self.coefficients)

    def shifts_at(self, points: Floats) -> Floats:
        """The change of each bin, with a row for each row of parameter values."""
        return (_products(self.bases, points) - self._at_reference) @ self._flat

    def slopes_at(self, points: Floats) -> Floats:
        """The derivatives, as [point, parameter, bin]."""
        rows = [_products(self.bases, points, along) for along in range(len(self.bases))]
        return np.stack(rows, axis=1) @ self._flat

    @property
    def shifts(self) -> Floats:
        """The change of each bin for one unit of each of `terms`."""
        return np.delete(self._flat - self._flat[self._dropped], self._dropped, axis=0)

    def shifts_along(self, parameter: str) -> Floats:
        """The differences of the coefficients along one parameter: zero if it changes nothing."""
        return np.diff(self.coefficients, axis=self.parameters.index(parameter))

    def terms(self, graph: Graph, inputs: Sequence[int]) -> list[int]:
        """The products, less their values at the reference. They add up to 0, so one is dropped."""
        products = [graph.constant(1.0)]
        for basis, x in zip(self.bases, inputs, strict=True):
            functions = [graph.piecewise(basis.pieces(k), x) for k in range(basis.size)]
            products = [graph.multiply(a, b) for a in products for b in functions]
        offsets = (graph.constant(-value) for value in self._at_reference)
        terms = [graph.add(*pair) for pair in zip(products, offsets, strict=True)]
        return terms[: self._dropped] + terms[self._dropped + 1 :]

    @property
    def _flat(self) -> Floats:
        return self.coefficients.reshape(-1, self.coefficients.shape[-1])

    @cached_property
    def _at_reference(self) -> Floats:
        return _products(self.bases, np.array([[basis.reference for basis in self.bases]]))[0]

    @property
    def _dropped(self) -> int:
        return int(self._at_reference.argmax())


def grid_of(axes: Sequence[Floats]) -> Floats:
    """Every combination of the axes' values, a row each. The last axis runs fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def row_products(tables: Sequence[Floats]) -> Floats:
    """In each row, every product of one entry from each table. The last table runs fastest."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), tables)


def lift(yields: Floats, floor: Floats | float = 0.0) -> Floats:
    """What to add to each bin, a column, so that a sparse one stays above `floor` in every row."""
    return _MARGIN * np.maximum(floor - yields.min(axis=0), 0)


def _products(bases: Sequence[Basis], points: Floats, along: int | None = None) -> Floats:
    """The products of the bases' functions, or their derivatives `along` one parameter."""
    return row_products([basis.at(points[:, i], int(i == along)) for i, basis in enumerate(bases)])
