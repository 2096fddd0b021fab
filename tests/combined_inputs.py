"""Small analyses to combine, and stock pyhf's fit of a file."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pyhf
from iminuit import Minuit
from scipy.stats import norm
from workspace_examples import LUMI, histosys, modifier, normfactor, normsys, sample, workspace_spec

import topstat
from topstat.formats.pyhf.names import unstretched
from topstat.model.binned.binning import ChannelBinning

EDGES = np.linspace(120, 225, 22)
BINS = ChannelBinning({"m": EDGES})


def channel(seed, *extra, lopsided=1.0):
    """Observed counts and two samples, with a systematic of every kind."""
    rng = np.random.default_rng(seed)
    signal, other = rng.uniform(200, 600, (2, 4))
    tilt, lumi = np.linspace(-0.05, 0.08, 4), modifier("lumi", "lumi")
    jes = histosys("jes", signal * (1 - lopsided * tilt), signal * (1 + tilt))
    errors = modifier("staterror", f"staterror_{seed}", (0.03 * other).tolist())
    rate = normsys("rate", 1.1**-lopsided, 1.1)
    return (
        rng.poisson(1.1 * signal + other).tolist(),
        sample("top", signal, normfactor(), lumi, jes, *extra),
        sample("other", other, normfactor("k"), lumi, rate, errors),
    )


def cross_section(channels, poi="mu", settings=(LUMI,)):
    return topstat.Workspace(workspace_spec(channels, poi=poi, settings=settings))


def counting(name, seen, expected, **rates):
    """A signal alone, with log-normal rates."""
    modifiers = [normsys(each, 1 / size, size) for each, size in rates.items()]
    top = sample("top", [expected], normfactor(), *modifiers)
    return cross_section({name: ([seen], top)}, settings=())


def peak(mass, width, events):
    values = events * np.diff(norm.cdf(EDGES, mass, width))
    return topstat.Histogram(BINS, values, values * 1e-4)


@cache
def mass_model(channels, reference=172.5, factor="ttbar_norm", truth=173.4, unit=1.0):
    """Peaks of a width that depends on the channel, with a shared jet scale."""
    widths = {"ee": 12.0, "mm": 15.0}

    def signal(mass):
        return {each: peak(mass, widths[each], 4000) for each in channels}

    flat = {each: peak(150, 60, 1500) for each in channels}
    nodes = {unit * mass: signal(mass) for mass in (167.5, 170, 172.5, 175, 177.5)}
    morph = topstat.Morph("mass", unit * reference, nodes)
    samples = {
        "ttbar": topstat.Sample(morph, factor, statistics=False),
        "other": topstat.Sample(flat, statistics=False),
    }
    data = {}
    for each in channels:
        mean = signal(truth)[each].values + flat[each].values
        counts = 1.0 * np.random.default_rng(ord(each[0])).poisson(mean)
        data[each] = topstat.Histogram(BINS, counts, counts)
    up, down = ({"ttbar": signal(reference + side)} for side in (0.3, -0.3))
    rate = topstat.Uncertainty("rate", {"other": 1.1}, {"other": 1 / 1.1})
    return topstat.build_model(
        samples, data, [topstat.Uncertainty("jes", up, down), rate], poi="mass"
    )


def result(model, name=None):
    """A POI's value, and half its interval."""
    found = topstat.fit(model)
    assert found.valid
    name = name or found.poi
    return found[name].value, np.ptp(found.intervals[name]) / 2


def stock_fit(path):
    """The POI's value and MINOS error by stock pyhf, in physical units; and all the names."""
    workspace = pyhf.Workspace(json.loads(Path(path).read_text()))
    model = workspace.model()
    config, data = model.config, workspace.data(model)
    minuit = Minuit(lambda x: -2 * model.logpdf(x, data)[0], config.suggested_init())
    minuit.limits, minuit.fixed = config.suggested_bounds(), config.suggested_fixed()
    _, origin, unit = unstretched(config.poi_name) or ("", 0, 1)
    minuit.errors = 0.01
    minuit.errors[config.poi_index] = 0.1 / unit
    minuit.tol = 1e-3
    ends = minuit.migrad().minos(config.poi_index).merrors[0]
    value = origin + unit * minuit.values[config.poi_index]
    return value, unit * (ends.upper - ends.lower) / 2, config.par_names


def assert_same(found, wanted, sigmas=0.005):
    """Two values with their errors. The default is the fits' own tolerance."""
    assert np.abs(np.subtract(found[:2], wanted[:2])).max() < sigmas * wanted[1], (found, wanted)
