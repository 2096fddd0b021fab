"""Inference with a datacard's groups, and with its flat, two-sided and counted parameters."""

import math

import habit_cards
import iminuit
import numpy as np
import pytest
from generated_cards import write_histograms

import topstat
from topstat.inference.profile import Profile
from topstat.inference.toys import ToySet, plan_for, tie_width

SIZES = {"a": 0.01, "b": 0.02, "c": 0.03, "d": 0.04}


def one_bin(folder, lines, background=10_000, observed=11_000):
    rates = {"x/sig": 1000, "x/bkg": background}
    return topstat.load(habit_cards.counting(folder, rates, {"x": observed}, lines))


@pytest.fixture
def grouped(tmp_path):
    lines = [f"{name} trG - {size}" for name, size in SIZES.items()]
    groups = {"all": "a b c d", "first": "a", "most": "a b c", "last": "c d", "total": "d"}
    lines += [f"{name} group = {members}" for name, members in groups.items()]
    return one_bin(tmp_path, "\n".join(lines))


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [
        (None, {"most": "abc", "total": "d"}),
        (["last"], {"last": "cd", "first": "a", "other systematics": "b"}),
        ("all", {"all": "abcd"}),
        ({"mine": ["first", "d"]}, {"mine": "ad", "other systematics": "bc"}),
    ],
)
def test_every_row_is_a_whole_group_and_nothing_counts_twice(grouped, wanted, rows):
    found = topstat.breakdown(grouped, groups=wanted)
    assert {n: "".join(sorted(g.parameters)) for n, g in found.groups.items()} == rows
    for name, members in rows.items():
        size = 10 * math.hypot(*map(SIZES.get, members))
        assert found[name].additive == pytest.approx(size, rel=1e-3)
    assert found.statistical.additive == pytest.approx(11_000**0.5 / 1000, rel=1e-3)
    assert set(found.left_out) == {"all", "first", "most", "last", "total"} - set(rows)


def test_a_group_cannot_pass_for_a_sum_or_overlap_another(grouped):
    assert "group total" in str(topstat.breakdown(grouped))
    with pytest.raises(topstat.InputError, match="count twice"):
        topstat.breakdown(grouped, groups=["most", "last"])


def test_a_flat_prior_that_the_data_measure_is_a_systematic(tmp_path):
    rates, counts = {"x/sig": 1000, "x/b": 10_000, "y/b": 40_000}, {"x": 11_000, "y": 40_000}
    card = habit_cards.counting(tmp_path, rates, counts, "u lnU - 1.5 1.5")
    found = topstat.breakdown(topstat.load(card))
    assert found.statistical.additive == pytest.approx(11_000**0.5 / 1000, rel=1e-3)
    assert found["other systematics"].additive == pytest.approx(200 / 4 / 1000, rel=1e-3)


@pytest.mark.parametrize("control", [None, 4, 9])
def test_a_flat_prior_that_they_do_not_measure_counts_with_its_range(tmp_path, control):
    """It is undetermined; or has a Hessian error of 25; or is on a bound."""
    rates, counts, line = {"x/sig": 1000, "x/b": 10_000}, {"x": 11_000}, "u lnU - 1.02"
    if control:
        rates, counts, line = rates | {"y/b": 4}, counts | {"y": control}, line + " 1.02"
    model = topstat.load(habit_cards.counting(tmp_path, rates, counts, line))
    spread = 10_000 * math.log(1.02) / 3**0.5
    # The factor is not quite linear: its slope changes by 2% over half the range.
    assert topstat.yields(model)["x"].samples["b"].error == pytest.approx(spread, rel=0.025)
    if control:
        found = topstat.breakdown(model)
        assert found.systematic.additive == pytest.approx(spread / 1000, rel=0.025)
        assert found.statistical.additive == pytest.approx(11_000**0.5 / 1000, rel=1e-3)
    impact = topstat.ranking(model)["u"]
    assert impact.prefit_down - impact.prefit_up == pytest.approx(10 * (1.02 - 1 / 1.02), abs=2e-3)
    assert impact.size > 0.19


TWO_SIDED = "k rateParam * bkg 1\nk param 1 -0.01/+0.03"


