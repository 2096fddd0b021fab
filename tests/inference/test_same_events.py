"""Channels that hold the same events: every result counts their correlation, or is refused."""

import numpy as np
import pytest
from iminuit import Minuit
from same_event_models import EDGES, EVENTS, RHO, correlated, draw, filled, independent, repeated
from scipy.stats import kstest

import topstat
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.same_events import with_same_events


@pytest.fixture(scope="module")
def pair():
    return repeated(1), repeated(3)


def test_a_repeated_histogram_gives_the_fit_of_one(pair):
    once, thrice = map(topstat.fit, pair)
    for name in ("mu", "level"):
        assert thrice[name].value == pytest.approx(once[name].value, rel=1e-3)
        assert thrice[name].error == pytest.approx(once[name].error, rel=1e-3)
    assert thrice.regions["mu"].interval == pytest.approx(once.regions["mu"].interval, rel=2e-3)


@pytest.mark.parametrize(
    "figure",
    [
        lambda m: topstat.interval(m, cl=0.95)["mu"].upper,
        lambda m: topstat.upper_limit(m, asymptotic=True).observed,
        lambda m: topstat.upper_limit(m, asymptotic=True).expected,
        lambda m: topstat.significance(m, asymptotic=True).observed.sigmas,
        lambda m: topstat.goodness_of_fit(m, asymptotic=True).p_value,
        lambda m: topstat.breakdown(m).systematic.additive,
        lambda m: topstat.breakdown(m).statistical.additive,
        lambda m: topstat.breakdown(m).systematic.up,
        lambda m: topstat.ranking(m)["level"].postfit_up,
        lambda m: topstat.pulls(m)["level"].error,
        lambda m: topstat.scan(m, values=[0.5, 2.0]).rises,
    ],
)
def test_a_repeated_histogram_gives_the_results_of_one(pair, figure):
    once, thrice = map(figure, pair)
    assert thrice == pytest.approx(once, rel=5e-3)


def test_iminuit_gives_the_errors_of_one(pair):
    once, thrice = (Minuit(each.cost(), **each.start).migrad().hesse() for each in pair)
    assert thrice.valid
    assert thrice.errors["mu"] == pytest.approx(once.errors["mu"], rel=0.02)
    ends = [each.minos("mu").merrors["mu"].upper for each in (once, thrice)]
    assert ends[1] == pytest.approx(ends[0], rel=0.05)


@pytest.mark.parametrize("difference", [False, True])
@pytest.mark.parametrize("truth", [0.0, 0.35])
def test_the_variance_changes_by_the_correlation(difference, truth):
    model, plain = correlated(difference=difference), independent(difference=difference)
    data = model.asimov({"m": truth})
    ratio = (
        topstat.fit(model, data)["m"].error / topstat.fit(HistogramModel(plain), data)["m"].error
    ) ** 2
    # Binning loses 3% of each observable's information, which is then not shared.
    assert ratio == pytest.approx(1 + 0.97 * RHO * (-1 if difference else 1), abs=0.015)
    minuit = Minuit(model.cost(data), **model.start).migrad().hesse()
    assert minuit.errors["m"] == pytest.approx(topstat.fit(model, data)["m"].error, rel=0.02)


@pytest.fixture(scope="module")
def five_observables():
    """A signal whose observables are strongly correlated, over a background whose are not."""
    rng, names, size = np.random.default_rng(7), "abcde", 100_000
    signal = 0.9 * rng.standard_normal(size) + 0.3 * rng.standard_normal((5, size))
    columns = {"signal": signal, "other": 2 * rng.standard_normal((5, size))}
    events = {
        sample: dict(zip(names, each, strict=True)) | {"weight": np.full(size, 0.05)}
        for sample, each in columns.items()
    }
    samples = {
        sample: topstat.Sample(
            {name: topstat.Histogram.fill(own, {name: EDGES}) for name in names}, sample
        )
        for sample, own in events.items()
    }
    source = topstat.build_model(samples, poi="signal").specification
    return HistogramModel(
        with_same_events(source, topstat.SameEvents(list(names), events))
    ), columns


