"""Coverage in a counting experiment, against sums over the Poisson distribution."""

import numpy as np
import pytest
from scipy.stats import poisson

import topstat
from topstat.model.binned.binning import ChannelBinning

COUNTS = np.arange(60)


def counting(background, *uncertainties):
    def sample(value, *factors):
        histogram = topstat.Histogram(ChannelBinning({"x": np.array([0.0, 1])}), np.array([value]))
        return topstat.Sample({"all": histogram}, factors, statistics=False)

    samples = {"signal": sample(1.0, "mu"), "background": sample(background)}
    return topstat.build_workspace(samples, None, uncertainties, poi="mu", bounds=(0, 40)).model()


@pytest.mark.parametrize(
    ("signal", "cl", "systematics"),
    [(2, 0.74, []), (0.7, 0.6827, [topstat.Uncertainty("rate", {"signal": 1.05})])],
    ids=["exact", "a slight systematic"],
)
def test_feldman_cousins_covers_as_its_belt_does(signal, cl, systematics):
    chances = poisson.pmf(COUNTS, signal + 0.5)
    order = np.argsort(-chances / poisson.pmf(COUNTS, np.maximum(COUNTS, 0.5)))
    held = np.cumsum(chances[order])
    # The level lies well between two steps of the belt, where the toys' noise decides nothing.
    model = counting(0.5, *systematics)
    found = topstat.coverage(model, "feldman-cousins", signal, cl=cl, experiments=200)
    assert found.covered.value == pytest.approx(held[held >= cl][0], abs=3 * found.covered.error)
    assert found.holds


def test_an_asymptotic_discovery_test_is_seen_to_fail_with_few_events():
    # One event gives p = 0.047, and comes in 10% of experiments.
    options = {"cl": 0.95, "experiments": 600}
    assert topstat.coverage(counting(0.1), "significance", 0, **options).holds
    found = topstat.coverage(counting(0.1), "significance", 0, asymptotic=True, **options)
    assert found.covered.value == pytest.approx(np.exp(-0.1), abs=3 * found.covered.error)
    assert not found.holds


def test_a_limit_far_above_the_sensitivity_covers_as_stated():
    found = topstat.coverage(counting(20.0), "limit", 30, cl=0.8, experiments=200)
    assert found.covered.value == pytest.approx(0.8, abs=3 * found.covered.error + 0.02)