def test_impacts_take_each_side_of_a_two_sided_constraint(tmp_path):
    model = one_bin(tmp_path, TWO_SIDED)
    assert model.one_sigma("k") == pytest.approx((0.99, 1.03))
    assert topstat.ranking(model)["k"].shifts == pytest.approx((-0.3, 0.1) * 2, abs=2e-3)


@pytest.mark.parametrize(("control", "width"), [(10_500, 0.03), (9_800, 0.01)])
def test_a_pull_and_its_share_take_the_width_on_their_side(tmp_path, control, width):
    rates, counts = {"x/sig": 1000, "x/bkg": 10_000, "y/bkg": 10_000}, {"x": 11_000, "y": control}
    model = topstat.load(habit_cards.counting(tmp_path, rates, counts, TWO_SIDED))
    pull = topstat.pulls(model)["k"]
    assert pull.pull == pytest.approx((pull.value - 1) / width)
    variance = 1 / (control / pull.value**2 + width**-2)
    share = topstat.breakdown(model).systematic.additive
    assert share == pytest.approx(10 * variance / width, rel=2e-3)


def test_a_gmn_counts_with_its_own_events(tmp_path):
    model = one_bin(tmp_path, "n gmN 25 - 4", background=100, observed=1100)
    assert topstat.breakdown(model).systematic.additive == pytest.approx(4 * 5 / 1000, rel=2e-3)
    profile = Profile(model)
    toys = ToySet(profile, profile.best.values, plan_for(1, 0, 1), "")
    assert toys._tie_width == tie_width(np.array([25.0])) == 1.5 / 5


def test_iminuit_finds_the_same_fit(tmp_path):
    model = topstat.load(habit_cards.shapes(tmp_path))
    ours, cost = topstat.fit(model), model.cost()
    minuit = iminuit.Minuit(cost, **model.start).migrad()
    assert minuit.values["r"] == pytest.approx(ours["r"].value, abs=0.02 * ours["r"].error)
    assert minuit.fval + cost.offset == pytest.approx(ours.twice_nll, abs=1e-3)
    assert minuit.ndof == 7 - 2


def test_the_band_of_limits_is_in_order_with_an_empty_sideband(tmp_path):
    card = habit_cards.counting(tmp_path, {"x/sig": 2, "x/bkg": 0}, {"x": 3}, "n gmN 0 - 0.5")
    band = topstat.upper_limit(topstat.load(card)).expected
    assert list(band) == sorted(band)


@pytest.mark.parametrize(("noisy", "method"), [(True, "toys"), (False, "asymptotic")])
def test_toys_replace_formulae_that_noisy_templates_spoil(tmp_path, noisy, method):
    background = np.array([157, 70, 25, 8, 3, 2.0])
    shapes = {
        "data_obs": [173, 82, 26, 6, 11, 7],
        "sig": [0, 0.1, 0.6, 2.3, 4.6, 4.6],
        "bkg": (background, [12, 8, 5, 2.7, 2, 1.4]),
        "bkg_jerUp": background + np.array([2, 5, 1, 1, -2, 0]),
        "bkg_jerDown": background + np.array([-10, 3, -3, -2, -1, 0]),
    }
    if not noisy:
        shapes = {"data_obs": [410, 340], "sig": [10, 40], "bkg": [400, 300]}
    write_histograms(tmp_path / "shapes.root", shapes)
    (tmp_path / "card.txt").write_text(
        "shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC\nbin a\nobservation -1\n"
        "bin a a\nprocess sig bkg\nprocess 0 1\nrate -1 -1\n"
        + ("jer shape - 1\n* autoMCStats 10" if noisy else "norm lnN - 1.05")
    )
    model = topstat.load(tmp_path / "card.txt")
    found, toys = topstat.significance(model), topstat.significance(model, toys=20_000, seed=1)
    assert found.method == method
    noise = math.hypot(np.nan_to_num(found.observed.sigmas_error), toys.observed.sigmas_error)
    assert found.observed.sigmas == pytest.approx(toys.observed.sigmas, abs=0.06 + 4 * noise)
