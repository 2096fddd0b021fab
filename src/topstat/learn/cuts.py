"""Rectangular cuts, and the yields that pass them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.events.kinematics import with_variables
from topstat.events.reading import as_events
from topstat.events.table import TableLike
from topstat.plotting.tables import with_error


@dataclass(frozen=True)
class Cuts:
    """A range for each column, with its ends included. An end may be infinite."""

    ranges: Mapping[str, tuple[float, float]]

    def passes(self, events: TableLike) -> Bools:
        """Which events lie within every range."""
        events = with_variables(as_events(events), self.ranges)
        passed = np.ones(len(events), dtype=np.bool_)
        for name, (low, high) in self.ranges.items():
            values = events.numbers(name)
            passed &= (low <= values) & (values <= high)
        return passed

    def __str__(self) -> str:
        """The cuts as an expression."""
        terms = [
            f"{name} {sign} {float(end)!r}"
            for name, ends in self.ranges.items()
            for sign, end in zip((">=", "<="), ends, strict=True)
            if math.isfinite(end)
        ]
        return " and ".join(terms) or "true"


class Measured(NamedTuple):
    """A number, and the error that finite samples give it."""

    value: float
    error: float

    @classmethod
    def sum_of(cls, weights: Floats) -> Self:
        """Σw ± √Σw²."""
        return cls(float(weights.sum()), float(np.linalg.norm(weights)))

    def __str__(self) -> str:
        return with_error(self.value, self.error)
