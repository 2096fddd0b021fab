import numpy as np
import pytest

from topstat.ensembles.estimates import Quantiles, share
from topstat.events.negative_weights import cancel_negative_weights


@pytest.mark.parametrize("figure", ["median", "width", "mean"])
def test_quoted_errors_match_the_scatter(figure):
    samples = np.random.default_rng(1).gamma(8, size=(1500, 1000))
    estimates = [getattr(Quantiles(sample), figure)() for sample in samples]
    scatter = np.std([estimate.value for estimate in estimates])
    # The scatter of 1,500 values is known to 1.8%.
    assert np.mean([estimate.error for estimate in estimates]) == pytest.approx(scatter, rel=0.07)


def test_the_width_of_a_gaussian_is_its_sigma():
    width = Quantiles(np.random.default_rng(2).normal(0, 3, 100_000)).width()
    assert abs(width.value - 3) < 3 * width.error < 0.03


def test_a_share_of_one_still_has_an_error():
    assert share(np.ones(100, dtype=bool)).error == pytest.approx(0.01, rel=0.05)


def test_cancelled_weights_are_positive_and_keep_the_signed_shape():
    rng = np.random.default_rng(3)
    x = np.vstack([rng.normal(0, 1, (40_000, 2)), rng.normal(0.5, 0.6, (8_000, 2))])
    signed = np.repeat([1.0, -1.0], [40_000, 8_000])
    cancelled = cancel_negative_weights(signed, x)
    assert cancelled.min() > 0
    assert cancelled.sum() == pytest.approx(signed.sum())
    for column in x.T:
        wanted, found = (
            np.histogram(column, 8, (-2, 2), weights=w)[0] for w in (signed, cancelled)
        )
        noise = np.sqrt(np.histogram(column, 8, (-2, 2))[0])
        assert np.all(np.abs(found - wanted) < noise)
