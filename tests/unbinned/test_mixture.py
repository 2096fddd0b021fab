import numpy as np
import pytest
from analytic import (
    MASS,
    Falling,
    FlatInW,
    Peak,
    ScaledPeaks,
    falling,
    mixed_events,
    peak,
    w_peak,
)
from iminuit import Minuit
from iminuit.cost import NormalConstraint
from matplotlib import pyplot

from topstat import Events, InputError, Mixture
from topstat.fitting.batch import fit_batch
from topstat.model.base import Draws
from topstat.model.evaluator import Evaluator

EVENTS = mixed_events(np.random.default_rng(1), 400, 300)
X, W = EVENTS["x"], EVENTS["w"]
TWO = {"soft": Falling(50.0), "hard": Falling(200.0)}


def acceptance(mass):
    return 1 + 0.004 * (mass - 175)


def with_fraction(mass, f):
    rate = (1 - f) * peak(mass).pdf(X) + f * falling().pdf(X)
    return -2 * np.log(rate).sum() + ((f - 0.4) / 0.1) ** 2


def with_two_fractions_and_acceptance(mass, soft, hard):
    signal = (1 - soft - hard) * acceptance(mass)
    rate = signal * peak(mass).pdf(X) + soft * falling(50).pdf(X) + hard * falling(200).pdf(X)
    return -2 * np.log(rate / (signal + soft + hard)).sum() + ((soft - 0.2) / 0.05) ** 2


def with_yields(mass, signal, soft, hard):
    signal = signal * acceptance(mass)
    rate = signal * peak(mass).pdf(X) + soft * falling(50).pdf(X) + hard * falling(200).pdf(X)
    return 2 * (signal + soft + hard) - 2 * np.log(rate).sum() + ((hard - 150) / 20) ** 2


def with_two_axes(mass, scale, f):
    rate = (1 - f) * peak(mass * scale).pdf(X) * w_peak(scale).pdf(W) + f * falling().pdf(X) / 160
    return -2 * np.log(rate).sum() + ((scale - 1) / 0.03) ** 2


def with_two_subsamples(mass, low, high):
    f, width = np.where(W < 80, low, high), np.where(W < 80, 25.0, 35.0)
    rate = (1 - f) * peak(mass, width).pdf(X) + f * falling().pdf(X)
    return -2 * np.log(rate).sum() + ((low - 0.4) / 0.1) ** 2 + ((high - 0.5) / 0.2) ** 2


CASES = {
    with_fraction: Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=76),
    with_two_fractions_and_acceptance: Mixture(
        Peak(),
        TWO,
        background_fraction={"soft": (0.2, 0.05), "hard": (0.2, None)},
        acceptance=0.3 * acceptance(MASS.nodes),
        events=300,
    ),
    with_yields: Mixture(
        Peak(),
        TWO,
        yields={"signal": (400, None), "soft": (150, None), "hard": (150, 20)},
        acceptance=acceptance(MASS.nodes),
    ),
    with_two_axes: Mixture(
        ScaledPeaks(),
        FlatInW(),
        background_fraction=(0.4, None),
        priors={"scale": (1, 0.03)},
        events=200,
    ),
    with_two_subsamples: Mixture.combine(
        Mixture(Peak(width), Falling(), background_fraction=f, name=name, cut=cut, events=30)
        for name, cut, width, f in [
            ("low", "w < 80", 25.0, (0.4, 0.1)),
            ("high", "w >= 80", 35.0, (0.5, 0.2)),
        ]
    ),
}
every_case = pytest.mark.parametrize("formula", CASES, ids=lambda formula: formula.__name__)


def somewhere(model, seed):
    parameters = model.parameters
    spread = np.random.default_rng(seed).uniform(-1, 1, len(parameters))
    return parameters.start + spread * parameters.scale


@every_case
def test_value_follows_the_formula_up_to_a_constant(formula):
    model = CASES[formula]
    cost = model.cost(EVENTS)
    points = [somewhere(model, seed) for seed in range(6)]
    differences = [cost(*point) - formula(*point) for point in points]
    assert np.ptp(differences) < 0.02


