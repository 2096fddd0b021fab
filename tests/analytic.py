"""Densities with closed forms, as independent truth for the unbinned machinery."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from topstat import Axis, Density, Events

LOW, HIGH = 80.0, 380.0
MASS = Axis("mass", 120.0, 230.0, 45, 175.0)
SCALE = Axis("scale", 0.8, 1.2, 21, 1.0)


def peak(mass, width=25.0):
    return stats.truncnorm((LOW - mass) / width, (HIGH - mass) / width, mass, width)


def falling(length=80.0):
    return stats.truncexpon((HIGH - LOW) / length, LOW, length)


def w_peak(scale):
    return stats.truncnorm((0 - 80 * scale) / 12, (160 - 80 * scale) / 12, 80 * scale, 12)


@dataclass(frozen=True)
class Peak(Density):
    width: float = 25.0
    axes = (MASS,)

    @property
    def ranges(self):
        return {"x": (LOW, HIGH)}

    def log_density(self, events):
        return peak(MASS.nodes, self.width).logpdf(events["x"][:, None])


@dataclass(frozen=True)
class Falling(Density):
    length: float = 80.0
    axes = ()

    @property
    def ranges(self):
        return {"x": (LOW, HIGH)}

    def log_density(self, events):
        return falling(self.length).logpdf(events["x"])


class ScaledPeaks(Density):
    """x peaks at mass × scale, and w at 80 × scale."""

    axes = (MASS, SCALE)

    @property
    def ranges(self):
        return {"x": (LOW, HIGH), "w": (0.0, 160.0)}

    def log_density(self, events):
        x, w = events["x"][:, None, None], events["w"][:, None, None]
        return peak(MASS.nodes[:, None] * SCALE.nodes).logpdf(x) + w_peak(SCALE.nodes).logpdf(w)


class FlatInW(Density):
    axes = ()
    ranges = ScaledPeaks.ranges

    def log_density(self, events):
        return falling().logpdf(events["x"]) - np.log(160.0)


def signal_events(rng, size, mass=175.0, scale=1.0):
    x = peak(mass * scale).rvs(size, random_state=rng)
    return Events({"x": x, "w": w_peak(scale).rvs(size, random_state=rng)})


def background_events(rng, size, length=80.0):
    x = falling(length).rvs(size, random_state=rng)
    return Events({"x": x, "w": rng.uniform(0, 160, size)})


def mixed_events(rng, signal, background, **truth):
    return Events.concatenate(
        [signal_events(rng, signal, **truth), background_events(rng, background)]
    )
