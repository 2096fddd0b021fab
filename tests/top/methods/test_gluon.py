from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import vector

import topstat
from topstat import Events, InputError
from topstat.top.methods.gluon.content import gluon_fraction, has_gluon, with_gluon_fraction
from topstat.top.methods.gluon.fraction import FRACTION, OUTPUT, GluonBlend, output_template
from topstat.top.methods.gluon.network import gluon_inputs

ROOT = Path(__file__).parents[3]
EVENTS = Events(
    {
        "jet_pt": ak.Array([[80, 60, 40, 20, 9], [70, 50, 30, 20], [90, 50, 40, 30]]) * 1.0,
        "jet_eta": ak.Array([[0, 1, -1, 0.5, 2], [0.2, 0.4, 1, 0], [1, 0, -1, 0.3]]),
        "jet_phi": ak.Array([[0, 1, 2, 3, -1], [0, -2, 2, 1], [1, 2, -3, 0.5]]),
        "jet_mass": ak.Array([[9, 7, 5, 3, 1], [8, 6, 4, 2], [5, 5, 5, 5]]) * 1.0,
        "jet_btag": ak.Array([[0, 1, 0, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]),
        "jet_parton": ak.Array([[3, 1, 2, 4, 0], [1, 0, 2, 3], [4, 3, 2, 0]]),
        "weight": [1.0, 2.0, 1.0],
    }
)


def test_only_the_four_leading_jets_decide():
    assert has_gluon(EVENTS).tolist() == [False, True, True]
    assert gluon_fraction(EVENTS) == 0.75


def test_reweighting_sets_the_fraction_and_keeps_the_total():
    events = with_gluon_fraction(EVENTS, 0.3)
    assert events.weights == pytest.approx([2.8, 0.8, 0.4])
    with pytest.raises(InputError, match="from 0 to 1"):
        with_gluon_fraction(EVENTS, 30)
    with pytest.raises(InputError, match="both kinds"):
        with_gluon_fraction(EVENTS.take(slice(1)), 0.3)


def test_dijet_masses_skip_tagged_jets():
    jets = vector.zip({name: EVENTS[f"jet_{name}"] for name in ("pt", "eta", "phi", "mass")})
    untagged = jets[EVENTS["jet_btag"] == 0]
    inputs = gluon_inputs(EVENTS, "jet_btag")
    assert inputs["dijet_12"] == pytest.approx((untagged[:, 0] + untagged[:, 1]).mass.to_list())
    assert inputs["dijet_13"][0] == pytest.approx((untagged[0, 0] + untagged[0, 2]).mass)
    assert inputs["extra_jets"].tolist() == [1, 0, 0]


def test_a_known_fraction_is_fitted_and_the_model_saved(tmp_path):
    rng = np.random.default_rng(1)

    def outputs(gluon, other):
        return Events({OUTPUT: np.append(rng.beta(2, 4, gluon), rng.beta(4, 2, other))})

    blend = GluonBlend(output_template(outputs(20_000, 0)), output_template(outputs(0, 20_000)))
    topstat.Mixture(blend).save(tmp_path / "model.json")
    found = topstat.fit(topstat.load(tmp_path / "model.json"), outputs(600, 1400))[FRACTION]
    assert abs(found.value - 0.3) < 3 * found.error < 0.06


def test_the_example_shows_that_gluons_lower_and_widen_the_mass(tmp_path):
    text = (ROOT / "examples/gluon/analysis.toml").read_text()
    text = text.replace('"topstat:ttbar_???.parquet"', '"topstat:ttbar_1[4679]5.parquet"')
    text = text.replace("[165, 175, 185]", "[165, 175]").replace("toys = 5000", "toys = 1000")
    (tmp_path / "analysis.toml").write_text(text.replace("topstat:wjets", "topstat:multijet"))
    study = topstat.gluon_study(
        tmp_path / "analysis.toml", tmp_path / "out", fractions=[0.2, 0.8], tag="jet_svx"
    )
    assert all(each.separation > 0.6 for each in study.contents.values())
    slope, pulls = study.ensemble.summary.calibration.slope, study.more_data[20].pull_width
    assert abs(slope.value - 1) < 0.1 + 3 * slope.error
    assert abs(pulls.value - 1) < 0.06 + 3 * pulls.error

    few, many = study.effects[0.2], study.effects[0.8]
    assert few.shift.value > study.effects[study.nominal].shift.value == 0 > many.shift.value
    assert many.error.value - few.error.value > 2 * np.hypot(many.error.error, few.error.error)
    assert all(abs(each.matched_shift.value) < 3 * each.matched_shift.error for each in (few, many))
    assert study.measured[FRACTION].value in study.effects
    assert "against the gluon fraction" in (tmp_path / "out" / "report.html").read_text()
