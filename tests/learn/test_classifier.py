import numpy as np
import pytest
from gaussian_classes import INPUTS, gaussian
from scipy.special import expit
from scipy.stats import ks_2samp, norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from topstat import Classifier, Events, InputError, train_classifier
from topstat.learn.classifier import folds_of, harmonic_mean
from topstat.learn.scorers import fit_estimator
from topstat.learn.separation import Scores, roc_area

SIGNAL = gaussian([1, 1, 0], 3000, 1, total=3)
BACKGROUNDS = {"a": gaussian([-1, 1, 0], 3000, 2, total=900), "b": gaussian([1, 0, 0], 1500, 3)}
ONE = {"a": BACKGROUNDS["a"]}
FRESH = gaussian([0, 1, 0], 3000, 4)


@pytest.fixture(scope="module")
def classifier():
    return train_classifier(SIGNAL, BACKGROUNDS, INPUTS)


def distance_from_best(classifier):
    return np.abs(classifier.outputs(FRESH)["a"] - expit(2 * FRESH["x"])).mean()


def test_networks_learn_the_likelihood_ratio_of_balanced_classes(classifier):
    assert distance_from_best(classifier) < 0.03
    for name, distance in (("a", 2), ("b", 1)):
        area, error = classifier.checks[name].held_out.area
        assert area == pytest.approx(norm.cdf(distance / 2**0.5), abs=3 * error + 0.005)
        assert not classifier.checks[name].overtrained


def test_the_combined_output_is_the_harmonic_mean(classifier):
    events = classifier.apply(FRESH)
    assert events["nn"] == pytest.approx(2 / (1 / events["nn_a"] + 1 / events["nn_b"]))


def test_weighted_by_yields_it_is_the_likelihood_ratio_to_all_the_background():
    backgrounds = ONE | {"b": gaussian([1, 0, 0], 1500, 3, total=100)}
    mixed = train_classifier(SIGNAL, backgrounds, INPUTS, by_yields=True)
    best = 1 / (1 + 0.9 * np.exp(-2 * FRESH["x"]) + 0.1 * np.exp(0.5 - FRESH["y"]))
    assert np.abs(mixed(FRESH) - best).mean() < 0.03
    assert np.abs(harmonic_mean(mixed.outputs(FRESH).values()) - best).mean() > 0.06
    assert np.array_equal(Classifier.from_dict(mixed.to_dict())(FRESH), mixed(FRESH))


def test_an_event_has_no_effect_on_the_network_that_scores_it(classifier):
    own = folds_of(SIGNAL, 3) == 0
    moved = SIGNAL.with_columns({"x": SIGNAL["x"] - 5 * own, "weight": SIGNAL.weights * (1 + own)})
    other = train_classifier(moved, BACKGROUNDS, INPUTS)
    assert np.array_equal(other(SIGNAL)[own], classifier(SIGNAL)[own])
    assert np.abs(other(SIGNAL) - classifier(SIGNAL))[~own].mean() > 0.01


def test_a_score_follows_the_identifier_and_not_the_row(classifier):
    rows = np.random.default_rng(0).permutation(len(SIGNAL))[:500]
    assert classifier(SIGNAL.take(rows)) == pytest.approx(classifier(SIGNAL)[rows], abs=1e-12)


def test_a_model_that_memorises_is_flagged_and_still_scores_data_like_simulation():
    forest = RandomForestClassifier(10)
    memoriser = train_classifier(SIGNAL, ONE, INPUTS, estimator=forest)
    assert memoriser.checks["a"].overtrained
    assert "OVERTRAINED" in repr(memoriser)
    assert ks_2samp(memoriser(SIGNAL), memoriser(gaussian([1, 1, 0], 3000, 9))).pvalue > 0.01


@pytest.mark.parametrize("estimator", [None, LinearDiscriminantAnalysis()])
def test_weights_shape_a_class(estimator):
    wide = gaussian([0, 1, 0], 8000, 5)
    signal = wide.with_columns({"weight": np.exp(wide["x"])})
    assert distance_from_best(train_classifier(signal, ONE, INPUTS, estimator=estimator)) < 0.04


