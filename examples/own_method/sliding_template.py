"""A method for topstat: one smoothed histogram, which slides in proportion to the parameter."""

from dataclasses import asdict, dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

import topstat


@dataclass(frozen=True)
class SlidingShape(topstat.Density):
    ranges: dict = None  # the one observable's name and range
    axes: tuple = ()  # the grid of hypotheses, which a background lacks
    slope: float = 0.0
    places: list = ()
    heights: list = ()

    def log_density(self, events):
        ((name, limits),) = self.ranges.items()
        shifts = self.slope * (self.axes[0].nodes - self.axes[0].reference) if self.axes else 0.0

        def shape(x):  # a row for each x, and a column for each hypothesis
            return np.interp(np.subtract.outer(x, shifts), self.places, self.heights)

        grid = np.linspace(*limits, 1001)
        return np.log(shape(events.numbers(name)) / np.trapezoid(shape(grid), grid, axis=0))

    def to_dict(self):
        return asdict(self)

    @classmethod
    def from_dict(cls, content):
        if len(content["places"]) != len(content["heights"]):
            raise topstat.InputError("every place needs a height")
        return cls(**content | {"axes": tuple(topstat.Axis(**each) for each in content["axes"])})


class Sliding(topstat.DensityMethod):
    smoothing: float = 2.0  # in bins; this is a key of [methods.sliding]

    def density(self, events, training, *, signal):
        ((name, limits),) = self.ranges(training).items()
        x, weights, axes, slope = events.numbers(name), events.weights, (), 0.0
        if signal:
            values = events.numbers(training.parameter)
            offsets = values - np.average(values, weights=weights)
            slope = np.sum(weights * offsets * x) / np.sum(weights * offsets**2)
            x = x - slope * (values - training.reference)
            span = values.min(), values.max()
            axes = (topstat.Axis(training.parameter, *span, 23, training.reference),)
        counts, edges = np.histogram(x, 100, limits, weights=weights)
        heights = gaussian_filter1d(counts, self.smoothing * (1 if signal else 5))
        heights = np.maximum(heights / heights.max(), 1e-4)  # no stray event may decide a fit
        places = (edges[1:] + edges[:-1]) / 2
        return SlidingShape({name: limits}, axes, slope, places.tolist(), heights.tolist())
