"""A small classifier network as plain arrays, and its training with early stopping."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pydantic
from scipy.special import log_softmax

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings, StoredLayers
from topstat.events.checks import check_typical
from topstat.events.identity import uniform
from topstat.events.kinematics import with_variables
from topstat.events.negative_weights import cancel_negative_weights
from topstat.events.table import Events
from topstat.learn.columns import check_columns
from topstat.learn.coordinate import Coordinate

_STOPPING_STREAM = 11
_STOPPING_SHARE = 0.2
_STEPS_IN_A_STAGE, _MOST_STAGES, _PATIENCE = 25, 16, 2
# With more events than this, most of the way is found on a few of them.
_MANY_EVENTS, _FEW_EVENTS = 150_000, 30_000
# With so many, a smaller fall of the cross-entropy for each event is not worth another stage.
_LEAST_GAIN = 1e-4
# The precision of a Gaussian prior on each weight.
_PRIOR = 0.5


class _SavedInput(Settings):
    name: str
    centre: float
    width: pydantic.PositiveFloat


class _Saved(Settings):
    inputs: list[_SavedInput] = pydantic.Field(min_length=1)
    layers: StoredLayers


@dataclass(frozen=True, eq=False)
class Perceptron:
    """tanh layers and a linear one. A layer is a matrix whose last row is its bias."""

    inputs: Mapping[str, Coordinate]
    layers: Sequence[Floats]

    def features(self, events: Events) -> Floats:
        """What the last layer multiplies: the last hidden layer, and a column of ones."""
        return _features(scaled(events, self.inputs), self.layers)

    def logits(self, events: Events) -> Floats:
        """The outputs before softmax, with a column for each class."""
        return self.features(events) @ self.layers[-1]

    def check_data(self, events: Events) -> None:
        """Refuse events that are nothing like those on which it was trained."""
        events = with_variables(events, self.inputs)
        for name, each in self.inputs.items():
            check_typical(name, events.numbers(name), each.centre, each.width)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        inputs = [{"name": name, **vars(each)} for name, each in self.inputs.items()]
        return {"inputs": inputs, "layers": [layer.tolist() for layer in self.layers]}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        inputs = {each.name: Coordinate(each.centre, each.width) for each in saved.inputs}
        return cls(inputs, checked_layers(saved.layers, len(inputs)))


def checked_layers(layers: Sequence[list[list[float]]], inputs: int) -> list[Floats]:
    """Saved layers as arrays, if each takes what the one before gives."""
    size = inputs
    for layer in layers:
        if len(layer) != size + 1 or len(set(map(len, layer))) != 1:
            raise InputError("the network's layers do not fit together; train and save it again")
        size = len(layer[0])
    return [np.array(layer) for layer in layers]


class Examples(NamedTuple):
    """Events of all classes. A class's weights are positive, and sum to its prior count."""

    events: Events
    classes: Ints
    weights: Floats

    @classmethod
    def of(cls, classes: Sequence[Events], inputs: Sequence[str], sizes: Sequence[float]) -> Self:
        """One table, in which each class counts as `sizes` events."""
        tables, weights = [], []
        for events, size in zip(classes, sizes, strict=True):
            columns = {name: with_variables(events, [name]).numbers(name) for name in inputs}
            own = events.weights
            if np.any(own < 0):
                own = cancel_negative_weights(own, np.column_stack(list(columns.values())))
            weights.append(own * size / own.sum())
            tables.append(Events(columns | {"event_id": events.identifiers}))
        numbers = np.repeat(np.arange(len(tables)), list(map(len, tables)))
        return cls(Events.concatenate(tables), numbers, np.concatenate(weights))


def effective_size(events: Events) -> float:
    """(Σw)²/Σw², over independent events."""
    totals = np.bincount(np.unique(events.identifiers, return_inverse=True)[1], events.weights)
    if not totals.sum() > 0:
        raise InputError(f"the weights of {len(events)} events have no positive sum; add events")
    return float(totals.sum() ** 2 / np.sum(totals**2))


class Stage(NamedTuple):
    """A network's layers part-way through training, and the cross-entropy of the validation set."""

    layers: list[Floats]
    loss: float


