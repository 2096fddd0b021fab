import importlib
import json
from pathlib import Path

import pyhf
import pytest
from drafts import PATH, answer, draft, edit

import topstat
from topstat.analysis.config.schema import Analysis

EXAMPLE = Path(__file__).parents[2] / "examples/lhc_scale"


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        return importlib.import_module("generate"), importlib.import_module("check")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, scripts):
    folder = tmp_path_factory.mktemp("lhc")
    scripts[0].generate(folder, small=True)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return topstat.run(folder / "analysis.toml", unblind=True).methods["template"]


def test_the_truth_is_recovered(folder, result, scripts):
    mass = result.measurement.fit["mtop"]
    assert mass.value == pytest.approx(scripts[0].TRUE_MASS, abs=2 * mass.error)
    (point,) = result.ensemble.summary.points
    assert point.failed == 0
    assert point.pull_width.value == pytest.approx(1, abs=3 * point.pull_width.error)
    pulls = scripts[1].shift_pulls(folder)
    assert len(pulls) == 11
    assert max(map(abs, pulls.values())) < 3


def test_the_copy_is_named_as_noise(result):
    (table,) = (each for each in result.tables if "noise" in each.title)
    named = {row[0] for row in table.rows}
    assert "copy" in named
    assert not named & {"jes0", "detector0", "model0", "pdf", "luminosity"}


def test_each_systematic_counts_once(folder, result):
    budget = json.loads((folder / "analysis-results/template/uncertainties.json").read_text())
    summary, names = result.ensemble.summary, result.model.parameters.names
    assert not set(summary.systematics) & set(names)
    assert {"wjets_rate_one_tag", "wjets_shape_rate", "wjets_shape_shape"} <= set(names)
    # The quoted interval is the fit's, widened for the little that the templates' noise adds.
    measured = result.measurement
    quoted = (measured.upper - measured.lower) / 2
    assert 1 < quoted / measured.fit["mtop"].error < 1.05
    whole = quoted**2 + summary.systematic_total.value**2
    parts = budget["statistical"] ** 2 + sum(g["total"] ** 2 for g in budget["groups"].values())
    assert parts == pytest.approx(whole, rel=0.01)
    assert budget["total"] ** 2 == pytest.approx(parts)


@pytest.mark.parametrize("optimiser", ["scipy", "minuit"])
def test_stock_pyhf_agrees(folder, result, scripts, optimiser):
    try:
        value, error = scripts[1].fit_in_pyhf(
            folder / "analysis-results/template/workspace.json", optimiser
        )
    finally:
        pyhf.set_backend("numpy", "scipy")
    mass = result.measurement.fit["mtop"]
    assert value == pytest.approx(mass.value, abs=0.05 * mass.error)
    assert error == pytest.approx(mass.error, rel=0.02)


def test_init_finds_the_samples_and_variations(folder, topstat_command):
    draft(topstat_command, folder / "*.root")
    # Nothing in the files says what their vectors of weights hold.
    edit((r"^(eigen|alphas|scale)\..*\n", ""))
    answer(indices="[0, 9]", combine='"replicas"', renormalise="true", treatment='"external"')
    guess, real = Analysis.from_file(PATH), Analysis.from_file(folder / "analysis.toml")
    assert guess.samples.keys() == real.samples.keys()
    assert guess.samples["ttbar"].files.keys() == real.samples["ttbar"].files.keys()
    assert (guess.parameter.reference, list(guess.observables)) == (172.5, ["mrec"])
    for name in ("detector3", "jes1", "model0", "response0", "bjes0", "pdf"):
        assert guess.systematics[name].sides == real.systematics[name].sides
        assert guess.varied_samples(name) == real.varied_samples(name)
    mass = topstat.run(PATH, toys=16, unblind=True).methods["template"].measurement.fit["mass"]
    assert mass.value == pytest.approx(172.8, abs=3 * mass.error)
