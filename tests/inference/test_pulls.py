"""Pulls, correlations, impacts, the breakdown and yields, against linear models and iminuit."""

import math

import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events
from iminuit import Minuit
from workspace_examples import (
    counting_spec,
    histosys,
    modifier,
    normfactor,
    normsys,
    sample,
    workspace_spec,
)

import topstat
from topstat import InputError, Mixture, Workspace

SIGNAL, BACKGROUND = 1e4, 1e6
SHIFTS = {"jes a": 3e2, "jes b": 4e2, "tag": 1.2e3}
SIMULATION = 5e2
STATISTICAL = math.sqrt(SIGNAL + BACKGROUND)


@pytest.fixture(scope="module")
def linear():
    """One bin, in which mu = (n − b − Σ shifts × α)/s, and no nuisance is constrained further."""
    shapes = [histosys(name, [BACKGROUND - d], [BACKGROUND + d]) for name, d in SHIFTS.items()]
    stat = modifier("staterror", "stat", [SIMULATION])
    return Workspace(
        counting_spec([SIGNAL + BACKGROUND], [SIGNAL], [BACKGROUND], *shapes, stat)
    ).model()


@pytest.fixture(scope="module")
def mixture():
    model = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1))
    return model, mixed_events(np.random.default_rng(2), 200, 100)


def test_a_pull_is_the_weighted_mean_of_data_and_constraint():
    # The data alone give α = 2 ± 0.5, and the constraint 0.5 ± 1.
    shape = histosys("shape", [1e8 - 2e4], [1e8 + 2e4])
    settings = [{"name": "mu", "fixed": True}, {"name": "shape", "auxdata": [0.5]}]
    spec = counting_spec([1e8 + 4e4], [0], [1e8], shape, settings=settings)
    found = topstat.pulls(Workspace(spec).model())
    assert list(found.parameters) == ["shape"]
    assert found["shape"].pull == pytest.approx((2 * 4 + 0.5) / 5 - 0.5, abs=1e-3)
    assert found["shape"].pull_error == pytest.approx(5**-0.5, abs=1e-3)


def test_a_mixtures_pulls_and_correlations_are_hesses(mixture):
    minuit = Minuit(mixture[0].cost(mixture[1]), **mixture[0].start).migrad().hesse()
    pull = topstat.pulls(*mixture)["background_fraction"]
    assert pull.pull == pytest.approx((minuit.values[1] - 0.4) / 0.1, abs=0.01)
    assert pull.pull_error == pytest.approx(minuit.errors[1] / 0.1, rel=0.01)
    assert topstat.correlations(*mixture).covariance == pytest.approx(
        np.array(minuit.covariance), rel=0.02
    )


def test_correlations_of_a_linear_model(linear):
    total = math.hypot(STATISTICAL, SIMULATION, *SHIFTS.values())
    found = topstat.correlations(linear)
    assert found["mu", "tag"] == pytest.approx(-SHIFTS["tag"] / total, rel=1e-4)
    assert found["jes a", "tag"] == pytest.approx(0, abs=1e-4)


def test_degenerate_parameters_have_no_error_but_their_sum_has():
    twins = [sample(name, [0, 50], normfactor(name)) for name in ("a", "b")]
    spec = workspace_spec({"region": ([25, 100], sample("signal", [20, 0], normfactor()), *twins)})
    model = Workspace(spec).model()
    assert topstat.correlations(model).left_out == ("a", "b")
    assert topstat.pulls(model)["mu"].error == pytest.approx(5 / 20, rel=1e-3)
    assert "undetermined" in str(topstat.pulls(model))
    assert topstat.yields(model)["region"].total.bin_errors == pytest.approx([5, 10], rel=1e-3)


def test_impacts_of_a_linear_model(linear):
    found = topstat.ranking(linear)
    assert list(found.impacts) == ["tag", "stat[0]", "jes b", "jes a"]
    for name, shift in {**SHIFTS, "stat[0]": SIMULATION}.items():
        assert found[name].shifts == pytest.approx(
            np.array([-1, 1, -1, 1]) * shift / SIGNAL, rel=2e-3
        )


def test_a_mixtures_impacts_are_iminuits_refits(mixture):
    minuit = Minuit(mixture[0].cost(mixture[1]), **mixture[0].start)
    minuit.tol = 1e-4
    (mass, fraction), error = list(minuit.migrad().hesse().values), minuit.errors[1]
    steps = (0.1, -0.1, error, -error)
    shifts = [minuit.fixto(1, fraction + step).migrad().values[0] - mass for step in steps]
    assert topstat.ranking(*mixture)["background_fraction"].shifts == pytest.approx(
        shifts, abs=3e-3
    )


