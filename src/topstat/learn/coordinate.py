"""The scale on which a network sees an input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats


@dataclass(frozen=True)
class Coordinate:
    """t = asinh((x − centre)/width): linear where most events are, logarithmic in the tails."""

    centre: float
    width: float

    @classmethod
    def around(cls, values: Floats) -> Self:
        """The coordinate that is nearly linear over the central 90% of `values`."""
        low, centre, high = np.quantile(values, [0.05, 0.5, 0.95])
        return cls(float(centre), float(high - low or np.ptp(values)) / 2)

    def __call__(self, values: Floats | Sequence[float]) -> Floats:
        return np.arcsinh((np.asarray(values) - self.centre) / self.width)

    def log_slope(self, values: Floats) -> Floats:
        """ln dt/dx, which turns a log-density in t into one in x."""
        return -np.log(np.hypot(values - self.centre, self.width))
