"""Models with formulas, against closed forms and plain minimisations."""

from itertools import combinations_with_replacement

import hist
import numpy as np
import pyhf
import pytest
from scipy import special
from scipy.optimize import minimize

import topstat
from topstat import InputError, Parameter, Sample, Uncertainty


def counted(values, errors=0.0):
    values = np.array(values, float)
    data = np.column_stack([values, np.broadcast_to(errors, values.shape) ** 2])
    return {"all": hist.Hist.new.Reg(len(values), 0, 1).Weight(data=data)}


def exact(values, *factors):
    return Sample(counted(values), factors, statistics=False)


def stock_fit(workspace):
    """Each parameter's value and error."""
    stock = pyhf.Workspace(workspace.spec)
    model = stock.model()
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(strategy=2, tolerance=1e-3))
    try:
        found = pyhf.infer.mle.fit(stock.data(model), model, return_uncertainties=True)
    finally:
        pyhf.set_backend("numpy", "scipy")
    value, error = found[model.config.poi_index]
    physical = workspace.binning.poi
    return physical.reference + physical.unit * value, physical.unit * error


@pytest.mark.parametrize("start", [0.0, 3.0])
def test_the_simulations_error_holds_whatever_multiplies_a_sample(start):
    """The one bin expects b + c s, where only b is uncertain and s is far larger."""
    samples = {"b": counted([1000], 50), "s": Sample(counted([20_000], 1e-3), "term")}
    model = topstat.build_model(
        samples,
        counted([1000]),
        poi="c",
        parameters={"c": Parameter(start, (-0.04, 4))},
        formulas={"term": "c"},
    )
    expected = np.hypot(1000**0.5, 50) / 20_000
    assert topstat.fit(model)["c"].error == pytest.approx(expected, rel=0.01)


def test_a_workspace_keeps_the_simulations_errors_of_a_term_that_starts_at_zero():
    samples = {"b": exact([1000]), "s": Sample(counted([500], 50), "term")}
    model = topstat.build_model(
        samples, counted([2000]), poi="c", parameters={"c": Parameter(0)}, formulas={"term": "c"}
    )
    expected = np.hypot(2000**0.5, 2 * 50) / 500
    assert topstat.fit(model)["c"].error == pytest.approx(expected, rel=0.01)
    value, error = stock_fit(model.to_workspace())
    assert (value, error) == pytest.approx((2, expected), rel=0.03)


@pytest.mark.parametrize("truth", [-12.0, 40.0])
def test_an_unbounded_coefficient_is_found_and_exported_far_from_its_start(truth):
    constant, linear, square = np.array([[900, 500, 300], [60, 10, -9], [3, 2, 4]])
    samples = {"sm": exact(constant), "lin": exact(linear, "l"), "quad": exact(square, "q")}
    model = topstat.build_model(
        samples,
        counted(constant + truth * linear + truth**2 * square),
        poi="c",
        parameters={"c": Parameter(0)},
        formulas={"l": "c", "q": "c**2"},
    )
    own, exported = (topstat.fit(each)["c"] for each in (model, model.to_workspace().model()))
    for each in (own, exported):
        assert abs(each.value - truth) < 0.02 * own.error
    assert exported.error == pytest.approx(own.error, rel=0.01)


def test_the_box_of_a_workspace_takes_in_the_best_fit():
    samples = {"s": exact([1e5], "rate")}
    model = topstat.build_model(
        samples,
        counted([1e5 * np.exp(1.5)]),
        poi="x",
        parameters={"x": Parameter(0, (-4, 4))},
        formulas={"rate": "exp(x)"},
    )
    error = (1e5 * np.exp(1.5)) ** -0.5
    workspace = model.to_workspace()
    assert abs(topstat.fit(workspace.model())["x"].value - 1.5) < 0.15 * error


def random_eft(rng, size):
    """Yields that are the squares of amplitudes, in coefficients of very different sizes."""
    bins, scales = rng.integers(size + 1, 10), 10 ** rng.uniform(-1, 1, size)
    amplitudes = rng.normal(size=(bins, 3, size + 1)) + 2 * rng.normal(size=(3, size + 1))
    amplitudes *= np.append(1, 0.4 / scales)
    forms = np.einsum("bji,bjk->bik", amplitudes, amplitudes)
    forms *= (rng.uniform(30, 300, bins) / forms[:, 0, 0])[:, None, None]

    def rates(values):
        vector = np.append(1, values)
        return vector @ forms @ vector

    data = rng.poisson(rates(2 * scales * rng.normal(size=size)))
    names = [f"c{i}" for i in range(size)]
    samples, formulas = {}, {}
    for i, j in combinations_with_replacement(range(size + 1), 2):
        formulas[f"f{i}{j}"] = " * ".join(["1", *names][each] for each in (i, j))
        samples[f"s{i}{j}"] = exact(forms[:, i, j] * (1 + (i != j)), f"f{i}{j}")
    parameters = dict.fromkeys(names, Parameter(0))
    model = topstat.build_model(
        samples, counted(data), poi="c0", parameters=parameters, formulas=formulas
    )
    return model, names, scales, lambda values: 2 * special.kl_div(data, rates(values)).sum()


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("seed", range(8))
def test_several_coefficients_reach_the_lowest_minimum(size, seed):
    rng = np.random.default_rng([size, seed])
    model, names, scales, chi2 = random_eft(rng, size)
    lowest = min(minimize(chi2, 4 * scales * rng.normal(size=size)).fun for _ in range(20))
    result = topstat.fit(model)
    assert chi2([result[name].value for name in names]) < lowest + 0.01


def test_a_formula_may_read_a_systematic():
    """n = μ · 1000 · (1 + 0.1 α), with α = 0 ± 1."""
    samples = {"s": exact([1000], "mu", "efficiency"), "b": exact([0.001])}
    model = topstat.build_model(
        samples,
        counted([1000]),
        [Uncertainty("alpha", {"b": counted([0.0011])}, {"b": counted([0.0009])})],
        poi="mu",
        formulas={"efficiency": "1 + 0.1 * alpha"},
    )
    assert topstat.fit(model)["mu"].error == pytest.approx(np.hypot(1000**-0.5, 0.1), rel=0.01)


def test_a_factor_may_start_above_ten():
    model = topstat.build_model(
        {"s": exact([1], "n")}, counted([400]), poi="n", parameters={"n": Parameter(350)}
    )
    for each in (model, model.to_workspace().model()):
        fitted = topstat.fit(each)["n"]
        assert (fitted.value, fitted.error) == pytest.approx((400, 20), rel=0.001)


def test_micro_and_mu_are_the_names_that_were_typed():
    name = "\N{MICRO SIGN}"
    model = topstat.build_model(
        {"s": exact([100], "twice")},
        counted([300]),
        poi=name,
        parameters={name: Parameter(1)},
        formulas={"twice": f"2 * {name}"},
    )
    assert topstat.fit(model)[name].value == pytest.approx(1.5, abs=0.001)


@pytest.mark.parametrize(
    ("parameters", "formula", "message"),
    [
        ({"c": Parameter(0), "pi": Parameter(1)}, "1 + c * pi", "pi"),
        ({"c": Parameter(-1)}, "c", "at the parameters' starts"),
        ({"c": Parameter(-1)}, "sqrt(c)", "undefined at the parameters' starts"),
    ],
)
def test_mistakes_are_named(parameters, formula, message):
    with pytest.raises(InputError, match=message):
        topstat.build_model(
            {"s": exact([100], "f")}, poi="c", parameters=parameters, formulas={"f": formula}
        )
