import numpy as np
import pytest
from scipy import stats

from topstat.learn.calibration import HeldOut, calibrate, log_mean_ratio

VALUES = np.linspace(-1, 1, 9)


@pytest.mark.parametrize("odds", [0.0, 1.0])
def test_calibration_undoes_a_known_distortion(odds):
    rng, nodes = np.random.default_rng(3), np.linspace(-1, 1, 21)
    places = rng.integers(0, 9, 40_000)

    def exact(x):
        return stats.norm.logpdf(x[:, None], nodes, 0.5) - stats.norm.logpdf(x[:, None], 0, 1.5)

    def distorted(x):
        return 1.25 * exact(x) + 0.4 + 0.5 * nodes - 0.3 * nodes**2

    x, noise = rng.normal(VALUES[places], 0.5), rng.normal(0, 1.5, 20_000)
    signal = HeldOut(distorted(x), np.ones(len(x)), places)
    background = HeldOut(distorted(noise), np.ones(len(noise))) if odds else None
    correction = calibrate(nodes, VALUES, signal, background, np.full(9, odds))
    # A width from 40,000 events is known to 1%, and an offset's slope to 0.02.
    assert correction.power == pytest.approx(1 / 1.25, rel=0.03)
    misses = np.mean(correction(distorted(x)) - exact(x), axis=0)
    assert np.abs(misses - (0 if odds else misses.mean())).max() < 0.06


def test_a_ratio_s_mean_over_its_denominator_is_its_normalisation():
    x = np.linspace(-12, 12, 2001)
    exact = stats.norm.logpdf(x[:, None], [0.0, 1.0]) - stats.norm.logpdf(x[:, None], 0, 1.5)
    found = log_mean_ratio(exact + np.array([0.0, 900.0]), stats.norm.pdf(x, 0, 1.5))
    assert found == pytest.approx([0, 900], abs=1e-9)
