"""Histograms at a few values of a parameter, and the polynomial in each bin that joins them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from topstat.arrays import Floats
from topstat.errors import InputError, located
from topstat.likelihood.export.morphing import rounded_square
from topstat.templates.histogram import Histogram

_MARGIN = 1.05
_CHECKED_POINTS = 201


@dataclass(frozen=True, eq=False)
class Morph:
    """`histograms` holds, for each generated value of `parameter`, a histogram per channel.

    Each bin is fitted with a polynomial of `degree` 1 or 2. Every value is first scaled to
    the total at `reference`, unless the `rate` too is to depend on the parameter.
    """

    parameter: str
    reference: float
    histograms: Mapping[float, Mapping[str, Any]]
    _: KW_ONLY
    degree: int = 2
    rate: bool = False

    def __post_init__(self) -> None:
        if self.degree not in (1, 2):
            raise InputError(f"the morphing's degree must be 1 or 2, not {self.degree}")
        if len(self.histograms) <= self.degree:
            raise InputError(
                f"a morphing of degree {self.degree} needs histograms at {self.degree + 1} values "
                f"of {self.parameter}, but has {len(self.histograms)}"
            )
        if not self.values[0] <= self.reference <= self.values[-1]:
            raise InputError(f"the reference, {self.reference:g}, is outside the generated values")

    @property
    def values(self) -> list[float]:
        """The generated values, rising."""
        return sorted(self.histograms)

    @cached_property
    def nodes(self) -> dict[float, dict[str, Histogram]]:
        """The histograms as they are fitted."""
        given = {
            v: {c: Histogram.of(h) for c, h in self.histograms[v].items()} for v in self.values
        }
        central = given[self._central]
        for value, channels in given.items():
            with located(f"{self.parameter} = {value:g}"):
                if channels.keys() != central.keys():
                    raise InputError(f"its channels must be {', '.join(central)}")
                for name, histogram in channels.items():
                    histogram.check_same_bins(central[name])
                if not _total(channels) > 0:
                    raise InputError("its histograms are empty")
        factors = {v: 1.0 if self.rate else _total(central) / _total(h) for v, h in given.items()}
        return {v: {c: h * factors[v] for c, h in each.items()} for v, each in given.items()}

    @property
    def nominal(self) -> dict[str, Histogram]:
        """The histograms nearest the reference, with which variations are compared."""
        return self.nodes[self._central]

    def without(self, value: float) -> Self:
        """The morphing of all the other values, at the same scale."""
        others = {v: channels for v, channels in self.nodes.items() if v != value}
        return replace(self, histograms=others, rate=True)

    def at(self, value: float) -> dict[str, Histogram]:
        """The polynomials at any value, with the noise that the nodes give them."""
        reach = self.values[-1] - self.values[0]
        steps = (np.array([value, *self.values]) - self.reference) / reach
        terms = np.vander(steps, self.degree + 1, increasing=True)
        weights = terms[0] @ self._projection(terms[1:])
        return {
            channel: reduce(
                add,
                (w * node[channel] for w, node in zip(weights, self.nodes.values(), strict=True)),
            )
            for channel in self.nominal
        }

    def coefficients(self, channel: str, unit: float) -> Floats:
        """T, S and A of T + S α + A φ(α), where α = (value − reference)/`unit`.

        That is pyhf's histosys. T is raised where a sparse bin would go negative.
        """
        contents = np.array([node[channel].values for node in self.nodes.values()])
        fitted = np.zeros((3, contents.shape[1]))
        terms = self._terms(np.array(self.values), unit)[:, : self.degree + 1]
        fitted[: self.degree + 1] = self._projection(terms) @ contents
        across = np.linspace(self.values[0], self.values[-1], _CHECKED_POINTS)
        fitted[0] += _MARGIN * np.maximum(-np.min(self._terms(across, unit) @ fitted, axis=0), 0)
        return fitted

    @property
    def _central(self) -> float:
        return min(self.values, key=lambda value: abs(value - self.reference))

    def _terms(self, values: Floats, unit: float) -> Floats:
        alpha = (values - self.reference) / unit
        return np.column_stack([np.ones(len(alpha)), alpha, rounded_square(alpha)])

    def _projection(self, terms: Floats) -> Floats:
        """Least squares with one weight per sample: a bin's own variance would bias it low."""
        sizes = [
            sum(h.effective_entries or 0.0 for h in node.values()) for node in self.nodes.values()
        ]
        roots = np.sqrt(sizes) if all(sizes) else np.ones(len(sizes))
        lengths = np.linalg.norm(terms, axis=0)
        return np.linalg.pinv(terms / lengths * roots[:, None]) * roots / lengths[:, None]


def _total(channels: Mapping[str, Histogram]) -> float:
    return sum(histogram.total for histogram in channels.values())
