"""The background probability, learned from simulation in the same measure as the signal's.

A reference density q is the product of 14 coordinates' histograms, so it can be evaluated and
sampled. A classifier between each sample and draws from q gives Pb/q, and with it the
correlations. Pb is then a density in Π(dpT dη dφ) of the lepton and four jets, of unit area.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.identity import uniform
from topstat.events.table import Events
from topstat.learn.calibration import log_mean_ratio
from topstat.learn.perceptron import Examples, Perceptron, effective_size, train
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.reconstruction.assignments import JETS

_COORDINATES, _BINS = 14, 32
_HIDDEN = (24,)
_FEWEST_EVENTS, _MOST_EVENTS = 50, 16_000
_NORMALISING_DRAWS = 2**16
_THINNING_STREAM = 23
_PAIRS = np.array(list(combinations(range(JETS + 1), 2))).T


def thinned(events: Events, most: int) -> Events:
    """About `most` events or fewer, weighted to stand for all. Light ones are dropped first."""
    weights = events.weights
    if len(events) <= most:
        return events.take(weights != 0)
    sizes = np.abs(weights)
    chances = np.minimum(sizes * most / sizes.sum(), 1)
    kept = uniform(events.identifiers, _THINNING_STREAM) < chances
    return events.take(kept).with_columns({"weight": weights[kept] / chances[kept]})


def _coordinates(events: LeptonAndJets) -> Floats:
    """ln pT of the lepton and the last jet, the steps up to the other jets, η, and φ − φℓ."""
    logs = np.log(events.pt.astype(np.float64))
    around = (events.phi[:, 1:] - events.phi[:, :1]) % (2 * np.pi)
    return np.hstack([logs[:, [0, JETS]], -np.diff(logs[:, 1:]), events.eta, around])


def _inputs(coordinates: Floats) -> Events:
    """What the classifier sees: the momenta, their balance, and the angles between them."""
    lepton, last, steps, eta, around = np.split(coordinates.astype(np.float32), [1, 2, 5, 10], 1)
    logs = np.hstack([lepton, last + np.cumsum(steps[:, ::-1], axis=1)[:, ::-1], last])
    pt, phi = np.exp(logs), np.hstack([0 * lepton, around])
    x, y = np.sum(pt * np.cos(phi), axis=1), np.sum(pt * np.sin(phi), axis=1)
    missing = np.hypot(x, y)
    one, other = _PAIRS
    cosines, apart = np.cos(phi[:, one] - phi[:, other]), eta[:, one] - eta[:, other]
    distances = np.log(np.cosh(apart) - cosines + 0.02)
    masses = distances + logs[:, one] + logs[:, other]
    columns = [
        *logs.T,
        *np.abs(eta).T,
        *distances.T,
        *cosines[:, JETS : JETS + 2].T,
        distances[:, :JETS].min(axis=1),
        distances[:, JETS:].min(axis=1),
        masses[:, JETS:].min(axis=1),
        masses[:, JETS:].max(axis=1),
        np.log(missing + 5),
        np.sqrt(2 * pt[:, 0] * np.maximum(missing + x, 0)),
        np.log(pt.sum(axis=1)),
        np.log(np.sum(pt * np.cosh(eta), axis=1)),
        np.abs(eta.mean(axis=1)),
    ]
    return Events({f"input_{place}": column for place, column in enumerate(columns)})


class _Histogram(Settings):
    low: float
    width: pydantic.PositiveFloat
    shares: Annotated[
        list[pydantic.PositiveFloat], pydantic.Field(min_length=_BINS, max_length=_BINS)
    ]

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> Self:
        sums, edges = np.histogram(values, _BINS, weights=weights)
        sums = np.maximum(sums, 0) + weights.mean()
        return cls(low=edges[0], width=edges[1] - edges[0], shares=(sums / sums.sum()).tolist())

    def log_density(self, values: Floats) -> Floats:
        """Beyond the ends it stays as it is in the last bins."""
        bins = np.clip((values - self.low) / self.width, 0, _BINS - 1).astype(np.int64)
        return np.log(np.array(self.shares) / self.width)[bins]

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        bins = rng.choice(_BINS, size, p=self.shares)
        return self.low + self.width * (bins + rng.uniform(size=size))


class _Saved(Settings):
    histograms: Annotated[
        list[_Histogram], pydantic.Field(min_length=_COORDINATES, max_length=_COORDINATES)
    ]
    network: dict[str, Any]
    tag_rate: Annotated[float, pydantic.Field(gt=0, lt=1)] | None


@dataclass(frozen=True, eq=False)
class BackgroundProbability:
    """Pb of one sample. With a `tag_rate` for each jet, it includes the tags' probability."""

    histograms: Sequence[_Histogram]
    network: Perceptron
    tag_rate: float | None

    @classmethod
    def fit(cls, samples: Sequence[Events], *, tags: bool, seed: int = 0) -> list[Self]:
        """One for each sample. They share a hidden layer, so the small ones learn from the rest."""
        samples = [thinned(each, _MOST_EVENTS // len(samples)) for each in samples]
        if (fewest := min(map(len, samples))) < _FEWEST_EVENTS:
            raise InputError(
                f"a background has {fewest} events, and its probability needs {_FEWEST_EVENTS}; "
                "simulate more, or merge subsamples"
            )
        rng, measured = np.random.default_rng(seed), [LeptonAndJets.of(each) for each in samples]
        sizes, points = (
            [effective_size(each) for each in samples],
            list(map(_coordinates, measured)),
        )
        weights = [s.weights * n / s.weights.sum() for s, n in zip(samples, sizes, strict=True)]
        histograms = [_Histogram.of(each, np.hstack(weights)) for each in np.vstack(points).T]

        def reference(size: int) -> Events:
            return _inputs(np.column_stack([each.draw(size, rng) for each in histograms]))

        classes = [reference(_MOST_EVENTS)] + [
            _inputs(own).with_columns({"weight": each.weights, "event_id": each.identifiers})
            for own, each in zip(points, samples, strict=True)
        ]
        names = classes[0].columns
        shared = train(Examples.of(classes, names, [_MOST_EVENTS, *sizes]), names, _HIDDEN, seed)
        features, found = shared.features(reference(_NORMALISING_DRAWS)), []
        for place, (events, own) in enumerate(zip(measured, weights, strict=True), start=1):
            last = shared.layers[-1][:, [place]] - shared.layers[-1][:, [0]]
            last[-1] -= log_mean_ratio(features @ last)
            rate = np.clip(np.average(events.tagged.mean(axis=1), weights=own), 1e-3, 1 - 1e-3)
            network = Perceptron(shared.inputs, [*shared.layers[:-1], last])
            found.append(cls(histograms, network, float(rate) if tags else None))
        return found

    def __call__(self, events: LeptonAndJets) -> Floats:
        """ln Pb, in GeV⁻⁵."""
        coordinates = _coordinates(events)
        logs = self.network.logits(_inputs(coordinates))[:, 0]
        for histogram, values in zip(self.histograms, coordinates.T, strict=True):
            logs += histogram.log_density(values)
        if (rate := self.tag_rate) is not None:
            logs += np.log(np.where(events.tagged > 0, rate, 1 - rate)).sum(axis=1)
        return logs - np.log(events.pt).sum(axis=1) - np.log(2 * np.pi)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        histograms = [each.model_dump() for each in self.histograms]
        return {
            "histograms": histograms,
            "network": self.network.to_dict(),
            "tag_rate": self.tag_rate,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        return cls(saved.histograms, Perceptron.from_dict(saved.network), saved.tag_rate)
