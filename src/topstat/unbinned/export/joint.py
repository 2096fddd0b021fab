"""A signal's dependence on two parameters at once, made of pyhf's own modifiers.

A sample's histosys add, and its normsys multiply them. So with α and β the workspace's two
parameters, samples that are empty at α = β = 0 supply the cross terms:

    T  +  Σ [S α + A φ(α) + U β] f(α) g(β),

with a sample for each pair of a few normsys f and g. S, A and U are fitted to the exact
templates over a rectangle, whose sides become the parameters' bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.binned.binning import PhysicalParameter
from topstat.model.binned.interpolation import normsys_polynomial
from topstat.unbinned.export import channels
from topstat.unbinned.export.channels import Spec
from topstat.unbinned.export.morphing import (
    INNER_PART,
    LARGEST_DISTANCE,
    LARGEST_ERROR_CHANGE,
    MARGIN,
    rounded_square,
    stretched,
)
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.subsample import SIGNAL

# How many normsys each parameter has. More are tried only while the range is under `_AMPLE`.
_FACTORS = ((3, 3), (3, 5), (5, 7))
# Half a side of the rectangle, in errors.
_AMPLE, _LEAST = 8.0, 2.0
_SHRINKAGE = 0.8
_POINTS = 21
# Directions weaker than this would need samples that cancel to more digits than fits can spare.
_WEAKEST = 1e-8
_LOGS, _SMALLEST_FACTOR = np.geomspace(1e-4, 8, 120), 0.25


@dataclass(frozen=True)
class Span:
    """One of the signal's parameters: it is `origin` where the workspace's is zero.

    The rectangle is laid around `centre`, within `low` and `high`. `prior` is a width.
    """

    name: str
    origin: float
    centre: float
    low: float
    high: float
    prior: float | None = None

    def within(self, reach: float) -> Self:
        """At most this far from the centre, yet as far as the origin."""
        low, high = min(self.centre, self.origin) - reach, max(self.centre, self.origin) + reach
        return replace(self, low=max(low, self.low), high=min(high, self.high))

    @property
    def precision(self) -> float:
        """What is known without data: the prior, and the range, which keeps errors finite."""
        return (self.prior or np.inf) ** -2 + ((self.high - self.low) or 1.0) ** -2


@dataclass(frozen=True)
class Side:
    """A side of the rectangle, for a parameter with this `error` and so many normsys."""

    span: Span
    error: float
    factors: int

    @cached_property
    def parameter(self) -> PhysicalParameter:
        """Its pull if it has a prior. Otherwise it is stretched, no further than it must be."""
        span = self.span
        if span.prior:
            return PhysicalParameter(span.name, span.name, span.origin, span.prior)
        # Higher powers of a small α are lost to rounding. At 20 errors, it costs 0.1% of one.
        unit = max(20 * self.error, 5 * (span.high - span.origin), 5 * (span.origin - span.low))
        decade = 10 ** np.floor(np.log10(unit))
        return stretched(span.name, span.origin, float(f"{np.ceil(unit / decade) * decade:.1g}"))

    @property
    def setting(self) -> Spec:
        """Its entry in the measurement."""
        low, high = self.alpha[[0, -1]]
        return channels.setting(self.parameter.parameter, np.clip(0, low, high), low, high)

    @cached_property
    def values(self) -> Floats:
        """Chebyshev points, or the one value of a parameter that is held."""
        low, high = self.span.low, self.span.high
        shares = np.sin(np.linspace(0, np.pi / 2, _POINTS if high > low else 1)) ** 2
        return low + (high - low) * shares

    @property
    def alpha(self) -> Floats:
        """The workspace's parameter at `values`."""
        return (self.values - self.span.origin) / self.parameter.unit

    @cached_property
    def logs(self) -> Floats:
        """ln f(1) = −ln f(−1) of each normsys, from zero outwards. All stay well above zero."""
        if len(self.values) == 1:
            return np.zeros(1)
        lowest = _normsys(np.append(self.alpha, -self.alpha), _LOGS).min(axis=0)
        largest = _LOGS[np.minimum.accumulate(lowest) > _SMALLEST_FACTOR].max(initial=_LOGS[0])
        steps = np.arange(self.factors) - self.factors // 2
        return largest * steps[np.argsort(np.abs(steps), kind="stable")] / steps.max()


