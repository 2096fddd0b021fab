"""Measurements of formulas, and penalties on them, against a plain likelihood."""

import numpy as np
import pytest
import three_strengths as three
from iminuit import Minuit
from three_strengths import NAMES, build, chi2, ends, minimum

import topstat
from topstat import InputError, Parameter


def measured(**arguments):
    given = {"product": Parameter(measured=1.0, error=0.1)}
    return build(formulas={"product": "a * b**2"}, parameters=given, **arguments)


def regularised(**arguments):
    given = {"bend": Parameter(error=0.2, penalty=True)}
    return build(formulas={"bend": "a - 2 * b + c"}, parameters=given, **arguments)


def with_measurement(x):
    return chi2(x) + ((x[0] * x[1] ** 2 - 1) / 0.1) ** 2


def with_penalty(x):
    return chi2(x) + ((x[0] - 2 * x[1] + x[2]) / 0.2) ** 2


@pytest.mark.parametrize(
    ("make", "cost"), [(measured, with_measurement), (regularised, with_penalty)]
)
def test_the_fit_is_that_of_the_plain_likelihood(make, cost, tmp_path):
    make().save(tmp_path / "model.json")
    model = topstat.load(tmp_path / "model.json")
    result, reference = topstat.fit(model), Minuit(cost, minimum(cost)[0]).hesse()
    assert [result[name].error for name in NAMES] == pytest.approx(reference.errors, rel=2e-3)
    error = result["b"].error
    found = result["b"].value, *result.intervals["b"]
    assert found == pytest.approx(ends(lambda x: x[1], error, cost), abs=1e-3 * error)
    assert topstat.correlations(model)["a", "b"] == pytest.approx(
        reference.covariance.correlation()[0, 1], abs=2e-3
    )
    assert Minuit(model.cost(), **model.start).migrad().fval == pytest.approx(
        minimum(cost)[1], abs=5e-3
    )
    with pytest.raises(InputError, match="cannot hold"):
        model.to_workspace()


@pytest.mark.parametrize("make", [measured, regularised])
def test_equal_weights_scale_every_error(make):
    plain = topstat.fit(make())
    weighted = topstat.fit(make(variances=three.COUNTS * (1 + 1e-4)))
    assert weighted.effective_events
    assert weighted.intervals["b"] == pytest.approx(plain.intervals["b"], abs=1e-4)


def test_a_measurement_is_a_systematic_that_toys_redraw():
    model = measured()
    value = topstat.fit(model)["product"].value
    assert topstat.pulls(model)["product"].pull == pytest.approx((value - 1) / 0.1, abs=1e-3)
    assert topstat.ranking(model)["product"].prefit_up > 0
    assert topstat.breakdown(model, groups={"outside": "product"})["outside"].additive > 0
    test = topstat.goodness_of_fit(model, asymptotic=True)
    assert test.degrees_of_freedom == 3
    assert test.deviance == pytest.approx(minimum(with_measurement)[1], abs=1e-4)
    toys = model.generate({"a": 1.5}, 4000, np.random.default_rng(1))[:, -1]
    assert toys.mean() == pytest.approx(1.5, abs=4 * 0.1 / 4000**0.5)
    assert toys.std() == pytest.approx(0.1, abs=4 * 0.1 / 8000**0.5)
    (point,) = topstat.ensemble(measured(poi="b"), toys=3000, workers=1).summary.points
    assert abs(point.coverage.value - 0.683) < 4 * point.coverage.error


def test_a_penalty_is_no_parameter_and_no_datum():
    model, plain = regularised(), build()
    assert model.parameters.names == plain.parameters.names
    toys = [each.generate({}, 3, np.random.default_rng(1)) for each in (model, plain)]
    assert np.array_equal(*toys)
    assert topstat.goodness_of_fit(model).to_dict() == topstat.goodness_of_fit(plain).to_dict()
    assert topstat.fit(model.without_penalties()).to_dict() == topstat.fit(plain).to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {"x": Parameter(1.0)}}, "both a parameter and a formula"),
        ({"parameters": {"x": Parameter(1.0, error=1)}}, "starts where its parameters put it"),
        ({"parameters": {"x": Parameter(error=0, penalty=True)}}, "error above zero"),
        ({"parameters": {"x": Parameter(error=1, penalty=True)}, "poi": "x"}, "is no parameter"),
        ({"parameters": {"a": Parameter(error=1, penalty=True)}, "poi": "x"}, "must be a formula"),
        ({"parameters": {"b": Parameter(0.0)}, "poi": "x"}, "undefined at the parameters' starts"),
    ],
)
def test_what_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        build(formulas={"x": "a / b"}, **arguments)
