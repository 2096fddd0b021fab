import numpy as np
import pytest
from scipy import stats

from topstat.top.methods.full_event.candidates import PEAKS, Candidates
from topstat.top.methods.full_event.network import RatioNetwork
from topstat.top.methods.full_event.training import CandidateExamples, train

VALUES = np.linspace(-1, 1, 9)


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(1)
    counts = rng.integers(1, 5, 20)
    rows = counts.sum()
    candidates = Candidates(rng.normal(size=(rows, 3)), rng.normal(size=(rows, PEAKS)), counts)
    layers = [rng.normal(0, 0.4, m.shape) for m in RatioNetwork.random([3, 6, 5], 4.0, rng).layers]
    network = RatioNetwork(layers, 4.0)
    classes, priors = rng.integers(0, 10, 20), rng.uniform(0.1, 1, (20, 10))
    signs = rng.choice([1, 1, -1], 20)

    def loss():
        chances = priors * network._forward(candidates, VALUES).rates.T
        return -np.mean(signs * np.log(chances[np.arange(20), classes] / chances.sum(axis=1)))

    gradients = network.gradient(candidates, VALUES, classes, priors, signs)
    for matrix, gradient in zip(layers, gradients, strict=True):
        for place in np.ndindex(matrix.shape):
            matrix[place] += 1e-6
            above = loss()
            matrix[place] -= 2e-6
            assert gradient[place] == pytest.approx((above - loss()) / 2e-6, abs=1e-7)
            matrix[place] += 1e-6


def test_it_learns_a_sum_over_candidates():
    """One of a signal event's three numbers peaks at the value, and all others are flat."""
    rng = np.random.default_rng(2)
    classes = np.minimum(rng.integers(0, 12, 24_000), 9)
    x = rng.uniform(-2.5, 2.5, (len(classes), 3))
    x[classes < 9, 0] = rng.normal(VALUES[classes[classes < 9]], 0.4)
    column = x.reshape(-1, 1).astype(np.float32)
    candidates = Candidates(column, np.tile(column, PEAKS), np.full(len(x), 3))
    values = VALUES.astype(np.float32)
    examples = CandidateExamples(candidates, values, classes, 0 * classes, np.ones(len(x)))
    network = train(examples, np.arange(20_000), hidden=[16], sharpest=4.0, epochs=6, rng=rng)

    unseen = np.flatnonzero(classes[20_000:] < 9) + 20_000
    found = network.log_ratios(candidates.take(unseen), values)
    exact = np.log(5 * stats.norm.pdf(x[unseen, :, None], VALUES, 0.4).mean(axis=1))
    misses = (found - exact)[np.arange(len(unseen)), classes[unseen]]
    assert np.abs(misses).mean() < 0.1 * exact.std()
