"""An iminuit cost of weighted data gives every parameter the sandwich's error."""

import pickle

import hist
import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events
from iminuit import Minuit
from iminuit.cost import NormalConstraint
from scipy.optimize import approx_fprime
from two_strengths import binned, full_spec, plain_spec
from workspace_examples import normfactor, normsys, sample, workspace_spec

import topstat
from topstat import Mixture, Sample, Workspace

# The counts of `plain_spec` give nu and mu by this matrix. Their events weigh 1 and 9.
SOLUTION = np.linalg.inv([[200, 300], [200, 0]])
COUNTS, WEIGHTS = np.array([520.0, 230.0]), np.array([1.0, 9.0])
COVARIANCE = SOLUTION @ np.diag(COUNTS * WEIGHTS) @ SOLUTION.T


def weighted(model, weights):
    """The model's observations, with events of one weight in each bin."""
    row = model.observed()
    return np.hstack([row, weights * row[:, : model.bins]])


def fitted(cost, model):
    minuit = Minuit(cost, *model.parameters.start)
    minuit.tol = 1e-3
    assert minuit.migrad().hesse().valid
    return minuit


def plain_cost(model=None):
    model = model or binned(plain_spec())
    return model.cost(weighted(model, WEIGHTS)), model


def test_two_counts_have_their_closed_form():
    minuit = fitted(*plain_cost())
    assert list(minuit.values) == pytest.approx(SOLUTION @ COUNTS, abs=1e-3)
    assert np.array(minuit.covariance) == pytest.approx(COVARIANCE, rel=0.01)
    for name, variance in zip(("nu", "mu"), np.diag(COVARIANCE), strict=True):
        found = minuit.minos(name).merrors[name]
        assert (found.upper - found.lower) / 2 == pytest.approx(variance**0.5, rel=0.02)


def test_another_measurement_adds_its_information():
    cost, model = plain_cost()
    minuit = fitted(cost + NormalConstraint("nu", 1.15, 0.1), model)
    expected = np.linalg.inv(np.linalg.inv(COVARIANCE) + np.diag([100, 0]))
    assert np.array(minuit.covariance) == pytest.approx(expected, rel=0.01)


def test_a_shared_constraint_counts_once():
    """Two counts of weights 1 and 9 each measure a strength, with one luminosity of ±10%."""
    costs = []
    for name, weight in (("mu", 1), ("nu", 9)):
        process = sample("process", [400], normfactor(name), normsys("rate", 1 / 1.1, 1.1))
        model = Workspace(workspace_spec({name: ([400], process)})).model(poi=name)
        costs.append(model.cost(weighted(model, weight)))
    minuit = Minuit(sum(costs), mu=1.1, nu=1.1, rate=0.1).migrad().hesse()
    errors = [*np.sqrt(np.array([1, 9]) / 400 + np.log(1.1) ** 2), 1]
    assert minuit.errors["mu", "nu", "rate"] == pytest.approx(errors, rel=0.02)


@pytest.mark.parametrize("how", ["fixed", "bound"])
def test_a_held_parameter_leaves_the_other_the_error_of_the_fit(how):
    model = binned(plain_spec())
    own = model.parameters
    held = own.with_fixed({"mu": 0.7}) if how == "fixed" else own.with_bounds({"mu": (0, 0.7)})
    cost, model = plain_cost(model.with_parameters(held))
    minuit, fit = Minuit(cost, mu=0.7, nu=1), topstat.fit(model, weighted(model, WEIGHTS))
    minuit.tol = 1e-3
    minuit.migrad().hesse()
    # The two bins' scores of nu are 200 over their rates.
    scores = 200 / model.expected(fit.values)
    error = np.sqrt(scores**2 @ (WEIGHTS * COUNTS)) / (scores**2 @ COUNTS)
    assert list(minuit.values) == pytest.approx([fit["nu"].value, 0.7], abs=2e-3)
    assert minuit.errors["nu"] == pytest.approx(error, rel=0.02)