def test_breakdown_of_a_linear_model(linear):
    found = topstat.breakdown(linear, groups={"jets": "jes *"})
    expected = {
        "other systematics": SHIFTS["tag"],
        "jets": 5e2,
        "simulation statistics": SIMULATION,
    }
    parts = [(found[name], size) for name, size in expected.items()]
    parts += [(found.statistical, STATISTICAL), (found.systematic, math.hypot(*expected.values()))]
    for part, size in parts:
        assert [part.up, part.down, part.additive] == pytest.approx([size / SIGNAL] * 3, rel=5e-3)
    assert found["jets"].parameters == ("jes a", "jes b")


def test_the_additive_statistical_error_is_what_the_counts_alone_propagate():
    modifiers = normsys("rate", 0.8, 1.3), modifier("shapesys", "stat", [60, 30, 25])
    model = Workspace(
        counting_spec([700, 420, 330], [50, 150, 200], [500, 300, 100], *modifiers)
    ).model()
    data = model.asimov(topstat.fit(model).values)
    found, variance = topstat.breakdown(model, data), 0.0
    for i in range(model.bins):
        step = 0.1 * math.sqrt(data[0, i]) * (np.arange(data.shape[1]) == i)
        high, low = (topstat.fit(model, data + sign * step)["mu"].value for sign in (1, -1))
        variance += ((high - low) / 0.2) ** 2
    assert found.statistical.additive == pytest.approx(math.sqrt(variance), rel=2e-3)


def test_a_mixtures_statistical_error_is_that_of_a_fit_with_the_fraction_fixed(mixture):
    minuit = Minuit(mixture[0].cost(mixture[1]), **mixture[0].start).migrad()
    minos = minuit.fixto(1, minuit.values[1]).migrad().minos().merrors["mass"]
    found = topstat.breakdown(*mixture).statistical
    assert (found.up, -found.down) == pytest.approx((minos.upper, minos.lower), rel=0.01)


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"a": "jes*", "b": ["jes b"]}, "count twice"), ({"a": "tags"}, "did you mean 'tag'")],
)
def test_bad_groups_are_refused(linear, groups, message):
    with pytest.raises(InputError, match=message):
        topstat.breakdown(linear, groups=groups)


@pytest.mark.parametrize("pattern", ["stat", "stat[0]", "st*"])
def test_groups_take_parameters_that_have_bins(linear, pattern):
    assert topstat.breakdown(linear, groups={"mine": pattern})["mine"].parameters == ("stat[0]",)


def test_yields_of_a_linear_model(linear):
    before, after = (topstat.yields(linear, prefit=flag)["region"] for flag in (True, False))
    systematic = math.hypot(SIMULATION, *SHIFTS.values())
    assert (before.total.error, before.samples["signal"].error) == pytest.approx((systematic, 0))
    # The free signal makes the total follow the data, so the samples' errors cancel in it.
    assert (after.total.value, after.total.error) == pytest.approx(
        (SIGNAL + BACKGROUND, STATISTICAL)
    )
    assert after.samples["background"].error == pytest.approx(systematic, rel=1e-4)


def test_a_free_total_keeps_its_poisson_error_however_large_the_systematics():
    model = Workspace(counting_spec([1e6], [5e5], [5e5], normsys("rate", 0.5, 1.6))).model()
    assert topstat.yields(model)["region"].total.error == pytest.approx(1e3, rel=1e-3)


def test_an_extended_mixture_yields_the_events_seen_with_their_poisson_error(mixture):
    model = Mixture(Peak(), Falling(), yields={"signal": (150, None), "background": (150, None)})
    (found,) = topstat.yields(model, mixture[1]).channels
    assert (found.total.value, found.total.error) == pytest.approx((300, math.sqrt(300)), rel=2e-3)
    assert found.data.sum() == 300


def test_the_ratio_panel_shows_the_data_and_the_band_over_the_total():
    shape = histosys("shape", [36, 0, 18], [44, 0, 22])
    model = Workspace(counting_spec([60, 0, 20], [10, 0, 5], [40, 0, 20], shape)).model()
    ratio = topstat.yields(model, prefit=True).plot()[-1].axes
    assert ratio.containers[0].lines[0].get_ydata().tolist() == pytest.approx([1.2, 0.8])
    band = ratio.patches[0].get_data()
    assert (band.values, band.baseline) == (
        pytest.approx([1.08, 1, 1.08]),
        pytest.approx([0.92, 1, 0.92]),
    )
