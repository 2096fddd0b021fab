"""From nominal and varied pools to the responses of a mixture's subsamples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.events.variations import to_one_sigma
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.methods.nuisances.equations import Equations
from topstat.methods.nuisances.means import Point, means_at_nodes
from topstat.methods.nuisances.regression import LEVEL, Regression, Tilts
from topstat.methods.nuisances.scores import Sample, Scores, components_of
from topstat.model.evaluator import Evaluator
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Responses, Scales, Term, features
from topstat.unbinned.splines import slope_through_nodes
from topstat.unbinned.subsample import Amount

# Of the POI's variance: a share that changes its error by 1%.
_NEGLIGIBLE = 0.02
# In units of its sides. A free parameter with a larger error would end on its bounds.
_LARGEST_ERROR = 2.5
_RIDGE = 1e-4
# Without its tilt, a free parameter could not be fitted at all.
_FREE_LEVEL = 0.1


class Change(NamedTuple):
    """That of the scores for one unit of a term, with its spread, and any tilt learned from it.

    It counts as noise unless its p-value is below the `level`.
    """

    term: Term
    rows: Floats
    tilt: Floats | None
    level: float


@dataclass(frozen=True, eq=False)
class Learner:
    model: Mixture
    pools: Sequence[Pool]
    workers: int | None

    def __post_init__(self) -> None:
        axis = self.model.axes[0]
        if len({pool.truth.get(axis.name) for pool in self.pools} - {None}) < max(
            len(self.pools), 2
        ):
            raise InputError(
                f"give a nominal pool for each of two or more values of {axis.name}, as "
                "topstat.pools makes them"
            )
        self._regression  # noqa: B018 (threads share it)

    def changes(
        self, systematic: Systematic, values: tuple[float, float, float] | None, *, free: bool
    ) -> Iterator[Change]:
        """The part that goes as the parameter; and with two sides, that of its square."""
        sides = [side for side in (systematic.up, systematic.down) if side is not None]
        sources = [*sides, *filter(None, [systematic.nominal])]
        if not sides or not all(isinstance(each, Pool) for each in sources):
            raise InputError("give its up side, and any down side, as a Pool of events")
        reach = 1 / to_one_sigma(systematic.confidence)
        origin, *ends = values or (0.0, reach, -reach)
        unit = abs(ends[0] - ends[1]) / 2 if values else 1.0
        found = [self._scores.change(each) for each in sources]  # type: ignore[arg-type]
        rows = np.array([own for own, _ in found[: len(sides)]])
        rows -= found[-1][0] * (systematic.nominal is not None)
        varies = np.any([own for _, own in found], axis=0)
        shapes = np.arange(self._scores.nominal.features.shape[1]) >= len(self.model.subsamples)
        usable = np.outer(varies, shapes).ravel()
        places = (np.array(ends[: len(sides)]) - origin) / unit
        powers = np.linalg.inv(np.power.outer(places, np.arange(1, len(sides) + 1)))
        odd, *even = np.tensordot(powers, rows, 1)
        term = Term(parameter=systematic.name, origin=origin, unit=unit)
        tilt = self._regression.tilt(odd, usable, level := _FREE_LEVEL if free else LEVEL)
        yield Change(term, odd, tilt if tilt is None else self._centred(tilt), level)
        # A tilt of its own would mostly see the shift times the first tilt, and take a change of
        # the signal's parameter for that shift.
        yield from (
            Change(term.model_copy(update={"power": 2}), each, None, LEVEL) for each in even
        )

    def mixture(self, changes: Sequence[Change], priors: Mapping[str, float | None]) -> Mixture:
        """With a nuisance parameter for each systematic, and one for any noise that matters."""
        scores, plain, axis = self._scores, self._scores.plain, self.model.axes[0]
        learned = [each.tilt for each in changes if each.tilt is not None]
        shape = len(learned), len(changes[0].rows), changes[0].rows.shape[1] - plain
        tilts = Tilts(self._regression, np.reshape(learned, shape))
        coefficients = tilts.coefficients[:, 0].reshape(
            -1, scores.processes, scores.nominal.features.shape[1]
        )
        means = self._means(coefficients)
        curvature = self._curvature()
        # A tilt's mean follows the fitted value, and so takes away a multiple of that score.
        following = (
            self._sizes
            @ (slope_through_nodes(axis, scores.values[0]) @ np.array(means))
            / curvature[0, 0]
        )
        responses = scores.tilted(scores.nominal, coefficients) - np.outer(
            scores.of_first, following
        )
        covariances = [self._covariance(index, responses) for index in range(len(means))]
        equations = Equations(
            curvature,
            np.tensordot(self._sizes, covariances, 1),
            self._precision,
            self.model.parameters.fixed,
            np.append(True, scores.values[1:] > 0),
        )
        steps, kept = [], []
        for each in changes:
            change = tilts.change(each.rows)
            seen = tilts.sees(change, each.level)
            if each.term.power == 1 or seen or self._regression.stands_out(each.rows):
                change[:, plain:] -= np.outer(change[:, 0], following)
                steps.append(equations.step(change, with_tilts=seen))
                kept.append(each)
        moves = np.transpose([each[0] for each in steps])
        terms = [
            c.term.model_copy(update={"shift": float(x)})
            for c, x in zip(kept, moves[0], strict=True)
        ]
        amounts = {t.parameter: Amount(t.origin, priors.get(t.parameter, t.unit)) for t in terms}
        linear = {t: step for t, step in zip(terms, steps, strict=True) if t.power == 1}
        widths = [
            np.inf if (e := amounts[t.parameter].error) is None else e / t.unit for t in linear
        ]
        errors, noise = equations.errors([*linear.values()], np.array(widths))
        for term, width, error in zip(linear, widths, errors[plain:], strict=True):
            if np.isinf(width) and not 0 < error < _LARGEST_ERROR:
                raise InputError(
                    f"{term.parameter} is free, but the observables do not measure it; give it a "
                    "prior, or add an observable that depends on it"
                )
        if noise > _NEGLIGIBLE * errors[0] ** 2:
            terms.append(Term(parameter=VARIATION_NOISE, shift=float(np.sqrt(noise))))
            moves = np.pad(moves, [(0, 0), (0, 1)])
        mixing, parts = moves[plain:], []
        for index, part in enumerate(self.model.subsamples):
            moments = means[index] @ mixing, mixing.T @ covariances[index] @ mixing
            own = self._responses(
                index, terms, np.tensordot(mixing.T, coefficients, 1), moves, *moments
            )
            parts.append(replace(part, responses=own))
        return self.model.with_subsamples(parts, amounts)

    def _centred(self, tilt: Floats) -> Floats:
        """With the constants that make its mean zero in every process, whatever their sizes."""
        scores, model, nominal = self._scores, self.model, self._scores.nominal
        found = tilt.reshape(len(tilt), scores.processes, -1).copy()
        responses, chances = (
            scores.tilted(nominal, found[:1])[:, 0],
            nominal.chances(model, scores.values),
        )
        members = nominal.processes(model) == np.arange(scores.processes)[:, None]
        for index in range(len(model.subsamples)):
            weights = members * nominal.expected * (nominal.curves.subsample == index)
            weights /= np.sqrt(weights.sum(axis=1, keepdims=True).clip(1e-300))
            found[0, :, index] -= np.linalg.lstsq(weights @ chances, weights @ responses, 1e-3)[0]
        return found.reshape(tilt.shape)

    def _means(self, coefficients: Floats) -> list[Floats]:
        """Each subsample's, as [node, tilt]."""
        scores, model, axis = self._scores, self.model, self.model.axes[0]

        def points(pool: Pool) -> list[Point]:
            sample, _ = scores.nominal.varied(model, pool, scores.scales)
            value = sample.best_fit(model, sample.truth(model, pool))
            responses = scores.tilted(sample, coefficients)
            return [
                Point.of(model, i, sample, value, responses) for i in range(len(model.subsamples))
            ]

        if not len(coefficients):
            return [np.zeros((axis.size, 0))] * len(model.subsamples)
        inside = [pool for pool in self.pools if axis.low <= pool.truth[axis.name] <= axis.high]
        found = map_blocks(points, inside, workers=self.workers)
        return [means_at_nodes(axis, each) for each in zip(*found, strict=True)]

    def _curvature(self) -> Floats:
        """That of −ln L for the nominal events, without the constraints."""
        model, values = self.model, self._scores.values
        hessian = Evaluator(model, self._scores.nominal.asimov(model, values)).hessian(values)
        return hessian / 2 - np.diag(self._precision)

    @property
    def _precision(self) -> Floats:
        return np.nan_to_num(self.model.prefit()[1] ** -2.0)

    @cached_property
    def _sizes(self) -> Floats:
        nominal = self._scores.nominal
        sizes = np.bincount(
            nominal.curves.subsample.clip(0), nominal.expected, len(self.model.subsamples)
        )
        return sizes.astype(np.float64)

    def _weights(self, index: int) -> Floats:
        """Each nominal event's share of a subsample."""
        nominal = self._scores.nominal
        return nominal.expected * (nominal.curves.subsample == index) / (self._sizes[index] or 1.0)

    def _covariance(self, index: int, responses: Floats) -> Floats:
        weights = self._weights(index)
        centred = responses - weights @ responses
        return centred.T * weights @ centred

    def _responses(
        self,
        index: int,
        terms: Sequence[Term],
        coefficients: Floats,
        moves: Floats,
        means: Floats,
        covariance: Floats,
    ) -> Responses:
        """One subsample's, from `coefficients` that are [term, process, feature]."""
        scores, model, nominal = self._scores, self.model, self._scores.nominal
        part, inside = model.subsamples[index], nominal.curves.subsample == index
        rates = np.zeros((len(part.processes), len(terms)))
        for process in part.amounts:
            place = model.parameters.index(part.parameter_name(process))
            rates[part.processes.index(process)] = moves[place] / (scores.values[place] or 1.0)
        kept = np.r_[index, len(model.subsamples) : coefficients.shape[2]]
        found = Responses(
            tuple(terms),
            scores.scales,
            float(scores.values[0]),
            model.shares(index, scores.values).clip(1e-12),
            coefficients.T[kept, : len(rates)],
            rates,
            means,
            covariance,
        )
        if not model.is_ratio:
            return found
        # The summaries' responses are the mean of the events' at each place.
        events, weights = nominal.curves.events.take(inside), self._weights(index)[inside]
        own = scores.tilted(nominal, coefficients)[inside]
        bumps = np.column_stack([np.ones(len(own)), features(part.signal, self._scales, events)])
        fitted = np.linalg.solve(
            bumps.T * weights @ bumps + _RIDGE * np.eye(bumps.shape[1]), bumps.T * weights @ own
        )
        alike = np.repeat(fitted[:, None], len(rates), axis=1)
        return replace(found, projection=replace(found, scales=self._scales, coefficients=alike))

    @cached_property
    def _nominal(self) -> tuple[Sample, Floats]:
        """The pool nearest the reference, and the values that describe it."""
        model, axis = self.model, self.model.axes[0]
        pool = min(self.pools, key=lambda each: abs(each.truth[axis.name] - axis.reference))
        sample = Sample.of(model, components_of(model, pool), None)
        values = sample.truth(model, pool)
        values[0] = sample.best_fit(model, values)
        return sample, values

    @cached_property
    def _scales(self) -> Scales:
        return _scales(self.model, self._nominal[0])

    @cached_property
    def _scores(self) -> Scores:
        model, (sample, values) = self.model, self._nominal
        has_own = model.subsamples[0].signal.features(sample.curves.events.take(slice(1))).size
        scales = {} if has_own else self._scales
        return Scores(model, scales, sample.with_features(model, scales), values)

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self._scores.information, self._scores.plain)


def _scales(model: Mixture, sample: Sample) -> Scales:
    """The centre and width of the signal in each observable, or in each summary of a ratio."""
    inside = (sample.processes(model) == 0) & (sample.curves.subsample >= 0)
    events, found = model.with_summaries(sample.curves.events.take(inside)), {}
    parts = model.projected().subsamples
    for name in (name for name in parts[0].ranges if all(name in part.ranges for part in parts)):
        low, centre, high = np.quantile(events.numbers(name), [0.16, 0.5, 0.84]).tolist()
        found[name] = centre, (high - low) / 2 or 1.0
    if not found:
        raise InputError("the subsamples have no observable in common, in which to learn responses")
    return found
