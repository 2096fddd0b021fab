import numpy as np
import pytest
from gaussian_classes import INPUTS, gaussian
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from topstat import InputError, compare_inputs, compare_with_data, rank_inputs

SIGNAL, BACKGROUND = gaussian([1, 0.5, 0], 6000, 1), gaussian([-1, -0.5, 0], 6000, 2)


def least_chi2(half_distance):
    return norm(half_distance).expect(lambda x: expit(-2 * half_distance * x) ** 2)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_each_set_reaches_its_own_least_error(estimator):
    sets = {"x": ["x"], "both": ["x", "y"], "noise": ["z"]}
    found = compare_inputs(SIGNAL, BACKGROUND, sets, estimator=estimator)
    truths = dict(zip(sets, map(least_chi2, (1, 1.25**0.5, 0)), strict=True))
    for name, trial in found.trials.items():
        assert trial.chi2.value == pytest.approx(truths[name], abs=3 * trial.chi2.error + 0.001)
        assert np.all(np.diff(trial.seconds, prepend=0) > 0)
    change = found.trials["both"].change_from(found.trials["x"])
    assert change.value == pytest.approx(truths["both"] - truths["x"], abs=3 * change.error)
    assert change.error < 0.7 * found.trials["x"].chi2.error
    assert len(found.plot(ax=Figure().add_subplot())) == 3
    assert "less that of x" in repr(found)


def test_a_narrower_peak_ranks_by_its_likelihood_ratio():
    signal = SIGNAL.with_columns({"z": SIGNAL["z"] / 4})
    areas = rank_inputs(signal, BACKGROUND, INPUTS).areas
    truths = {"x": norm.cdf(2**0.5), "z": 2 / np.pi * np.arctan(4), "y": norm.cdf(0.5**0.5)}
    assert list(areas) == list(truths)
    for name, area in areas.items():
        assert area.value == pytest.approx(truths[name], abs=3 * area.error + 0.005)


def test_data_that_differ_are_named():
    samples = {"a": gaussian([0, 0, 0], 20_000, 3, total=2000)}
    found = compare_with_data(gaussian([0, 0.25, 0], 2000, 4), samples, INPUTS)
    assert found.disagreeing == ["y"]
    assert found.comparisons["y"].data.sum() == 2000
    assert found.comparisons["y"].total.sum() == pytest.approx(2000)
    with pytest.raises(InputError, match="data count once"):
        compare_with_data(samples["a"], samples, INPUTS)


@pytest.mark.parametrize(("data", "simulated"), [(8, 2000), (1000, 1000)])
def test_p_values_are_uniform_with_few_data_or_little_simulation(data, simulated):
    found = []
    for seed in range(50):
        samples = {"a": gaussian([0, 0, 0], simulated, 2 * seed, total=data)}
        events = gaussian([0, 0, 0], data, 2 * seed + 1)
        found += compare_with_data(events, samples, INPUTS, bins=8).p_values.values()
    assert np.mean(found) == pytest.approx(0.5, abs=3 / np.sqrt(12 * 150))
