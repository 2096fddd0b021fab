"""The scores from which tilts are made, and how a varied pool changes their sums.

A score is the derivative of the logarithm of an event's rate. With w the chance that the event is
of some process, tilting that process by a feature φ has the score wφ. The *plain* scores, those
of the model's own parameters, come first. The first features say which subsample an event is in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._jit.lanes import zeros
from topstat._support.arrays import Bools, Floats, Ints
from topstat.ensembles.pool import Component, Pool
from topstat.events.identity import uniform
from topstat.events.jagged import Jagged
from topstat.events.table import Events
from topstat.fitting.batch import fit_batch
from topstat.methods.nuisances.regression import inverse
from topstat.model.base import Draws
from topstat.unbinned.assembly import Curves, UnbinnedDatasets
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Scales, features

GROUPS = 100
_GROUP_STREAM, _ROUNDS = 6, 3
# Of each parameter's scale.
_STEP = 1e-3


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
        found, subsample = self.features, self.curves.subsample
        for index in np.unique(subsample[subsample >= 0]):
            events = self.curves.events.take(subsample == index)
            own = features(model.subsamples[index].signal, scales, events)
            count = len(model.subsamples)
            found = (
                found
                if found.size
                else np.zeros((len(subsample), count + own.shape[1]), np.float32)
            )
            found[subsample == index, index], found[subsample == index, count:] = 1, own
        return type(self)(self.components, self.curves, self.expected, found)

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


@dataclass(frozen=True, eq=False)
class Scores:
    """At the `values` that describe the `nominal` sample."""

    model: Mixture
    scales: Scales
    nominal: Sample
    values: Floats

    @property
    def plain(self) -> int:
        """The number of plain scores."""
        return len(self.values)

    @property
    def processes(self) -> int:
        """The most that any subsample has."""
        return max(len(part.processes) for part in self.model.subsamples)

    @cached_property
    def information(self) -> Floats:
        """The covariance of the scores' sums over a dataset."""
        scores = self._centred_scores
        return scores.T @ (scores * self.nominal.expected[:, None])

    def change(self, pool: Pool) -> tuple[Floats, Bools]:
        """That of the scores' sums, followed by its spread; and the processes that vary."""
        sample, changed = self.nominal.varied(self.model, pool, self.scales)
        varies = np.isin(np.arange(self.processes), sample.processes(self.model)[changed])
        rows = self._sums(sample, self._of(sample)) - self._nominal_sums
        whole, plain = rows[0].copy(), slice(self.plain)
        for _ in range(_ROUNDS):
            rows[0] = whole - self._bend(inverse(self.information[plain, plain]) @ rows[0, plain])
        return rows, varies

    def _bend(self, step: Floats) -> Floats:
        """The change of the scores' sums beyond first order, which the model follows by itself."""
        model, values, curves = self.model, self.values, self.nominal.curves
        moved = values * np.exp(np.divide(step, values, out=0 * step, where=values > 0).clip(-2, 2))
        moved[0] = values[0] + step[0]
        if (
            not (model.parameters.lower <= moved).all()
            or not (moved <= model.parameters.upper).all()
        ):
            return np.zeros(len(self.information))
        with np.errstate(invalid="ignore"):
            changes = np.expm1(model.log_rates(curves, moved) - model.log_rates(curves, values))
        bends = np.nan_to_num(changes - self._nominal_scores[:, : self.plain] @ step)
        return self.nominal.expected * bends @ self._centred_scores

    @cached_property
    def _centred_scores(self) -> Floats:
        return self._centred(self.nominal, self._nominal_scores)

    @cached_property
    def _nominal_sums(self) -> Floats:
        return self._sums(self.nominal, self._nominal_scores)

    @cached_property
    def _nominal_scores(self) -> Floats:
        return self._of(self.nominal)

    @property
    def of_first(self) -> Floats:
        """The nominal events' scores of the signal's parameter."""
        return self._nominal_scores[:, 0]

    def tilted(self, sample: Sample, tilts: Floats) -> Floats:
        """The events' responses, for coefficients that are [tilt, process, feature]."""
        chances = sample.chances(self.model, self.values)
        return np.einsum("ep,etp->et", chances, np.tensordot(sample.features, tilts, (1, 2)))

    def _of(self, sample: Sample) -> Floats:
        model, values, plain = self.model, self.values, []
        for step in np.diag(_STEP * model.parameters.scale):
            # An amount of zero can only rise.
            low = np.append(values[0] - step[0], (values - step)[1:].clip(0))
            below, above = (model.log_rates(sample.curves, x) for x in (low, values + step))
            plain.append((above - below) / np.sum(values + step - low))
        tilts = (chance[:, None] * sample.features for chance in sample.chances(model, values).T)
        return np.column_stack([*plain, *tilts])

    @cached_property
    def _centres(self) -> Floats:
        """Each subsample's mean scores. Its number of events bears only on those of yields."""
        nominal, parts = self.nominal, self.model.subsamples
        labels = nominal.curves.subsample.clip(0)
        means = _means(self._nominal_scores, nominal.expected, labels, len(parts))
        means[[part.extended for part in parts], : self.plain] = 0
        return means

    def _centred(self, sample: Sample, scores: Floats) -> Floats:
        return scores - self._centres[sample.curves.subsample]

    def _sums(self, sample: Sample, scores: Floats) -> Floats:
        """Events fall into groups by their identifiers, so the noise that pools share cancels."""
        scores, weights = self._centred(sample, scores), sample.expected
        origins = [(each.sample, each.subsample) for each in sample.components]
        urns = np.array([origins.index(each) for each in origins])[sample.places]
        keys = np.concatenate([each.keys for each in sample.components])
        groups = (uniform(keys, _GROUP_STREAM) * GROUPS).astype(np.int64)
        deviations = scores - _means(scores, sample.expected, urns, len(origins))[urns]
        return np.vstack([weights @ scores, _by_label(weights, groups, GROUPS) @ deviations])


def _by_label(weights: Floats, labels: Ints, count: int) -> csr_array:
    return csr_array((weights, (labels, np.arange(len(labels)))), shape=(count, len(labels)))


def _means(scores: Floats, weights: Floats, labels: Ints, count: int) -> Floats:
    totals = np.bincount(labels, weights, count)
    return _by_label(weights, labels, count) @ scores / np.where(totals > 0, totals, 1)[:, None]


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
