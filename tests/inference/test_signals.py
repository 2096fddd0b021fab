"""Significance, CLs and Feldman-Cousins, against pyhf and exact Poisson sums."""

import math

import numpy as np
import pyhf
import pytest
from analytic import Falling, Peak, falling, mixed_events, peak
from scipy import integrate, optimize, stats
from workspace_examples import counting_spec, histosys, modifier, normsys

import topstat
from topstat import InputError, Mixture, Workspace
from topstat.inference.toys import Sampled

SHARES = stats.norm.cdf([-2, -1, 0, 1, 2])
WIDE = [{"name": "mu", "bounds": [[0, 50]]}]


def count(observed, background):
    """mu is the signal's events."""
    return Workspace(counting_spec([observed], [1], [background], settings=WIDE)).model()


def search(observed):
    shape = histosys("shape", [48, 22], [53, 17])
    modifiers = normsys("rate", 0.9, 1.15), shape, modifier("shapesys", "stat", [3, 4])
    spec = counting_spec(observed, [4, 11], [50, 20], *modifiers)
    peer = pyhf.Workspace(spec)
    return Workspace(spec).model(), peer.data(peer.model()), peer.model()


@pytest.mark.parametrize("observed", [[55, 35], [50, 11]], ids=["excess", "deficit"])
def test_asymptotic_tests_are_pyhfs(observed):
    model, *peer = search(observed)
    options = {"return_expected_set": True, "return_tail_probs": True}
    ratio, tails, band = pyhf.infer.hypotest(1.5, *peer, **options)
    found = topstat.cls(model, signal=1.5)
    assert [found.observed, found.clsb, found.clb] == pytest.approx(
        np.array([ratio, *tails]), rel=2e-3
    )
    assert found.expected == pytest.approx(np.array(band), rel=2e-3)
    p_value, median = pyhf.infer.hypotest(0.0, *peer, test_stat="q0", return_expected=True)
    excess = topstat.significance(model, asymptotic=True)
    assert excess.observed.p_value == pytest.approx(p_value, rel=2e-3)
    assert excess.expected[2].p_value == pytest.approx(median, rel=2e-3)


@pytest.mark.parametrize("cl", [0.9, 0.95])
def test_pyhfs_cls_at_each_limit_is_the_tests_size(cl):
    model, *peer = search([55, 24])
    found = topstat.upper_limit(model, cl=cl)
    assert pyhf.infer.hypotest(found.observed, *peer) == pytest.approx(1 - cl, rel=2e-3)
    for k, limit in enumerate(found.expected):
        band = pyhf.infer.hypotest(limit, *peer, return_expected_set=True)[1]
        assert band[k] == pytest.approx(1 - cl, rel=2e-3)


def test_a_negative_lower_bound_changes_nothing():
    model = search([50, 11])[0]
    wider = model.with_parameters(model.parameters.with_bounds({"mu": (-1, 10)}))
    assert topstat.cls(wider).observed == pytest.approx(topstat.cls(model).observed, rel=1e-4)


def test_a_limit_beyond_the_bound_is_not_the_bound():
    spec = counting_spec([100], [2], [100], settings=[{"name": "mu", "bounds": [[0, 10]]}])
    found = topstat.upper_limit(Workspace(spec).model())
    assert found.expected[0] < 10
    assert found.observed == math.inf
    assert found.to_dict()["observed"] is None
    assert "--bounds" in str(found)


def test_a_limit_scales_with_the_signal_over_many_orders():
    small, large = (
        topstat.upper_limit(Workspace(counting_spec([100], [signal], [100])).model())
        for signal in (10, 1e6)
    )
    assert large.observed * 1e5 == pytest.approx(small.observed, rel=1e-3)


def test_a_bin_that_the_fit_empties_leaves_the_limit_to_the_other():
    tilt = histosys("tilt", [30, -0.9], [30, 1.1])
    spec = counting_spec([35, 0], [20, 0], [30, 0.1], tilt)
    alone = topstat.upper_limit(Workspace(counting_spec([35], [20], [30])).model(), asymptotic=True)
    found = topstat.upper_limit(Workspace(spec).model(), asymptotic=True)
    assert [found.observed, *found.expected] == pytest.approx(
        [alone.observed, *alone.expected], rel=1e-3
    )


def test_the_significance_of_a_count():
    model = count(9, 3.2)
    found = topstat.significance(model, signal=4.0, asymptotic=True)
    assert found.observed.sigmas == pytest.approx(math.sqrt(2 * (9 * math.log(9 / 3.2) - 5.8)))
    found = topstat.significance(model, signal=4.0, toys=20_000)
    counts = [9, *stats.poisson.ppf(SHARES[1:4], 7.2)]
    for excess, n in zip([found.observed, *found.expected[1:4]], counts, strict=True):
        assert excess.p_value == pytest.approx(
            stats.poisson.sf(n - 1, 3.2), abs=4 * excess.p_value_error
        )
    # Toys with signal fill the tail, so it is known better than from the others alone.
    assert found.observed.p_value_error < math.sqrt(0.0057 / 20_000) / 3


def test_a_slight_systematic_leaves_the_p_values_of_few_events_poisson():
    model = Workspace(counting_spec([2], [3.0], [0.4], normsys("rate", 0.98, 1.02))).model()
    excess = topstat.significance(model, toys=10_000).observed
    assert excess.p_value == pytest.approx(stats.poisson.sf(1, 0.4), abs=4 * excess.p_value_error)
    found = topstat.cls(model, toys=10_000)
    assert found.clsb == pytest.approx(stats.poisson.cdf(2, 3.4), abs=4 * math.sqrt(0.25 / 10_000))


