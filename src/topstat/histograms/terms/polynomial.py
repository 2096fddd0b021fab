"""The polynomial through a sample's hypotheses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, count, takewhile
from math import comb

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.formulas.parsing import quoted

MOST_HYPOTHESES = 300
_HIGHEST_DEGREE = 8
_SINGULAR = 1e-9


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Of some `degree`, in the parameters' distances from the `reference`; or in those of their
    logarithms. `points` has a row for each hypothesis."""

    parameters: Sequence[str]
    reference: Floats
    points: Floats
    degree: int
    logarithmic: bool = False

    @classmethod
    def candidates(
        cls, parameters: Sequence[str], reference: Floats, points: Floats, degree: int | None
    ) -> list["Polynomial"]:
        """Those that the points determine, the simplest first. With no `degree`, from 2 up."""
        _check_points(parameters, reference, points)
        first = cls(parameters, reference, points, degree or 2)
        first._check_determined(stated=degree is not None)
        if degree:
            return [first]
        kinds = (False, True) if min(points.min(), reference.min()) > 0 else (False,)
        found = (replace(first, degree=n, logarithmic=log) for n in count(2) for log in kinds)
        return list(takewhile(lambda p: p.degree <= _HIGHEST_DEGREE and p._is_determined, found))

    @cached_property
    def monomials(self) -> list[tuple[int, ...]]:
        """Each term's parameters, by their places. The constant is first."""
        places = range(len(self.parameters))
        return [m for n in range(self.degree + 1) for m in combinations_with_replacement(places, n)]

    @property
    def is_tested(self) -> bool:
        """Whether there are more hypotheses than terms, so that it could miss them."""
        return len(self.points) > len(self.monomials)

    def at(self, points: Floats) -> Floats:
        """The monomials at each point."""
        x = np.log(points / self.reference) if self.logarithmic else points - self.reference
        return np.array([x[:, list(each)].prod(axis=1) for each in self.monomials]).T

    @cached_property
    def at_reference(self) -> Floats:
        """Each hypothesis's share in the reference, which is one of them or else is fitted."""
        is_own = np.isclose(self.points, self.reference, rtol=1e-9, atol=0).all(axis=1)
        return np.array(is_own if is_own.any() else _inverse(self.at(self.points))[0], np.float64)

    @cached_property
    def coefficients(self) -> Floats:
        """The matrix from the hypotheses' differences from the reference to the other terms."""
        return _inverse(self.at(self.points)[:, 1:])

    @cached_property
    def misses(self) -> Floats:
        """The matrix from those differences to what the polynomial misses of each."""
        return np.eye(len(self.points)) - self.at(self.points)[:, 1:] @ self.coefficients

    def name(self, monomial: Sequence[int]) -> str:
        """Such as "a*b"."""
        return "*".join(self.parameters[i] for i in monomial)

    def formula(self, monomial: Sequence[int]) -> str:
        """A monomial, for the model."""
        form = "log({} / {!r})" if self.logarithmic else "({} - {!r})"
        pairs = ((quoted(self.parameters[i]), float(self.reference[i])) for i in monomial)
        return " * ".join(form.format(*each) for each in pairs)

    def point(self, row: int) -> str:
        """A hypothesis in words."""
        pairs = zip(self.parameters, self.points[row], strict=True)
        return ", ".join(f"{name} = {value:g}" for name, value in pairs)

    @property
    def _is_determined(self) -> bool:
        enough = comb(len(self.parameters) + self.degree, self.degree) <= len(self.points)
        return enough and not any(self._undetermined())

    def _undetermined(self) -> Iterator[tuple[int, ...]]:
        """The monomials that the ones before them can imitate at every point."""
        basis = np.zeros((0, len(self.points)))
        for monomial, column in zip(self.monomials, self.at(self.points).T, strict=True):
            rest = column - basis.T @ (basis @ column)
            rest -= basis.T @ (basis @ rest)
            if (size := np.linalg.norm(rest)) > _SINGULAR * np.linalg.norm(column):
                basis = np.vstack([basis, rest / size])
            else:
                yield monomial

    def _check_determined(self, *, stated: bool) -> None:
        if not 1 <= self.degree <= _HIGHEST_DEGREE:
            raise InputError(f"the degree must be from 1 to {_HIGHEST_DEGREE}")
        if (terms := comb(len(self.parameters) + self.degree, self.degree)) > MOST_HYPOTHESES:
            raise InputError(f"its polynomial has {terms} terms, and {MOST_HYPOTHESES} is the most")
        if missing := [self.name(each) for each in self._undetermined()]:
            linear = "; or, if the weights are exactly linear, set degree = 1" * (not stated)
            raise InputError(
                f"its {len(self.points)} hypotheses do not determine the term"
                f"{'s' * (len(missing) > 1)} in {', '.join(missing[:6])}; add ones in which those "
                f"parameters change, and the reference if it is not there{linear}"
            )


def _check_points(parameters: Sequence[str], reference: Floats, points: Floats) -> None:
    if not 1 < len(points) <= MOST_HYPOTHESES:
        raise InputError(f"give from 2 to {MOST_HYPOTHESES} hypotheses, not {len(points)}")
    if points.shape[1:] != reference.shape or reference.shape != (len(parameters),):
        raise InputError(f"the reference and each hypothesis need a value for {[*parameters]}")
    if not np.isfinite([*points, reference]).all():
        raise InputError("the hypotheses' values must be finite")
    if len(np.unique(points, axis=0)) < len(points):
        raise InputError("two hypotheses have the same values")


def _inverse(design: Floats) -> Floats:
    """Least squares, with columns whose sizes may differ by many powers of ten."""
    sizes = np.linalg.norm(design, axis=0)
    return np.linalg.pinv(design / sizes) / sizes[:, None]
