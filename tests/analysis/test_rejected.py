"""A method that takes rejected events, and whose density is only a ratio."""

import sys

import numpy as np
import pytest
from flat_analysis import TEXT, WIDTH, write_analysis
from plugins import install
from scipy import stats

import topstat
from topstat.analysis.config.schema import Analysis
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.train_and_test import Samples
from topstat.methods.base import Method, Needs
from topstat.methods.densities import mixture_of
from topstat.methods.exhibits import density_sections
from topstat.methods.ratios import Ratio

LOW, HIGH = 78, 130
NARROW = TEXT.replace("[40, 130]", f"[{LOW}, {HIGH}]").replace("[systematics.tilt]", "@").split("@")
NARROW = NARROW[0] + '[data]\nfiles = "data.csv"\n'


class ExactRatio(topstat.Density):
    axes = (topstat.Axis("mw", 74.0, 86.0, 13, 80.0),)
    ranges = {}

    def log_density(self, events):
        return stats.norm.logpdf(events["x"][:, None], self.axes[0].nodes, WIDTH) + np.log(110)

    def to_dict(self):
        return {}

    @classmethod
    def from_dict(cls, content):
        return cls()


class Exact(Method):
    @property
    def needs(self):
        return Needs(rejected=True)

    def train(self, training, *, workers, label):
        (part,), ratio = training.subsamples, ExactRatio()
        pair = [
            Ratio.learn(ratio, events, ratio.log_density(events), signal=events is part.signal)
            for events in (part.signal, part.background)
        ]
        return mixture_of(training, [pair])

    def sections(self, model, test):
        return density_sections(model, test)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_analysis(tmp_path_factory.mktemp("rejected"), NARROW)


def samples_for(inputs, needs):
    return Samples(Preparer(Analysis.from_file(inputs), Inputs(inputs.parent, "mw"), needs=needs))


def test_yields_and_acceptance_follow_the_known_efficiencies(inputs):
    needs = Needs(rejected=True)
    (part,) = samples_for(inputs, needs).simulation(test=False, needs=needs).subsamples
    masses = np.array([74.0, 80.0, 86.0])
    efficiency = stats.norm.sf(LOW, masses, WIDTH)
    signal, background = 70 / efficiency[1], 30 * 110 / (HIGH - LOW)
    fraction = background / (signal + background)
    # Each efficiency rests on 8,000 events, and is known to 1 or 2%.
    assert part.events == pytest.approx(signal + background, rel=0.02)
    error = 0.05 * fraction * (1 - fraction) / (0.3 * 0.7)
    assert part.background_fraction == pytest.approx((fraction, error), rel=0.03)
    assert part.acceptance(masses) == pytest.approx(1 / efficiency, rel=0.05)


class Recorder(topstat.Mixture):
    def gather(self, encoded, draws, auxiliary):
        return [
            encoded.events["x"][draws.rows[first:last]]
            for first, last in zip(draws.offsets, draws.offsets[1:], strict=False)
        ]


@pytest.mark.parametrize("counts", ["binomial", "fixed", "poisson"])
def test_rejected_events_leave_the_other_draws_unchanged(inputs, counts, monkeypatch):
    monkeypatch.setattr("topstat.ensembles.pool.pool_influence", lambda *_, **__: None)
    toys = []
    for rejected in (False, True):
        pool = samples_for(inputs, Needs(rejected=rejected)).pool(80)
        model = Recorder(ExactRatio(), priors={"mw": (80, 1)} if rejected else None)
        model.takes_rejected = rejected
        supply = topstat.Pool(pool.components, pool.truth, counts).supply(model)
        toys.append(supply.draw(2000, np.random.default_rng(3)))
    for narrow, wide in zip(*toys, strict=True):
        assert np.array_equal(np.sort(narrow), np.sort(wide[(wide >= LOW) & (wide <= HIGH)]))
    extra = np.array([len(wide) - len(narrow) for narrow, wide in zip(*toys, strict=True)])
    mean = sum(part.expected for part in pool.components if part.rejected)
    variance = {"binomial": mean + mean**2 / 100, "fixed": 0, "poisson": mean}[counts]
    assert extra.mean() == pytest.approx(mean, abs=1)
    assert extra.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / 2000))


def test_an_exact_ratio_closes_and_exports(inputs, tmp_path, monkeypatch):
    own = {"methods": {"exact": "exact:Exact"}, "densities": {"ExactRatio": "exact:ExactRatio"}}
    install(monkeypatch, tmp_path, **own)
    monkeypatch.setitem(sys.modules, "exact", sys.modules[__name__])
    result = topstat.run(inputs, methods=["surface", "exact"], toys=2000, unblind=True)
    narrow, wide = (each.ensemble.summary for each in result.methods.values())
    line = wide.calibration
    assert abs(line.slope.value - 1) < 3 * line.slope.error < 0.1
    assert abs(line.offset.value) < 3 * line.offset.error
    assert abs(wide.closure.pull_width.value - 1) < 0.06
    assert wide.expected_error.value < 0.8 * narrow.expected_error.value

    data = topstat.read(result.folder / "data.parquet")
    assert (data["x"] < LOW).any()
    for name, method in result.methods.items():
        saved = topstat.load(result.folder / name / "model.json")
        found = topstat.fit(saved, saved.observed(data))["mw"]
        assert found.value == pytest.approx(method.measurement.fit["mw"].value, abs=1e-3)
    workspace = topstat.Workspace.load(result.folder / "exact" / "workspace.json")
    binned = topstat.fit(workspace.model())["mw"]
    # The workspace rests on learned densities of the summaries, which here lie on a thin curve.
    # Over seeds it is 0.31 ± 0.13 errors lower on these data, and its error 0.92 ± 0.04 times.
    assert abs(binned.value - found.value) < 0.9 * found.error
    assert binned.error == pytest.approx(found.error, rel=0.25)
    with pytest.raises(topstat.InputError, match="cannot simulate its background"):
        topstat.pools(saved, data.with_columns({"mw": np.full(len(data), 80.0)}))