def test_a_few_toys_reach_any_significance():
    found = topstat.significance(count(40, 3.0), toys=1000).observed
    exact = stats.norm.isf(stats.poisson.sf(39, 3.0))
    assert found.sigmas == pytest.approx(exact, abs=4 * found.sigmas_error)
    assert found.sigmas_error < 0.02


def test_toys_that_only_signal_can_give_are_kept():
    found = topstat.significance(count(2, 0.0), toys=1000)
    assert (found.statistic, found.observed.p_value, found.toys.failed) == (math.inf, 0, 0)
    # One expected event leaves 37% of the toys empty.
    assert [each.sigmas for each in found.expected] == [0, 0, math.inf, math.inf, math.inf]
    assert "impossible without signal" in str(topstat.significance(count(2, 0.0)))


def exact_limit(observed, background):
    tail = stats.poisson(background).cdf(observed)
    return optimize.brentq(
        lambda s: stats.poisson.cdf(observed, background + s) / tail - 0.05, 0, 50
    )


@pytest.mark.parametrize(("observed", "background"), [(0, 1.2), (6, 4.4), (1, 0.0)])
def test_toy_limits_of_a_count_are_the_exact_ones(observed, background):
    found = topstat.upper_limit(count(observed, background), toys=16_000)
    counts = [observed, *stats.poisson.ppf(SHARES, background + 1e-9)]
    exact = np.array([exact_limit(n, background) for n in counts])
    errors = np.array([found.observed_error, *found.expected_errors])
    assert (np.abs([found.observed, *found.expected] - exact) < 4 * errors).all()
    assert found.observed_error < 0.03 * exact[0]


def test_toys_redraw_the_constraints():
    # Nearly all of the error is the constraint's, so toys without its scatter give CLs = 0.
    shape = histosys("shape", [9000], [11000])
    model = Workspace(counting_spec([10000], [1500], [10000], shape)).model()
    found = topstat.cls(model, toys=4000)
    assert found.observed == pytest.approx(
        topstat.cls(model).observed, abs=4 * found.observed_error
    )


def test_toys_depend_on_the_seed_and_not_on_the_workers():
    model = search([55, 24])[0]
    one, two, other = (
        topstat.cls(model, toys=9000, seed=seed, workers=workers).to_dict()
        for seed, workers in ((1, 1), (1, 2), (2, 1))
    )
    assert one == two
    assert one["observed"] != other["observed"]


def test_failed_toys_are_counted_and_left_out():
    sample = Sampled(np.array([0.0, 1.0, math.nan, 3.0, 4.0]))
    assert (sample.failed, sample.p_value(3.0).value) == (1, 0.5)


def enumerated_interval(observed, background, cl):
    """Add counts to each signal's acceptance region in order of their likelihood ratio."""
    counts, accepted = np.arange(80), []
    best = stats.poisson.pmf(counts, np.maximum(counts, background))
    signals = np.arange(0, 20, 0.005)
    for signal, chances in zip(
        signals, stats.poisson.pmf(counts, signals[:, None] + background), strict=True
    ):
        ratios = chances / best
        if chances[ratios > ratios[observed]].sum() < cl:
            accepted.append(signal)
    return accepted[0], accepted[-1]


@pytest.mark.parametrize(("observed", "background"), [(0, 0.5), (1, 3.0), (2, 0.0), (10, 3.0)])
def test_feldman_cousins_is_the_poisson_construction(observed, background):
    found = topstat.feldman_cousins(count(observed, background), cl=0.9, toys=8000)
    lower, upper = enumerated_interval(observed, background, 0.9)
    assert found.upper == pytest.approx(upper, abs=4 * found.upper_error + 0.005)
    assert found.upper_error < 0.03 * upper
    assert found.lower_at_bound == (lower == 0)
    assert found.lower == pytest.approx(lower, abs=4 * found.lower_error + 0.005 if lower else 0)


def test_feldman_cousins_for_a_mass_is_near_its_profile_interval():
    model = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=100)
    data = mixed_events(np.random.default_rng(3), 60, 40)
    found, profile = topstat.feldman_cousins(model, data, toys=500), topstat.interval(model, data)
    assert found.lower == pytest.approx(profile["mass"].lower, abs=4 * found.lower_error)
    assert found.upper == pytest.approx(profile["mass"].upper, abs=4 * found.upper_error)


def test_an_unbinned_search():
    model = Mixture(
        Peak(), Falling(), yields={"signal": (25, None), "background": 300}, priors={"mass": 175}
    )
    model = model.with_parameters(model.parameters.with_poi("signal_yield"))
    data = mixed_events(np.random.default_rng(4), 10, 300)

    def term(x):
        signal, background = 25 * peak(175).pdf(x), 300 * falling().pdf(x)
        return 2 * ((signal + background) * np.log1p(signal / background) - signal)

    x = np.linspace(80, 380, 1001)
    median = topstat.significance(model, data).expected[2].sigmas
    assert median == pytest.approx(math.sqrt(integrate.simpson(term(x), x=x)), rel=2e-3)
    toys = topstat.cls(model, data, signal=topstat.upper_limit(model, data).observed, toys=2000)
    assert toys.observed == pytest.approx(0.05, abs=4 * toys.observed_error)


def test_a_mass_is_no_signal_strength():
    with pytest.raises(InputError, match="mass = 0 must mean no signal"):
        topstat.upper_limit(Mixture(Peak(), Falling(), background_fraction=0.4))


def test_too_few_toys_for_the_level_are_refused():
    with pytest.raises(InputError, match="at least 100 toys"):
        topstat.feldman_cousins(count(3, 1.0), cl=0.95, toys=20)
