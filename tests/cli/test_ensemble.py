import json

import numpy as np
import pyarrow.parquet
import pyhf
import pytest
from workspace_examples import one_bin_file

import topstat


@pytest.fixture
def workspace(tmp_path):
    return one_bin_file(tmp_path / "counting.json")


def summary_of(folder):
    return topstat.Ensemble.load(folder).summary


def test_fit_prints_the_closed_form_as_json(topstat_command, workspace):
    outcome = topstat_command("fit", workspace, "--json")
    result = json.loads(outcome.out)
    assert (outcome.status, result["valid"], result["poi"]) == (0, True, "mu")
    mu = result["parameters"]["mu"]
    assert mu["value"] == pytest.approx(1.2, abs=1e-4)
    assert mu["error"] == pytest.approx(np.hypot(1080**0.5, 18) / 400, rel=0.003)
    assert mu["at_bound"] is False


def test_fit_takes_the_model_options(topstat_command, workspace):
    def mu(*options):
        return json.loads(topstat_command("fit", workspace, "--json", *options).out)["parameters"][
            "mu"
        ]

    assert mu("--asimov")["value"] == pytest.approx(1, abs=1e-4)
    assert mu("--fix", "bkg=1")["value"] == pytest.approx((1080 - 618) / 400, abs=1e-4)
    bounded = mu("--bounds", "mu=0,1.1")
    assert (bounded["value"], bounded["error"], bounded["at_bound"]) == (1.1, None, True)


def test_a_sound_model_passes(topstat_command, workspace):
    outcome = topstat_command("ensemble", workspace, "--toys", 10_000, "--out", "a", "--strict")
    assert outcome.status == 0
    assert "Verdict: pass" in outcome.out
    (point,) = summary_of("a").points
    assert abs(point.width.value - np.hypot(1000**0.5, 18) / 400) < 3 * point.width.error
    assert abs(point.nuisances["bkg"].pull_width.value - 1) < 0.03


def test_few_toys_are_inconclusive_and_say_how_many_are_needed(topstat_command, workspace):
    outcome = topstat_command("ensemble", workspace, "--toys", 60, "--strict")
    assert outcome.status == 1
    assert "Verdict: inconclusive" in outcome.out
    assert "toys a point are needed" in outcome.out


def test_toys_from_another_model_show_its_bias(topstat_command, workspace, tmp_path):
    other = one_bin_file(tmp_path / "other.json", background=640.0)
    assert topstat_command("ensemble", workspace, "--source", other, "--out", "a").status == 0
    summary = summary_of("a")
    assert summary.verdict == "fail"
    assert abs(summary.points[0].median.value - 1.1) < 3 * summary.points[0].median.error


def test_a_scan_gives_the_line_and_a_bound_is_no_failure(topstat_command, workspace):
    topstat_command("ensemble", workspace, "--scan", "mu=0,0.5,1", "--toys", 10_000, "--out", "a")
    summary = summary_of("a")
    assert summary.points[0].at_bound == pytest.approx(5000, abs=250)
    assert summary.points[0].coverage.value == pytest.approx(0.841, abs=0.015)
    assert summary.calibration.slope.value == pytest.approx(1, abs=0.01)
    assert summary.verdict == "pass"


def test_a_shift_is_given_held_and_profiled(topstat_command, workspace):
    topstat_command("ensemble", workspace, "--shift", "bkg", "--toys", 10_000, "--out", "a")
    summary = summary_of("a")
    assert list(summary.systematics) == ["bkg (held at nominal)", "bkg (profiled)"]
    # One bin cannot constrain the background, so profiling does not help.
    assert all(abs(s.value - 18 / 400) < 3 * s.error < 0.005 for s in summary.systematics.values())
    assert summary.systematic_total is None


def test_kept_data_give_the_same_fit_in_pyhf(topstat_command, workspace):
    topstat_command("ensemble", workspace, "--at-fit", "--keep-data", "--toys", 3, "--out", "a")
    model = pyhf.Workspace(json.loads(workspace.read_text())).model()
    for toy in pyarrow.parquet.read_table("a/toys").to_pylist():
        best, twice_nll = pyhf.infer.mle.fit(toy["data"], model, return_fitted_val=True)
        assert toy["truth"] == pytest.approx(1.2, abs=1e-4)
        assert toy["value"] == pytest.approx(best[model.config.poi_index], abs=2e-3)
        assert toy["twice_nll"] == pytest.approx(float(twice_nll), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--at", "mu"], "write it as NAME=VALUE"),
        (["--at", "nu=1"], "no parameter 'nu'"),
        (["--scan", "mu=1,-2"], "outside its bounds"),
        (["--shift", "mu"], "not a nuisance parameter"),
        (["--fix", "mu=1"], "is fixed"),
        (["--source", "missing.json"], "missing.json"),
        (["--tolerance", "bais=1"], "did you mean 'bias'"),
    ],
)
def test_bad_options_get_one_message(topstat_command, workspace, tmp_path, options, message):
    outcome = topstat_command("ensemble", workspace, "--out", "a", *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "a").exists()


def test_a_scan_of_a_nuisance_parameter_keeps_its_values(topstat_command, workspace):
    outcome = topstat_command("ensemble", workspace, "--scan", "bkg=-1,2", "--out", "a")
    assert [point.at for point in summary_of("a").points] == [{"bkg": -1}, {"bkg": 2}]
    assert "at 1, bkg = 2" in outcome.out


def test_a_background_only_source_needs_the_truth_stated(topstat_command, workspace, tmp_path):
    spec = json.loads(workspace.read_text())
    del spec["channels"][0]["samples"][0]
    (tmp_path / "only.json").write_text(json.dumps(spec))
    assert "--at mu=0" in topstat_command("ensemble", workspace, "--source", "only.json").err
    topstat_command("ensemble", workspace, "--source", "only.json", "--at", "mu=0", "--out", "a")
    (point,) = summary_of("a").points
    assert (point.truth, point.at_bound) == (0, pytest.approx(1000, abs=100))
