"""Weighted histograms of the observables, one for each value of the parameter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.binning.edges import grid_points
from topstat.events.negative_weights import cancel_negative_weights

_MOST_SLICES = 32


@dataclass(frozen=True, eq=False)
class Slice:
    """The events at one value of the parameter, or in one narrow interval of it.

    `owners` numbers the independent events from zero: rows that share an identifier
    share an owner.
    """

    points: Floats
    values: Floats
    weights: Floats
    owners: Ints

    @property
    def value(self) -> float:
        """The mean value of the parameter."""
        first = self.values[0]
        return float(first + np.average(self.values - first, weights=self.weights))

    @property
    def effective_size(self) -> float:
        """(Σw)²/Σw², over independent events."""
        totals = np.bincount(self.owners, self.weights)
        return float(totals.sum() ** 2 / np.sum(totals**2))

    def cells(self, edges: Sequence[Floats]) -> Ints:
        """Each row's bin, as an index into the flattened histogram."""
        indices = [
            np.digitize(column, axis[1:-1])
            for column, axis in zip(self.points.T, edges, strict=True)
        ]
        return np.asarray(np.ravel_multi_index(indices, [len(axis) - 1 for axis in edges]))

    def counts(self, edges: Sequence[Floats]) -> Floats:
        """The flattened histogram, non-negative and scaled to the effective size.

        At that scale its fluctuations are about those of Poisson counts.
        """
        places = grid_points([np.arange(len(axis) - 1.0) for axis in edges])
        contents = np.bincount(self.cells(edges), self.weights, minlength=len(places))
        return cancel_negative_weights(contents * (self.effective_size / contents.sum()), places)


def slices(points: Floats, values: Floats, weights: Floats, identifiers: Ints) -> list[Slice]:
    """Group events by the parameter's value, or by its quantile if it has many values."""
    distinct, groups = np.unique(values, return_inverse=True)
    if len(distinct) > _MOST_SLICES:
        edges = np.quantile(distinct, np.linspace(0, 1, _MOST_SLICES + 1))
        groups = np.digitize(values, edges[1:-1])
    parts = []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        if not weights[rows].sum() > 0:
            where = f" generated at {np.mean(values[rows]):g}" if len(distinct) > 1 else ""
            raise InputError(
                f"the weights of the {len(rows)} events{where} sum to {weights[rows].sum():g}; "
                "a density needs a positive sum, so add events or leave these out"
            )
        owners = np.unique(identifiers[rows], return_inverse=True)[1]
        parts.append(Slice(points[rows], values[rows], weights[rows], owners))
    return parts