def test_negative_weights_subtract():
    extra = [gaussian([-1, 1, 0], 1000, seed) for seed in (6, 7)]
    parts = [
        gaussian([1, 1, 0], 4000, 8),
        extra[0],
        extra[1].with_columns({"weight": -extra[1].weights}),
    ]
    signal = Events.concatenate(parts).with_columns({"event_id": np.arange(6000)})
    unsigned = signal.with_columns({"weight": np.abs(signal.weights)})
    assert distance_from_best(train_classifier(signal, ONE, ["x"])) < 0.04
    assert distance_from_best(train_classifier(unsigned, ONE, ["x"])) > 0.08


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (None, "network"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "skops"),
        (LinearSVC(), "skops"),
        (DecisionTreeClassifier(max_depth=3), "forest"),
        (RandomForestClassifier(5, max_depth=4, max_features=None), "forest"),
        (GradientBoostingClassifier(n_estimators=5), "forest"),
        (HistGradientBoostingClassifier(max_iter=5), "forest"),
    ],
)
def test_a_saved_classifier_gives_the_same_scores(estimator, kind, tmp_path):
    trained = train_classifier(SIGNAL, ONE, INPUTS, estimator=estimator, folds=2)
    trained.save(tmp_path / "nn.json")
    loaded = Classifier.load(tmp_path / "nn.json")
    assert np.array_equal(loaded(FRESH), trained(FRESH))
    assert loaded.checks == trained.checks
    assert loaded.checks["a"].held_out.area[0] > 0.89
    assert loaded.to_dict()["folds"][0]["scorers"]["a"]["kind"] == kind


def test_what_cannot_be_loaded_safely_scores_but_is_not_saved(tmp_path):
    boosted = train_classifier(SIGNAL, ONE, INPUTS, estimator=AdaBoostClassifier(n_estimators=5))
    assert boosted.checks["a"].held_out.area[0] > 0.85
    with pytest.raises(InputError, match="cannot be loaded safely"):
        boosted.save(tmp_path / "nn.json")
    assert not list(tmp_path.iterdir())


def test_a_classifier_too_large_to_load_is_not_saved(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr("topstat.learn.classifier.LARGEST_JSON", 1000)
    with pytest.raises(InputError, match="the limit for a saved one"):
        classifier.save(tmp_path / "nn.json")


def test_a_logistic_regression_becomes_a_network_with_its_scores():
    points, classes = np.column_stack([FRESH[name] for name in INPUTS]), FRESH["x"] > FRESH["y"]
    scorer = fit_estimator(LogisticRegression(), points, classes, np.ones(len(points)), 0)
    peer = LogisticRegression().fit(points, classes)
    assert scorer(points) == pytest.approx(peer.predict_proba(points)[:, 1])
    assert scorer.to_dict()["kind"] == "network"


@pytest.mark.parametrize(
    "tree",
    [
        [[0, 0], [0, 0], [1, 1], [1, 1], [0, 0]],
        [[0, 0], [0, 0], [1, 0], [2, 0], [0, 0]],
        [[3, 0], [0, 0], [1, 0], [1, 0], [0, 0]],
        [[], [], [], [], []],
    ],
)
def test_a_tree_that_loops_or_leads_outside_is_refused(classifier, tree):
    content = classifier.to_dict()
    forest = {"kind": "forest", "offset": 0, "logistic": True, "trees": [tree]}
    content["folds"][0]["scorers"]["a"] = forest
    with pytest.raises(InputError, match="nodes do not fit"):
        Classifier.from_dict(content)


def with_weights(weights):
    return SIGNAL.with_columns({"weight": weights})


@pytest.mark.parametrize(
    ("signal", "options", "message"),
    [
        (SIGNAL.keep_columns(INPUTS), {}, "the signal: the events have no event_id"),
        (with_weights(np.r_[[1e4] * 9, np.ones(2991)]), {}, "against a: its signal: the weights"),
        (with_weights(-np.ones(3000)), {}, "no positive sum"),
        (SIGNAL, {"inputs": ["x", "weight"]}, "'weight' is not measured"),
        (SIGNAL, {"inputs": ["xx"]}, "did you mean 'x'"),
        (SIGNAL, {"inputs": {"c": ["x"]}}, "no background 'c'"),
        (SIGNAL, {"folds": 1}, "at least 2"),
        (SIGNAL, {"estimator": LinearRegression()}, "not a scikit-learn classifier"),
    ],
)
def test_bad_training_input_is_refused_by_name(signal, options, message):
    with pytest.raises(InputError, match=message):
        train_classifier(signal, ONE, **{"inputs": INPUTS} | options)


def test_the_roc_area_is_scikit_learns_and_its_error_is_the_scatter():
    rng, found = np.random.default_rng(0), []
    labels = np.repeat([1, 0], 300)
    for _ in range(300):
        values, weights = np.round(rng.normal(labels), 1), rng.exponential(size=600)
        found.append(
            roc_area(*(Scores.of(values[labels == c], weights[labels == c]) for c in (1, 0)))
        )
    assert found[-1][0] == pytest.approx(roc_auc_score(labels, values, sample_weight=weights))
    areas, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(areas.std(), rel=3 / np.sqrt(600))
