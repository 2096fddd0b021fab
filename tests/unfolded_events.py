"""Events with a true and a smeared momentum, for unfolding."""

import numpy as np

import topstat

TRUTH = np.array([0.0, 60, 110, 170, 260, 450])
RECONSTRUCTED = np.sort([*TRUTH, *(TRUTH[1:] + TRUTH[:-1]) / 2])
BINS = {"all": {"pt": RECONSTRUCTED}}


def top_quarks(size, seed=0, weight=1.0):
    rng = np.random.default_rng(seed)
    true, y = rng.gamma(2.5, 50, size), rng.normal(0, 1, size)
    columns = {"pt_true": true, "y_true": y, "pt": true * rng.normal(1, 0.15, size)}
    columns["y"] = y + rng.normal(0, 0.2, size)
    columns["selected"] = rng.uniform(size=size) < 0.3 + 0.4 * true / (true + 100)
    return topstat.Events(columns | {"weight": np.full(size, weight)})


def response(events, **options):
    cuts = {"all": "selected"}
    return topstat.Response.fill(events, {"pt_true": TRUTH}, BINS, cuts=cuts, **options)


def selected(events, weights=1.0):
    """The reconstructed histogram, which stands for counts."""
    own = events.with_columns({"weight": events.weights * weights}).take(events["selected"])
    filled = topstat.Histogram.fill(own, BINS["all"])
    return {"all": topstat.Histogram(filled.binning, filled.values)}


def generated(events, weights=1.0):
    return np.histogram(events["pt_true"], TRUTH, weights=events.weights * weights)[0]


def by_truth_bin(events, strengths):
    """Weights that give the truth bins these strengths, and 1 beyond them."""
    return np.append(strengths, 1.0)[np.searchsorted(TRUTH, events["pt_true"]) - 1]
