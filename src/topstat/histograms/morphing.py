"""Histograms at a few values of a parameter, and the polynomial in each bin that joins them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.histograms.changes import spread_of
from topstat.histograms.histogram import GROUPS, Histogram
from topstat.histograms.smoothing import smoothed
from topstat.unbinned.export.morphing import rounded_square

_MARGIN = 1.05
_CHECKED_POINTS = 201


@dataclass(frozen=True, eq=False)
class Morph:
    """`histograms` holds, for each generated value of `parameter`, a histogram per channel.

    Each bin is fitted with a polynomial of `degree` 1 or 2. Every value is first scaled to
    the total at `reference`, unless the `rate` too is to depend on the parameter. `smooth`
    evens out the polynomials' slopes and curvatures from bin to bin.
    """

    parameter: str
    reference: float
    histograms: Mapping[float, Mapping[str, Any]]
    _: KW_ONLY
    degree: int = 2
    rate: bool = False
    smooth: bool = False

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
                    channels[name] = histogram.matched(central[name])
                    central[name] = replace(central[name], axes=channels[name].axes)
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
        powers = (value - self.reference) ** np.arange(self.degree + 1)
        weights = powers @ self._power_weights
        found = {}
        for channel, terms in self._polynomials.items():
            rows = np.tensordot(powers, terms, 1)
            variances = self._variances(channel, weights)
            spread = None if variances is None else rows[1:]
            nominal = self.nominal[channel]
            found[channel] = Histogram(nominal.binning, rows[0], variances, spread, nominal.axes)
        return found

    @property
    def slope_spread(self) -> dict[str, Floats]:
        """The noise of the polynomials' derivatives at the reference."""
        return {channel: terms[1, 1:] for channel, terms in self._polynomials.items()}

    @cached_property
    def _power_weights(self) -> Floats:
        steps = np.array(self.values) - self.reference
        return self._projection(np.vander(steps, self.degree + 1, increasing=True))

    @cached_property
    def _polynomials(self) -> dict[str, Floats]:
        """For each power, a row of coefficients followed by their spread."""
        found = {}
        for channel, nominal in self.nominal.items():
            nodes = [_rows(node[channel], f"{v} {channel}") for v, node in self.nodes.items()]
            terms = found[channel] = np.tensordot(self._power_weights, nodes, 1)
            if self.smooth:
                terms[1:] = [smoothed(rows, nominal) for rows in terms[1:]]
        return found

    def _variances(self, channel: str, weights: Floats) -> Floats | None:
        variances = [node[channel].variances for node in self.nodes.values()]
        return None if any(each is None for each in variances) else weights**2 @ np.array(variances)

    def coefficients(self, channel: str, unit: float) -> Floats:
        """T, S and A of T + S α + A φ(α), where α = (value − reference)/`unit`.

        That is pyhf's histosys. T is raised where a sparse bin would go negative.
        """
        contents = np.array([self.at(value)[channel].values for value in self.values])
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


def _rows(histogram: Histogram, seed: str) -> Floats:
    if histogram.variances is None:
        return np.vstack([histogram.values, np.zeros((GROUPS, len(histogram.values)))])
    return np.vstack([histogram.values, spread_of(histogram, seed)])
