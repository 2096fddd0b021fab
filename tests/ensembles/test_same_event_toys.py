"""Toys of channels that hold the same events."""

import numpy as np
import pytest
from same_event_models import EVENTS, correlated, draw, peak, repeated

import topstat
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.fixed_totals import FixedTotals
from topstat.ensembles.toys import Plan, Point, run_points

TOYS = 2000


def fitted(model, *sources, stream=""):
    points = [Point(model, source, stream) for source in sources]
    return run_points(points, Plan(TOYS, 0, "profile", workers=1), "toys")


def check_pulls(toys, name="m"):
    own = toys.parameters.index(name)
    hessian = (toys.values - toys.true_value) / toys.fits.errors[:, own]
    for pulls in (toys.pulls, hessian):
        assert pulls.std() == pytest.approx(1, abs=3.5 / (2 * TOYS) ** 0.5)
    assert np.mean(toys.fits.statistic < 1) == pytest.approx(0.683, abs=3.5 * 0.465 / TOYS**0.5)


def test_counts_have_the_covariance_of_events_away_from_the_reference():
    model, rng = correlated(difference=True), np.random.default_rng(0)
    events = draw(rng, 1_000_000, 0.4, difference=True)
    edges = model.binnings["x"].limits("x")
    shared = np.histogram2d(events["x"], events["y"], [edges, edges])[0] * EVENTS / 1e6
    counts = model.generate({"m": 0.4}, 20_000, rng)[:, : model.bins]
    means = model.expected({"m": 0.4})[: model.bins]
    assert counts.mean(axis=0) == pytest.approx(means, abs=4 * (means.max() / 20_000) ** 0.5)
    wanted = shared / np.sqrt(np.outer(*np.split(means, 2)))
    assert np.corrcoef(counts.T)[:11, 11:] == pytest.approx(wanted, abs=4.5 / 20_000**0.5)


def test_a_repeated_histogram_repeats_its_counts_and_centres():
    toys = repeated(2).generate({"mu": 3.0}, 50, np.random.default_rng(0))
    first, second, centres, others = np.split(toys, 4, axis=1)
    assert np.array_equal(first, second)
    assert centres == pytest.approx(others, abs=1e-6)
    assert centres.std(axis=0).min() > 0.01


@pytest.mark.parametrize("difference", [False, True])
def test_own_toys_have_unit_pulls(difference):
    model = correlated(difference=difference, simulation=draw(np.random.default_rng(1), EVENTS))
    check_pulls(*fitted(model, topstat.OwnModel({"m": 0.2})))


@pytest.mark.parametrize("difference", [False, True])
def test_toys_from_events_have_unit_pulls_and_the_asimov_error(difference):
    model = correlated(difference=difference)
    events = topstat.Events(draw(np.random.default_rng(4), 400_000, 0.2, difference=difference))
    pool = topstat.Pool([topstat.Component("signal", events, EVENTS)], {"m": 0.2})
    (toys,) = fitted(model, pool)
    check_pulls(toys)
    ((asimov, _),) = asimov_fits([Point(model, pool)])
    assert asimov.error == pytest.approx(toys.values.std(), rel=3.5 / (2 * TOYS) ** 0.5)
    # The pool has 100 times a toy's events.
    assert asimov.median.error == pytest.approx(asimov.error / 10, rel=0.05)


def test_expected_counts_are_correlated_and_stay_paired():
    model = correlated()
    sources = [ExpectedCounts({"x": peak(m), "y": peak(m)}, {"m": m}) for m in (0.2, 0.21)]
    one, other = fitted(model, *(each.paired_with(sources) for each in sources), stream="pair")
    check_pulls(one)
    assert (other.values - one.values).mean() == pytest.approx(0.01, rel=0.03)
    assert (other.values - one.values).std() < 0.2 * one.values.std()


def test_fixed_totals_are_refused():
    with pytest.raises(topstat.InputError, match="fixed totals"):
        FixedTotals().supply(correlated())
