"""A damaged or foreign classifier gives outputs from 0 to 1, or one refusal. It runs no code."""

import base64
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skops.io
from damage.harm import as_json, by_bytes, damaged, for_every_seed, is_refusal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from stored.classifier_files import ESTIMATORS, EVENTS

from topstat import Classifier, InputError
from topstat._support.storage.files import FORMAT, read_json

STORED = Path(__file__).parent.parent / "stored/format-1"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def stored(kind):
    return read_json(STORED / f"classifiers/{kind}.json.gz")


def with_archive(archive):
    content = stored("skops")
    content["folds"][0]["scorers"]["a"]["archive"] = base64.b64encode(archive).decode()
    return content


def members_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


def scores_of(path):
    """The combined outputs, or None for a refusal."""
    try:
        classifier = Classifier.load(path)
        events = classifier.apply(EVENTS)
    except InputError:
        return None
    assert all(np.all((events[name] >= 0) & (events[name] <= 1)) for name in classifier.columns)
    assert all(np.array_equal(events[name], column) for name, column in EVENTS.items())
    return events[classifier.name].tolist()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_each_kind(topstat_command, tmp_path, kind):
    content, path = stored(kind), tmp_path / "nn.json"

    def trial(rng):
        path.write_bytes(damaged(content, as_json, rng))
        refused = is_refusal(topstat_command("inspect", path))
        assert scores_of(path) is None or not refused

    path.write_bytes(as_json(content))
    assert scores_of(path)
    assert "ROC area" in topstat_command("inspect", path).out
    for_every_seed(trial)


def test_an_estimators_archive(tmp_path):
    archive = base64.b64decode(stored("skops")["folds"][0]["scorers"]["a"]["archive"])
    members, path = members_of(archive), tmp_path / "nn.json"

    def scores_with(changed):
        path.write_bytes(as_json(with_archive(changed)))
        return scores_of(path)

    def trial(rng):
        assert scores_with(by_bytes(archive, rng)) in (None, clean)
        schema = damaged(json.loads(members["schema.json"]), as_json, rng)
        scores_with(zipped(members | {"schema.json": schema}))

    assert (clean := scores_with(zipped(members)))
    for_every_seed(trial)


def test_an_archive_that_names_a_function_does_not_call_it(tmp_path):
    marker, points = tmp_path / "called", np.array([[0.0], [1.0]])

    class Pickled:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    step = FunctionTransformer(np.savetxt)
    pipeline = make_pipeline(step, LogisticRegression().fit(points, [0, 1]))
    with pytest.raises(InputError, match=r"folds\.0: its estimator is refused.*savetxt"):
        Classifier.from_dict(with_archive(skops.io.dumps(pipeline)))
    with pytest.raises(InputError, match="its estimator is refused"):
        Classifier.from_dict(with_archive(pickle.dumps(Pickled())))
    (tmp_path / "nn.json").write_bytes(pickle.dumps(Pickled()))
    with pytest.raises(InputError, match="not UTF-8"):
        Classifier.load(tmp_path / "nn.json")
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: stored("network") | {"format": FORMAT + 1, "new": 1}, "upgrade topstat"),
        (lambda: read_json(STORED / "workspace.json"), "is not a classifier"),
        (lambda: stored("network") | {"name": "weight"}, "would replace the column 'weight'"),
        (lambda: with_archive(zipped({"a": bytes(10**6)}, zipfile.ZIP_DEFLATED)), "compressed"),
        (lambda: with_archive(skops.io.dumps(LinearRegression())), "not a scikit-learn classifier"),
    ],
)
def test_a_foreign_file_is_refused_by_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        Classifier.from_dict(content())


def test_a_classifier_is_not_fitted_as_a_model(topstat_command):
    outcome = topstat_command("fit", STORED / "classifiers/network.json.gz")
    assert is_refusal(outcome)
    assert "is a classifier" in outcome.err
