"""The scores from which tilts are made, and how a varied pool changes their sums.

A score is the derivative of the logarithm of an event's rate. With w the chance that the event is
of some process, tilting that process by a feature φ has the score wφ. The *plain* scores, those
of the model's own parameters, come first. The first features say which subsample an event is in.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Bools, Floats, Ints
from topstat.ensembles.pool import Pool
from topstat.events.identity import uniform
from topstat.methods.nuisances.regression import inverse
from topstat.methods.nuisances.sample import Sample, components_of
from topstat.model.evaluator import Evaluator
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Scales

GROUPS = 100
_GROUP_STREAM, _MOST_STEPS = 6, 30
# Of a step's χ².
_SETTLED = 1e-6
# Of each parameter's scale.
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Scores:
    """At the `values` that describe the `nominal` sample."""

    model: Mixture
    scales: Scales
    nominal: Sample
    values: Floats

    @classmethod
    def of(cls, model: Mixture, pool: Pool) -> Self:
        """Around a nominal pool."""
        sample = Sample.of(model, components_of(model, pool), None)
        values = sample.truth(model, pool)
        values[0] = sample.best_fit(model, values)
        signal = model.subsamples[0].signal
        has_own = signal.features(sample.curves.events.take(slice(1))).size
        scales = {} if has_own else sample.scales(model, signal.inputs)
        return cls(model, scales, sample.with_features(model, scales), values)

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
        """That of the scores' sums, followed by its spread; and the processes that vary.

        The first is for the pool, and then for its mirror image about the nominal. Each has the
        plain sums whose first-order step is that of a whole fit.
        """
        sample, changed = self.nominal.varied(self.model, pool, self.scales)
        varies = np.isin(np.arange(self.processes), sample.processes(self.model)[changed])
        rows = self._sums(sample, self._of(sample)) - self._nominal_sums
        sides, varied = np.array([rows, -rows]), self._evaluator(sample)
        for side, share in zip(sides, (1, -1), strict=True):
            if (step := self._fitted_step(varied, share)) is not None:
                side[0] -= self._bend(step)
                side[0, : self.plain] = self.curvature @ step
        return sides, varies

    def reweighted(self, changes: Floats) -> Floats:
        """The change of the scores' sums for relative changes of the nominal events' shares."""
        nominal, count = self.nominal, len(self.model.subsamples)
        labels = nominal.curves.subsample.clip(0)
        changes = changes - _means(changes[:, None], nominal.expected, labels, count)[labels, 0]
        return nominal.expected * changes @ self._centred_scores

    def _fitted_step(self, varied: Evaluator, share: float) -> Floats | None:
        """With this share of the variation and no constraints; or None, if the fit strays."""
        parameters, step = self.model.parameters, np.zeros(self.plain)
        solve = inverse(self.curvature * np.outer(self.movable, self.movable))
        nominal = self._evaluator(self.nominal)
        rest = nominal.gradient(self.values)
        for _ in range(_MOST_STEPS):
            moved = self._moved(step)
            if np.any(moved != moved.clip(parameters.lower, parameters.upper)):
                return None
            slopes = share * varied.gradient(moved) + (1 - share) * nominal.gradient(moved) - rest
            step += (further := solve @ (self.precision * (moved - self.values) - slopes / 2))
            if further @ self.curvature @ further <= _SETTLED * (step @ self.curvature @ step):
                return step
        return None

    @property
    def movable(self) -> Bools:
        """An amount of zero has no logarithm to change."""
        return np.append(True, self.values[1:] > 0)

    def _moved(self, step: Floats) -> Floats:
        values = self.values
        moved = values * np.exp(np.divide(step, values, out=0 * step, where=values > 0).clip(-2, 2))
        moved[0] = values[0] + step[0]
        return moved

    def _evaluator(self, sample: Sample) -> Evaluator:
        return Evaluator(self.model, sample.asimov(self.model, self.values))

    def _bend(self, step: Floats) -> Floats:
        """The change of the scores' sums beyond first order, which the model follows by itself."""
        model, values, curves = self.model, self.values, self.nominal.curves
        moved = self._moved(step)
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

    def without_means(self, tilt: Floats) -> Floats:
        """With the constants that make its mean zero in every process, whatever their sizes."""
        model, nominal = self.model, self.nominal
        found = tilt.reshape(len(tilt), self.processes, -1).copy()
        responses, chances = (
            self.tilted(nominal, found[:1])[:, 0],
            nominal.chances(model, self.values),
        )
        members = nominal.processes(model) == np.arange(self.processes)[:, None]
        for index in range(len(model.subsamples)):
            weights = members * nominal.expected * (nominal.curves.subsample == index)
            weights /= np.sqrt(weights.sum(axis=1, keepdims=True).clip(1e-300))
            found[0, :, index] -= np.linalg.lstsq(weights @ chances, weights @ responses, 1e-3)[0]
        return found.reshape(tilt.shape)

    @cached_property
    def curvature(self) -> Floats:
        """That of −ln L for the nominal events, without the constraints."""
        return self._evaluator(self.nominal).hessian(self.values) / 2 - np.diag(self.precision)

    @property
    def precision(self) -> Floats:
        """That of each parameter's constraint."""
        return np.nan_to_num(self.model.prefit()[1] ** -2.0)

    @cached_property
    def sizes(self) -> Floats:
        """Each subsample's expected events."""
        nominal = self.nominal
        sizes = np.bincount(
            nominal.curves.subsample.clip(0), nominal.expected, len(self.model.subsamples)
        )
        return sizes.astype(np.float64)

    def weights(self, index: int) -> Floats:
        """Each nominal event's share of a subsample."""
        nominal = self.nominal
        return nominal.expected * (nominal.curves.subsample == index) / (self.sizes[index] or 1.0)

    def covariance(self, index: int, responses: Floats) -> Floats:
        """That of the nominal events' responses, in a subsample."""
        weights = self.weights(index)
        centred = responses - weights @ responses
        return centred.T * weights @ centred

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
