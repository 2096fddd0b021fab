"""What turns scaled inputs into an output from 0 to 1: our network, or scikit-learn's models."""

import base64
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
from scipy.special import expit

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.settings import Settings, StoredLayers
from topstat.learn.perceptron import checked_layers, last_hidden

_CHECKED_POINTS = 200


class Scorer(Protocol):
    """A trained model of two classes."""

    def __call__(self, points: Floats) -> Floats:
        """Near 1 for signal, and near 0 for background."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with a `kind`."""


class _SavedNetwork(Settings):
    kind: Literal["network"]
    layers: StoredLayers


class _SavedEstimator(Settings):
    kind: Literal["skops"]
    archive: str


@dataclass(frozen=True, eq=False)
class Network:
    """A perceptron's layers, with an output for the background and one for the signal."""

    layers: Sequence[Floats]

    def __call__(self, points: Floats) -> Floats:
        contrast = self.layers[-1][:, 1] - self.layers[-1][:, 0]
        return expit(last_hidden(points, self.layers) @ contrast[:-1] + contrast[-1])

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "network", "layers": [layer.tolist() for layer in self.layers]}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], inputs: int) -> Self:
        """The inverse of `to_dict`."""
        layers = checked_layers(_SavedNetwork.from_dict(content).layers, inputs)
        if layers[-1].shape[1] != 2:
            raise InputError("the network must have two outputs; train and save it again")
        return cls(layers)


@dataclass(frozen=True, eq=False)
class Estimator:
    """A fitted scikit-learn classifier. It is saved by skops, whose default types run no code."""

    fitted: Any

    def __call__(self, points: Floats) -> Floats:
        if hasattr(self.fitted, "predict_proba"):
            outputs = self.fitted.predict_proba(points)[:, 1]
        else:
            outputs = expit(self.fitted.decision_function(points))
        if np.shape(outputs) != (len(points),) or not np.all(np.abs(outputs - 0.5) < 0.5 + 1e-6):
            raise InputError(f"{type(self.fitted).__name__} gives outputs that are not from 0 to 1")
        return np.clip(outputs, 0, 1)

    def to_dict(self) -> dict[str, Any]:
        import skops.io

        archive = skops.io.dumps(self.fitted)
        if unsafe := skops.io.get_untrusted_types(data=archive):
            raise InputError(
                f"{type(self.fitted).__name__} holds {', '.join(unsafe)}, which cannot be loaded "
                "safely, so it is not saved; use a network, a linear model, or trees or boosted "
                "trees that are not wrapped in another estimator"
            )
        return {"kind": "skops", "archive": base64.b64encode(archive).decode()}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], inputs: int) -> Self:
        """The inverse of `to_dict`."""
        import skops.io

        text = _SavedEstimator.from_dict(content).archive
        try:
            archive = base64.b64decode(text, validate=True)
            with zipfile.ZipFile(io.BytesIO(archive)) as members:
                if sum(each.file_size for each in members.infolist()) > len(archive):
                    raise InputError("its archive is compressed, and could fill the memory")
            check_estimator(fitted := skops.io.loads(archive))
            scorer = cls(fitted)
            scorer(np.zeros((1, inputs)))
        # A damaged archive can fail in any of the libraries' ways.
        except Exception as error:
            problem = " ".join(str(error).split())[:200]
            raise InputError(f"its estimator is refused ({problem}); train it again") from error
        return scorer


def scorer_from_dict(content: Mapping[str, Any], inputs: int) -> Scorer:
    """The scorer of so many inputs that `to_dict` described."""
    match kind := content.get("kind"):
        case "network":
            return Network.from_dict(content, inputs)
        case "skops":
            return Estimator.from_dict(content, inputs)
        case "forest":
            from topstat.learn.forest import Forest

            return Forest.from_dict(content, inputs)
    raise unknown_name("kind of model", str(kind), ["network", "forest", "skops"])


def check_estimator(estimator: Any) -> None:
    """Refuse what is not a classifier with a graded output."""
    from sklearn.base import BaseEstimator, is_classifier

    graded = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
    if not (isinstance(estimator, BaseEstimator) and graded and is_classifier(estimator)):
        raise InputError(
            f"estimator: {estimator!r:.80} is not a scikit-learn classifier with predict_proba or "
            "decision_function; give one such as HistGradientBoostingClassifier()"
        )


def fit_estimator(
    estimator: Any, points: Floats, classes: Ints, weights: Floats, seed: int
) -> Scorer:
    """Fit a copy. One that takes no weights gets events drawn in proportion to them."""
    from sklearn.base import clone
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.validation import has_fit_parameter

    from topstat.learn.convergence import limited_iterations
    from topstat.learn.forest import Forest

    copy = clone(estimator)
    unset = [key for key, value in copy.get_params().items() if value is None]
    copy.set_params(**{key: seed for key in unset if key.endswith("random_state")})
    rows, options = np.arange(len(points)), {"sample_weight": weights}
    if not has_fit_parameter(copy, "sample_weight"):
        # Evenly spaced draws repeat an event only if its weight is above 1.
        marks = np.arange(np.random.default_rng(seed).random(), weights.sum())
        rows, options = np.searchsorted(np.cumsum(weights)[:-1], marks), {}
    try:
        with limited_iterations():
            copy.fit(points[rows], classes[rows], **options)
    except ValueError as error:
        raise InputError(f"estimator: {' '.join(str(error).split())}") from error
    if type(copy) is LogisticRegression:
        # A network with no hidden layer, which loads under any release of scikit-learn.
        logit = np.append(copy.coef_, copy.intercept_)
        return Network([np.column_stack([np.zeros_like(logit), logit])])
    return Forest.of(copy, points[:: -(-len(points) // _CHECKED_POINTS)]) or Estimator(copy)
