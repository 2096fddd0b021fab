"""Formulas and morphs in the kernel, against likelihoods that are written out plainly."""

from dataclasses import replace

import formula_model as example
import numpy as np
import pytest
from formula_model import NAMES, histogram
from iminuit import Minuit
from scipy import special
from scipy.interpolate import NdBSpline
from workspace_examples import random_spec

import topstat
from topstat import InputError, Morph, Parameter, Sample
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.specification import Channel, Declaration, Specification, Template
from topstat.model.evaluator import Evaluator

COUNTS = example.counts(1)
ONES = np.ones(len(COUNTS))


@pytest.fixture(scope="module")
def model():
    return example.build(COUNTS)


def assert_derivatives(model, x, dataset):
    evaluator, steps = Evaluator(model, dataset), np.diag(1e-5 * model.parameters.scale)
    for function, derivative in (
        (evaluator.value, evaluator.gradient(x)),
        (evaluator.gradient, evaluator.hessian(x)),
    ):
        numeric = [(function(x + h) - function(x - h)) / (2 * h.sum()) for h in steps]
        np.testing.assert_allclose(derivative, numeric, 1e-5, 1e-7 * np.abs(derivative).max())


@pytest.mark.parametrize("seed", range(4))
def test_value_and_derivatives(model, seed):
    low, high = [170, 0.97, -1, -2, *0.98 * ONES], [180, 1.03, 2, 2, *1.02 * ONES]
    values = np.random.default_rng(seed).uniform(low, high)
    x, data = model.parameters.values(dict(zip(NAMES, values, strict=True))), model.observed()
    assert model.expected(x)[: model.bins] == pytest.approx(example.rates(*values), rel=1e-11)
    excess = Evaluator(model, data).value(x) - model.saturated(data)[0]
    assert excess == pytest.approx(example.chi2(COUNTS, values), rel=1e-9)
    assert_derivatives(model, x, data)


def test_the_fit_is_iminuits_of_the_plain_likelihood(model):
    plain = Minuit(lambda x: example.chi2(COUNTS, x), [175, 1, 0, 0, *ONES], name=NAMES)
    plain.tol, plain.errors = 1e-3, [0.1, 0.001, 0.01, 0.1, *0.01 * ONES]
    plain.migrad().hesse()
    result, correlations = topstat.fit(model), topstat.correlations(model)
    for name in NAMES:
        assert result[name].value == pytest.approx(
            plain.values[name], abs=0.01 * plain.errors[name]
        )
        assert result[name].error == pytest.approx(plain.errors[name], rel=0.01)
    wanted = plain.covariance.correlation()["mass", "scale"]
    assert correlations["mass", "scale"] == pytest.approx(wanted, abs=0.01)
    plain.minos("mass", "scale")
    for name, each in plain.merrors.items():
        ends = np.array(result.intervals[name]) - result[name].value
        assert ends == pytest.approx([each.lower, each.upper], rel=0.01)
    own = Minuit(model.cost(), *model.parameters.start).migrad()
    assert own.fval == pytest.approx(plain.fval, abs=0.01)


def test_an_ensemble_gives_pulls_for_both_parameters(model):
    toys = 2000
    summary = topstat.ensemble(model, toys=toys, workers=1).summary
    for name in ("mass", "scale"):
        point = summary.of_poi(name).points[0]
        assert point.pull_mean.value == pytest.approx(0, abs=4 / np.sqrt(toys))
        assert point.pull_width.value == pytest.approx(1, abs=4 / np.sqrt(toys))
    # Toys from the model itself say nothing of its morphing, until samples have been left out.
    assert summary.verdict == "inconclusive"


@pytest.mark.parametrize("seed", range(12))
def test_formulas_on_every_kind_of_modifier(seed):
    """Each free factor and some systematics of a random workspace become formulas."""
    plain, rng = topstat.Workspace(random_spec(seed)).model(), np.random.default_rng(seed)
    source, kinds = plain.specification, plain.configuration.kinds
    driven = [n for n, kind in kinds.items() if kind in ("normfactor", "normsys", "histosys")][::2]
    other = next((n for n, kind in kinds.items() if kind == "normsys" and n not in driven), "v")
    formulas = {
        n: f"0.9 + u * v / {i + 2} + 0.1 * sin(u + {other!r})" for i, n in enumerate(driven)
    }
    declared = {n: own for n, own in source.parameters.items() if n not in driven}
    declared |= {"u": Declaration(0.3), "v": Declaration(-0.5)}
    model = HistogramModel(replace(source, parameters=declared, formulas=formulas, pois=("u",)))
    x = model.parameters.start + 0.1 * rng.uniform(-1, 1, len(model.parameters))
    at = dict(zip(model.parameters.names, x, strict=True))
    for i, name in enumerate(driven):
        at[name] = 0.9 + at["u"] * at["v"] / (i + 2) + 0.1 * np.sin(at["u"] + at[other])
    wanted = plain.expected([at[name] for name in plain.parameters.names])[: plain.bins]
    assert model.expected(x)[: model.bins] == pytest.approx(wanted, rel=1e-12)
    assert_derivatives(model, x, model.generate(x, 1, rng))


def test_a_spline_in_two_parameters_is_scipys():
    rng = np.random.default_rng(2)
    first = Basis("x", 0.7, (0, 0, 0, 0, 0.5, 1.1, 1.2, 2, 2.5, 3, 3, 3, 3), 3)
    second = Basis("y", -1.0, tuple(np.arange(-5.0, 4)), 2)
    coefficients = rng.uniform(50, 100, (first.size, second.size, 11))
    spline = NdBSpline((first.knots, second.knots), coefficients, (3, 2))
    morphing = Morphing((first, second), coefficients)
    template = Template("s", spline([0.7, -1.0]), ["k"], morphing=morphing)
    model = HistogramModel(Specification([Channel("c", [template], np.full(11, 70.0))]))
    assert model.start == {"x": 0.7, "y": -1.0, "k": 1.0}
    for x in rng.uniform([0, -3, 0.5], [3, 1, 2], (20, 3)):
        assert model.expected(x) == pytest.approx(x[2] * spline(x[:2]), rel=1e-11)
        assert_derivatives(model, x, model.observed())


