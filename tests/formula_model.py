"""A model with a formula, a morph in two parameters and two POIs, with its plain likelihood."""

import hist
import numpy as np
from scipy import special, stats

import topstat
from topstat import Morph, Parameter, Sample, Uncertainty

EDGES = np.linspace(130, 220, 13)
X = np.linspace(-1, 1, len(EDGES) - 1)
BACKGROUND = 3000 * np.exp(-X)
TILT = 0.04 * X - 0.04 * np.average(X, weights=BACKGROUND)
STATISTICS = 0.01


def histogram(values, relative_error=0.0):
    made = hist.Hist.new.Variable(EDGES, name="x").Weight()
    made[...] = np.column_stack([values, (relative_error * values) ** 2])
    return {"all": made}


def signal(mass, scale):
    """A quadratic in both, with a cross term, so that the morph can be exact."""
    m, s = (mass - 175) / 5, (scale - 1) / 0.03
    change = 0.2 * m * X + 0.15 * s * (2 * X**2 - 0.5) + 0.03 * m**2 * X**2 - 0.02 * s**2 * X
    return 60_000 * np.diff(stats.norm(175, 20).cdf(EDGES)) * (1 + change + 0.05 * m * s * X**3)


def samples():
    generated = [(m, s) for m in (170, 173, 177, 180) for s in (0.97, 1, 1.03)]
    nodes = {each: histogram(signal(*each)) for each in generated}
    morph = Morph(("mass", "scale"), (175, 1), nodes, rate=True)
    return {
        "signal": Sample(morph, "strength", statistics=False),
        "background": histogram(BACKGROUND, STATISTICS),
    }


def build(data=None, **changes):
    tilt = [{"background": histogram(BACKGROUND * (1 + side * TILT))} for side in (1, -1)]
    arguments = {
        "poi": ["mass", "scale"],
        "parameters": {"c": Parameter(0.2, (-1, 2))},
        "formulas": {"strength": "(1 + c + 0.3 * c**2) * (175 / mass)**4"},
    }
    data = None if data is None else histogram(np.array(data, float))
    return topstat.build_model(samples(), data, [Uncertainty("tilt", *tilt)], **arguments | changes)


def rates(mass, scale, c, tilt, *gammas):
    strength = (1 + c + 0.3 * c**2) * (175 / mass) ** 4
    return strength * signal(mass, scale) + np.array(gammas) * BACKGROUND * (1 + tilt * TILT)


NAMES = ["mass", "scale", "c", "tilt", *(f"staterror_all[{i}]" for i in range(len(X)))]


def chi2(counts, values):
    """−2 ln L above the saturated model's, with `values` in the order of `NAMES`."""
    constraints = values[3] ** 2 + np.sum((np.array(values[4:]) - 1) ** 2) / STATISTICS**2
    return 2 * special.kl_div(counts, rates(*values)).sum() + constraints


def counts(seed):
    return np.random.default_rng(seed).poisson(rates(176.5, 0.99, 0.4, 0.5, *np.ones(len(X))))
