"""Toys drawn bin by bin, at a cost that does not depend on the number of events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.pool_errors import Effects, Influence
from topstat.ensembles.sources import Supply, ToySource
from topstat.fitting.responses import Responses
from topstat.fitting.template_noise import TemplateNoise
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel


@dataclass(frozen=True, eq=False)
class ExpectedCounts(ToySource):
    """Poisson counts around `counts`, by channel, at the true values `truth`.

    `spread` is their simulation noise, with a row for each group of events: see `Histogram`.
    `templates` is the noise of the model that fits them.
    """

    counts: Mapping[str, Floats]
    truth: Mapping[str, float] = field(default_factory=dict)
    spread: Mapping[str, Floats] | None = None
    templates: TemplateNoise | None = None
    partners: Sequence["ExpectedCounts"] = ()

    @property
    def kind(self) -> str:
        return "simulated histograms, bin by bin"

    def paired_with(self, sources: Sequence[ToySource]) -> Self:
        return replace(self, partners=[s for s in sources if isinstance(s, ExpectedCounts)])

    def scaled(self, factor: float) -> Self:
        counts = {channel: factor * each for channel, each in self.counts.items()}
        spread = self.spread and {channel: factor * each for channel, each in self.spread.items()}
        return replace(self, counts=counts, spread=spread, templates=None)

    def supply(self, model: Likelihood) -> Supply:
        if not isinstance(model, BinnedModel):
            raise InputError("counts in bins can be fitted only by a workspace")
        truth, means = model.parameters.values(self.truth), self._means(model)
        own, *others = (each._independent_means(model) for each in (self, *self.partners))
        shared = np.min([own, *others], axis=0)
        asimov = np.hstack([means[None], model.auxiliary(truth, 1, None)])

        def draw(toys: int, rng: np.random.Generator) -> Floats:
            # What partners share is drawn first, so that its noise cancels between them.
            auxiliary = model.auxiliary(truth, toys, rng)
            common, rest = (model.draw_counts(each, toys, rng) for each in (shared, own - shared))
            return np.hstack([common + rest, auxiliary])

        influence = Influence()
        if self.spread is not None:
            responses = Responses.of_bins(model, asimov, truth, model.bins)
            pois = model.parameters.poi_indices
            changes = [self._changes(model, self.spread, responses, truth, poi) for poi in pois]
            groups = np.arange(len(changes[0]), dtype=np.uint64)
            influence = Influence.on_each([Influence(Effects(groups, each)) for each in changes])
        return Supply(truth, draw, lambda: asimov, influence=influence)

    def _changes(
        self,
        model: BinnedModel,
        spread: Mapping[str, Floats],
        responses: Responses,
        truth: Floats,
        poi: int,
    ) -> Floats:
        """How each group of events moves one fitted POI."""
        error, moves, _ = responses.of(poi)
        noise = np.hstack([spread[name] for name in model.channels])
        fitted = model.parameters.widened
        if self.templates is None or self.templates.model.parameters.widened is not fitted:
            return noise @ (error * moves)
        noise = noise - self.templates.along(responses.best - truth)
        # Noise that the counts share with the templates, or the templates with themselves,
        # biases the fit at second order. That bias is counted as one more error.
        valley = self.templates.along(responses.covariances(poi))
        bias = self.templates.overlap(valley, noise)
        return np.append(noise @ (error * moves), bias)

    def _independent_means(self, model: BinnedModel) -> Floats:
        # A partner's truth may name parameters that only its own model has.
        known = {name: x for name, x in self.truth.items() if name in model.parameters.names}
        values = model.parameters.values(known) if model.overlap else model.parameters.start
        return model.independent_means(values, self._means(model))

    def _means(self, model: BinnedModel) -> Floats:
        for name, bins in model.channels.items():
            if (found := len(self.counts.get(name, ()))) != bins.stop - bins.start:
                raise InputError(
                    f"the model's channel {name!r} has {bins.stop - bins.start} bins, but the "
                    f"source has {found or 'no such channel'}"
                )
        return np.maximum(np.concatenate([self.counts[name] for name in model.channels]), 0.0)
