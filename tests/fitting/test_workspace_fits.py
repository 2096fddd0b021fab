import json

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize
from workspace_examples import (
    counting_spec,
    histosys,
    modifier,
    normfactor,
    normsys,
    random_spec,
    sample,
    workspace_spec,
)

import topstat
from topstat import Workspace
from topstat.fitting.batch import fit_batch
from topstat.fitting.newton import Status
from topstat.model.evaluator import Evaluator

PUBLIC = [
    "agc_cms_opendata_ttbar",
    "agc_cms_opendata_ttbar_ml",
    "atlas_1Lbb_bkgonly",
    "atlas_sbottom_regionB_bkgonly",
    "atlas_sbottom_with_signal",
    "atlas_ttbar_ljets_xsec",
    "atlas_ttz_3l",
    "cms_tutorial_nbjets",
    "pyhf_2bin_1channel",
    "pyhf_example_bkgonly",
    "stanhf_all_modifiers",
]


def model_of(*arguments, **options):
    return Workspace(counting_spec(*arguments, **options)).model()


def iminuit_minimum(model, dataset, start):
    cost = model.cost(dataset[None])
    minuit = Minuit(cost, *start)
    minuit.strategy, minuit.errors = 0, 0.1 * model.parameters.scale
    return minuit.migrad().fval + cost.offset


@pytest.mark.parametrize("name", PUBLIC)
def test_public_workspaces_give_their_reference_fits_and_valid_toys(name, public_data):
    expected = json.loads((public_data / "expected_fits.json").read_text())[f"{name}.json"]
    workspace = Workspace.load(public_data / "workspaces" / f"{name}.json")
    if "patch" in expected:
        file, patch = expected["patch"].split(":")
        workspace = workspace.patched(public_data / "workspaces" / file, patch)
    model = workspace.model()
    start, result = model.parameters.start, topstat.fit(model)
    assert (len(start), result.poi, result.valid) == (expected["parameters"], expected["poi"], True)
    cost = model.cost()
    assert cost(*start) + cost.offset == pytest.approx(expected["twice_nll_at_start"], abs=1e-5)
    assert result.twice_nll == pytest.approx(expected["twice_nll"], abs=1e-3)
    if result.poi:
        poi, error = result[result.poi], expected["error"]
        assert poi.at_bound == expected["at_bound"]
        assert poi.value == pytest.approx(expected["value"], abs=0.01 * (error or 0))
        assert poi.error == (error and pytest.approx(error, rel=0.01))
        assert result.interval[0] <= poi.value < result.interval[1]
    toys = model.generate(start, 200, np.random.default_rng(1))
    fits = fit_batch(model, toys, errors="hessian")
    assert fits.valid.all()
    assert iminuit_minimum(model, toys[0], fits.values[0]) > fits.twice_nll[0] - 0.01


@pytest.mark.parametrize("seed", range(12))
def test_errors_are_those_of_the_dense_hessian(seed):
    model = Workspace(random_spec(seed)).model()
    toys = model.generate(model.parameters.start, 1, np.random.default_rng(seed))
    fits = fit_batch(model, toys)
    free = ~(model.parameters.fixed | fits.at_bound[0]) | fits.undetermined[0]
    at = Evaluator(model, toys)
    assert np.abs(at.gradient(fits.values[0]) * model.parameters.scale)[free].max() < 1e-2
    hessian = at.hessian(fits.values[0])[np.ix_(free, free)]
    errors = np.sqrt(
        2 * np.abs(np.diag(np.linalg.inv(hessian + 1e-3 * np.diag(fits.undetermined[0, free]))))
    )
    known = ~fits.undetermined[0, free]
    np.testing.assert_allclose(fits.errors[0, free][known], errors[known], rtol=0.01)


