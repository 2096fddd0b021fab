"""Agreement with pyhf's and cabinetry's results, which make_peer_results.py recorded."""

import json
from pathlib import Path

import numpy as np
import pytest

import topstat
from topstat.fitting.batch import fit_batch

PEERS = json.loads(Path(__file__).with_name("peer_results.json").read_text())


def load(public_data, name, patch=None):
    workspace = topstat.Workspace.load(public_data / "workspaces" / f"{name}.json")
    if patch:
        workspace = workspace.patched(public_data / "workspaces" / patch[0], patch[1])
    return workspace.model()


@pytest.mark.parametrize("name", PEERS["cls"])
def test_cls_is_pyhfs(public_data, name):
    peer = PEERS["cls"][name]
    found = topstat.cls(load(public_data, name, peer["patch"]), asymptotic=True)
    assert found.observed == pytest.approx(peer["observed"], rel=2e-3)
    assert found.expected == pytest.approx(peer["expected"], rel=2e-3)


@pytest.mark.parametrize("name", PEERS["goodness"])
def test_goodness_of_fit_is_cabinetrys(public_data, name):
    found = topstat.goodness_of_fit(load(public_data, name), asymptotic=True)
    assert found.p_value == pytest.approx(PEERS["goodness"][name], rel=2e-3)


@pytest.mark.parametrize("name", PEERS["ranking"])
def test_ranking_is_cabinetrys(public_data, name):
    model = load(public_data, name, PEERS["cls"].get(name, {}).get("patch"))
    found, error = topstat.ranking(model), topstat.fit(model)[model.parameters.poi].error
    assert found.failed == ()
    for parameter, shifts in PEERS["ranking"][name].items():
        fixed = model.parameters.fixed[model.parameters.index(parameter)]
        ours = np.zeros(4) if fixed else np.nan_to_num(found[parameter].shifts)
        assert ours == pytest.approx(shifts, abs=0.01 * error), parameter


@pytest.mark.parametrize("stage", ["prefit", "postfit"])
@pytest.mark.parametrize("name", PEERS["yields"])
def test_yields_are_cabinetrys(public_data, name, stage):
    peer = PEERS["yields"][name][stage]
    found = topstat.yields(load(public_data, name), prefit=stage == "prefit").channels[0]
    samples = [found.samples[sample] for sample in peer["samples"]]
    assert [each.value for each in samples] == pytest.approx(peer["totals"], rel=2e-3)
    assert [each.error for each in (*samples, found.total)] == pytest.approx(
        peer["errors"], rel=0.01
    )
    assert found.total.bin_errors == pytest.approx(peer["bin_errors"], rel=0.01)


def test_hypotheses_far_from_the_data_are_fitted(public_data):
    """Without tt̄ some bins expect almost nothing, so the Asimov fits run close to zero rates."""
    model = load(public_data, "agc_cms_opendata_ttbar_ml")
    limit, excess = topstat.upper_limit(model), topstat.significance(model)
    # So far above zero, CLb is 1 and the limit is the end of the 90% interval.
    interval = topstat.interval(model, cl=0.9)[model.parameters.poi]
    assert limit.observed == pytest.approx(interval.upper, rel=1e-3)
    assert 0 < limit.expected[0] < limit.expected[-1] < 0.01
    assert excess.expected[2].sigmas == pytest.approx(excess.observed.sigmas, rel=0.05)


def test_a_null_hypothesis_that_empties_a_bin_still_has_asimov_data(public_data):
    model = load(public_data, "agc_cms_opendata_ttbar_ml")
    toy = model.generate(model.parameters.start, 1, np.random.default_rng(5))
    interval = topstat.interval(model, toy, cl=0.9)[model.parameters.poi]
    assert topstat.upper_limit(model, toy).observed == pytest.approx(interval.upper, rel=1e-3)


def test_a_minimum_two_jumps_away_is_found(public_data):
    """A fit that starts at its own result finds nothing lower."""
    model = load(public_data, "atlas_1Lbb_bkgonly", PEERS["cls"]["atlas_1Lbb_bkgonly"]["patch"])
    toys = model.generate(model.parameters.values({"mu_SIG": 0}), 6, np.random.default_rng(5))
    first = fit_batch(model, toys[2:3])
    again = fit_batch(model, toys[2:3], start=first.values[0])
    assert first.twice_nll == pytest.approx(again.twice_nll, abs=1e-3)
