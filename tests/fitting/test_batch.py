import numpy as np
import pytest
from analytic import Falling, Peak, signal_events

from topstat import Mixture
from topstat.fitting.batch import fit_batch


def test_a_gaussian_mean_has_its_closed_form():
    model = Mixture(Peak(15.0))
    data = signal_events(np.random.default_rng(1), 25)
    mean, error = data["x"].mean(), 15 / np.sqrt(25)
    fits = fit_batch(model, model.observed(data), test=170.0, level=2)
    assert fits.values[0, 0] == pytest.approx(mean, abs=0.01)
    assert fits.errors[0, 0] == pytest.approx(error, rel=0.02)
    assert [fits.lower[0], fits.upper[0]] == pytest.approx(
        [mean - 2 * error, mean + 2 * error], abs=0.02
    )
    assert fits.statistic[0] == pytest.approx(((mean - 170) / error) ** 2, abs=0.02)


def test_tiny_toys_still_converge():
    model = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.2), events=6)
    toys = model.generate(model.parameters.start, 5000, np.random.default_rng(2))
    assert np.count_nonzero(~fit_batch(model, toys, test=175.0).valid) <= 10