@dataclass(frozen=True, eq=False)
class JointMorphing:
    """The signal of these channels over the rectangle of two sides."""

    templates: Sequence[Templates]
    first: Side
    second: Side

    @classmethod
    def widest(cls, templates: Sequence[Templates], first: Span, second: Span) -> Self:
        """The one with the fewest samples that holds widely, over the widest range it can."""
        spans = first, second
        errors = _errors_at_centre(templates, spans)
        whole = max(
            max(span.high - span.centre, span.centre - span.low) / error
            for span, error in zip(spans, errors, strict=True)
        )
        shrinking = whole * _SHRINKAGE ** np.arange(1, 100)
        for factors in _FACTORS:
            least = _LEAST if factors == _FACTORS[-1] else _AMPLE
            for reach in [whole, *shrinking[shrinking > least], least]:
                sides = (
                    Side(span.within(float(reach * error)), error, count)
                    for span, error, count in zip(spans, errors, factors, strict=True)
                )
                if (morphing := cls(templates, *sides))._holds(spans):
                    return morphing
        raise InputError(
            f"pyhf's modifiers cannot follow the signal in {first.name} and {second.name} over "
            f"{_LEAST:g} errors to either side; fix {second.name}, narrow its prior or its "
            "bounds, or fit the mixture itself"
        )

    def signals(self) -> list[list[Spec]]:
        """Each channel's signal samples."""
        return [self._samples(*each) for each in self._coefficients]

    def _samples(self, nominal: Floats, fitted: Floats) -> list[Spec]:
        names = self.first.parameter.parameter, self.second.parameter.parameter
        pairs = list(product(self.first.logs, self.second.logs))
        samples = []
        for index, (odd, even, other) in enumerate(fitted.reshape(len(pairs), 3, -1)):
            own = nominal * (index == 0)
            modifiers = [channels.histosys(names[1], own, other, 0)]
            if len(self.first.values) > 1:
                modifiers.append(channels.histosys(names[0], own, odd, even))
            modifiers += [
                channels.normsys(name, np.exp(log), np.exp(-log))
                for name, log in zip(names, pairs[index], strict=True)
                if log
            ]
            samples.append(channels.sample(f"{SIGNAL}_{index + 1}", own, *modifiers))
        return samples

    @cached_property
    def _terms(self) -> Floats:
        """What multiplies each sample's S, A and U, with a row for each point of the rectangle."""
        alpha, beta = np.meshgrid(self.first.alpha, self.second.alpha, indexing="ij")
        f, g = (_normsys(side.alpha, side.logs) for side in (self.first, self.second))
        added = np.stack([alpha, rounded_square(alpha), beta], axis=-1)
        return np.einsum("ip,jq,ijt->ijpqt", f, g, added).reshape(alpha.size, -1)

    @cached_property
    def _exact(self) -> list[Floats]:
        return [each.signals(self.first.values, self.second.values) for each in self.templates]

    @cached_property
    def _coefficients(self) -> list[tuple[Floats, Floats]]:
        """Each channel's T, raised where a bin would go negative, and its other coefficients."""
        sizes = np.linalg.norm(self._terms, axis=0)
        sizes[sizes == 0] = 1
        basis, strengths, back = np.linalg.svd(self._terms / sizes, full_matrices=False)
        kept = strengths > _WEAKEST * strengths[0]
        basis, back = basis[:, kept], back[kept].T / strengths[kept] / sizes[:, None]
        found = []
        for each, exact in zip(self.templates, self._exact, strict=True):
            nominal = each.signals([self.first.span.origin], [self.second.span.origin])[0, 0]
            signal = exact.reshape(len(basis), -1)
            # Least squares in each bin, weighted as in the χ² that judges them.
            weighted = basis.T / (signal + each.background).T[:, None, :]
            fitted = np.linalg.solve(weighted @ basis, weighted @ (signal - nominal).T[..., None])
            lowest = np.min(nominal + basis @ fitted[..., 0].T, axis=0)
            found.append((nominal + MARGIN * np.maximum(-lowest, 0), back @ fitted[..., 0].T))
        return found

    def _holds(self, spans: Sequence[Span]) -> bool:
        exact = np.concatenate(self._exact, axis=-1)
        rates = exact + np.concatenate([each.background for each in self.templates])
        morphed = np.hstack([t + self._terms @ rest for t, rest in self._coefficients])
        morphed = morphed.reshape(exact.shape)
        if not np.sum((morphed - exact) ** 2 / rates, axis=-1).max() < LARGEST_DISTANCE**2:
            return False
        if len(self.first.values) == 1:
            return True
        grid = self.first.values, self.second.values
        own, true = (
            _errors(np.stack(np.gradient(signal, *grid, axis=(0, 1)), axis=-2), rates, spans)
            for signal in (morphed, exact)
        )
        inner = (np.abs(v - v.mean()) <= INNER_PART * np.ptp(v) / 2 for v in grid)
        return bool(np.abs(own / true - 1)[np.ix_(*inner)].max() < LARGEST_ERROR_CHANGE)


def _normsys(alpha: Floats, logs: Floats) -> Floats:
    """pyhf's normsys (code4) with opposite sides, a column for each of `logs`."""
    inside = 1 + alpha[:, None] ** np.arange(1, 7) @ normsys_polynomial(logs, -logs)
    outside = np.exp(np.clip(np.outer(alpha, logs), -100, 100))
    return np.where(np.abs(alpha[:, None]) < 1, inside, outside)


def _errors(slopes: Floats, rates: Floats, spans: Sequence[Span]) -> Floats:
    """Each parameter's error while the other is fitted, from `slopes[..., parameter, bin]`."""
    information = (slopes / rates[..., None, :]) @ np.swapaxes(slopes, -1, -2)
    covariance = np.linalg.inv(information + np.diag([span.precision for span in spans]))
    return np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))


def _errors_at_centre(templates: Sequence[Templates], spans: Sequence[Span]) -> Floats:
    centre = np.array([span.centre for span in spans])
    there = [replace(each, hypothesis=centre) for each in templates]
    slopes = [
        np.concatenate([each.slope(span.centre, axis) for each in there]) * (span.high > span.low)
        for axis, span in enumerate(spans)
    ]
    rates = np.concatenate([each.signal(centre[0]) + each.background for each in there])
    return _errors(np.array(slopes), rates, spans)