@pytest.mark.parametrize("strength", [0.05, 8.0])
def test_each_sample_keeps_its_own_correlation(five_observables, strength):
    """The truth is the sum over events of the square of how far each moves the fit."""
    model, columns = five_observables
    held = model.with_parameters(model.parameters.with_fixed({"staterror*": 1.0}))
    shapes = np.array([np.histogram(x, EDGES)[0] for x in np.vstack([*columns.values()])])
    slopes = 0.05 * shapes.reshape(2, 5, -1)
    scores = slopes / (strength * slopes[0] + slopes[1])
    moves = np.tensordot(np.linalg.inv(np.einsum("icb,jcb->ij", scores, slopes))[0], scores, 1)
    variances = [
        0.05 * np.sum(np.take_along_axis(moves, np.searchsorted(EDGES, x) - 1, 1).sum(axis=0) ** 2)
        for x in columns.values()
    ]
    error = topstat.fit(held, held.asimov({"signal": strength}))["signal"].error
    assert error**2 == pytest.approx(strength * variances[0] + variances[1], rel=1e-3)


def test_minuit_converges_although_the_channels_totals_cannot_differ(five_observables):
    model, _ = five_observables
    for data in model.generate({}, 5, np.random.default_rng(8)):
        minuit = Minuit(model.cost(data), **model.start).migrad().hesse()
        assert minuit.valid
        wanted = topstat.fit(model, data)["signal"].error
        assert minuit.errors["signal"] == pytest.approx(wanted, rel=0.02)


def experiments(difference, count, truth=0.2):
    """Pulls, whether intervals cover, and p-values, with data and simulation drawn afresh."""
    rng, rows = np.random.default_rng(3), []
    for _ in range(count):
        # As few simulated events as data, so that they make half of the variance.
        model = correlated(difference=difference, simulation=draw(rng, rng.poisson(EVENTS)))
        events = draw(rng, rng.poisson(EVENTS), truth, difference=difference)
        counts = np.concatenate([filled(events, name) for name in "xy"])
        data = np.append(counts, model.configuration.auxiliary)
        result = topstat.fit(model, data)
        (lower, upper), own = result.regions["m"].interval, result["m"]
        p_value = topstat.goodness_of_fit(model, data, asymptotic=True).p_value
        rows.append([(own.value - truth) / own.error, lower < truth < upper, p_value])
    return np.transpose(rows)


@pytest.mark.parametrize("difference", [False, True])
def test_intervals_cover_with_fresh_data_and_simulation(difference):
    count = 300
    pulls, covered, p_values = experiments(difference, count)
    assert pulls.std() == pytest.approx(1, abs=3 / (2 * count) ** 0.5)
    assert covered.mean() == pytest.approx(0.683, abs=3 * 0.465 / count**0.5)
    assert kstest(p_values, "uniform").pvalue > 0.003


def test_toys_of_a_repeated_histogram_give_the_tests_of_one():
    pair, toys = [repeated(n, events=40.0, staterrors=False) for n in (1, 2)], 2000
    once, twice = (topstat.goodness_of_fit(each, toys=toys, workers=1) for each in pair)
    assert twice.p_value == pytest.approx(once.p_value, abs=3 * 2**0.5 * once.p_value_error)
    once, twice = (topstat.feldman_cousins(each, toys=toys, workers=1) for each in pair)
    assert twice.upper == pytest.approx(once.upper, rel=0.08)


def test_what_cannot_be_right_is_refused(pair):
    model = pair[1]
    for test in (topstat.cls, topstat.upper_limit, topstat.significance):
        with pytest.raises(topstat.InputError, match="cannot use toys when channels hold"):
            test(model, toys=100)
    weighted = model.with_mean_weight(model.observed(), 2.0)
    for use in (topstat.fit, topstat.interval, HistogramModel.cost):
        with pytest.raises(topstat.InputError, match="the data have weights"):
            use(model, weighted)
