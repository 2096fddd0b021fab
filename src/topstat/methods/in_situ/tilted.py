"""The in-situ density of saved models in formats 1 and 2, with a second parameter k:

    p(x | θ, k) ∝ p(x | θ) · exp asinh[(k − k₀) g(x, θ)]

g is a sum of smooth bumps, and of ∂ ln p/∂θ for the part of the change that looks like one of θ.
The asinh keeps a sparse tail from growing exponentially far from k₀.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pydantic
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.stored import StoredDensity

# Along each observable, by the number of observables.
BUMPS = {1: 9, 2: 6, 3: 4}
_OUTERMOST_BUMP = 0.8
_SOBOL_EXPONENT = 14
LOG_LIMIT = 50.0
_MOST_HYPOTHESES = 2000


class Trend(Settings):
    """An observable's mean, `centre` + `slope` × u, and its spread. u is ±1 at θ's ends."""

    name: str
    centre: float
    slope: float
    width: pydantic.PositiveFloat


@dataclass(frozen=True)
class TiltBasis:
    """Bumps that follow the observables' means, and u × each."""

    axis: Axis
    trends: tuple[Trend, ...]

    @property
    def size(self) -> int:
        """The number of functions."""
        return 2 * BUMPS.get(len(self.trends), 0) ** len(self.trends)

    def scaled(self, value: Any) -> Any:
        """u, from θ."""
        return (2 * value - self.axis.low - self.axis.high) / (self.axis.high - self.axis.low)

    def sum(self, events: Events, value: float, coefficients: Floats) -> Floats:
        """The functions times `coefficients`, without forming their products."""
        first, *others = self._bumps(events, value)
        total = np.dot([1, self.scaled(value)], coefficients.reshape(2, -1))
        total = total.reshape(len(first), -1).T @ first
        for bumps in others:
            by_bump = total.reshape(len(bumps), len(total) // len(bumps), len(events))
            total = np.einsum("ire,ie->re", by_bump, bumps)
        return total[0]

    def _bumps(self, events: Events, value: float) -> list[Floats]:
        places = np.linspace(-_OUTERMOST_BUMP, _OUTERMOST_BUMP, BUMPS[len(self.trends)])
        found = []
        for trend in self.trends:
            offsets = events.numbers(trend.name) - trend.centre - trend.slope * self.scaled(value)
            distances = (np.tanh(offsets / (2 * trend.width)) - places[:, None]) / np.diff(places)[
                0
            ]
            found.append(np.exp(-(distances**2) / 2))
        return found


class _Saved(Settings):
    base: StoredDensity
    axis: Axis
    trends: tuple[Trend, ...]
    coefficients: list[float]
    mimicry: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Tilted(Density):
    """`base` at the second `axis`'s reference, and normalised at every node of both axes.

    `coefficients` multiply the basis in g, and `mimicry` multiplies (1, u) × ∂ ln p/∂θ.
    """

    base: Density
    axis: Axis
    basis: TiltBasis
    coefficients: Floats
    mimicry: Floats

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.base.axes, self.axis)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.base.ranges

    def log_density(self, events: Events) -> Floats:
        means, log_norms = self._integrals
        logs = self.base.log_density(events)
        return logs[:, :, None] + self._tilts(self._slopes(events, logs) - means) - log_norms

    def _slopes(self, events: Events, logs: Floats) -> Floats:
        nodes = self.basis.axis.nodes
        scores = np.maximum(logs, -LOG_LIMIT) @ CubicSpline(nodes, np.eye(len(nodes)))(nodes, 1).T
        bumps = np.column_stack([self.basis.sum(events, v, self.coefficients) for v in nodes])
        return bumps + scores * (self.mimicry[0] + self.mimicry[1] * self.basis.scaled(nodes))

    def _tilts(self, slopes: Floats) -> Floats:
        return np.arcsinh(np.multiply.outer(slopes, self.axis.nodes - self.axis.reference))

    @cached_property
    def _integrals(self) -> tuple[Floats, Floats]:
        """The mean of g, which is taken from it, and each node's log-norm, from Sobol points."""
        from scipy.stats import qmc

        low, high = np.array(list(self.ranges.values())).T
        unit = qmc.Sobol(len(low), rng=0).random_base2(_SOBOL_EXPONENT + len(low) - 1)
        points = Events(dict(zip(self.ranges, (low + (high - low) * unit).T, strict=True)))
        logs = self.base.log_density(points)
        shares, slopes = softmax(logs, axis=0), self._slopes(points, logs)
        means = np.sum(shares * slopes, axis=0)
        return means, np.log(np.einsum("en,enk->nk", shares, np.exp(self._tilts(slopes - means))))

    def to_dict(self) -> dict[str, Any]:
        return {
            "base": StoredDensity.of(self.base),
            "axis": asdict(self.axis),
            "trends": [trend.model_dump() for trend in self.basis.trends],
            "coefficients": self.coefficients.tolist(),
            "mimicry": self.mimicry.tolist(),
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        base = saved.base.read()
        if math.prod(axis.size for axis in (*base.axes, saved.axis)) > _MOST_HYPOTHESES:
            raise InputError(f"a tilted density may have up to {_MOST_HYPOTHESES:,} hypotheses")
        if len(base.axes) == 1 and {trend.name for trend in saved.trends} == set(base.ranges):
            basis = TiltBasis(base.axes[0], saved.trends)
            if 0 < basis.size == len(saved.coefficients):
                return cls(
                    base, saved.axis, basis, np.array(saved.coefficients), np.array(saved.mimicry)
                )
        raise InputError("the tilt does not match its density; train and save the model again")
