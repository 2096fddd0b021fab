"""The search for the lowest minimum, where a density is quadratic in a parameter."""

from dataclasses import dataclass

import numpy as np
import pytest

from topstat import Axis, Density, Mixture
from topstat.fitting.batch import fit_batch

COEFFICIENT, OTHER = Axis("c", -5, 5, 41, 0), Axis("other", -1, 1, 5, 0)


def log_exponential(x, slopes):
    slopes = slopes + 1e-3
    return np.log(slopes / np.expm1(slopes)) + slopes * x[:, None]


@dataclass(frozen=True)
class Quadratic(Density):
    """x falls or rises as exp(t·x), where t is quadratic in c. Any other axis is y's slope."""

    vertex: float
    bend: float
    axes: tuple = (COEFFICIENT,)

    @property
    def ranges(self):
        return dict.fromkeys("xy"[: len(self.axes)], (0.0, 1.0))

    def log_density(self, events):
        c = COEFFICIENT.nodes
        logs = log_exponential(events["x"], self.bend * c * (c - 2 * self.vertex))
        if len(self.axes) == 1:
            return logs
        return log_exponential(events["y"], OTHER.nodes)[:, :, None] + logs[:, None]


@dataclass(frozen=True)
class Sloping(Density):
    signal: Density
    axes = ()

    @property
    def ranges(self):
        return self.signal.ranges

    def log_density(self, events):
        return np.log(1.8 - 1.6 * events["x"])


def misses(model, truth, toys):
    """How many fits end above a brute-force profile."""
    datasets = model.generate(truth, toys, np.random.default_rng(1))
    held = [model.parameters.with_fixed({"c": c}) for c in np.linspace(-5, 5, 41)]
    profile = [fit_batch(model.with_parameters(p), datasets, errors="none") for p in held]
    lowest = np.min([each.twice_nll for each in profile], axis=0)
    return np.count_nonzero(fit_batch(model, datasets).twice_nll > lowest + 0.02)


@pytest.mark.parametrize("axes", [(COEFFICIENT,), (OTHER, COEFFICIENT)], ids=["first", "second"])
def test_a_fit_does_not_stay_at_the_vertex(axes):
    """With too little background, the scan's only minimum is where the density turns back."""
    signal = Quadratic(-0.76, 0.04, axes)
    model = Mixture(signal, Sloping(signal), background_fraction=(0.5, None), events=4000)
    assert misses(model, {"c": -2.5, "background_fraction": 0.61}, 100) <= 1


def test_a_minimum_between_nodes_is_not_passed_over():
    """The true one lies half-way between two nodes, so its mirror image on a node looks lower."""
    signal = Quadratic(0.0625, 0.5)
    acceptance = 1 + 0.01 * COEFFICIENT.nodes
    model = Mixture(signal, yields={"signal": 20_000}, acceptance=acceptance)
    assert misses(model, {"c": 2.125}, 20) == 0
