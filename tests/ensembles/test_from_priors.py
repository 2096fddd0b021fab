"""Toys whose nuisance parameters are drawn from their priors."""

import json

import habit_cards
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import topstat
from topstat.analysis.model_ensemble import ModelTest, Truth
from topstat.cli.main import app
from topstat.ensembles.shifts import Systematic

TOYS = 8000
EVERY_PRIOR = """
normal lnN - 1.1 - - -
count gmN 2 - - 10 - -
gamma gmM - - - 0.3 -
flat lnU - - - - 1.5
held lnN 1.2 - - - -
sided rateParam * a 1
sided param 1 -0.05/+0.2
cut rateParam * d 1
cut param 1 0.2 [0.9,1.5]
free rateParam * c 1
"""


def drawn(model, source=None, toys=TOYS):
    """The true values by name, and the datasets."""
    supply = (source or topstat.FromPriors()).supply(model.widened())
    truths = supply.drawn.draw(toys, np.random.default_rng(1))
    named = dict(zip(model.parameters.names, truths.T, strict=True))
    return named, supply.draw(toys, np.random.default_rng(1))


@pytest.fixture
def every_prior(tmp_path):
    rates = {"x/sig": 50, "x/a": 100, "x/b": 20, "x/c": 30, "x/d": 40}
    return habit_cards.counting(tmp_path, rates, {"x": 240}, EVERY_PRIOR)


def two_halves(x):
    return np.where(x < 1, 0.4 * stats.norm.cdf(x, 1, 0.05), 1 - 1.6 * stats.norm.sf(x, 1, 0.2))


def test_each_parameter_follows_its_prior(every_prior):
    truths, _ = drawn(topstat.load(every_prior, freeze="held"))
    priors = {
        "normal": stats.norm().cdf,
        "count": stats.gamma(3).cdf,
        "gamma": stats.gamma(0.3**-2, scale=0.3**2).cdf,
        "flat": stats.uniform(-1, 2).cdf,
        "sided": two_halves,
        "cut": stats.truncnorm(-0.5, 2.5, 1, 0.2).cdf,
    }
    for name, cdf in priors.items():
        assert stats.kstest(truths[name], cdf).pvalue > 1e-4, name
    for name, value in {"r": 1, "free": 1, "held": 0}.items():
        assert (truths[name] == value).all()


def test_bounds_cut_a_gamma_and_a_two_sided_prior(every_prior):
    bounds = {"count": (2, 4), "sided": (0.97, 1.1)}
    truths, _ = drawn(topstat.load(every_prior, bounds=bounds))
    for name, cdf in {"count": stats.gamma(3).cdf, "sided": two_halves}.items():
        low, high = cdf(np.array(bounds[name]))
        assert stats.kstest((cdf(truths[name]) - low) / (high - low), "uniform").pvalue > 1e-4


def test_a_named_parameter_is_not_drawn(every_prior):
    truths, _ = drawn(topstat.load(every_prior), topstat.FromPriors({"normal": 1, "r": 2}), 10)
    assert (truths["normal"] == 1).all()
    assert (truths["r"] == 2).all()


def test_a_gmn_gives_negative_binomial_counts_and_keeps_its_datum(tmp_path):
    card = habit_cards.counting(tmp_path, {"x/sig": 5, "x/b": 12}, {"x": 17}, "n gmN 4 - 3")
    _, data = drawn(topstat.load(card), topstat.FromPriors({"r": 0}))
    mean, variance, kurtosis = stats.nbinom(5, 1 / (1 + 3)).stats("mvk")
    assert data[:, 0].mean() == pytest.approx(mean, abs=4 * (variance / TOYS) ** 0.5)
    assert data[:, 0].var() == pytest.approx(variance, rel=4 * ((2 + kurtosis) / TOYS) ** 0.5)
    assert (data[:, 1] == 4).all()


def test_a_blocks_rates_are_those_of_each_point(tmp_path):
    model = topstat.load(habit_cards.shapes(tmp_path))
    points = np.transpose(list(drawn(model, toys=5)[0].values()))
    one_by_one = [model.expected(point)[: model.bins] for point in points]
    np.testing.assert_allclose(model.rates_at(points), one_by_one, rtol=1e-12)