def test_errors_and_chi2_are_those_of_topstat():
    model = binned(full_spec())
    data = weighted(model, np.array([1, 1, 4, 2]))
    minuit, fit = fitted(model.cost(data), model), topstat.fit(model, data)
    errors = np.array([each.error for each in fit.parameters.values()])
    assert np.abs((minuit.values - fit.values) / errors).max() < 0.01
    assert list(minuit.errors) == pytest.approx(errors, rel=0.02)
    test = topstat.goodness_of_fit(model, data)
    assert minuit.fval == pytest.approx(test.deviance, abs=0.01)
    assert minuit.ndof == test.degrees_of_freedom


def test_the_gradient_and_a_pickled_copy():
    model = binned(full_spec())
    cost = model.cost(weighted(model, np.array([1, 1, 4, 2])))
    for shift in (0.01, 0.2):
        point = model.parameters.start + shift
        slopes = approx_fprime(point, lambda x: cost(*x), 1e-7)
        assert cost.grad(*point) == pytest.approx(slopes, rel=1e-3, abs=1e-3)
        assert pickle.loads(pickle.dumps(cost))(*point) == cost(*point)


def test_the_errors_hold_at_a_minimum_that_is_not_the_nearest():
    """Yields go as c² in one bin and nearly so in another, so the start leads to c = +2."""
    formulas = {"square": "c**2", "nearly": "(c + 0.2)**2"}
    samples = {
        "a": Sample(histogram([100, 0, 0]), "square", statistics=False),
        "b": Sample(histogram([0, 100, 0]), "nearly", statistics=False),
        "other": Sample(histogram([100, 100, 100]), "k", statistics=False),
    }
    parameters = {"c": topstat.Parameter(1, (-5, 5))}
    model = topstat.build_model(samples, poi="c", parameters=parameters, formulas=formulas)
    counts = model.asimov({"c": -2})
    data = np.hstack([counts, counts * [1, 1, 9]])
    fit = topstat.fit(model, data)
    minuit = Minuit(model.cost(data), *fit.values).migrad().hesse()
    assert minuit.values["c"] == pytest.approx(-2, abs=2e-3)
    assert minuit.errors["c", "k"] == pytest.approx([fit["c"].error, fit["k"].error], rel=0.02)


def histogram(values):
    return {"all": hist.Hist.new.Regular(3, 0, 3).Double(data=np.array(values, float))}


def prescaled_counts(rng):
    model, weights = binned(full_spec()), np.array([0.2, 0.2, 0.2, 2])
    data = model.generate(model.parameters.start, 1, rng)
    data[0, :4] = weights * rng.poisson(model.expected(model.parameters.start)[:4] / weights)
    return model, np.hstack([data, weights * data[:, :4]])


MIXTURE = Mixture(Peak(), Falling(), yields={"signal": (300, None), "background": (300, None)})


def prescaled_events(rng):
    """One event in five is kept above 190, with a weight of five."""
    events = mixed_events(rng, *rng.poisson(300, 2))
    weights = np.where(events["x"] > 190, 5.0, 1.0)
    kept = rng.random(len(events)) < 1 / weights
    return MIXTURE, events.with_columns({"weight": weights}).take(kept)


@pytest.mark.parametrize("draw", [prescaled_counts, prescaled_events])
def test_every_error_is_the_scatter_of_fresh_samples(draw):
    rng, experiments, pulls = np.random.default_rng(1), 200, []
    for _ in range(experiments):
        model, data = draw(rng)
        minuit = Minuit(model.cost(data), *model.parameters.start).migrad().hesse()
        pulls.append((minuit.values - model.parameters.start) / np.array(minuit.errors))
    assert np.std(pulls, axis=0) == pytest.approx(1, abs=4 / (2 * experiments) ** 0.5)
