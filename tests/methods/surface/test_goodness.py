import numpy as np
import pytest
from scipy import stats

from topstat.methods.slices import slices
from topstat.methods.surface.goodness import chi_square

EDGES = [np.linspace(0, 1, 33)]
FLAT = np.full(32, 1 / 32)
SIZE = 4000


def unweighted(rng):
    return rng.random(SIZE), np.ones(SIZE), np.arange(SIZE)


def widely_spread(rng):
    # Drawn in proportion to x + 1/4, and weighted back to a flat density.
    x = np.sqrt(rng.uniform(1 / 16, 25 / 16, SIZE)) - 1 / 4
    return x, rng.lognormal(0, 0.8, SIZE) / (x + 1 / 4), np.arange(SIZE)


def signed(rng):
    return rng.random(SIZE), rng.choice([1.0, -1.0], SIZE, p=[0.8, 0.2]), np.arange(SIZE)


def repeated(rng):
    owners = np.repeat(np.arange(SIZE // 4), 4)
    x = (rng.random(SIZE // 4)[owners] + rng.normal(0, 0.02, SIZE)) % 1
    return x, rng.random(SIZE), owners


def run_test(x, weights, identifiers):
    (part,) = slices(x[:, None], np.zeros(len(x)), weights, identifiers)
    return chi_square(part, EDGES, FLAT)


def test_unit_weights_give_pearsons_chi_square():
    sample = unweighted(np.random.default_rng(1))
    test = run_test(*sample)
    pearson = stats.chisquare(np.histogram(sample[0], EDGES[0])[0])
    assert (test.chi2, test.dof, test.p_value) == pytest.approx(
        (pearson.statistic, 31, pearson.pvalue)
    )


@pytest.mark.parametrize("source", [unweighted, widely_spread, signed, repeated])
def test_p_values_are_uniform_for_an_exact_density(source):
    rng = np.random.default_rng(2)
    tests = [run_test(*source(rng)) for _ in range(300)]
    assert stats.kstest([test.p_value for test in tests], "uniform").pvalue > 0.001


def test_an_empty_region_is_rejected():
    x, weights, identifiers = signed(np.random.default_rng(3))
    assert run_test(x * 0.8, weights, identifiers).p_value < 1e-9
