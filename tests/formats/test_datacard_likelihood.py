import numpy as np
import pytest
from generated_cards import RandomCard, write_histograms
from iminuit import Minuit
from scipy import stats

import topstat
from topstat.fitting.batch import fit_batch
from topstat.model.evaluator import Evaluator

HEAD = "bin a\nobservation {}\nbin a a\nprocess s b\nprocess 0 1\nrate 10 {}\n"


def counting(folder, lines, observed=30, background=20):
    (folder / "card.txt").write_text(HEAD.format(observed, background) + lines)
    return topstat.load(folder / "card.txt")


def rise(model, **values):
    at = Evaluator(model, model.observed())
    return at.value(model.parameters.values(values)) - at.value(model.parameters.start)


def random_point(model, rng):
    parameters = model.parameters
    is_local = np.array([name.startswith("prop") for name in parameters.names])
    reach = np.where(parameters.start, 0.3, np.where(is_local, 0.3, 1.3))
    return parameters.start + reach * rng.uniform(-1, 1, len(parameters))


def differences(function, x, step=1e-6):
    return np.array([function(x + h) - function(x - h) for h in step * np.eye(len(x))]) / (2 * step)


@pytest.mark.parametrize("seed", range(15))
def test_random_cards_have_the_formulas_likelihood_and_its_derivatives(seed, tmp_path):
    card, rng = RandomCard(seed), np.random.default_rng(seed)
    model = topstat.load(card.write(tmp_path))
    at, names, misses = Evaluator(model, model.observed()), model.parameters.names, []
    for _ in range(4):
        x = random_point(model, rng)
        yields, value, added = card.evaluate(dict(zip(names, x, strict=True)))
        assert set(names) == {"r", "k", "norm", "jes", "jer", *added}
        np.testing.assert_allclose(model.expected(x)[: model.bins], yields, rtol=1e-10)
        misses.append(at.value(x) - value)
    assert np.ptp(misses) < 1e-8
    np.testing.assert_allclose(at.gradient(x), differences(at.value, x), rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(at.hessian(x), differences(at.gradient, x), rtol=1e-6, atol=1e-5)

    model.save(tmp_path / "model.json")
    saved = topstat.load(tmp_path / "model.json")
    assert saved.parameters.names == names
    assert saved.specification.groups == model.specification.groups
    assert Evaluator(saved, saved.observed()).value(x) == at.value(x)


@pytest.mark.parametrize("seed", range(10))
def test_minuit_finds_nothing_lower_nearby(seed, tmp_path):
    model = topstat.load(RandomCard(seed).write(tmp_path))
    toys = model.generate(model.parameters.start, 200, np.random.default_rng(seed))
    fits = fit_batch(model, toys)
    assert fits.valid.all()
    for i in range(3):
        cost = model.cost(toys[i : i + 1])
        minuit = Minuit(cost, *fits.values[i])
        assert minuit.migrad().fval > cost(*fits.values[i]) - 2e-3


def test_a_minimum_on_a_floors_corner_keeps_its_error(tmp_path):
    # The systematic moves events into a bin that has too few, and cannot take any out of it.
    nominal, shift = np.array([400.0, 0]), np.array([-1.0, 1])
    histograms = {"data_obs": [500, 90], "s": [100, 0], "b": nominal, "c": [0, 100]}
    histograms |= {"b_xUp": 1.05 * (nominal + shift), "b_xDown": (nominal - shift) / 1.05}
    write_histograms(tmp_path / "h.root", histograms)
    (tmp_path / "card.txt").write_text(
        "shapes * * h.root $PROCESS $PROCESS_$SYSTEMATIC\nbin a\nobservation -1\nbin a a a\n"
        "process s b c\nprocess 0 1 2\nrate -1 -1 -1\nx shape - 1 -\n"
    )
    model = topstat.load(tmp_path / "card.txt")
    fits = fit_batch(model, model.observed(), errors="hessian")
    assert abs(fits.values[0, model.parameters.index("x")]) < 1e-3
    wanted = np.hypot(np.sqrt(500), 400 * np.log(1.05)) / 100
    assert fits.errors[0, model.parameters.index("r")] == pytest.approx(wanted, rel=0.03)
    assert topstat.fit(model)["r"].error == pytest.approx(wanted, rel=0.03)


@pytest.mark.parametrize("centre", [0.5, -1.0, -3.0])
def test_a_pooled_error_stops_where_its_empty_bin_does(centre, tmp_path):
    histograms = {"data_obs": [30, 0], "s": [10, 0], "b": ([20, 1], [0, 0.8])}
    write_histograms(tmp_path / "h.root", histograms)
    text = "shapes * * h.root $PROCESS\n" + HEAD.format(-1, -1) + "a autoMCStats 0"
    (tmp_path / "card.txt").write_text(text)
    model = topstat.load(tmp_path / "card.txt")
    fits = fit_batch(model, np.array([[30, 0, centre]]))
    found = dict(zip(model.parameters.names, fits.values[0], strict=True))
    assert found == pytest.approx({"r": 1, "prop_bina_bin1": max(centre - 0.8, -1.25)}, abs=1e-4)


def poisson_rise(count, mean, first_mean):
    return -2 * (stats.poisson.logpmf(count, mean) - stats.poisson.logpmf(count, first_mean))


def test_each_kind_of_prior(tmp_path):
    gamma = counting(tmp_path, "n gmN 40 - 0.5")
    assert gamma.start == {"n": 41, "r": 1}
    assert gamma.one_sigma("n") == pytest.approx((40 - 41**0.5, 40 + 41**0.5))
    assert rise(gamma, n=30) == pytest.approx(poisson_rise(30, 25, 30.5) + poisson_rise(40, 30, 41))
    density = stats.gamma(25, scale=1 / 25).logpdf
    wanted = poisson_rise(30, 36, 30) - 2 * (density(1.3) - density(1))
    assert rise(counting(tmp_path, "m gmM - 0.2"), m=1.3) == pytest.approx(wanted)
    linear = counting(tmp_path, "t trG -0.5 0.25")
    assert rise(linear, t=1) == pytest.approx(1)
    assert linear.parameters.limits[:, linear.parameters.index("t")].tolist() == [-4, 2]
    flat = counting(tmp_path, "u lnU - 1.5")
    assert rise(flat, u=1) == pytest.approx(poisson_rise(30, 40, 30))
    assert flat.parameters.limits[:, flat.parameters.index("u")].tolist() == [-1, 1]


def test_an_empty_sideband_still_allows_events(tmp_path):
    model = counting(tmp_path, "n gmN 0 - 2", observed=6, background=0)
    fitted = topstat.fit(model.with_parameters(model.parameters.with_fixed({"r": 0})))
    assert fitted["n"].value == pytest.approx(6 / 3, abs=1e-3)


def test_toys_draw_a_two_sided_constraint_from_its_own_density(tmp_path):
    model = counting(tmp_path, "k rateParam a b 1\nk param 1 -0.1/+0.3")
    assert model.one_sigma("k") == pytest.approx((0.9, 1.3))
    misses = 1 - model.generate({}, 20_000, np.random.default_rng(0))[:, -1]

    def cumulative(x):
        return np.where(x < 0, stats.norm.cdf(x / 0.1) / 2, 1 - 1.5 * stats.norm.sf(x / 0.3))

    assert stats.kstest(misses, cumulative).pvalue > 1e-3


def test_a_product_of_rate_parameters_is_fitted_without_a_search(tmp_path):
    (tmp_path / "card.txt").write_text(
        "bin A B C D\nobservation 16 50 100 500\nbin A A B C D\nprocess s b b b b\n"
        "process 0 1 1 1 1\nrate 3 1 1 1 1\nalpha rateParam A b (@0*@1/@2) x,y,z\n"
        "x rateParam B b 40\ny rateParam C b 90\nz rateParam D b 450\n"
    )
    model = topstat.load(tmp_path / "card.txt")
    assert not model.search_ceilings().any()
    fitted = topstat.fit(model)["r"]
    assert fitted.value == pytest.approx(2, abs=1e-3)
    assert fitted.error == pytest.approx(np.sqrt(16 + 100 * (1 / 50 + 1 / 100 + 1 / 500)) / 3, 1e-3)


@pytest.mark.parametrize(
    ("formula", "is_searched"),
    [("pow(1.1,@0)", False), ("exp(1+0.1*@0)", False), ("1+@0^2", True), ("2+@0*(1-@0)", True)],
)
def test_a_constrained_input_is_searched_only_if_its_formula_can_turn(
    formula, is_searched, tmp_path
):
    model = counting(tmp_path, f"t param 0 1\nf rateParam a b {formula} t")
    assert model.search_ceilings().any() == is_searched


def test_a_flat_prior_limits_a_strength_that_the_data_cannot_tell_from_it(tmp_path):
    model = counting(tmp_path, "u lnU - 1.0005", observed=10_010, background=10_000)
    model = model.with_parameters(model.parameters.with_bounds({"r": (-50, 50)}))
    fitted, reach = topstat.fit(model), (10_000 * np.log(1.0005) + np.sqrt(10_010)) / 10
    assert fitted.valid
    assert not fitted.warning
    assert fitted.interval == pytest.approx((1 - reach, 1 + reach), abs=0.05)
    wide = counting(tmp_path, "u lnU - 1.1", observed=12_000, background=10_000)
    ends = (12_000 - np.array([11_000, 10_000 / 1.1]) + np.sqrt(12_000) * np.array([-1, 1])) / 10
    assert topstat.fit(wide).interval == pytest.approx(ends, abs=0.1)
    assert topstat.breakdown(wide).total.up > 10
    assert topstat.ensemble(wide, topstat.OwnModel({"r": 200}), toys=200).column("valid").all()


def test_asimov_data_agree_with_a_sidebands_count(tmp_path):
    (tmp_path / "card.txt").write_text(HEAD.format(0, 20).split("\n", 2)[2] + "n gmN 4 - 5")
    model = topstat.load(tmp_path / "card.txt")
    assert topstat.fit(model).values == pytest.approx([4, 1], abs=1e-3)
    assert "valid" in str(topstat.fit(model.with_parameters(model.parameters.with_poi(()))))


def test_a_param_without_a_range_replaces_that_of_its_rate_param(tmp_path):
    own = counting(tmp_path, "k rateParam a b 1 [0.9,1.1]\nk param 1 0.1").parameters
    assert own.limits[:, own.index("k")] == pytest.approx([0.6, 1.4])


@pytest.mark.parametrize(("line", "mean"), [("t gmM - 0.5", 20), ("t gmN 4 - 5", 25)])
def test_a_gamma_prior_predicts_its_mean(tmp_path, line, mean):
    before = topstat.yields(counting(tmp_path, line), prefit=True)
    assert before.channels[0].total.value == pytest.approx(10 + mean)
