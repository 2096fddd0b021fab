"""Joint coverage, lines among other POIs, and ensembles with dozens of POIs."""

import json
from functools import cache

import numpy as np
import pytest
import three_strengths as three
from generated_unfolding import normalised, unfolding
from pyarrow import parquet
from same_event_models import correlated
from two_strengths import binned, plain_spec

import topstat
from topstat import Parameter, Systematic
from topstat.ensembles.counts import ExpectedCounts
from topstat.fitting.batch import fit_batch
from topstat.report.folder import save_with_report
from topstat.report.screen import screen_text


def within(estimate, truth, errors=4):
    return abs(estimate.value - truth) < errors * estimate.error


@cache
def spectrum(events=2e4):
    return unfolding(truth_bins=6, bins=12, channels=2, nuisances=8, events=events)


def expected_counts(model, truth, **options):
    expected = model.expected(truth)
    return ExpectedCounts({c: expected[at] for c, at in model.channels.items()}, truth, **options)


def test_the_joint_statistic_is_that_of_the_plain_likelihood():
    model = three.build(
        ["ratio", "share"], formulas={n: three.FORMULAS[n] for n in ("ratio", "share")}
    )
    result = topstat.ensemble(model, toys=4, keep_data=True)
    held = [lambda x: x[0] - x[1], lambda x: 3 * x[2] - sum(x[:3])]
    for row in result.toys.to_pylist():

        def cost(x, data=row["data"]):
            return three.chi2(x, np.array(data[:-1]), data[-1])

        least = three.minimum(cost)[1]
        assert row["joint_statistic"] == pytest.approx(
            three.minimum(cost, *held)[1] - least, abs=1e-3
        )
        assert row["statistic"] == pytest.approx(three.minimum(cost, held[0])[1] - least, abs=0.01)


@pytest.mark.parametrize(
    ("pois", "freedom"),
    [
        (["a", "b", "ratio"], 2),
        (["ratio", "a", "sum"], 3),
        (["x", "y", "z"], 2),
        (["a", "twice"], 0),
    ],
)
def test_only_independent_pois_count(pois, freedom):
    shares = {name: f"{own} / sum" for name, own in zip("xyz", "abc", strict=True)}
    model = three.build().with_derived(three.FORMULAS | shares | {"twice": "2 * a"})
    model = model.with_parameters(model.parameters.with_poi(pois))
    points = topstat.ensemble(model, toys=1500, workers=1).summary.joint.points
    assert [point.degrees_of_freedom for point in points] == [freedom] * bool(freedom)
    assert all(within(p.coverage, 0.6827) and within(p.coverage_95, 0.95) for p in points)


def test_the_correlations_have_their_closed_form():
    found = topstat.ensemble(binned(plain_spec()), toys=4000).summary.joint.correlations
    correlation = -((200 / 700) ** 0.5)
    assert found[0][1] == pytest.approx(correlation, abs=4 * (1 - correlation**2) / 4000**0.5)


def test_channels_that_share_events_cover_jointly():
    model = correlated(difference=True)
    model = model.with_parameters(model.parameters.with_poi(["m", "j"]))
    (point,) = topstat.ensemble(model, toys=1000, workers=1).summary.joint.points
    assert within(point.coverage, 0.6827)
    assert within(point.coverage_95, 0.95)


def test_a_bias_that_no_poi_shows_alone_fails_jointly():
    """The POIs are anticorrelated, so the joint region is narrow along their sum."""
    bins = {"first": ([100, 100], "mu"), "second": ([104, 96], "nu")}
    samples = {
        name: topstat.Sample(three.histogram(1e3 * np.array(counts)), poi, statistics=False)
        for name, (counts, poi) in bins.items()
    }
    model = topstat.build_model(samples, poi=["mu", "nu"])
    source = ExpectedCounts({"all": 1.002 * model.expected({})})
    summary = topstat.ensemble(model, source, toys=4000).summary
    assert [summary.of_poi(name).verdict for name in summary.pois] == ["pass", "pass"]
    assert summary.verdict == "fail"
    assert "Joint checks: fail" in str(summary)


def test_a_finite_pool_does_not_fail_a_right_model():
    """Pools of five times the data lower the joint coverage of six POIs by about a tenth."""
    model, rng, found, failures = spectrum(), np.random.default_rng(3), [], 0
    model = model.with_parameters(model.parameters.with_fixed({"alpha_*": 0, "staterror_*": 1}))
    counts = model.expected({})[: model.bins]
    spread = np.diag(np.sqrt(counts / 5))
    for seed in range(40):
        pool = rng.normal(counts, np.diag(spread))
        parts = ({c: each[..., at] for c, at in model.channels.items()} for each in (pool, spread))
        source = ExpectedCounts(next(parts), spread=next(parts))
        summary = topstat.ensemble(model, source, toys=500, seed=seed, workers=1).summary
        found.append(summary.joint.points[0])
        failures += summary.verdict == "fail"
    covered = np.array([point.coverage.value for point in found])
    assert covered.mean() == pytest.approx(found[0].expected[0], abs=4 * covered.std() / 40**0.5)
    assert covered.mean() < 0.62
    assert covered.std() == pytest.approx(found[0].coverage.error, rel=0.5)
    assert failures <= 4


