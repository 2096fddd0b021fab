import numpy as np
import pytest

import topstat
from topstat.learn import perceptron


def test_a_start_on_a_few_events_still_finds_the_likelihood_ratio(monkeypatch):
    monkeypatch.setattr(perceptron, "_MANY_EVENTS", 10_000)
    monkeypatch.setattr(perceptron, "_FEW_EVENTS", 1000)
    rng = np.random.default_rng(1)
    # The last class is so rare that a stride over the events would miss it.
    sizes, means = [20_000, 20_000, 6], [-0.5, 0.5, 0.0]
    classes = [topstat.read({"x": rng.normal(m, 1, n)}) for m, n in zip(means, sizes, strict=True)]
    network = perceptron.train(perceptron.Examples.of(classes, ["x"], sizes), ["x"], [4], seed=0)
    x = np.linspace(-1.5, 1.5, 7)
    logits = network.logits(topstat.Events({"x": x}))
    # Some 4,000 events lie near each end, which fixes the logit there to about 0.04.
    assert logits[:, 1] - logits[:, 0] == pytest.approx(x, abs=0.15)
