"""Fits and intervals against a brute-force profile, and toys against fits of the same data."""

from itertools import product

import numpy as np
import pytest
from analytic import Falling, Peak, background_events, mixed_events
from random_models import COEFFICIENT, KINDS, STRETCH, quadratic_model
from scipy import optimize, special, stats
from workspace_examples import counting_spec, histosys, normsys, sample, workspace_spec

import topstat
from topstat import Histogram, Mixture, Parameter, Sample, Workspace
from topstat.fitting.batch import fit_batch
from topstat.model.binned.binning import ChannelBinning

TWO_SIGMA = stats.chi2.cdf(4, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_random_models_agree_with_a_brute_force_profile(kind):
    pieces = 0
    for seed in range(25 if kind == "quadratic" else 12):
        plain = KINDS[kind](seed)
        model = Workspace(plain.spec).model()
        fit, wide = topstat.fit(model), topstat.interval(model, cl=TWO_SIGMA)[model.parameters.poi]
        excess = fit.twice_nll - model.saturated(model.observed())[0]
        for sigmas, found in ((1, fit.pieces), (2, wide.pieces)):
            _, lowest, region = plain.region(sigmas, 300)
            assert fit.valid
            assert excess == pytest.approx(lowest, abs=0.01), seed
            tolerance = 0.01 * np.diff(region).max()
            np.testing.assert_allclose(np.array(found) * plain.unit, region, rtol=0, atol=tolerance)
            pieces = max(pieces, len(region))
    assert pieces == (2 if kind == "quadratic" else 1)


@pytest.mark.parametrize("degree", [2, 4])
def test_toys_of_polynomial_yields_end_at_the_lowest_minimum_even_near_a_bound(degree):
    grid, sizes = np.linspace(-5, 5, 1001), np.array([0, 0.1, 0.03, 0.006, 0.001])[: degree + 1]
    powers = np.vander(grid, degree + 1, increasing=True)
    formulas = {f"c{k}": f"c**{k}" for k in range(1, degree + 1)}
    for seed in range(30):
        rng = np.random.default_rng(seed)
        terms = rng.normal(0, 1, (degree + 1, rng.integers(1, 5))) * sizes[:, None]
        terms[0] = 0.3 - (powers @ terms).min(axis=0)
        terms *= 10 ** rng.uniform(1, 3.5)
        binning = ChannelBinning({"x": np.arange(terms.shape[1] + 1.0)})
        samples = {
            name: Sample(
                {"all": Histogram(binning, term)}, [name] * (name in formulas), statistics=False
            )
            for name, term in zip(["constant", *formulas], terms, strict=True)
        }
        parameters = {"c": Parameter(0, (-5, 5))}
        model = topstat.build_model(samples, poi="c", parameters=parameters, formulas=formulas)
        rates = powers @ terms
        toys = rng.poisson(rng.choice(rates, 50)).astype(float)
        lowest = 2 * special.kl_div(toys[:, None], rates).sum(axis=2).min(axis=1)
        found = fit_batch(model, toys, errors="none").twice_nll - model.saturated(toys)
        assert np.all(found < lowest + 0.01), seed


def quadratic(name, nominal, slope, square):
    odd, even = np.multiply(slope, STRETCH), np.multiply(square, STRETCH**2 / 1.875)
    return histosys(name, nominal - odd + even, nominal + odd + even)


def mirrored_model():
    """One bin, in which c = −3 and c = 1 both expect the 1,300 events that are seen."""
    top = sample("top", [1000], quadratic(COEFFICIENT, 1000, [200], [100]))
    settings = [{"name": COEFFICIENT, "bounds": [[-0.05, 0.05]]}]
    spec = workspace_spec({"region": ([1300], top)}, poi=COEFFICIENT, settings=settings)
    return Workspace(spec).model()


def test_every_result_shows_all_pieces():
    model = mirrored_model()
    fit, unified = topstat.fit(model), topstat.feldman_cousins(model, toys=500)
    centres = np.mean(fit.pieces, axis=1) * STRETCH
    assert centres == pytest.approx([-3, 1], abs=0.02)
    assert "2 pieces" in str(fit)
    assert len(fit.to_dict()["pieces"]) == 2
    assert "\nor " in str(topstat.interval(model))
    # Two minima leave fewer toys far from the best fit, which widens each piece a little.
    assert np.array(unified.pieces) == pytest.approx(np.array(fit.pieces), abs=0.1 / STRETCH)
    scan = topstat.scan(model)
    assert scan.values[0] < fit.pieces[0][0] < fit.pieces[1][1] < scan.values[-1]


def test_a_limit_lies_beyond_the_last_accepted_strength():
    # c = 0 and c = 4 expect the same events, and everything between is excluded.
    top = sample("top", [1000], quadratic(COEFFICIENT, 1000, [-400], [100]))
    settings = [{"name": COEFFICIENT, "bounds": [[0, 0.08]]}]
    spec = workspace_spec({"region": ([1000], top)}, poi=COEFFICIENT, settings=settings)
    limit = topstat.upper_limit(Workspace(spec).model())
    assert limit.observed * STRETCH == pytest.approx(4 + 1.96 * 1000**0.5 / 400, abs=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_two_coefficients_are_both_searched(seed):
    rng, other = np.random.default_rng(seed), "d_minus_0_over_100"
    nominal, squares = rng.uniform(500, 3000, 5), rng.uniform(5, 60, (2, 5))
    slopes = -2 * squares * (rng.uniform(-2, 2, (2, 1)) + rng.normal(0, 0.15, (2, 5)))
    shapes = map(quadratic, (COEFFICIENT, other), [nominal] * 2, slopes, squares)
    truth, grid = rng.uniform(-4, 4, 2), np.linspace(-5, 5, 401)
    counts = rng.poisson(nominal + truth @ slopes + truth**2 @ squares)
    settings = [{"name": name, "bounds": [[-0.05, 0.05]]} for name in (COEFFICIENT, other)]
    channels = {"region": (counts.tolist(), sample("top", nominal, *shapes))}
    model = Workspace(workspace_spec(channels, poi=COEFFICIENT, settings=settings)).model()
    even = grid**2 * (1 - 2 / 3 * (grid / STRETCH) ** 2)
    first, second = (np.outer(grid, slopes[i]) + np.outer(even, squares[i]) for i in (0, 1))
    lowest = 2 * special.kl_div(counts, nominal + first[:, None] + second).sum(axis=2).min()
    assert topstat.fit(model).twice_nll - model.saturated(model.observed())[0] < lowest + 0.01


@pytest.mark.parametrize("seed", range(6))
def test_intervals_follow_several_one_sided_systematics(seed):
    rng = np.random.default_rng(seed)
    background = rng.uniform(200, 2000, 4)
    signal, ups = background * rng.uniform(0, 0.3, 4), background * rng.normal(0, 0.06, (3, 4))
    downs = ups * rng.uniform(0.3, 1.2, (3, 4))
    counts = rng.poisson(background + signal + rng.uniform(0, 1.5, 3) @ ups)
    shapes = map(histosys, "abc", background + downs, background + ups)
    model = Workspace(counting_spec(counts.tolist(), signal, background, *shapes)).model()

    def excess(alphas, mu):
        even = np.where(abs(alphas) < 1, np.polyval([3, -10, 15, 0], alphas**2) / 8, abs(alphas))
        rates = background + mu * signal + alphas @ (ups - downs) / 2 + even @ (ups + downs) / 2
        return 2 * special.kl_div(counts, np.maximum(rates, 1)).sum() + alphas @ alphas

    lowest = topstat.fit(model).twice_nll - model.saturated(model.observed())[0]
    for end in np.ravel(topstat.interval(model, cl=TWO_SIGMA)["mu"].pieces):
        starts = product((-1, 0.2, 1), repeat=3)
        rise = min(optimize.minimize(excess, start, (end,)).fun for start in starts) - lowest
        assert end == 0 or rise == pytest.approx(4, abs=0.05)


def assert_toys_are_fitted_as_data(model, truth, toys):
    result = topstat.ensemble(model, topstat.OwnModel(truth), toys=toys, keep_data=True)
    rows, poi = result.toys.to_pydict(), model.parameters.poi
    fits = [topstat.fit(model, np.array(data)) for data in rows["data"]]
    assert [fit[poi].value for fit in fits] == rows["value"]
    assert [fit.twice_nll for fit in fits] == rows["twice_nll"]
    assert [fit.valid for fit in fits] == rows["valid"]
    return result


def test_toys_far_from_the_start_are_fitted_as_data_are():
    model = Workspace(quadratic_model(1).spec).model()
    for truth in (-0.04, 0.04):
        result = assert_toys_are_fitted_as_data(model, {COEFFICIENT: truth}, 100)
        assert result.summary.points[0].missed == 0


def test_public_toys_are_fitted_as_data_are(public_data):
    for name in ("stanhf_all_modifiers", "agc_cms_opendata_ttbar", "atlas_sbottom_with_signal"):
        model = topstat.load(public_data / "workspaces" / f"{name}.json")
        assert_toys_are_fitted_as_data(model, {}, 100)


def test_the_tested_value_never_helps_a_search_that_misses(monkeypatch):
    model = Workspace(quadratic_model(1).spec).model()
    monkeypatch.setattr(type(model), "search_ceilings", lambda self: np.zeros(2))
    missed = 0
    for truth in (-0.04, 0.04):
        toys = model.generate({COEFFICIENT: truth}, 200, np.random.default_rng(1))
        blind, tested = (fit_batch(model, toys, errors="hessian", test=x) for x in (None, truth))
        np.testing.assert_array_equal(blind.values, tested.values)
        result = topstat.ensemble(model, topstat.OwnModel({COEFFICIENT: truth}), toys=200)
        point = result.summary.points[0]
        assert point.missed == np.count_nonzero(result.column("statistic") < 0)
        assert point.coverage.value <= 1 - point.missed / 200
        assert ("missed" in str(result)) == (point.missed > 0)
        missed += point.missed
    assert missed > 50


def test_a_held_fit_recovers_from_a_negative_rate_at_its_start():
    settings = [{"name": "mu", "bounds": [[-10, 10]]}]
    spec = counting_spec([1], [2], [3], normsys("n", 1 / 1.5, 1.5), settings=settings)
    model = Workspace(spec).model()

    def excess(alpha, mu):
        rate = 2 * mu + 3 * 1.5**alpha
        return 2 * (rate - 1 - np.log(rate)) + alpha**2

    def profile(mu):
        least = np.log(-2 * mu / 3) / np.log(1.5) + 1e-9
        return optimize.minimize_scalar(excess, bounds=(least, 10), args=(mu,)).fun

    values = [-4.0, -2.5, -1.6]
    expected = [profile(mu) for mu in values]
    assert topstat.scan(model, values=values).rises == pytest.approx(expected, abs=2e-3)
    held = topstat.fit(model.with_parameters(model.parameters.with_fixed({"mu": -1.6})))
    assert held.valid
    unified = topstat.feldman_cousins(model, toys=1000)
    assert profile(unified.lower) < 4
    assert not unified.lower_at_bound


def test_a_held_fraction_leaves_room_for_the_others():
    backgrounds = {"steep": Falling(40.0), "flat": Falling(400.0)}
    fractions = {"steep": (0.45, None), "flat": (0.45, None)}
    model = Mixture(Peak(), backgrounds, background_fraction=fractions, priors={"mass": 175})
    rng = np.random.default_rng(1)
    data = topstat.Events.concatenate([mixed_events(rng, 100, 0), background_events(rng, 200, 40)])
    name = next(name for name in model.parameters.names if "steep" in name)
    assert np.isfinite(topstat.scan(model, data, name, values=[0.6, 0.7, 0.8]).rises).all()


class Sloped(topstat.Density):
    """exp(t x) on the unit interval, where t is quadratic in the coefficient c."""

    axes = (topstat.Axis("c", -5, 5, 41, 0),)
    ranges = {"x": (0.0, 1.0)}

    def log_density(self, events):
        slopes = 0.06 * (self.axes[0].nodes - 0.7) ** 2 + 0.01
        return np.log(slopes / np.expm1(slopes)) + slopes * events["x"][:, None]


class Ramp(topstat.Density):
    axes = ()
    ranges = Sloped.ranges

    def log_density(self, events):
        return np.log(1.8 - 1.6 * events["x"])


def test_a_mixture_finds_its_lowest_minimum_with_yields_far_from_their_starts():
    nodes = Sloped.axes[0].nodes
    yields = {"signal": (2000, 100), "background": (2000, None)}
    acceptance = (1 + 0.05 * (nodes - 1) ** 2) / 1.05
    model = Mixture(Sloped(), Ramp(), yields=yields, acceptance=acceptance)
    for truth in (-3, 4):
        toys = model.generate({"c": truth, "background_yield": 700}, 20, np.random.default_rng(1))
        held = (model.with_parameters(model.parameters.with_fixed({"c": c})) for c in nodes)
        lowest = np.min([fit_batch(each, toys, errors="none").twice_nll for each in held], axis=0)
        assert (fit_batch(model, toys).twice_nll < lowest + 0.01).all()
