"""Per-jet columns as flat numpy arrays, which are far quicker to compute with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from topstat._support.arrays import Bools, Ints
from topstat._support.errors import InputError


@dataclass(frozen=True)
class Jagged:
    """A list of values for each event: all the values end to end, and each list's length."""

    values: np.ndarray
    counts: Ints

    @classmethod
    def of(cls, column: Any) -> "Jagged":
        """Flatten an awkward array or a two-dimensional numpy array."""
        if column.ndim != 2:
            raise InputError("expected a column with one list of numbers per event")
        if isinstance(column, np.ndarray):
            return cls(column.ravel(), np.full(len(column), column.shape[1]))
        return cls(ak.to_numpy(ak.flatten(column)), ak.to_numpy(ak.num(column)))

    @cached_property
    def offsets(self) -> Ints:
        """Where each event's values start, and where the last event's end."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    @cached_property
    def rows(self) -> Ints:
        """The event that each value belongs to."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def positions(self) -> Ints:
        """Each value's place in its event's list."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.counts)

    def to_awkward(self) -> ak.Array:
        """The form in which an event table holds it."""
        content = ak.contents.NumpyArray(self.values)
        return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), content))

    def with_values(self, values: np.ndarray) -> "Jagged":
        """Other values in lists of the same lengths."""
        return Jagged(values, self.counts)

    def keep(self, mask: Bools) -> "Jagged":
        """Only the values that a flat mask picks."""
        return Jagged(self.values[mask], self.count(mask))

    def count(self, mask: Bools) -> Ints:
        """How many of each event's values a flat mask picks."""
        picked_before = np.zeros(len(mask) + 1, dtype=np.int64)
        np.cumsum(mask, out=picked_before[1:])
        return np.diff(picked_before[self.offsets])

    def at(self, index: int) -> np.ndarray:
        """Each event's value at `index`: NaN, or false, where its list is too short."""
        present = self.counts > (index if index >= 0 else -index - 1)
        origins = self.offsets[:-1] if index >= 0 else self.offsets[1:]
        return self._scatter(self.values[origins[present] + index], present)

    def reduce(self, operation: np.ufunc) -> np.ndarray:
        """Each list folded by `operation`: NaN, or false, where it is empty."""
        present = self.counts > 0
        return self._scatter(operation.reduceat(self.values, self.offsets[:-1][present]), present)

    def sum(self) -> np.ndarray:
        """The sum of each list."""
        return np.bincount(self.rows, self.values, len(self.counts)).astype(np.float64)

    def _scatter(self, values: np.ndarray, present: Bools) -> np.ndarray:
        result = np.full(len(present), False if values.dtype == bool else np.nan)
        result[present] = values
        return result


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    """Apply `function` to constants, per-event arrays and per-jet lists together."""
    lists = [argument for argument in arguments if isinstance(argument, Jagged)]
    if not lists:
        return function(*arguments)
    counts = lists[0].counts
    if not all(np.array_equal(other.counts, counts) for other in lists[1:]):
        raise InputError(
            "it combines lists of different lengths; slice them alike, "
            "and keep jets and leptons apart"
        )
    return Jagged(function(*(spread(argument, counts) for argument in arguments)), counts)


def spread(value: Any, counts: Ints) -> np.ndarray:
    """A constant, a per-event array or a per-jet list as one value for each jet."""
    if isinstance(value, Jagged):
        if not np.array_equal(value.counts, counts):
            raise InputError("its lists have other lengths than the objects that it describes")
        return value.values
    return np.repeat(np.broadcast_to(value, counts.shape), counts)
