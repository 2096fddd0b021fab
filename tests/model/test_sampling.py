import numpy as np
from scipy import stats

from topstat.model.sampling import Sampler, Urn


def draw(urns, counts, seed=0):
    sampler = Sampler(urns)
    return sampler.draw(np.array(counts), sampler.seeds(len(counts), np.random.default_rng(seed)))


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.random.default_rng(1).lognormal(0, 1.5, 200)
    for envelope in (None, np.maximum(weights, 1.0)):
        rows = draw([Urn(np.arange(200), weights, envelope)], [[1000]] * 1000).rows
        expected = weights / weights.sum() * len(rows)
        assert stats.chisquare(np.bincount(rows, minlength=200), expected).pvalue > 1e-3


def test_each_urn_gives_its_own_count():
    draws = draw([Urn(np.array([3]), np.ones(1)), Urn(np.array([7]), np.ones(1))], [[2, 1], [0, 2]])
    assert draws.rows.tolist() == [3, 3, 7, 7, 7]
    assert draws.offsets.tolist() == [0, 3, 5]


def test_urns_with_one_envelope_draw_nearly_the_same_rows():
    rows, envelope = np.arange(100_000), np.ones(100_000)
    fewer = np.where(rows % 20 == 0, 0.0, 1.0)
    nominal, varied = (draw([Urn(rows, w, envelope)], [[1000]]).rows for w in (envelope, fewer))
    assert not np.any(varied % 20 == 0)
    assert set(nominal[nominal % 20 > 0]) <= set(varied)