@pytest.fixture
def gaussian(tmp_path):
    """10,000 ± 200 background events, which a second bin measures to ±100."""
    rates = {"x/sig": 2000, "x/b": 10_000, "y/b": 10_000}
    return habit_cards.counting(tmp_path, rates, {"x": 12_000, "y": 10_000}, "b trG - 0.02 0.02")


def test_variance_coverage_and_pulls_are_the_closed_form(gaussian):
    model = topstat.load(gaussian)
    result = topstat.ensemble(model, topstat.FromPriors(), toys=TOYS, keep_data=True, workers=1)
    (point,), data = result.summary.points, np.array(result.toys["data"].to_pylist())
    assert data[:, 0].var() == pytest.approx(12_000 + 200**2, rel=4 * (2 / TOYS) ** 0.5)
    assert not data[:, 2].any()
    width = (12_000 + 1 / (100**-2 + 200**-2)) ** 0.5 / 2000
    # Against the common truth of 0, the nuisance's pulls would be twice as wide.
    pulls = point.nuisances["b"]
    wanted = [(point.width, width), (point.coverage, 0.6827), (pulls.pull_width, 1)]
    for found, value in [*wanted, (pulls.pull_mean, 0), (point.coverage_95, 0.95)]:
        assert found.value == pytest.approx(value, abs=4 * found.error)
    assert "from their priors" in str(result)


def test_a_toy_depends_only_on_the_seed(gaussian, tmp_path):
    model, source = topstat.load(gaussian), topstat.FromPriors()
    topstat.ensemble(model, source, toys=30, out=tmp_path / "run")
    extended = topstat.ensemble(model, source, toys=70, out=tmp_path / "run")
    assert extended.toys.equals(topstat.ensemble(model, source, toys=100).toys.slice(0, 70))
    assert extended.replay(50).values["r"] == pytest.approx(extended.row(50, 0)["value"], abs=2e-3)


def test_the_command_names_the_kind_and_shards_give_the_same_run(gaussian, tmp_path):
    def run(*words):
        done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return " ".join(done.stdout.split())

    command = "ensemble", gaussian, "--from-priors", "--at-fit", "--toys", 9000, "--out"
    assert "from their priors" in run(*command, tmp_path / "whole")
    for shard in (1, 2):
        run(*command, tmp_path / f"part{shard}", "--shard", f"{shard}/2")
    run("merge", tmp_path / "part1", tmp_path / "part2", "--out", tmp_path / "merged")
    whole, merged = (topstat.Ensemble.load(tmp_path / name) for name in ("whole", "merged"))
    assert whole.toys.equals(merged.toys)
    assert whole.column("truth:b").std() > 0.9
    assert "priors" in json.loads((tmp_path / "merged/summary.json").read_text())["source"]
    assert "from their priors" in (tmp_path / "merged/report.html").read_text()
    run("replay", tmp_path / "merged", 8500)


def test_records_without_the_new_options_are_unchanged(gaussian):
    settings = ModelTest.from_dict({"model": {"path": str(gaussian)}, "toys": 1, "seed": 0})
    assert not {"from_priors", "mask", "freeze"} & {
        *settings.settings()["truth"],
        *settings.settings()["model"],
    }


def test_it_is_never_mixed_with_redrawn_centres(gaussian):
    model, source = topstat.load(gaussian), topstat.FromPriors()
    with pytest.raises(topstat.InputError, match="ensemble of their own"):
        topstat.ensemble(model, [source, topstat.OwnModel({"r": 2})])
    with pytest.raises(topstat.InputError, match="already vary"):
        topstat.ensemble(model, source, systematics=[Systematic("b", topstat.OwnModel({"b": 1}))])
    with pytest.raises(topstat.InputError, match="takes no --source"):
        Truth(source=str(gaussian), from_priors=True).sources(model)
    with pytest.raises(topstat.InputError, match="nearly all of its prior"):
        source.supply(topstat.load(gaussian, bounds={"b": (9, 10)}))
