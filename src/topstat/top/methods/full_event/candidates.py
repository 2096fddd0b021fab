"""What the networks see of an event: one row of inputs for each reading of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.events.table import Events

# Each candidate gives this many peaks in the parameter.
PEAKS = 5


@dataclass(frozen=True, eq=False)
class Candidates:
    """Event k has `counts[k]` rows of `inputs`, and of `anchors`, near which its peaks lie."""

    inputs: Floats
    anchors: Floats
    counts: Ints

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def firsts(self) -> Ints:
        """Each event's first row."""
        return np.cumsum(self.counts) - self.counts

    def take(self, events: Ints) -> Self:
        """The candidates of some events."""
        counts = self.counts[events]
        ends = np.cumsum(counts)
        rows = np.repeat(self.firsts[events] - ends + counts, counts) + np.arange(counts.sum())
        return type(self)(self.inputs.take(rows, axis=0), self.anchors.take(rows, axis=0), counts)

    @classmethod
    def concatenate(cls, parts: Sequence["Candidates"]) -> Self:
        """The events of all the parts."""
        columns = zip(*((part.inputs, part.anchors, part.counts) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def of_columns(events: Events, names: Sequence[str], span: tuple[float, float]) -> Candidates:
    """One candidate an event, whose peaks start evenly spread over the parameter's span."""
    inputs = np.column_stack([events.numbers(name) for name in names])
    anchors = np.tile(np.linspace(*span, PEAKS), (len(events), 1))
    return Candidates(inputs, anchors, np.ones(len(events), dtype=np.int64))
