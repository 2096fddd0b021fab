"""A χ² test of a density against weighted events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.methods.slices import Slice

_FEWEST_EXPECTED = 10
_MOST_GROUPS = 64


@dataclass(frozen=True)
class ChiSquare:
    """A χ² and its degrees of freedom."""

    chi2: float
    dof: int

    @property
    def p_value(self) -> float:
        """The chance of a larger χ² if the density is exact."""
        return float(chdtrc(self.dof, self.chi2))

    def __str__(self) -> str:
        return f"χ² = {self.chi2:.1f} for {self.dof} degrees of freedom, p = {self.p_value:.2g}"


@dataclass(frozen=True)
class ShapeTest(ChiSquare):
    """The test of all the events, and of those at each value of the parameter.

    `by_value` is empty for a background, and omits values with too few events to test.
    """

    by_value: dict[float, ChiSquare]

    @classmethod
    def of(cls, by_value: Mapping[float, ChiSquare], *, signal: bool) -> Self:
        """The sum of the slices' tests."""
        tests = {value: test for value, test in by_value.items() if test.dof}
        if not tests:
            raise InputError("the events are too few to test the density; give more")
        chi2, dof = sum(t.chi2 for t in tests.values()), sum(t.dof for t in tests.values())
        return cls(chi2, dof, tests if signal else {})


def chi_square(part: Slice, edges: Sequence[Floats], probabilities: Floats) -> ChiSquare:
    """Compare the shape of a slice with the probabilities of the bins between `edges`.

    Bins are merged into groups, chosen without looking at where the events lie. Then
    χ² = min over s of (O − sE)ᵀ V⁻¹ (O − sE), where V sums the products of each
    independent event's weights and is scaled from the observed contents to the expected.
    For unit weights V = diag(E), as in Pearson's test.
    """
    fewest = _FEWEST_EXPECTED * _weight_spread(part)
    smallest = max(fewest / part.effective_size, 1 / _MOST_GROUPS)
    cells = np.arange(probabilities.size).reshape(probabilities.shape)
    labels = np.empty(probabilities.size, dtype=np.intp)
    for label, group in enumerate(_groups(probabilities, cells, smallest)):
        labels[group] = label
    total = part.weights.sum()
    expected = total * np.bincount(labels, probabilities.ravel())
    shares = sparse.csr_array(
        (part.weights, (part.owners, labels[part.cells(edges)])),
        shape=(part.owners.max() + 1, len(expected)),
    )
    observed = shares.sum(axis=0)
    # One typical event is added to each group, so that an empty one has a variance too.
    typical = total / part.effective_size
    products = (shares.T @ shares).toarray() + typical**2 * np.eye(len(expected))
    scale = np.sqrt(expected / (np.maximum(observed, 0) + typical))
    root = np.linalg.cholesky(products * np.outer(scale, scale))
    excess, shape = np.linalg.solve(root, np.column_stack([observed - expected, expected])).T
    residuals = excess - shape * (shape @ excess) / (shape @ shape)
    return ChiSquare(float(residuals @ residuals), len(expected) - 1)


def _weight_spread(part: Slice) -> float:
    """How many times more effective events a group needs to estimate its own variance."""
    squares = np.bincount(part.owners, part.weights) ** 2
    return float(part.effective_size * np.sum(squares**2) / np.sum(squares) ** 2)


def _groups(probabilities: Floats, cells: Ints, smallest: float) -> Iterator[Ints]:
    """Halve a box of bins at its median, on each axis in turn, while both halves are large."""
    for _ in range(cells.ndim):
        probabilities, cells = np.moveaxis(probabilities, 0, -1), np.moveaxis(cells, 0, -1)
        below = np.cumsum(probabilities.reshape(len(cells), -1).sum(axis=1))
        lesser = np.minimum(below, below[-1] - below)
        cut = int(np.argmax(lesser)) + 1
        if lesser[cut - 1] >= smallest:
            yield from _groups(probabilities[:cut], cells[:cut], smallest)
            yield from _groups(probabilities[cut:], cells[cut:], smallest)
            return
    yield cells.ravel()
