"""A pool as weighted events, with the features from which responses are learned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from topstat._jit.lanes import zeros
from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.ensembles.pool import Component, Pool
from topstat.events.jagged import Jagged
from topstat.events.table import Events
from topstat.fitting.batch import fit_batch
from topstat.model.base import Draws
from topstat.unbinned.assembly import Curves, UnbinnedDatasets
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Scales, features


@dataclass(frozen=True, eq=False)
class Sample:
    """The components of a pool that a model takes, as events that are `expected` so often."""

    components: Sequence[Component]
    curves: Curves
    expected: Floats
    features: Floats

    @classmethod
    def of(cls, model: Mixture, components: Sequence[Component], scales: Scales | None) -> Self:
        """With no `scales`, the features are left out."""
        curves = model.encode(Events.concatenate([each.events for each in components]))
        expected = _expected(components, curves.subsample)
        sample = cls(components, curves, expected, np.empty((len(expected), 0)))
        return sample if scales is None else sample.with_features(model, scales)

    def with_features(self, model: Mixture, scales: Scales) -> Self:
        subsample, count, found = self.curves.subsample, len(model.subsamples), self.features
        for index in np.unique(subsample[subsample >= 0]):
            rows = subsample == index
            own = features(model.subsamples[index].signal, scales, self.curves.events.take(rows))
            if not found.size:
                found = np.zeros((len(rows), count + own.shape[1]), dtype=np.float32)
            found[rows, index], found[rows, count:] = 1, own
        return replace(self, features=found)

    def scales(self, model: Mixture, names: Sequence[str] = ()) -> Scales:
        """The signal's centre and width in these columns, or else in the model's projection."""
        inside = (self.processes(model) == 0) & (self.curves.subsample >= 0)
        events, found = model.with_summaries(self.curves.events.take(inside)), {}
        first, *others = model.projected().subsamples
        for name in names or [n for n in first.ranges if all(n in each.ranges for each in others)]:
            low, centre, high = np.quantile(events.numbers(name), [0.16, 0.5, 0.84]).tolist()
            found[name] = centre, (high - low) / 2 or 1.0
        if not found:
            raise InputError("the subsamples have no common observable in which to learn responses")
        return found

    def varied(self, model: Mixture, pool: Pool, scales: Scales) -> tuple[Self, Bools]:
        """Another pool, which takes from this what is unchanged; and its events that are not."""
        old, new, rows = list[Component](), list[Component](), [np.empty(0, dtype=np.int64)]
        for each in components_of(model, pool):
            twins = [i for i, own in enumerate(self.components) if _same(own, each)]
            (old if twins else new).append(each)
            rows += [np.flatnonzero(self.places == twin) for twin in twins[:1]]
        fresh = self.of(model, new, scales) if new else self
        kept, added = np.concatenate(rows), slice(sum(len(each.events) for each in new))
        curves, integrals = self.curves, self.curves.table[len(self.expected) :]
        subsample = np.append(curves.subsample[kept], fresh.curves.subsample[added])
        table = zeros(len(subsample) + len(integrals), integrals.shape[1], dtype=np.float32)
        np.concatenate([curves.table[kept], fresh.curves.table[added], integrals], out=table)
        responses = np.zeros((len(subsample), 0), dtype=np.float32)
        curves = replace(
            curves, events=Events({}), table=table, subsample=subsample, responses=responses
        )
        both = np.vstack([self.features[kept], fresh.features[added]])
        found = type(self)(old + new, curves, _expected(old + new, subsample), both)
        return found, (np.arange(len(subsample)) >= len(kept)) & (subsample >= 0)

    @cached_property
    def places(self) -> Ints:
        """Each event's component."""
        lengths = [len(each.events) for each in self.components]
        return np.repeat(np.arange(len(lengths)), lengths)

    def processes(self, model: Mixture) -> Ints:
        """Each event's. Those that the model does not know count as its last background."""
        own = np.array([each.process or 0 for each in self.components])[self.places]
        last = np.array([len(part.backgrounds) for part in model.subsamples])
        return np.minimum(own, last[self.curves.subsample])

    def asimov(self, model: Mixture, values: Floats) -> UnbinnedDatasets:
        """The weighted events, with every constraint at these values."""
        return model.gather(
            self.curves, Draws.whole(len(self.expected), self.expected), values[None]
        )

    def truth(self, model: Mixture, pool: Pool) -> Floats:
        """The pool's values, with the fractions or yields of its make-up."""
        values = model.parameters.values(pool.truth)
        return model.pool_truth(self.curves, self.expected, self.processes(model), values)

    def best_fit(self, model: Mixture, truth: Floats) -> float:
        """That of the signal's parameter."""
        fits = fit_batch(model, self.asimov(model, truth), errors="none", start=truth)
        return float(fits.values[0, 0] if fits.valid[0] else truth[0])

    def chances(self, model: Mixture, values: Floats) -> Floats:
        """w, with a column for each process."""
        rates = model.rates(self.curves, values)[: len(self.expected)]
        return rates / rates.sum(axis=1, keepdims=True).clip(1e-300)


def _expected(components: Sequence[Component], subsample: Ints) -> Floats:
    weights = [c.expected * c.events.weights / c.events.weights.sum() for c in components]
    return np.concatenate(weights) * (subsample >= 0)


def components_of(model: Mixture, pool: Pool) -> list[Component]:
    """Those that the model's toys hold, with the counts that they are drawn with."""
    parts, sizes = pool.sized(model.takes_rejected)
    pairs = zip(parts, sizes.tolist(), strict=True)
    return [Component(**vars(part) | {"expected": size}) for part, size in pairs if size > 0]


def _same(one: Component, other: Component) -> bool:
    """Whether they hold the very same events, however many of them a toy expects."""
    a, b = one.events, other.events
    if (one.origin, len(a)) != (other.origin, len(b)) or not np.array_equal(a.weights, b.weights):
        return False
    pairs = ((a[name], b[name]) for name in a.columns if name in b)
    flat = (
        [x if isinstance(x, np.ndarray) else Jagged.of(x).values for x in pair] for pair in pairs
    )
    return all(np.array_equal(x, y, equal_nan=x.dtype.kind == "f") for x, y in flat)