def test_iminuit_and_the_batch_minimiser_agree_toy_by_toy():
    shape, errors = histosys("h", [48, 33, 9], [55, 28, 11]), modifier("staterror", "s", [3, 2, 1])
    model = model_of([0] * 3, [9, 20, 30], [50, 30, 10], shape, normsys("n", 0.9, 1.2), errors)
    toys = model.generate(model.parameters.start, 25, np.random.default_rng(2))
    fits, poi = fit_batch(model, toys, test=1.0), model.parameters.poi_index
    for toy in range(len(toys)):
        cost = model.cost(toys[toy : toy + 1])
        minuit = Minuit(cost, *model.parameters.start)
        minuit.tol = 1e-3
        minuit.migrad().hesse().minos("mu")
        mu, error, interval = minuit.values["mu"], minuit.errors["mu"], minuit.merrors["mu"]
        assert fits.twice_nll[toy] == pytest.approx(minuit.fval + cost.offset, abs=1e-3)
        found = fits.values[toy, poi], fits.lower[toy], fits.upper[toy]
        assert found == pytest.approx(
            [mu, mu + interval.lower, mu + interval.upper], abs=0.01 * error
        )
        # Near a limit, Minuit's `errors` are bent by its change of variables.
        np.testing.assert_allclose(fits.errors[toy], np.diag(minuit.covariance) ** 0.5, rtol=0.01)
        minimum = minuit.fval
        assert fits.statistic[toy] == pytest.approx(
            minuit.fixto("mu", 1).migrad().fval - minimum, abs=2e-3
        )


@pytest.mark.parametrize("events", [12, 1e4, 1e8])
def test_a_count_has_its_closed_form(events):
    result = topstat.fit(model_of([events], [0.4 * events], [0]))
    assert result["mu"].value == pytest.approx(2.5, abs=0.01 / np.sqrt(events))
    assert result["mu"].error == pytest.approx(2.5 / np.sqrt(events), rel=2e-3)


def test_no_events_give_an_interval_from_the_bound():
    result = topstat.fit(model_of([0, 0], [1, 3], [0, 2]))
    assert (result.valid, result["mu"].at_bound, result["mu"].error) == (True, True, None)
    assert result.interval == pytest.approx((0, 1 / 8), abs=1e-3)


def test_asimov_data_without_signal_end_on_the_bound():
    model = model_of([0, 0], [12, 11], [50, 52], normsys("n", 0.9, 1.1))
    result = topstat.fit(model, model.asimov(model.parameters.values({"mu": 0})))
    assert (result["mu"].value, result["mu"].at_bound, result["mu"].error) == (0, True, None)


def test_a_start_where_the_likelihood_is_zero_is_retried():
    model = model_of([4], [2], [0], settings=[{"name": "mu", "inits": [0]}])
    fits = fit_batch(model, model.observed())
    assert (fits.valid[0], fits.retried[0]) == (True, True)
    assert fits.values[0, 0] == pytest.approx(2, abs=0.01)


def test_an_empty_bin_keeps_its_staterror_fixed():
    result = topstat.fit(model_of([5, 17], [4, 6], [0, 10], modifier("staterror", "s", [0.1, 1])))
    assert (result["mu"].value, result["mu"].error) == pytest.approx((1.219, 0.434), abs=1e-3)
    assert result["s[0]"].fixed


@pytest.mark.parametrize("count", [0, 1e-6])
def test_an_empty_bin_does_not_reward_a_negative_rate(count):
    shape = histosys("h", [30, -1.9], [30, 2.1])
    model = model_of([50, count], [20, 0], [30, 0.1], shape)
    result = topstat.fit(model)
    assert result.valid
    assert 0 <= model.expected(result.values)[1] < 1e-5
    assert result["h"].value == pytest.approx(-0.05, abs=1e-4)
    assert result["mu"].error == pytest.approx(np.sqrt(50) / 20, rel=0.01)


def test_undetermined_parameters_are_named_and_the_others_keep_their_errors():
    alone = topstat.fit(model_of([40, 22], [5, 15], [30, 10], normfactor("a")))
    both = topstat.fit(model_of([40, 22], [5, 15], [30, 10], normfactor("a"), normfactor("b")))
    assert (both.valid, both["a"].error, both["b"].error) == (True, None, None)
    assert both["mu"].error == pytest.approx(alone["mu"].error, rel=0.01)
    assert both.interval == pytest.approx(alone.interval, abs=0.01 * alone["mu"].error)

    model = model_of([40], [5], [30], normfactor("a"))
    fits = fit_batch(model, model.observed())
    assert fits.status[0] == Status.FLAT
    assert fits.undetermined.all()
    assert fits.reason(0, model.parameters.names).endswith("(mu)")


