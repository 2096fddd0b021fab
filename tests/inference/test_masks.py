"""Channels that are masked from the fit, and parameters that are frozen."""

import json
import math

import habit_cards
import numpy as np
import pytest
from matplotlib.figure import Figure

import topstat
from topstat.cli.options import ModelOptions

# The control region measures k as 1.21 ± 0.055.
RATES = {"SR/sig": 20, "SR/b": 100, "SR/c": 50, "CR/b": 400}
LINES = """
k rateParam * b 1
theory lnN 1.01 - - -
fakes lnU - - 1.03 -
own group = theory fakes
"""


@pytest.fixture
def card(tmp_path):
    return habit_cards.counting(tmp_path, RATES, {"SR": 7654, "CR": 484}, LINES)


@pytest.fixture
def shapes(tmp_path):
    return habit_cards.shapes(tmp_path)


def test_a_masked_model_fits_as_one_without_the_channel(shapes):
    masked, dropped = topstat.load(shapes, mask="C*"), topstat.load(shapes, drop_channels="CR")
    assert topstat.fit(masked).to_dict() == topstat.fit(dropped).to_dict()
    ours, theirs = (topstat.yields(model).to_dict()["channels"] for model in (masked, dropped))
    assert ours[:1] == theirs
    assert [each["masked"] for each in ours] == [False, True]


def test_the_prediction_has_the_fits_error_and_the_priors(card):
    found = topstat.yields(topstat.load(card, mask="SR"))
    errors = {"sig": 20 * math.log(1.01), "b": 5.5, "c": 50 * math.log(1.03) / 3**0.5}
    for name, error in errors.items():
        assert found["SR"].samples[name].error == pytest.approx(error, rel=1e-3)
    assert found["SR"].total.value == pytest.approx(20 + 121 + 50, rel=1e-4)
    assert found["SR"].total.error == pytest.approx(math.hypot(*errors.values()), rel=1e-3)
    assert found.at_start == ("r",)
    assert "starting values, with no error: r" in " ".join(str(found).split())


@pytest.mark.parametrize("prefit", [False, True])
def test_masked_counts_are_shown_nowhere(card, prefit):
    found = topstat.yields(topstat.load(card, mask="SR"), prefit=prefit)
    assert "SR (masked)" in str(found)
    assert "7654" not in str(found) + json.dumps(found.to_dict(), allow_nan=False)
    assert np.isnan(found["SR"].data).all()
    for summary in (False, True):
        found.plot(figure=(figure := Figure()), summary=summary)
        assert max(ax.get_ylim()[1] for ax in figure.axes) < 7654
        texts = figure.findobj(lambda artist: hasattr(artist, "get_text"))
        assert any("masked" in each.get_text() for each in texts)


def test_options_reach_parameters_that_only_masked_channels_have(card):
    model = ModelOptions(card, mask=["SR"], fix=["r=3"], freeze=["own"], poi=["r"]).load()
    assert model.parameters.pois == ()
    found = topstat.yields(model)
    assert found["SR"].total.value == pytest.approx(60 + 121 + 50, rel=1e-4)
    assert found["SR"].total.error == pytest.approx(5.5, rel=1e-3)
    assert not found.at_start


def test_a_staterror_of_one_name_is_not_taken_from_another_channel(tmp_path):
    def channel(name):
        errors = {"name": "stat", "type": "staterror", "data": [10.0]}
        return {"name": name, "samples": [{"name": "b", "data": [100.0], "modifiers": [errors]}]}

    spec = {
        "channels": [channel("A"), channel("B")],
        "observations": [{"name": "A", "data": [100.0]}, {"name": "B", "data": [130.0]}],
        "measurements": [{"name": "m", "config": {"poi": "", "parameters": []}}],
        "version": "1.0.0",
    }
    topstat.Workspace(spec).save(path := tmp_path / "workspace.json")
    total = topstat.yields(topstat.load(path, mask="A"))["A"].total
    assert (total.value, total.error) == pytest.approx((100, 10))


def test_a_direction_that_the_fit_leaves_open_is_named(tmp_path):
    rates = {"A/sig": 20, "A/b": 100, "B/b": 100}
    card = habit_cards.counting(tmp_path, rates, {"A": 120, "B": 100}, "k rateParam * b 1")
    assert topstat.yields(topstat.load(card, mask="B")).undetermined == ("k",)


def test_bad_masks_are_refused(card):
    with pytest.raises(topstat.InputError, match="SR"):
        topstat.load(card, mask="SRR")
    with pytest.raises(topstat.InputError, match="nothing to fit"):
        topstat.load(card, mask="*")


def held(model):
    own = model.parameters
    return {own.names[i]: own.start[i] for i in np.flatnonzero(own.fixed)}


def test_a_group_is_frozen_at_its_starts(shapes):
    assert held(topstat.load(shapes, freeze="bkg")) == {"sf": 1, "fakes": 0, "side": 21}
    changed = topstat.load(shapes, freeze=["bkg", "the*"], free="sf", fix={"side": 19})
    assert held(changed) == {"fakes": 0, "side": 19, "theory": 0}
    simulation = held(topstat.load(shapes, freeze="autoMCStats"))
    assert simulation == held(topstat.load(shapes, freeze="simulation statistics"))
    assert len(simulation) == 9
    everything = topstat.load(shapes, freeze="allConstrainedNuisances")
    assert set(everything.parameters.names) - set(held(everything)) == {"r"}
    with pytest.raises(topstat.InputError, match="bkg"):
        topstat.load(shapes, freeze="bkgs")


def test_members_may_have_gone_with_their_channels(card, shapes):
    assert not held(topstat.load(card, drop_channels="SR", freeze="own"))
    assert set(held(topstat.load(shapes, drop_channels="SR", freeze="bkg"))) == {"sf", "fakes"}


@pytest.mark.parametrize("freeze", ["autoMCStats", "bkg", "prop_bin*_bin1"])
def test_a_frozen_and_masked_model_is_saved_as_it_is_fitted(shapes, tmp_path, freeze):
    model = topstat.load(shapes, freeze=freeze, mask="CR")
    model.save(tmp_path / "saved.json")
    saved = topstat.load(tmp_path / "saved.json")
    assert held(saved) == held(model) != {}
    assert topstat.fit(saved).twice_nll == pytest.approx(topstat.fit(model).twice_nll, abs=1e-4)
    assert {*saved.specification.groups["autoMCStats"]} < {*saved.parameters.names}
