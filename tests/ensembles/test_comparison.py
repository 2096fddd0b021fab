"""Two correlated Gaussian measurements of one value, each fitted alone."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import topstat
from topstat import Axis, Density, Events, Mixture
from topstat.ensembles.comparison import Calibrated, Combination, correlations

AXIS = Axis("m", -4.0, 4.0, 33, 0.0)
WIDTHS, CORRELATION, EVENTS = {"a": 2.0, "b": 3.0}, 0.3, 25


@dataclass(frozen=True)
class Gaussian(Density):
    """With a `gain` other than 1 its fit is off by that factor, until it is calibrated."""

    column: str
    gain: float = 1.0
    axes = (AXIS,)

    @property
    def ranges(self):
        return {self.column: (-30.0, 30.0)}

    def log_density(self, events):
        return stats.norm.logpdf(events[self.column][:, None], AXIS.nodes / self.gain, 3.0)


def calibrated(seed, size, toys):
    rng, pools = np.random.default_rng(seed), []
    for truth in (-1.0, 0.0, 1.0):
        unit = rng.multivariate_normal([0, 0], [[1, CORRELATION], [CORRELATION, 1]], size)
        columns = dict(zip(WIDTHS, (truth + unit * list(WIDTHS.values())).T, strict=True))
        events = Events({**columns, "event_id": rng.integers(2**60, size=size)})
        pools.append(topstat.Pool([topstat.Component("s", events, EVENTS)], {"m": truth}, "fixed"))
    models = {"a": Mixture(Gaussian("a")), "b": Mixture(Gaussian("b", gain=0.8))}
    options = {"toys": toys, "seed": seed, "workers": 1}
    return {n: Calibrated.of(topstat.ensemble(m, pools, **options)) for n, m in models.items()}


@pytest.fixture(scope="module")
def fits():
    return calibrated(0, 30_000, 10_000)


def test_the_gain_and_correlation_are_the_known_ones(fits):
    ratio = fits["a"].data_ratio(fits["b"])
    assert abs(ratio.value - 9 / 4) < 3 * ratio.error < 0.4
    assert correlations(list(fits.values()))[0, 1] == pytest.approx(CORRELATION, abs=0.035)


def test_the_combination_is_the_textbook_one(fits):
    (a, b), combined = WIDTHS.values(), Combination.of(fits)
    denominator = a**2 + b**2 - 2 * CORRELATION * a * b
    assert combined.weights["a"] == pytest.approx(
        (b**2 - CORRELATION * a * b) / denominator, abs=0.02
    )
    assert sum(combined.weights.values()) == pytest.approx(1)
    known = a * b * np.sqrt((1 - CORRELATION**2) / denominator / EVENTS)
    error = combined.fits.expected_error
    assert abs(error.value - known) < 3 * error.error


def test_a_method_combined_with_itself_gains_nothing(fits):
    combined = Combination.of({"one": fits["a"], "twin": fits["a"]})
    ratio = combined.fits.data_ratio(fits["a"])
    assert (ratio.value, ratio.error) == pytest.approx((1, 0), abs=1e-3)


def test_the_gains_error_is_its_spread_over_fresh_pools_and_toys():
    repeats = [calibrated(seed, 1500, 1000) for seed in range(1, 41)]
    ratios = [each["a"].data_ratio(each["b"]) for each in repeats]
    assert np.mean([ratio.pool_error / ratio.error for ratio in ratios]) > 0.5
    pulls = [(ratio.value - 9 / 4) / ratio.error for ratio in ratios]
    assert np.std(pulls) == pytest.approx(1, abs=3 / np.sqrt(2 * len(pulls)))
