"""A small saved classifier of each kind, and the scores that it gives."""

import warnings

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.exceptions import InconsistentVersionWarning

import topstat

ESTIMATORS = {
    "network": None,
    "forest": GradientBoostingClassifier(n_estimators=2, max_depth=2, learning_rate=1),
    "skops": LinearDiscriminantAnalysis(),
}
EVENTS = {"event_id": np.arange(6), "x": np.linspace(-2, 2, 6), "y": np.linspace(90, 70, 6)}


def write(folder):
    rng = np.random.default_rng(1)
    signal, first, second = (
        {"event_id": np.arange(size), "x": rng.normal(x, 1, size), "y": rng.normal(y, 8, size)}
        for size, x, y in ((400, 1, 80), (600, -1, 80), (300, 0, 70))
    )
    backgrounds, inputs = {"a": first, "b": second}, {"a": ["x"], "b": ["y", "x"]}
    for kind, estimator in ESTIMATORS.items():
        topstat.train_classifier(
            signal, backgrounds, inputs, estimator=estimator, by_yields=True, folds=2
        ).save(folder / f"{kind}.json.gz")


def reading_of(folder):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        loaded = [topstat.Classifier.load(folder / f"{kind}.json.gz") for kind in ESTIMATORS]
    # In per cent, since readings are compared to within 0.005.
    return np.ravel([100 * each(EVENTS) for each in loaded]).tolist()
