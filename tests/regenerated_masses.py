"""Mass fits whose simulation and data are both drawn afresh, from known distributions."""

from typing import NamedTuple

import numpy as np
import pyhf

import topstat
from topstat.events.table import Events
from topstat.methods.base import Simulation, SubsampleEvents
from topstat.methods.template import Template
from topstat.unbinned.subsample import Amount

REFERENCE, W_MASS = 172.5, 80.4
BACKGROUND = Amount(0.15, 0.03)


def gaussian(mass, size, rng):
    return rng.normal(mass, 10, size)


def skewed(mass, size, rng):
    """A narrow core with a long tail below it, and all of it in proportion to the mass."""
    return mass * (1.05 + 0.04 * rng.standard_normal(size) - 0.1 * rng.exponential(1, size))


def end_point(mass, size, rng):
    """m(ℓb), which ends at √(m² − mW²), measured to 4%."""
    true = np.sqrt((mass**2 - W_MASS**2) * rng.uniform(size=size))
    return true * (1 + 0.04 * rng.standard_normal(size))


# Each one's range, and its width: the error on the mass from one event, by Fisher's information.
SHAPES = {
    "gaussian": (gaussian, (110, 240), 10.0),
    "skewed": (skewed, (80, 240), 12.2),
    "end-point": (end_point, (20, 220), 20.3),
}


class Setting(NamedTuple):
    """So many `samples` span ± so many widths, each with `simulation` times the data's events."""

    shape: str
    samples: int
    span: float
    simulation: float
    events: int = 10_000

    @property
    def masses(self):
        return REFERENCE + self.span * SHAPES[self.shape][2] * np.linspace(-1, 1, self.samples)

    @property
    def truths(self):
        """On the inner sample just below or at the centre, and between two samples."""
        on = self.masses[1 if self.samples == 3 else self.samples // 2 - 1]
        return float(f"{on:.7g}"), REFERENCE + 0.45 * (self.masses[-1] - REFERENCE)

    def signal(self, mass, size, rng):
        draw, (low, high), _ = SHAPES[self.shape]
        values = draw(mass, size, rng)
        return values[(low < values) & (values < high)]

    def background(self, size, rng):
        """Falling to a third over the range."""
        low, high = SHAPES[self.shape][1]
        return low - (high - low) / np.log(3) * np.log(1 - 2 / 3 * rng.uniform(size=size))

    def simulated(self, rng):
        size = self.simulation * self.events
        parts = [self.signal(m, round(size * (1 - BACKGROUND.value)), rng) for m in self.masses]
        masses = np.repeat(self.masses, [len(each) for each in parts])
        signal = Events({"x": np.concatenate(parts), "mass": masses})
        background = Events({"x": self.background(round(size * BACKGROUND.value), rng)})
        part = SubsampleEvents("all", None, signal, background, self.events, BACKGROUND)
        ranges = {"x": SHAPES[self.shape][1]}
        return Simulation("mass", REFERENCE, ranges, {}, [part], points=self.masses.tolist())

    def data(self, truth, rng):
        """The background's true fraction is as uncertain as the fit is told."""
        fraction = rng.normal(*BACKGROUND)
        signal, background = rng.poisson(self.events * np.array([1 - fraction, fraction]))
        return {"x": np.append(self.signal(truth, signal, rng), self.background(background, rng))}


def results(model, setting, rng):
    """For each truth: the fitted mass less the truth, and the interval's ends less the truth."""
    rows = []
    for truth in setting.truths:
        found = topstat.fit(model, setting.data(truth, rng))
        rows.append(np.array([found["mass"].value, *(found.interval or (np.nan,) * 2)]) - truth)
    return rows


def experiment(setting, seed):
    """The default chain of the method `template`: its `results`, and its morphing's verdict."""
    rng = np.random.default_rng(seed)
    samples, constraints = Template().samples_of(setting.simulated(rng))
    model = topstat.build_model(samples, None, constraints)
    return results(model, setting, rng), topstat.leave_one_out(samples).holds is True


def figures(rows):
    """The bias over the quoted error, the coverage, that error, and the scatter."""
    misses, lower, upper = np.transpose(rows)
    error = np.sqrt(np.nanmean((upper - lower) ** 2)) / 2
    return misses.mean() / error, np.mean((lower <= 0) & (upper >= 0)), error, misses.std(ddof=1)


def in_stock_pyhf(workspace):
    stock, poi = pyhf.Workspace(workspace.spec), workspace.binning.poi
    model = stock.model()
    pyhf.set_backend("numpy", "minuit")
    try:
        found = pyhf.infer.mle.fit(stock.data(model), model, return_uncertainties=True)
    finally:
        pyhf.set_backend("numpy", "scipy")
    value, error = found[model.config.poi_index]
    return poi.reference + poi.unit * value, poi.unit * error


def against_pyhf(setting, seed):
    """Stock pyhf's value less the quoted one, and its error, both over the quoted error."""
    rng = np.random.default_rng(seed)
    model = Template().train(setting.simulated(rng), workers=1, label="")
    data = setting.data(setting.truths[1], rng)
    found, (value, error) = topstat.fit(model, data), in_stock_pyhf(model.to_workspace(data))
    # Minuit's error is the Hessian's, which a bound does not cut short.
    quoted = found["mass"].error if found.interval_at_bound else np.ptp(found.interval) / 2
    return (value - found["mass"].value) / quoted, error / quoted
