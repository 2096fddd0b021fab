"""Ensembles that differ only in their seed, whose figures should scatter by their toys' errors."""

import numpy as np
from analytic import Peak, signal_events

import topstat
from topstat import Component, OwnModel, Pool, Systematic
from topstat.ensembles.calibration import toy_error
from topstat.ensembles.counts import ExpectedCounts


def from_events():
    rng = np.random.default_rng(0)
    events = signal_events(rng, 2000).with_columns({"event_id": np.arange(2000)})
    x, noise = events["x"], rng.standard_normal((4, 2000))

    def pool(**columns):
        return Pool([Component("signal", events.with_columns(columns), 50)], {"mass": 175.0})

    systematics = [
        Systematic("slight", pool(x=x + 0.01 + 0.04 * noise[0])),
        Systematic("scale", pool(x=x * 1.01), pool(x=x * 0.99)),
        Systematic("smeared", pool(x=x + 5 * noise[1])),
        Systematic("weight", pool(weight=np.exp(x / 500)), pool(weight=np.exp(-x / 500))),
        Systematic(
            "replicas", members=[pool(x=x + 0.2 * n + n[0] / 9) for n in noise], combine="replicas"
        ),
        Systematic(
            "envelope", members=[pool(x=x + 0.3 + n) for n in noise[2:]], combine="envelope"
        ),
    ]
    return topstat.Mixture(Peak(), events=50), pool(), systematics


def counting(signal, background, error=0.0):
    """A workspace with these yields, whose background has a relative `error`."""
    rate = {"name": "rate", "type": "normsys", "data": {"hi": 1 + error, "lo": 1 - error}}
    mu = {"name": "mu", "type": "normfactor", "data": None}
    samples = [
        {"name": "signal", "data": signal, "modifiers": [mu]},
        {"name": "background", "data": background, "modifiers": [rate] * bool(error)},
    ]
    spec = {
        "version": "1.0.0",
        "channels": [{"name": "all", "samples": samples}],
        "observations": [{"name": "all", "data": np.add(signal, background).tolist()}],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
    }
    return topstat.Workspace(spec).model()


def from_histograms(signal=(20.0, 60.0, 30.0), background=(100.0, 50.0, 20.0), error=0.1):
    def counts(factor):
        return ExpectedCounts({"all": factor * np.array(signal) + background})

    systematics = [
        Systematic("slight", counts(1.01), nominal=counts(1)),
        Systematic("rate", counts(1.1), counts(0.9), counts(1)),
    ]
    return counting(list(signal), list(background), error), None, systematics


def from_few_events():
    return from_histograms((2.4,), (0.2,), 0.3)


def rarely_changed_counts():
    """Variations that change one toy in 50 or fewer."""
    signal, background = np.array([20.0, 60.0, 30.0]), np.array([100.0, 50.0, 20.0])

    def counts(more):
        return ExpectedCounts({"all": signal + background + more})

    systematics = [
        Systematic("one side", counts(0.006), nominal=counts(0)),
        Systematic("two sides", counts(0.003), counts(-0.003), counts(0)),
        Systematic("the same way", counts(0.006), counts(0.006), counts(0)),
        Systematic("no net move", counts(np.array([0.01, -0.002, 0])), nominal=counts(0)),
        Systematic(
            "envelope",
            None,
            None,
            counts(0),
            members=[counts(m) for m in 0.01 * np.eye(3)],
            combine="envelope",
        ),
        Systematic(
            "replicas",
            None,
            None,
            counts(0),
            members=[counts(m) for m in 0.01 * np.eye(3)],
            combine="replicas",
        ),
    ]
    return counting(list(signal), list(background), 0.1), None, systematics


def rarely_changed_events():
    """One event in 2,000 changes, and a toy holds 50. Beside that, all may move a little."""
    events = signal_events(np.random.default_rng(0), 2000)
    events = events.with_columns({"event_id": np.arange(2000)})
    x, first = events["x"], np.arange(2000) == np.abs(events["x"] - 200).argmin()

    def pool(**columns):
        return Pool([Component("signal", events.with_columns(columns), 50)], {"mass": 175.0})

    systematics = [
        Systematic("moved", pool(x=x - 30 * first)),
        Systematic("cut away", pool(weight=1.0 - first)),
        Systematic("scaled, and moved", pool(x=1.0001 * x - 30 * first)),
        Systematic("own model", OwnModel({"mass": 175.005}), nominal=OwnModel()),
    ]
    return topstat.Mixture(Peak(), events=50), pool(), systematics


def scatter_and_errors(case, toys, seeds):
    """By figure: its scatter over the seeds, and each seed's error from its toys."""
    model, source, systematics = case()
    found = []
    for seed in range(seeds):
        options = {"toys": toys, "seed": seed, "systematics": systematics, "workers": 1}
        summary = topstat.ensemble(model, source, **options).summary
        names = ("median", "width", "median_error", "pull_mean", "pull_width", "coverage")
        own = {name: getattr(summary.points[0], name) for name in names}
        found.append(own | {f"shift: {n}": shift for n, shift in summary.systematics.items()})
    return {
        name: (
            np.std([each[name].value for each in found], ddof=1),
            np.array([toy_error(each[name]) for each in found]),
        )
        for name in found[0]
    }