def test_a_saddle_between_two_equal_minima_is_left():
    model = model_of([160, 100], [0, 100], [100, 0], histosys("h", [140, 0], [140, 0]))
    result, cost = topstat.fit(model), model.cost()
    lowest = optimize.minimize_scalar(lambda alpha: cost(alpha, 1.0), bounds=(0.1, 3))
    assert result.valid
    assert abs(result["h"].value) == pytest.approx(lowest.x, abs=0.01)


def test_the_lower_minimum_of_a_one_sided_systematic_is_found():
    # The total says |α| = 1, and pulls the fit to the right. The third bin prefers the left.
    shape = histosys("h", [1300, 0, 95], [1400, 0, 110])
    model = model_of([1350, 100, 70], [0, 100, 0], [1000, 0, 100], shape)
    alphas = np.linspace(-2, 2, 2001)
    cost = model.cost()
    scan = np.array([cost(alpha, 1.0) for alpha in alphas])
    assert scan[alphas > 0].min() > scan.min() + 1
    assert topstat.fit(model)["h"].value == pytest.approx(alphas[scan.argmin()], abs=0.003)


def test_a_minimum_in_the_corner_of_linear_interpolation():
    spec = counting_spec([80, 100], [0, 100], [100, 0], histosys("h", [110, 0], [130, 0]))
    result = topstat.fit(Workspace(spec).model(histosys="code0", normsys="code1"))
    assert result.valid
    assert result["h"].value == pytest.approx(0, abs=1e-4)


def sparse_spec(seed, bins=30):
    """Templates so noisy that their shifts take many bins below zero."""
    rng = np.random.default_rng(seed)
    signal, background = rng.exponential(0.3, (2, bins)) + 1e-3
    shifts = [histosys(f"h{i}", *(background * rng.exponential(1, (2, bins)))) for i in range(4)]
    errors = modifier("staterror", "stat", (0.3 * background).tolist())
    samples = sample("s", signal, normfactor()), sample("b", background, *shifts, errors)
    return workspace_spec({"region": ([0] * bins, *samples)})


@pytest.mark.parametrize("seed", range(3))
def test_sparse_toys_converge_with_no_negative_rate(seed):
    model = Workspace(sparse_spec(seed)).model()
    toys = model.generate(model.parameters.start, 500, np.random.default_rng(seed))
    fits = fit_batch(model, toys, test=1.0)
    assert np.count_nonzero(~fits.valid) <= 1
    assert min(model.expected(x)[: model.bins].min() for x in fits.values[fits.valid][:100]) >= 0


def test_a_fit_does_not_depend_on_the_others_in_its_batch():
    model = Workspace(sparse_spec(0)).model()
    toys = model.generate(model.parameters.start, 50, np.random.default_rng(3))
    forwards, backwards = (fit_batch(model, batch, test=1.0) for batch in (toys, toys[::-1]))
    for field in ("values", "errors", "lower", "statistic"):
        np.testing.assert_array_equal(getattr(forwards, field), getattr(backwards, field)[::-1])


def test_the_profile_changes_to_the_lower_minimum_of_a_one_sided_systematic():
    """The reference minimises over α on a grid, with the POI at the tested value."""
    shape = histosys("one-sided", [130.0, 104.0], [130.0, 96.0])
    model = model_of([100, 100], [0.0, 20.0], [100.0, 100.0], shape)
    names, alphas = model.parameters.names, np.linspace(-3, 3, 1201)
    truth = model.parameters.values({"one-sided": 1.0})
    toys = model.generate(truth, 40, np.random.default_rng(2))
    toys[:, -1] *= 0.1
    fits = fit_batch(model, toys, errors="none", test=1.0)
    changes = 0
    for row in range(len(toys)):
        evaluator = Evaluator(model, toys, row)
        curve = [evaluator.value([1.0 if n == "mu" else a for n in names]) for a in alphas]
        assert fits.twice_nll[row] + fits.statistic[row] == pytest.approx(min(curve), abs=0.02)
        changes += alphas[np.argmin(curve)] * fits.values[row, names.index("one-sided")] < 0
    assert changes > 0


def test_a_value_beyond_the_bounds_is_never_covered():
    model = model_of([10], [5.0], [5.0])
    assert fit_batch(model, model.observed(), test=-1.0).statistic[0] == np.inf
