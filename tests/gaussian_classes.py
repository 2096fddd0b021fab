"""Gaussian samples, for which the best classifier is known."""

import numpy as np

from topstat import Events

INPUTS = ["x", "y", "z"]


def gaussian(centre, size, seed, total=None):
    rng = np.random.default_rng(seed)
    points = rng.normal(centre, 1, (size, 3))
    columns = dict(zip(INPUTS, points.T, strict=True))
    weights = np.full(size, (total or size) / size)
    return Events(columns | {"event_id": np.arange(size), "weight": weights})