@every_case
def test_derivatives_match_finite_differences(formula):
    model = CASES[formula]
    weights = np.random.default_rng(2).uniform(0.5, 2, len(EVENTS))
    x, steps = somewhere(model, 3), np.diag(1e-4 * model.parameters.scale)
    for draws in (Draws.whole(len(EVENTS)), Draws.whole(len(EVENTS), weights)):
        dataset = model.gather(model.encode(EVENTS), draws, model.parameters.start[None])
        at = Evaluator(model, dataset)
        slopes = [(at.value(x + h) - at.value(x - h)) / (2 * h.sum()) for h in steps]
        bends = [(at.gradient(x + h) - at.gradient(x - h)) / (2 * h.sum()) for h in steps]
        np.testing.assert_allclose(at.gradient(x), slopes, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(at.hessian(x), bends, rtol=1e-5, atol=1e-7)


@every_case
def test_asimov_data_give_back_the_truth(formula):
    model = CASES[formula]
    truth = somewhere(model, 4)
    fits = fit_batch(model, model.asimov(truth))
    assert fits.valid[0]
    assert np.all(np.abs(fits.values[0] - truth) < 0.01 * fits.errors[0])


@every_case
def test_iminuit_and_the_batch_minimiser_agree_toy_by_toy(formula):
    model = CASES[formula]
    toys = model.generate(model.parameters.start, 25, np.random.default_rng(5))
    fits = fit_batch(model, toys, test=175.0)
    assert fits.valid.all()
    for toy in range(len(toys)):
        minuit = Minuit(model.cost(toys[toy : toy + 1]), **model.start)
        minuit.tol = 1e-3
        minuit.migrad().hesse().minos("mass")
        mass, interval, error = minuit.values["mass"], minuit.merrors["mass"], minuit.errors["mass"]
        assert fits.twice_nll[toy] == pytest.approx(minuit.fval, abs=1e-3)
        assert fits.values[toy, 0] == pytest.approx(mass, abs=0.01 * error)
        assert fits.lower[toy] == pytest.approx(mass + interval.lower, abs=0.01 * error)
        assert fits.upper[toy] == pytest.approx(mass + interval.upper, abs=0.01 * error)
        if not fits.at_bound[toy].any():
            assert fits.errors[toy, 0] == pytest.approx(error, rel=0.02)
        minimum = minuit.fval
        minuit.fixto("mass", 175.0).migrad()
        assert fits.statistic[toy] == pytest.approx(minuit.fval - minimum, abs=2e-3)


def test_the_deeper_of_two_minima_is_found():
    model = Mixture(Peak(6.0), Falling(), background_fraction=0.5)
    data = Events({"x": [173.0, 175.0, 177.0, 214.0, 215.0, 215.0, 216.0]})
    cost = model.cost(data)
    assert Minuit(cost, **model.start).migrad().values["mass"] == pytest.approx(175, abs=1)
    assert fit_batch(model, model.observed(data)).values[0, 0] == pytest.approx(215, abs=0.2)


def test_a_fit_beyond_the_grid_stops_at_its_bound():
    model = CASES[with_fraction]
    fits = fit_batch(
        model, model.observed(mixed_events(np.random.default_rng(6), 60, 40, mass=250))
    )
    assert fits.valid[0]
    assert fits.at_bound[0, 0]
    assert fits.lower[0] < fits.values[0, 0] == fits.upper[0] == 230
    assert np.isnan(fits.errors[0, 0])


def test_a_large_dataset_neither_overflows_nor_loses_its_minimum():
    model = CASES[with_fraction]
    data = mixed_events(np.random.default_rng(7), 30_000, 20_000, mass=201.3)
    fits = fit_batch(model, model.observed(data))
    assert abs(fits.values[0, 0] - 201.3) < 3 * fits.errors[0, 0] < 1


def test_the_cost_adds_to_iminuit_constraints_and_draws_itself():
    model = CASES[with_two_subsamples]
    alone = Minuit(model.cost(EVENTS), **model.start).migrad().hesse()
    mass, error = alone.values["mass"], alone.errors["mass"]
    both = Minuit(model.cost(EVENTS) + NormalConstraint("mass", mass + 1, error), **model.start)
    assert both.migrad().values["mass"] == pytest.approx(mass + 0.5, abs=0.03)
    assert both.limits["mass"] == (120, 230)
    assert both.ngrad > 0
    alone.visualize()
    assert [ax.get_title() for ax in pyplot.gcf().axes] == ["low", "high"]
    pyplot.close("all")


def test_a_fixed_fraction_is_fixed_in_iminuit():
    model = Mixture(Peak(), Falling(), background_fraction=0.3)
    minuit = Minuit(model.cost(EVENTS), **model.start).migrad()
    assert minuit.fixed["background_fraction"]
    assert minuit.values["background_fraction"] == 0.3


def test_projections_follow_the_densities():
    model = CASES[with_fraction]
    (comparison,) = model.compare(model.observed(EVENTS), np.array([180.0, 0.25]))
    assert comparison.data.sum() == len(EVENTS)
    expected = 0.75 * len(EVENTS) * np.diff(peak(180).cdf(comparison.edges))
    np.testing.assert_allclose(comparison.expected["signal"], expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Events({"x": X * 1000}), "outside the model's ranges"),
        (Events({"x": [150.0, np.nan]}), "NaN or infinite"),
        (Events({"xx": X}), "did you mean 'xx'"),
        (None, "holds no events"),
    ],
)
def test_bad_data_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        CASES[with_fraction].cost(data)


def test_overlapping_subsamples_are_refused():
    model = Mixture.combine(
        Mixture(Peak(), name=n, cut=c) for n, c in [("a", "w>9"), ("b", "w>70")]
    )
    with pytest.raises(InputError, match="'a' and 'b' share events"):
        model.cost(EVENTS)


def test_a_background_needs_its_fraction():
    with pytest.raises(InputError, match="expected a fraction for each of"):
        Mixture(Peak(), Falling())
