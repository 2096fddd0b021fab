"""A workspace in the influence, against the exact expectation of a peak over a background."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import topstat
from topstat.analysis.build.learned_bins import LearnedBins
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.base import Draws

RANGES = {"x": (60.0, 300.0), "w": (20.0, 140.0)}
MASSES, SIZE, EVENTS, FRACTION = [160.0, 167.5, 175, 182.5, 190], 20_000, 1000, 0.3


def signal_density(events, mass, scale=1.0):
    along = stats.norm(scale * mass, scale * 13).pdf(events["x"][:, None])
    return along * stats.norm(scale * 80, scale * 8).pdf(events["w"])[:, None]


class Peak(topstat.Density):
    axes, ranges = (topstat.Axis("mass", 160, 190, 13, 175),), RANGES

    def log_density(self, events):
        return np.log(signal_density(events, self.axes[0].nodes))


class Broad(topstat.Density):
    axes, ranges = (), RANGES

    def log_density(self, events):
        return stats.norm(170, 30).logpdf(events["x"]) + stats.norm(78, 16).logpdf(events["w"])


def pools(model, seed, scale=1.0):
    rng, mass = np.random.default_rng(seed), np.repeat(MASSES, SIZE)
    x, w = scale * rng.normal(mass, 13), scale * rng.normal(80, 8, len(mass))
    others = {"x": rng.normal(170, 30, SIZE), "w": rng.normal(78, 16, SIZE)}
    return topstat.pools(model, {"mass": mass, "x": x, "w": w}, others)


@pytest.fixture(scope="module")
def both():
    plain = topstat.Mixture(Peak(), Broad(), background_fraction=(FRACTION, 0.03), events=EVENTS)
    sides = zip(*(pools(plain, 1, scale)[1:4] for scale in (1.02, 0.98)), strict=True)
    model = topstat.with_systematics(
        plain, pools(plain, 1), [topstat.Systematic("scale", *each) for each in sides]
    )
    return model, LearnedBins(model, pools(plain, 2), 1).workspace(None)


@pytest.mark.parametrize(("mass", "scale"), [(175, 1), (183, 1.03), (167, 0.97), (183, 0.97)])
def test_it_follows_the_fit_far_from_the_reference(both, mass, scale):
    (model, workspace), axes = both, (np.linspace(*limits, 160) for limits in RANGES.values())
    grid = topstat.Events(dict(zip(RANGES, map(np.ravel, np.meshgrid(*axes)), strict=True)))
    signal, others = signal_density(grid, mass, scale)[:, 0], np.exp(Broad().log_density(grid))
    rates = EVENTS * ((1 - FRACTION) * signal / signal.sum() + FRACTION * others / others.sum())
    (binning,) = workspace.binning.channels.values()
    counts = np.bincount(binning.bin_of(model.with_summaries(grid)), rates, binning.bins)
    source = workspace.specification()
    channels = [replace(source.channels[0], observed=counts)]
    binned = HistogramModel(replace(source, channels=channels))
    found = topstat.fit(binned)["mass"]
    # Both priors stay at nominal, as they would for data.
    centres = model.auxiliary(model.parameters.start, 1, None)
    whole = Draws.whole(len(rates), rates)
    wanted = topstat.fit(model, model.gather(model.encode(grid), whole, centres))["mass"]
    # The templates are as noisy as a fit to one of their samples.
    assert found.value == pytest.approx(wanted.value, abs=3 * np.sqrt(EVENTS / SIZE) * wanted.error)
    assert found.error == pytest.approx(wanted.error, rel=0.1)
