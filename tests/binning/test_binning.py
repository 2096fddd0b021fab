import numpy as np
import pytest
from scipy import stats

from topstat.binning.boxes import merge_cells
from topstat.binning.edges import adaptive_edges, quantile_edges
from topstat.binning.rules import EnoughEvents, EqualShares, MostInformation

X = np.linspace(-6, 6, 1200)
RATES = 1000 * stats.norm.pdf(X) * (X[1] - X[0])


def kept(bins, rates, slopes):
    """The share of the cells' information."""
    summed = [np.bincount(bins.ravel(), each.ravel()) for each in (rates, slopes)]
    return np.sum(summed[1] ** 2 / summed[0]) / np.sum(slopes**2 / rates)


def test_two_bins_keep_two_over_pi_of_a_gaussian_mean_s_information():
    rule = MostInformation(RATES[:, None], (X * RATES)[:, None], enough(RATES, 1))
    two, many = (merge_cells(X.shape, rule, most) for most in (2, 16))
    assert np.array_equal(two, X > 0)
    assert kept(two, RATES, X * RATES) == pytest.approx(2 / np.pi, rel=1e-3)
    assert kept(many, RATES, X * RATES) > 0.98


def test_an_axis_that_says_nothing_is_not_cut_and_no_bin_is_too_small():
    rates = np.outer(np.full(5, 0.2), RATES)
    bins = merge_cells(
        rates.shape,
        MostInformation(rates[..., None], (X * rates)[..., None], enough(rates, 90)),
        50,
    )
    sums = np.bincount(bins.ravel(), rates.ravel())
    assert np.all(bins == bins[0])
    assert 4 < len(sums) < 12
    assert sums.min() >= 90


@pytest.mark.parametrize("most", [1, 3, 7])
def test_bins_share_the_events_equally(most):
    rule = EqualShares(RATES, enough(RATES, 25))
    sums = np.bincount(merge_cells(X.shape, rule, most), RATES)
    # Each edge is within half a cell of its ideal place.
    assert sums == pytest.approx(np.full(most, 1000 / most), abs=RATES.max())


def test_quantile_edges_follow_the_weights_and_hold_the_upper_end():
    edges = quantile_edges(X, (-6, 6), 4, RATES)
    assert edges[1:-1] == pytest.approx(stats.norm.ppf([0.25, 0.5, 0.75]), abs=X[1] - X[0])
    assert edges[0] == -6 < 6 < edges[-1] < 6 + 1e-12
    assert len(quantile_edges(np.ones(50), (0, 2), 10)) == 3


def test_adaptive_edges_are_spaced_as_the_cube_root_of_the_density():
    values = stats.expon.ppf(np.linspace(0, stats.expon.cdf(4), 100_000))
    edges = adaptive_edges(values, np.array([0.0, 4.0]), 12)
    measures = -np.diff(np.exp(-edges / 3))[1:-1]
    assert measures == pytest.approx(np.full(10, measures.mean()), rel=0.03)


def enough(counts, fewest):
    return EnoughEvents(counts[..., None], counts[..., None], fewest)
