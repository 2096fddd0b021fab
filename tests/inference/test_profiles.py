"""Intervals and scans, against iminuit and closed forms."""

import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events
from iminuit import Minuit
from scipy import optimize, stats
from workspace_examples import counting_spec, histosys, normsys

import topstat
from topstat import InputError, Mixture, Workspace


def counting(observed, signal, background, *modifiers, **options):
    return Workspace(counting_spec(observed, signal, background, *modifiers, **options)).model()


def binned():
    shape = histosys("shape", [52, 30, 8], [47, 31, 12])
    return counting([60, 51, 33], [5, 15, 20], [50, 30, 10], normsys("rate", 0.8, 1.3), shape), None


def unbinned():
    model = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1))
    return model, mixed_events(np.random.default_rng(1), 45, 31)


def minuit_of(model, data):
    minuit = Minuit(model.cost(data), *model.start.values())
    minuit.tol = 1e-3
    return minuit.migrad()


def poisson_rise(observed, expected):
    return 2 * (stats.poisson.logpmf(observed, observed) - stats.poisson.logpmf(observed, expected))


@pytest.mark.parametrize("cl", [0.6827, 0.95])
@pytest.mark.parametrize("case", [binned, unbinned])
def test_intervals_are_minos(case, cl):
    model, data = case()
    found = topstat.interval(model, data, model.parameters.names, cl=cl)
    for name, minos in minuit_of(model, data).minos(cl=cl).merrors.items():
        each = found[name]
        distances = each.lower - each.value, each.upper - each.value
        assert distances == pytest.approx((minos.lower, minos.upper), rel=5e-3)


def test_an_interval_stops_at_a_bound_and_says_so():
    found = topstat.interval(counting([2], [1], [3]))
    upper = optimize.brentq(lambda s: poisson_rise(2, 3 + s) - poisson_rise(2, 3) - 1, 0, 9)
    assert (found["mu"].lower, found["mu"].upper) == pytest.approx((0, upper), rel=5e-3)
    assert (found["mu"].lower_at_bound, found["mu"].upper_at_bound) == (True, False)
    assert "(bound)" in str(found)


def test_a_count_scans_as_the_poisson_deviance():
    found = topstat.scan(counting([30], [10], [4]))
    assert found.best == pytest.approx(2.6)
    assert found.rises == pytest.approx(poisson_rise(30, 10 * found.values + 4), abs=1e-4)
    assert found.rises[[0, -1]] == pytest.approx(9, abs=0.05)


@pytest.mark.parametrize("case", [binned, unbinned])
def test_a_nuisance_scans_as_in_iminuit(case):
    model, data = case()
    name = next(name for name in model.parameters.names if name != model.parameters.poi)
    found, minuit = topstat.scan(model, data, name, points=7), minuit_of(model, data)
    _, minima, _ = minuit.mnprofile(name, grid=found.values)
    assert found.rises == pytest.approx(minima - minuit.fval, abs=2e-3)


@pytest.mark.parametrize(("case", "other"), [(binned, "rate"), (unbinned, "background_fraction")])
def test_contours_are_mncontour(case, other):
    model, data = case()
    minuit, names = minuit_of(model, data), (model.parameters.poi, other)
    errors = np.array([minuit.errors[name] for name in names])
    (line,) = topstat.scan_2d(model, data, y=other, points=17, asymptotic=True).contours(0.68)
    steps = np.linspace(0, len(line) - 1, 2000)
    dense = np.column_stack([np.interp(steps, np.arange(len(line)), axis) for axis in line.T])
    for point in minuit.mncontour(*names, cl=0.68, size=12):
        assert np.linalg.norm((dense - point) / errors, axis=1).min() < 0.03


def test_a_scan_that_finds_a_lower_minimum_moves_the_best_fit():
    # Both sides raise the rate, so the data can be met on either; the upper side costs less.
    shape = histosys("shape", [130], [150])
    settings = [{"name": "mu", "fixed": True}, {"name": "shape", "inits": [-1.0]}]
    model = counting([160], [1], [100], shape, settings=settings)
    found = topstat.scan(model, parameter="shape", values=np.linspace(-3, 3, 61))
    assert found.best > 0
    assert found.values[found.rises.argmin()] == pytest.approx(found.best, abs=0.1)
    assert found.rises[found.values < -0.5].min() > 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: topstat.scan(model, parameter="rat"), "did you mean 'rate'"),
        (lambda model: topstat.scan(model, values=[1.0]), "two or more"),
        (lambda model: topstat.scan(model, values=[1, -1]), "outside its bounds"),
        (lambda model: topstat.scan_2d(model, y="mu"), "both are mu"),
        (lambda model: topstat.interval(model, cl=95), "such as 0.95"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(binned()[0])
