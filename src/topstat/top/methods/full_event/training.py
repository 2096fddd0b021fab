"""Training a network to tell each generated value from the others and from the background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.top.methods.full_event.candidates import Candidates
from topstat.top.methods.full_event.network import RatioNetwork

_BATCH = 256
_FEWEST_BATCHES = 40
_RATE = 6e-3
_WARM_UP = 0.05
_DECAY = 0.2
_MOMENTUM, _MEMORY = 0.9, 0.99


@dataclass(frozen=True, eq=False)
class CandidateExamples:
    """Labelled events. An epoch shows each one `shown` times on average.

    Where that is negative, as its weight is, the event counts against its class. `classes` index
    `values`, and the one after them is the background.
    """

    candidates: Candidates
    values: Floats
    classes: Ints
    subsamples: Ints
    shown: Floats

    @property
    def priors(self) -> Floats:
        """How often an epoch shows each class (columns) of each subsample (rows)."""
        sums = np.zeros((self.subsamples.max() + 1, len(self.values) + 1))
        np.add.at(sums, (self.subsamples, self.classes), self.shown)
        return (sums / sums.sum(axis=1, keepdims=True)).astype(np.float32)


def train(
    examples: CandidateExamples,
    rows: Ints,
    *,
    hidden: Sequence[int],
    sharpest: float,
    epochs: int,
    rng: np.random.Generator,
) -> RatioNetwork:
    """Fit a network to some of the examples, by Adam with weight decay and a falling rate."""
    network = RatioNetwork.random([examples.candidates.inputs.shape[1], *hidden], sharpest, rng)
    means, squares = ([np.zeros_like(matrix) for matrix in network.layers] for _ in range(2))
    priors, shown = examples.priors, np.abs(examples.shown[rows])
    per_epoch = min(max(int(shown.sum() / _BATCH), _FEWEST_BATCHES), int(shown.sum()))
    batches = (
        b for _ in range(epochs) for b in np.array_split(_epoch(rows, shown, rng), per_epoch)
    )
    for step, batch in enumerate(batches, start=1):
        gradients = network.gradient(
            examples.candidates.take(batch),
            examples.values,
            examples.classes[batch],
            priors[examples.subsamples[batch]],
            np.sign(examples.shown[batch]).astype(np.float32),
        )
        done = step / (epochs * per_epoch)
        rate = _RATE * min(done / _WARM_UP, 1 - done)
        for matrix, mean, square, new in zip(
            network.layers, means, squares, gradients, strict=True
        ):
            mean += (1 - _MOMENTUM) * (new - mean)
            # The constants keep an idle unit's averages from sinking into slow denormal numbers.
            mean += 1e-20
            square += (1 - _MEMORY) * (new**2 + 1e-16 - square)
            matrix -= rate * (mean / np.sqrt(square / (1 - _MEMORY**step)) + _DECAY * matrix)
    return network


def _epoch(rows: Ints, shown: Floats, rng: np.random.Generator) -> Ints:
    """The rows in random order, each repeated `shown` times, rounded up or down at random."""
    repeats = np.diff(np.floor(np.cumsum(shown) + rng.uniform()), prepend=0).astype(np.int64)
    return rng.permutation(np.repeat(rows, repeats))
