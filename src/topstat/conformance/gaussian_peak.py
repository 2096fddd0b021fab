"""A measurement on flat tables whose answer is known in closed form.

The signal's `x` is a Gaussian around the parameter `mean`, and the background's is flat. `shape`
tells them apart, and does not depend on `mean`. `quality` only serves for cuts.
"""

from pathlib import Path

import numpy as np
from scipy import stats

from topstat._support.arrays import Floats
from topstat.ensembles.pool import Component, Pool
from topstat.events.table import Events
from topstat.events.writing import write_parquet
from topstat.methods.base import Simulation, SubsampleEvents
from topstat.unbinned.subsample import Amount

PARAMETER, REFERENCE, SHIFT = "mean", 80.0, 0.5
WIDTH, LOW, HIGH = 8.0, 40.0, 130.0
EVENTS, BACKGROUND_FRACTION = 100, 0.3
_GENERATED = (72.0, 76.0, 78.0, 80.0, 82.0, 84.0, 88.0)
_SHAPE_OFFSET = 0.3
# The awkward samples' unit, and how far above their true values they are drawn.
_UNIT, _DRAWN_ABOVE = 1e-3, 2.0
# Their `x` lies this far above the parameter, so the response must be learned.
_OFFSET, _NEGATIVE = 3.0, 0.15

ANALYSIS = f"""
parameter = {{ name = "{PARAMETER}", reference = {REFERENCE} }}
samples.signal = {{ role = "signal", files = "signal.parquet" }}
samples.noise = {{ role = "background", files = "noise.parquet" }}
subsamples.all.cut = "quality > 0.1"
subsamples.all.events = {EVENTS}
subsamples.all.background_fraction = [{BACKGROUND_FRACTION}, 0.05]
observables.x = {{ range = [{LOW}, {HIGH}] }}
ensemble = {{ toys = 2000, points = [76, 78, 82, 84], luminosities = [20], draw = "events" }}
systematics.offset.up = {{ replace = {{ x = "x + {SHIFT}" }} }}
data.pseudo = {REFERENCE}
"""


def write_samples(folder: Path, rng: np.random.Generator) -> None:
    """The files that `ANALYSIS` reads."""
    tables = {"signal": _signal(rng, np.repeat(_GENERATED, 10_000)), "noise": _noise(rng, 20_000)}
    for name, columns in tables.items():
        write_parquet(Events(columns), folder / f"{name}.parquet")


def least_error() -> float:
    """The Cramér-Rao bound, from the Fisher information of `x` and `shape` together."""
    x, shape = np.linspace(LOW, HIGH, 901)[:, None], np.linspace(-8, 8, 161)
    signal = stats.norm.pdf(x, REFERENCE, WIDTH) * stats.norm.pdf(shape, _SHAPE_OFFSET)
    signal *= 1 - BACKGROUND_FRACTION
    background = BACKGROUND_FRACTION * stats.norm.pdf(shape, -_SHAPE_OFFSET) / (HIGH - LOW)
    information = (signal * (x - REFERENCE) / WIDTH**2) ** 2 / (signal + background)
    return float(EVENTS * np.trapezoid(np.trapezoid(information, shape), x[:, 0])) ** -0.5


def awkward_simulation(rng: np.random.Generator, *, signed: bool) -> Simulation:
    """Tiny units, uneven values, yields, a pure subsample, and weights that matter."""

    def table(columns: dict[str, Floats], factors: Floats | float = 1.0) -> Events:
        # Only events above the reference can be negative, so dropping the signs moves the peak.
        chance = _NEGATIVE * signed * (columns["x"] > REFERENCE)
        signs = np.where(rng.random(len(chance)) < chance, -1, 1) / (1 - 2 * chance)
        weights = 1e-4 * factors * signs * rng.choice([0.1, 1, 2], len(chance), p=[0.1, 0.6, 0.3])
        scaled = {name: _UNIT * columns[name] for name in ("x", PARAMETER) if name in columns}
        return Events({**columns, **scaled, "weight": weights})

    def part(name: str, cut: str, background: Events | None, fraction: Amount) -> SubsampleEvents:
        values = rng.choice([71.0, 75.5, 80.0, 82.25, 89.0], 30_000)
        peaks = values + _OFFSET
        drawn = _signal(rng, peaks + _DRAWN_ABOVE)
        true, used = (stats.norm.pdf(drawn["x"], at, WIDTH) for at in (peaks, drawn[PARAMETER]))
        events = table(drawn | {PARAMETER: values}, true / used)
        return SubsampleEvents(name, cut, events, background, 200.0, fraction)

    parts = [
        part("mixed", "quality > 0.5", table(_noise(rng, 10_000)), Amount(0.3, 0.05)),
        part("clean", "quality <= 0.5", None, Amount(0.0, 0.0)),
    ]
    ranges, labels = {"x": (_UNIT * LOW, _UNIT * HIGH)}, {"x": "x", PARAMETER: PARAMETER}
    return Simulation(PARAMETER, _UNIT * REFERENCE, ranges, labels, parts, extended=True)


def awkward_pool(rng: np.random.Generator) -> Pool:
    """Fresh events for those two subsamples, at a value that was not generated."""
    peak, flat = _signal(rng, np.full(20_000, 83.0 + _OFFSET)), _noise(rng, 10_000)
    flat["quality"] = np.ones(10_000)
    signal, noise = (Events({**columns, "x": _UNIT * columns["x"]}) for columns in (peak, flat))
    components = [
        Component("peak", signal.take(peak["quality"] > 0.5), 140, 0, "mixed"),
        Component("peak", signal.take(peak["quality"] <= 0.5), 200, 0, "clean"),
        Component("flat", noise.take((flat["x"] > LOW) & (flat["x"] < HIGH)), 60, 1, "mixed"),
    ]
    return Pool(components, {PARAMETER: _UNIT * 83.0})


def _signal(rng: np.random.Generator, means: Floats) -> dict[str, Floats]:
    x, shape = rng.normal(means, WIDTH), rng.normal(_SHAPE_OFFSET, 1, len(means))
    return {PARAMETER: means, "x": x, "shape": shape, "quality": rng.uniform(size=len(x))}


def _noise(rng: np.random.Generator, size: int) -> dict[str, Floats]:
    x, shape = rng.uniform(LOW - 5, HIGH + 5, size), rng.normal(-_SHAPE_OFFSET, 1, size)
    return {"x": x, "shape": shape, "quality": rng.uniform(size=size)}