def counting(observed, formula, **parameters):
    samples = {
        "signal": Sample(histogram(100 * (1.5 + example.X)), "f", statistics=False),
        "background": Sample(histogram(50 * ONES), statistics=False),
    }
    data = histogram(observed * 100 * (1.5 + example.X) + 50)
    return topstat.build_model(
        samples, data, poi=next(iter(parameters)), parameters=parameters, formulas={"f": formula}
    )


def test_a_formula_has_its_derivatives_where_it_is_zero():
    model = counting(0.3, "1 - a - b", a=Parameter(0.25), b=Parameter(0.75))
    assert_derivatives(model, model.parameters.start, model.observed())


def test_the_lower_of_a_formulas_minima_is_found():
    """From the start, the slope leads to a minimum at which the formula is too high."""
    model = counting(0.5, "1 + (c**2 - 4)**2 / 8 + c / 8", c=Parameter(1.5, (-5, 5)))
    grid = np.linspace(-5, 5, 100_001)
    best = grid[np.argmin((grid**2 - 4) ** 2 + grid)]
    assert topstat.fit(model)["c"].value == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("truth", [0.0, 0.5, -0.05])
def test_a_root_is_fitted_from_zero_and_down_to_it(start, truth):
    model = counting(truth, "sqrt(mu)", mu=Parameter(start, (0, 4)))
    result, counts = topstat.fit(model), model.observed()[0]
    assert result.valid
    assert result["mu"].value == pytest.approx(max(truth, 0) ** 2, abs=1e-4)
    best, end = (
        2 * special.kl_div(counts, np.sqrt(mu) * 100 * (1.5 + example.X) + 50).sum()
        for mu in (max(truth, 0) ** 2, result.interval[1])
    )
    assert end - best == pytest.approx(1, abs=0.03)


def test_a_formula_that_is_undefined_makes_the_data_impossible():
    model = counting(1, "log(c)", c=Parameter(2))
    assert Evaluator(model, model.observed()).value([-1.0]) == np.inf
    assert topstat.fit(model)["c"].value == pytest.approx(np.e, abs=0.003)


def test_a_constraint_adds_its_error():
    free = counting(1, "mu * k", mu=Parameter(1), k=Parameter(1, fixed=True))
    both = counting(1, "mu * k", mu=Parameter(1), k=Parameter(measured=0.8, error=0.04, group="e"))
    result = topstat.fit(both)
    assert result["mu"].value == pytest.approx(1 / 0.8, abs=1e-3)
    wanted = np.hypot(topstat.fit(free)["mu"].error, 0.04 / 0.8) / 0.8
    assert result["mu"].error == pytest.approx(wanted, rel=1e-2)
    assert list(topstat.breakdown(both).groups) == ["e"]


def test_two_samples_morph_with_one_mass():
    def morph(size, masses):
        nodes = {m: histogram(size * example.signal(m, 1)) for m in masses}
        return Sample(Morph("mass", 175, nodes, degree=2, rate=True), statistics=False)

    model = topstat.build_model({"a": morph(1, [170, 175, 180]), "b": morph(0.1, [172, 175, 190])})
    assert model.expected([179.0]) == pytest.approx(1.1 * example.signal(179, 1))
    assert (model.parameters.lower[0], model.parameters.upper[0]) == (172, 180)


def test_leaving_out_tests_each_parameter_of_a_morph():
    samples = example.samples()
    test = topstat.leave_one_out(samples)
    assert test.holds
    assert {point.which for point in test.points} == {"for mass", "for scale"}
    morph = samples["signal"].histograms
    bent = {**morph.histograms, (173, 1): histogram(example.signal(174, 1))}
    samples["signal"] = replace(samples["signal"], histograms=replace(morph, histograms=bent))
    assert topstat.leave_one_out(samples).holds is False


STAR = {each: histogram(example.signal(*each)) for each in [(170, 1), (175, 1), (180, 1)]} | {
    (175, s): histogram(example.signal(175, s)) for s in (0.97, 0.99, 1.03)
}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: example.build(parameters={}), "not declared: there is no parameter 'c'"),
        (lambda: example.build(formulas={"strenght": "c"}), "no parameter 'c'"),
        (lambda: example.build(formulas={"strength": "c", "x": "c"}), "no sample uses the formula"),
        (lambda: example.build(poi="mas"), "did you mean 'mass'"),
        (lambda: example.build(parameters={"c": 1.0}), "topstat.Parameter"),
        (lambda: example.build(parameters={"c": Parameter(3, (0, 1))}), "outside its bounds"),
        (lambda: example.build(parameters={"c": Parameter(measured=1)}), "give both"),
        (lambda: example.build(parameters={"c": Parameter(error=-1)}), "above zero"),
        (
            lambda: example.build(
                parameters={"c": Parameter(), "mass": Parameter(175, (160, 180))}
            ),
            "holds only for mass from 170 to 180",
        ),
        (
            lambda: example.build(formulas={"strength": "log(-c)"}),
            "undefined at the parameters' starts",
        ),
        (lambda: Morph(("mass", "scale"), (175, 1), STAR, degree=2), "every pair moved together"),
        (lambda: Morph(("mass", "scale"), 175, STAR), "one finite number for each"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