def train(
    examples: Examples, inputs: Sequence[str], hidden: Sequence[int], seed: int
) -> Perceptron:
    """The network of the best of its `stages`."""
    coordinates = coordinates_of(examples.events, inputs)
    return Perceptron(coordinates, best_layers(examples, coordinates, hidden, seed))


def coordinates_of(events: Events, inputs: Sequence[str]) -> dict[str, Coordinate]:
    """A scale for each input."""
    check_columns(events, inputs, None)
    return {name: Coordinate.around(events[name]) for name in inputs}


def best_layers(
    examples: Examples, inputs: Mapping[str, Coordinate], hidden: Sequence[int], seed: int
) -> list[Floats]:
    """The layers at the stage at which the validation set's cross-entropy is lowest."""
    return min(stages(examples, inputs, hidden, seed), key=lambda stage: stage.loss).layers


def validation_rows(events: Events) -> Bools:
    """The fifth of the events, by identifier, that decides when training stops."""
    return uniform(events.identifiers, _STOPPING_STREAM) < _STOPPING_SHARE


def stages(
    examples: Examples, inputs: Mapping[str, Coordinate], hidden: Sequence[int], seed: int
) -> Iterator[Stage]:
    """Minimise the cross-entropy with L-BFGS, until the validation set's stops falling."""
    # scikit-learn is slow to import, and a saved network does not need it.
    from sklearn.neural_network import MLPClassifier

    from topstat.learn.convergence import limited_iterations

    events, classes, weights = examples
    points, validation = scaled(events, inputs), validation_rows(events)
    if not validation.any() or len(np.unique(classes[~validation])) <= classes.max():
        raise InputError(f"{len(events)} events are too few to train a network; give more")
    network = MLPClassifier(
        tuple(hidden),
        activation="tanh",
        solver="lbfgs",
        alpha=_PRIOR,
        tol=1e-9,
        warm_start=True,
        random_state=seed,
    )

    def improve(rows: Ints, steps: int) -> None:
        with limited_iterations():
            network.set_params(max_iter=steps)
            network.fit(points[rows], classes[rows], sample_weight=weights[rows])

    rows, least_gain = np.flatnonzero(~validation), 0.0
    if len(rows) > _MANY_EVENTS:
        one_of_each = rows[np.unique(classes[rows], return_index=True)[1]]
        few = np.union1d(rows[:: len(rows) // _FEW_EVENTS], one_of_each)
        improve(few, _STEPS_IN_A_STAGE * _MOST_STAGES)
        least_gain = _LEAST_GAIN * weights[validation].sum()
    losses: list[float] = []
    while len(losses) < _MOST_STAGES and not _has_turned(losses, least_gain):
        improve(rows, _STEPS_IN_A_STAGE)
        layers = _layers(network)
        logs = log_softmax(_features(points[validation], layers) @ layers[-1], axis=1)
        losses.append(-weights[validation] @ logs[np.arange(len(logs)), classes[validation]])
        yield Stage(layers, losses[-1])


def _has_turned(losses: Sequence[float], least_gain: float) -> bool:
    earlier = losses[:-_PATIENCE]
    return bool(earlier) and min(losses[-_PATIENCE:]) >= min(earlier) - least_gain


def _layers(network: Any) -> list[Floats]:
    layers = [np.vstack(pair) for pair in zip(network.coefs_, network.intercepts_, strict=True)]
    # For two classes scikit-learn keeps one output: the second's logit over the first's.
    if layers[-1].shape[1] == 1:
        layers[-1] = np.hstack([np.zeros_like(layers[-1]), layers[-1]])
    return layers


def scaled(events: Events, inputs: Mapping[str, Coordinate]) -> Floats:
    """The inputs as a network sees them, a column each."""
    events = with_variables(events, inputs)
    return 2 * np.column_stack([each(events.numbers(name)) for name, each in inputs.items()])


def last_hidden(points: Floats, layers: Sequence[Floats]) -> Floats:
    """The values of the last hidden layer."""
    for layer in layers[:-1]:
        points = np.tanh(points @ layer[:-1] + layer[-1])
    return points


def _features(points: Floats, layers: Sequence[Floats]) -> Floats:
    return np.column_stack([last_hidden(points, layers), np.ones(len(points))])
