"""Two correlated Gaussian observables of the same events, whose errors are known by hand.

With `difference`, x has the mean m + j and y the mean j, so m is x̄ − ȳ: the correlation ρ
multiplies its variance by 1 − ρ. Otherwise both have the mean m, and the factor is 1 + ρ.
"""

import numpy as np
from scipy.stats import norm

import topstat
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.same_events import with_same_events
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.morphing import Basis, Morphing, grid_of
from topstat.model.binned.specification import Channel, Declaration, PerBin, Specification, Template

EVENTS, RHO = 4000, 0.8
EDGES = np.array([-np.inf, *np.linspace(-1.8, 1.8, 10), np.inf])
BINS = {name: ChannelBinning({name: EDGES}) for name in "xy"}


def draw(rng, size, m=0.0, *, difference=False, rho=RHO):
    x, other = rng.standard_normal((2, size))
    y = rho * x + (1 - rho**2) ** 0.5 * other
    return {"x": x + m, "y": y + (0 if difference else m)}


def filled(events, name):
    return np.histogram(events[name], EDGES)[0].astype(float)


def peak(mean):
    return EVENTS * np.diff(norm.cdf(EDGES, mean))


def _morphing(names):
    bases = [Basis.polynomial(name, 0.0, -0.5, 0.5, 4 if name == "m" else 2) for name in names]
    points = grid_of([np.linspace(-0.5, 0.5, 9)] * len(names))
    return Morphing.through(bases, points, np.array([peak(each.sum()) for each in points]))


MORPHINGS = {names: _morphing(names) for names in ("m", "j", "mj")}


def independent(*, difference=False, simulation=None, channels="xy"):
    """With exact templates, or those of a `simulation` and their staterrors."""
    made = []
    for name in channels:
        nominal, per_bin = peak(0), {}
        if simulation is not None:
            counts, weight = filled(simulation, name), EVENTS / len(simulation[name])
            nominal = weight * counts
            per_bin = {f"staterror_{name}": PerBin("staterror", weight * counts**0.5)}
        morphing = MORPHINGS[{"x": "mj", "y": "j"}[name] if difference else "m"]
        signal = Template("signal", nominal, ["n"], per_bin=per_bin, morphing=morphing)
        made.append(Channel(name, [signal], nominal, binning=BINS[name]))
    return Specification(made, pois=("m",), asimov="Asimov data")


def correlated(*, difference=False, simulation=None, rho=RHO):
    events = simulation or draw(np.random.default_rng(1), 200_000, rho=rho)
    source = independent(difference=difference, simulation=simulation)
    return HistogramModel(
        with_same_events(source, topstat.SameEvents(["x", "y"], {"signal": events}))
    )


def repeated(times, *, events=400.0, staterrors=True):
    """A signal over a background, in the same histogram one or more times."""
    rng = np.random.default_rng(2)
    samples = {"signal": {"x": rng.normal(0, 0.5, 3000)}, "other": {"x": rng.normal(0, 2, 3000)}}
    weights = {"signal": events / 30_000, "other": events / 3000}
    counts = {name: filled(each, "x") for name, each in samples.items()}
    observed = rng.poisson(sum(weights[name] * counts[name] for name in samples)).astype(float)
    channels = []
    for channel in "abc"[:times]:
        templates = [
            Template(
                name,
                weight * counts[name],
                ["mu" if name == "signal" else "level"],
                per_bin={f"staterror_{channel}": PerBin("staterror", weight * counts[name] ** 0.5)}
                if staterrors
                else {},
            )
            for name, weight in weights.items()
        ]
        channels.append(Channel(channel, templates, observed, binning=BINS["x"]))
    source = Specification(channels, {"mu": Declaration(1, (0, 20))}, pois=("mu",))
    same = topstat.SameEvents(list("abc"[:times]), samples) if times > 1 else None
    return HistogramModel(with_same_events(source, same))