@pytest.mark.parametrize("events", [2e4, 300])
def test_the_quick_statistics_are_those_of_full_fits(events):
    """With few events, strengths end on their bound and the profiles are far from parabolas."""
    model = normalised(spectrum(events))
    parameters, toys = model.parameters, model.generate({}, 60, np.random.default_rng(1))
    truths = parameters.start[parameters.poi_indices]
    quick = fit_batch(model, toys, errors="hessian", test=truths)
    full = np.column_stack(
        [
            fit_batch(model, toys, errors="hessian", only=poi, test=truth).statistic
            for poi, truth in zip(parameters.pois, truths, strict=True)
        ]
    )
    assert quick.valid.all()
    assert quick.at_bound.any() == (events < 1000)
    misses = np.abs(quick.by_poi.statistic - full)
    assert misses[(full > 0.5) & (full < 5)].max() < 0.01
    assert misses.max() < 0.05


@pytest.mark.parametrize("asimov", [False, True])
def test_a_slope_is_taken_at_fixed_values_of_the_others(asimov):
    """A penalty on a − b pulls each towards the other, by an amount that the Hessian gives."""
    samples = {
        name: topstat.Sample(three.histogram(counts), name, statistics=False)
        for name, counts in (("a", np.array([1e4, 0])), ("b", np.array([0, 1e4])))
    }
    given = {
        "formulas": {"gap": "a - b"},
        "parameters": {"gap": Parameter(error=0.01, penalty=True)},
    }
    model = topstat.build_model(samples, poi=["a", "b"], **given)
    truths = [{}, {"a": 1.01}, {"a": 1.02}, {"b": 1.02}, {"b": 1.01}]
    spread = {"all": np.eye(2)}
    sources = [expected_counts(model, truth, spread=spread) for truth in truths]
    summary = topstat.ensemble(model, sources, toys=2000, asimov=asimov).summary
    for poi, other in ("ab", "ba"):
        line = summary.of_poi(poi).calibration
        for found, truth in ((line.slope, 2 / 3), (line.cross_slopes[other], 1 / 3)):
            assert found.value == pytest.approx(truth, abs=4 * found.error + 0.005)
        assert line.degrees_of_freedom == 2


def test_dozens_of_pois_share_one_table_and_one_plot(tmp_path):
    model = normalised(spectrum())
    strengths, tilt = model.parameters.pois[:6], np.array([-2, -1, 1e-3, 1, 2, 3]) / 10
    truths = [dict(zip(strengths, 1 + size * tilt, strict=True)) for size in (-1, 0, 1)]
    sources = [expected_counts(model, truth) for truth in truths]
    more = ExpectedCounts({name: 1.02 * each for name, each in sources[1].counts.items()})
    result = topstat.ensemble(model, sources, toys=500, systematics=[Systematic("more", more)])
    summary = result.summary
    assert summary.verdict != "fail"
    assert summary.reference_point == 1
    # The reweighting all but leaves this bin as it is.
    assert summary.of_poi("mu_2").calibration is None
    assert all(within(summary.of_poi(poi).calibration.slope, 1) for poi in ("mu_0", "share_5"))
    shifts = [summary.of_poi(poi).systematics["more"].value for poi in ("mu_2", "share_2")]
    assert shifts == pytest.approx([0.02, 0], abs=0.004)
    assert len(summary.tables()) <= 5
    assert screen_text(result, 160).count("\nshare_3 ") == 1
    save_with_report(result, tmp_path)
    assert len([*tmp_path.glob("plots/*.png")]) == 3
    assert topstat.Ensemble.load(tmp_path).summary.to_dict() == summary.to_dict()


def test_toys_that_were_stored_without_the_joint_statistic_open_and_resume(tmp_path):
    model = binned(plain_spec())
    topstat.ensemble(model, toys=100, out=tmp_path)
    for piece in tmp_path.glob("toys/*.parquet"):
        parquet.write_table(parquet.read_table(piece).drop_columns("joint_statistic"), piece)
    content = json.loads((path := tmp_path / "summary.json").read_text())
    path.write_text(json.dumps({key: each for key, each in content.items() if key != "joint"}))
    assert "Joint" not in str(topstat.Ensemble.load(tmp_path))
    resumed, whole = (
        topstat.ensemble(model, toys=300, out=tmp_path),
        topstat.ensemble(model, toys=300),
    )
    assert resumed.summary.points == whole.summary.points
    assert resumed.summary.joint.points[0].toys == 200
    assert len(resumed.toys) == 300
