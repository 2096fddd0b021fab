"""Densities that are known only as the ratio of signal to background.

A ratio serves the likelihood as it is, but cannot be integrated, drawn or sampled. For those
jobs each event is summarised by its curve's peak, and the summaries' own densities are learned.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logsumexp, softmax

from topstat._support.arrays import Floats
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.learn.calibration import Correction, HeldOut, calibrate
from topstat.methods.base import SubsampleEvents
from topstat.methods.surface.neural import NeuralSurface
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.stored import StoredDensity

PROMINENCE = "prominence"
# The curve's power whose mean is the peak's place: near the mode, yet continuous.
_PEAK_POWER = 4


def peak_summaries(log_ratios: Floats, axis: Axis) -> dict[str, Floats]:
    """Where each curve r(θ) peaks, and peak/(peak + mean r + 1), which is from 0 to 1."""
    shares = softmax(_PEAK_POWER * log_ratios, axis=1)
    peak = np.sum(shares * log_ratios, axis=1)
    level = np.logaddexp(logsumexp(log_ratios, axis=1) - np.log(axis.size), 0)
    place = np.clip(shares @ axis.nodes, axis.low, axis.high)
    return dict(zip(_summary_ranges(axis), (place, expit(peak - level)), strict=True))


def calibrate_subsample(
    part: SubsampleEvents, axis: Axis, signal: Floats, background: Floats | None = None
) -> Correction:
    """The correction, from ln r of a subsample's signal and background events."""
    values, places = np.unique(part.signal.numbers(axis.name), return_inverse=True)
    fraction, others = part.background_fraction.value, None
    odds = np.zeros(len(values))
    if background is not None and part.background is not None:
        odds += fraction / (1 - fraction)
        others = HeldOut(background, part.background.weights)
    if part.acceptance is not None:
        odds *= part.acceptance(np.array(axis.reference)) / part.acceptance(values)
    scaled = (2 * values - axis.low - axis.high) / (axis.high - axis.low)
    own = HeldOut(signal, part.signal.weights, places)
    return calibrate(np.linspace(-1, 1, axis.size), scaled, own, others, odds)


def _summary_ranges(axis: Axis) -> dict[str, tuple[float, float]]:
    return {f"likeliest_{axis.name}": (axis.low, axis.high), PROMINENCE: (0.0, 1.0)}


def _clipped(events: Events, ranges: Mapping[str, tuple[float, float]]) -> dict[str, Floats]:
    return {name: np.clip(events.numbers(name), *limits) for name, limits in ranges.items()}


class _Saved(Settings):
    ratio: StoredDensity | None
    surface: StoredDensity


@dataclass(frozen=True, eq=False)
class Ratio(Density):
    """A process's density over the background's, and the density of its summaries.

    The signal's `ratio` has one axis. The background's is 1, and is given as None.
    """

    ratio: Density | None
    surface: Density

    @classmethod
    def learn(
        cls,
        ratio: Density,
        events: Events,
        log_ratios: Floats,
        *,
        signal: bool,
        columns: Mapping[str, tuple[float, float]] | None = None,
    ) -> Self:
        """From a process's events and their `log_ratios`, best of networks that never saw them.

        A ratio of only one or two `columns` is summarised by those, held within their ranges.
        """
        (axis,) = ratio.axes
        ranges = columns or _summary_ranges(axis)
        surface = NeuralSurface(
            list(ranges),
            ranges=ranges,
            span=(axis.low, axis.high) if signal else None,
            reference=axis.reference if signal else None,
            nodes=axis.size,
            networks=1,
            bins=18 if len(ranges) > 1 else None,
        )
        summaries = _clipped(events, columns) if columns else peak_summaries(log_ratios, axis)
        summarised = events.with_columns(summaries)
        return cls(
            ratio if signal else None, surface.fit(summarised, axis.name if signal else None)
        )

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.surface.axes

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {}

    @property
    def projection(self) -> Density:
        return self.surface

    def log_density(self, events: Events) -> Floats:
        return np.zeros(len(events)) if self.ratio is None else self.ratio.log_density(events)

    def check_data(self, events: Events) -> None:
        if self.ratio is not None:
            self.ratio.check_data(events)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.ratio.inputs if self.ratio else ()

    def features(self, events: Events) -> Floats:
        return (self.ratio or self.surface).features(events)

    def summaries(self, events: Events) -> dict[str, Floats]:
        if PROMINENCE not in self.surface.ranges:
            return _clipped(events, self.surface.ranges)
        return peak_summaries(self.log_density(events), self.axes[0]) if self.axes else {}

    def to_dict(self) -> dict[str, Any]:
        ratio = None if self.ratio is None else StoredDensity.of(self.ratio)
        return {"ratio": ratio, "surface": StoredDensity.of(self.surface)}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        ratio = None if saved.ratio is None else saved.ratio.read()
        return cls(ratio, saved.surface.read())
