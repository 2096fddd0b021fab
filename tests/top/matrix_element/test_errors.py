"""The integration's quoted errors, against the same integrals from far more points."""

import numpy as np
import pytest
from drawn_events import CUT, MODEL, changed

from topstat import Grid
from topstat.top.matrix_element.drawing import draw
from topstat.top.matrix_element.points import SHARING, point_sets


@pytest.fixture(scope="module")
def events():
    return draw(MODEL, Grid(), 150, cut=CUT, seed=2)


@pytest.fixture(scope="module")
def truth(events):
    return changed(points=2**17, prune=False, tolerance=0.02, seed=9).probabilities(events, Grid())


@pytest.mark.parametrize("settings", [{"points": 2048, "prune": False}, {"points": 16384}])
def test_the_errors_cover(events, truth, settings):
    models = [changed(**settings, tolerance=0.1, seed=seed) for seed in range(6)]
    found = [model.probabilities(events, Grid()) for model in models]
    pulls = np.abs([(f.values - truth.values) / np.hypot(f.errors, truth.errors) for f in found])
    # With 900 pulls, a share near 68% is known to 1.6%, and one near 95% to 0.7%. An error from
    # four replicas, as Student's t, would give 61% and 86%. Above 80%, errors are 28% too large.
    assert 0.683 - 3 * 0.016 < np.mean(pulls < 1) < 0.80
    assert np.mean(pulls < 2) > 0.954 - 5 * 0.007


def test_every_lane_is_a_fair_sample():
    """Else the lanes' spread would be no error. The variable is symmetric about zero."""
    shares = np.mean(point_sets(4096, 0)[:, :, SHARING] > 0, axis=1)
    assert np.abs(shares - 0.5).max() < 0.01
