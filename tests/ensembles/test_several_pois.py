"""Ensembles with several parameters of interest."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from analytic import ScaledPeaks, signal_events
from two_strengths import POIS, YIELDS, binned, full_spec, plain_spec, unbinned, write

import topstat
from topstat import Events, InputError, Mixture, OtherModel, OwnModel, Systematic
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.rows import POI_COLUMNS
from topstat.ensembles.verdict import sigmas_among

RUN = ("ensemble", "model.json", "--poi", "mu", "--poi", "nu", "--seed", 2, "--shift", "rate")
GRID = ("--scan", "mu=1,2", "--scan", "nu=1,1.5")


def within(estimate, truth, errors=4):
    return abs(estimate.value - truth) < errors * estimate.error


def test_each_poi_has_its_closed_form():
    truth = {"mu": 1.5, "nu": 2.0}
    result = topstat.ensemble(binned(plain_spec()), OwnModel(truth), toys=4000)
    widths = {"mu": (850 + 400) ** 0.5 / 300, "nu": 400**0.5 / 200}
    assert result.summary.verdict == "pass"
    for name, width in widths.items():
        (point,) = result.summary.of_poi(name).points
        assert point.truth == truth[name]
        assert within(point.median, truth[name])
        assert within(point.width, width)
        assert within(point.pull_width, 1)
        assert within(point.coverage, 0.6827)
        assert result.column("pull", poi=name).mean() == pytest.approx(point.pull_mean.value)
        assert result.fitted_values(poi=name).std() == pytest.approx(width, rel=0.05)
    with pytest.raises(InputError, match="parameter of interest"):
        result.summary.of_poi("rate")


def test_unbinned_yields_have_unit_pulls():
    summary = topstat.ensemble(unbinned(), toys=1000).summary
    for name, truth in zip(YIELDS, (150, 250), strict=True):
        (point,) = summary.of_poi(name).points
        assert point.truth == truth
        assert within(point.pull_mean, 0)
        assert within(point.pull_width, 1)
        assert within(point.coverage, 0.6827)
    assert list(summary.points[0].nuisances) == ["mass"]


def test_the_order_of_the_pois_changes_no_row():
    one, other = (
        topstat.ensemble(binned(full_spec(), pois), toys=300) for pois in (POIS, POIS[::-1])
    )
    for name in POIS:
        for kind in POI_COLUMNS:
            found = [each.column(kind, poi=name).astype(float) for each in (one, other)]
            np.testing.assert_allclose(*found, atol=0.005, err_msg=kind)


def test_a_bias_of_the_second_poi_alone_fails_the_verdict():
    # Both bins have 10 events too many, which nu takes up: two thirds of its error.
    source = ExpectedCounts({"region": np.array([510.0, 210.0])})
    result = topstat.ensemble(binned(plain_spec()), source, toys=4000)
    summary = result.summary
    assert [summary.of_poi(name).verdict for name in POIS] == ["pass", "fail"]
    assert summary.verdict == "fail"
    assert "Checks of nu: fail" in str(result)
    assert str(result).count("Verdict") == 1


def test_the_verdict_allows_for_the_checks_of_every_poi():
    """With tolerances that nothing meets, only chance among the checks keeps one from failing."""
    options = {"toys": 300, "tolerances": {"bias": 1e-9, "coverage": 1e-9, "coverage_95": 1e-9}}
    source, between = ExpectedCounts({"region": np.array([502.6, 202.6])}), 0
    for seed in range(40):
        summary = topstat.ensemble(binned(plain_spec()), source, seed=seed, **options).summary
        bias = summary.of_poi("nu").checks[0]
        assert (bias.outcome == "fail") == (abs(bias.deviation) >= sigmas_among(8))
        between += sigmas_among(3) < abs(bias.deviation) < sigmas_among(8)
    assert between


@pytest.mark.parametrize("asimov", [False, True])
def test_lines_and_shifts_for_each(asimov):
    model = binned(plain_spec())
    sources = [OwnModel({"mu": mu, "nu": nu}) for mu in (1, 2) for nu in (0.5, 1, 2)]
    # 30 more events in the first bin raise mu by 0.1, and 10 more in both raise nu by 0.05.
    up, nominal = (
        ExpectedCounts({"region": np.array(n)}) for n in ([840.0, 210.0], [800.0, 200.0])
    )
    more = Systematic("more", up, nominal=nominal)
    options = {"systematics": [more], "reference": {"mu": 2}, "asimov": asimov}
    result = topstat.ensemble(model, sources, toys=1000, **options)
    for name, shift, truth in (("mu", 0.1, 2), ("nu", 0.05, 1)):
        part = result.summary.of_poi(name)
        assert part.points[result.reference_point].truth == truth
        found = part.systematics["more"]
        assert found.value == pytest.approx(shift, abs=4 * found.error + 1e-4)
        assert asimov or within(part.calibration.slope, 1)
    replayed = result.replay(5)
    assert replayed.values["nu"] == pytest.approx(
        result.row(5, result.reference_point)["value:nu"], 1e-2
    )


def test_pools_give_truths_and_pool_errors_for_each():
    rng, size, events = np.random.default_rng(1), 3000, 60
    grid = [(mass, scale) for mass in (165.0, 185.0) for scale in (0.97, 1.03)]
    tables = [
        signal_events(rng, size, m, s).with_columns(
            {"mass": np.full(size, m), "scale": np.full(size, s)}
        )
        for m, s in grid
    ]
    model = Mixture(ScaledPeaks(), events=events)
    model = model.with_parameters(model.parameters.with_poi(["mass", "scale"]))
    summary = topstat.ensemble(model, Events.concatenate(tables), toys=300).summary
    for place, name in enumerate(("mass", "scale")):
        part = summary.of_poi(name)
        assert [point.truth for point in part.points] == [each[place] for each in grid]
        assert within(part.calibration.slope, 1)
        for point in part.points:
            expected = point.median_error.value * (events / size) ** 0.5
            assert point.median.pool_error == pytest.approx(expected, rel=0.1)


def test_another_model_needs_a_truth_for_each():
    spec = plain_spec()
    spec["channels"][0]["samples"][1]["modifiers"] = []
    model, generator = binned(plain_spec()), binned(spec, "mu")
    with pytest.raises(InputError, match="the source has no nu"):
        topstat.ensemble(model, generator, toys=10)
    summary = topstat.ensemble(model, OtherModel(generator, {"mu": 2, "nu": 1}), toys=10).summary
    assert [summary.of_poi(name).points[0].truth for name in POIS] == [2, 1]


def test_a_fixed_second_poi_is_refused():
    model = binned(plain_spec())
    with pytest.raises(InputError, match="nu, is fixed"):
        topstat.ensemble(model.with_parameters(model.parameters.with_fixed({"nu": 1})), toys=10)


def test_a_folder_is_not_resumed_with_other_pois(tmp_path):
    topstat.ensemble(binned(plain_spec(), "mu"), toys=20, out=tmp_path / "run")
    with pytest.raises(InputError, match="parameters of interest"):
        topstat.ensemble(binned(plain_spec()), toys=40, out=tmp_path / "run")


def test_shards_resuming_merge_and_replay(topstat_command, tmp_path, monkeypatch):
    monkeypatch.setattr("topstat.ensembles.toys._MOST_IN_A_BLOCK", 64)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    monkeypatch.setattr("matplotlib.figure.Figure.tight_layout", lambda _, **__: None)
    write(tmp_path / "model.json", full_spec())
    whole = topstat_command(*RUN, *GRID, "--toys", 300, "--out", "whole", "--verbose")
    assert whole.status == 0
    assert all(f"{title} of nu" in whole.out for title in ("Ensemble", "Linearity", "shifts"))
    for toys in (100, 300):
        topstat_command(*RUN, *GRID, "--toys", toys, "--out", "resumed")
    for shard in ("1/2", "2/2"):
        topstat_command(*RUN, *GRID, "--toys", 300, "--out", shard[0], "--shard", shard)
    assert topstat_command("merge", "1", "2", "--out", "merged").status == 0
    rows, summary = pyarrow.parquet.read_table("whole/toys"), Path("whole/summary.json").read_text()
    for other in ("resumed", "merged"):
        assert Path(other, "summary.json").read_text() == summary
        found = pyarrow.parquet.read_table(f"{other}/toys")
        for name in rows.schema.names:
            np.testing.assert_array_equal(found[name].to_numpy(), rows[name].to_numpy(), name)
    assert rows["truth:nu"].to_pylist()[::300] == [1, 1.5, 1, 1.5]
    assert topstat.Ensemble.load("merged").summary.to_dict() == json.loads(summary)
    assert {"pulls-1.png", "pulls-2.png", "linearity-2.png"} <= {
        each.name for each in Path("merged/plots").iterdir()
    }
    assert "nu: Verdict" in Path("merged/report.html").read_text()
    replay = topstat.replay("merged", 200, point=3)
    for name, column in (("mu", "value"), ("nu", "value:nu")):
        assert replay.minuit.values[name] == pytest.approx(replay.row[column], abs=0.01)
