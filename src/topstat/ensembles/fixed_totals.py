"""Toys from a binned model itself, in which the numbers of events do not fluctuate."""

from dataclasses import dataclass, replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.sources import OwnModel, Supply
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel


@dataclass(frozen=True)
class FixedTotals(OwnModel):
    """Each channel has its expected total, rounded. With `by_sample`, so has each sample in it."""

    by_sample: bool = False

    def supply(self, model: Likelihood) -> Supply:
        if not isinstance(model, BinnedModel):
            raise InputError("counts in bins can be fitted only by a workspace")
        if model.shares_events:
            raise InputError("channels that hold the same events cannot have toys of fixed totals")
        own, parts = super().supply(model), []
        for channel, samples in model.yields(own.truth).items():
            means = np.array(list(samples.values()))
            means = np.maximum(means if self.by_sample else means.sum(axis=0, keepdims=True), 0)
            totals = np.diff(np.rint(np.cumsum(means.sum(axis=1))), prepend=0).astype(np.int64)
            parts += [
                (model.channels[channel], total, each / each.sum())
                for total, each in zip(totals, means, strict=True)
                if total
            ]

        def draw(toys: int, rng: np.random.Generator) -> Floats:
            counts = np.zeros((toys, model.bins))
            for bins, total, chances in parts:
                counts[:, bins] += rng.multinomial(total, chances, toys)
            return np.hstack([counts, model.auxiliary(own.truth, toys, rng)])

        return replace(own, draw=draw)
