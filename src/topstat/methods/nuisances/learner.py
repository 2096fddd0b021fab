"""From the changes that systematics make to the terms and responses of a mixture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.variations import check_measured
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.methods.nuisances.changes import Change
from topstat.methods.nuisances.curvature_noise import CurvatureNoise
from topstat.methods.nuisances.equations import Equations, Expected, Mirror, Square
from topstat.methods.nuisances.regression import Tilts
from topstat.methods.nuisances.scores import Scores
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Responses, Scales, Term, features
from topstat.unbinned.splines import slope_through_nodes
from topstat.unbinned.subsample import Amount

# Of the POI's variance: a share that changes its error by 1%.
_NEGLIGIBLE = 0.02
_RIDGE = 1e-4


@dataclass(frozen=True, eq=False)
class Learner:
    """The tilts have `coefficients` as [tilt, process, feature], and these `means`."""

    scores: Scores
    tilts: Tilts
    coefficients: Floats
    means: Floats
    curvature_noise: CurvatureNoise

    def mixture(self, changes: Sequence[Change], priors: Mapping[str, float | None]) -> Mixture:
        """With a nuisance parameter for each systematic, and one for any noise that matters."""
        model, (steps, squares) = self.scores.model, self._steps(changes)
        amounts = {t.parameter: Amount(t.origin, priors.get(t.systematic, t.unit)) for t in steps}
        fit, poi = self._fit(steps, squares, amounts), model.parameters.poi_index
        by_term = np.zeros(len(steps))
        by_term[[term.power == 1 for term in steps]] = fit.by_term
        linear, doubts = [term for term in steps if term.power == 1], {}
        if fit.noise + fit.doubted > _NEGLIGIBLE * fit.errors[poi] ** 2:
            doubts = {linear[place]: each for place, each in fit.doubts.items()}
            steps[Term(parameter=VARIATION_NOISE)] = np.sqrt(fit.noise) * np.eye(
                1, len(fit.by_score), poi
            )
            by_term = np.append(by_term, 0.0)
        moves = np.transpose([each[0] for each in steps.values()])
        terms = tuple(
            term.model_copy(
                update={
                    "shift": float(step[0, 0]),
                    "noise": self._equations.noise_share(step),
                    "doubt": doubts.get(term, 0.0),
                }
            )
            for term, step in steps.items()
        )
        parts = []
        for index, part in enumerate(model.subsamples):
            influence = np.append(self._by_score_and_chances(index, fit.by_score), by_term)
            found = replace(self._responses(index, terms, moves), influence=(*influence.tolist(),))
            parts.append(replace(part, responses=found))
        return model.with_subsamples(parts, amounts)

    def _steps(self, changes: Sequence[Change]) -> tuple[dict[Term, Floats], dict[str, Square]]:
        """Those of the terms, and of the parameters' squares, whether they are terms or not."""
        steps, squares = {}, {}
        for term, rows, _, level, _ in changes:
            change = self.tilts.change(rows)
            step = self._step(change, with_tilts=(seen := self.tilts.sees(change, level)))
            if kept := term.power == 1 or seen or self.tilts.regression.stands_out(rows):
                steps[term] = step
            if term.power == 2:
                squares[term.parameter] = Square(step, kept)
        return steps, squares

    def _step(self, change: Floats, *, with_tilts: bool) -> Floats:
        change[:, self.scores.plain :] -= np.outer(change[:, 0], self._following)
        return self._equations.step(change, with_tilts=with_tilts)

    def _mirror(self, term: Term, step: Floats, square: Square | None) -> Mirror:
        """Ours is the nominal less the side's change. A plain move has no square at all.

        And an exponential tilt changes the density by half of the response's square.
        """
        scores, rows = self.scores, np.zeros((len(step), len(self.scores.information)))
        mixed = np.tensordot(step[0, scores.plain :], self.coefficients, 1)
        rows[0] = scores.reweighted(scores.tilted(scores.nominal, mixed[None])[:, 0] ** 2 / 2)
        steps = [self._step(self.tilts.change(rows), with_tilts=True)[0]]
        return Mirror(term.side, np.array(steps + ([square.step[0]] if square else [])))

    def _fit(
        self,
        steps: Mapping[Term, Floats],
        squares: Mapping[str, Square],
        priors: Mapping[str, Amount],
    ) -> Expected:
        """That of the linear terms, which must measure any free one."""
        linear, poi = [t for t in steps if t.power == 1], self.scores.model.parameters.poi_index
        errors = [priors[term.parameter].error for term in linear]
        widths = np.array([np.inf if e is None else e for e in errors]) / [t.unit for t in linear]
        by_place = {i: squares[t.parameter] for i, t in enumerate(linear) if t.parameter in squares}
        mirrors = {
            i: self._mirror(t, steps[t], by_place.get(i)) for i, t in enumerate(linear) if t.side
        }
        fit = self._equations.fit([steps[term] for term in linear], widths, poi, by_place, mirrors)
        for term, width, error in zip(linear, widths, fit.errors[self.scores.plain :], strict=True):
            if np.isinf(width):
                check_measured(term.parameter, error)
        return fit

    def _by_score_and_chances(self, index: int, by_score: Floats) -> Floats:
        """The score of a fraction or a yield is a sum of the chances of the processes."""
        scores, (own, by_tilt) = self.scores, np.split(by_score, [self.scores.plain])
        before, after = (scores.model.shares(index, scores.values + x) for x in (0, own))
        by_chance = (after - before) / np.where(before > 0, before, np.inf)
        return np.append(own[0] - by_tilt @ self._following, by_chance)

    @cached_property
    def _following(self) -> Floats:
        """A tilt's mean follows the fitted value, and so takes away this multiple of that score."""
        scores = self.scores
        slopes = slope_through_nodes(scores.model.axes[0], scores.values[0]) @ self.means
        return scores.sizes @ slopes / scores.curvature[0, 0]

    @cached_property
    def _covariances(self) -> Floats:
        scores = self.scores
        responses = scores.tilted(scores.nominal, self.coefficients)
        responses -= np.outer(scores.of_first, self._following)
        return np.array([scores.covariance(index, responses) for index in range(len(self.means))])

    @cached_property
    def _equations(self) -> Equations:
        scores = self.scores
        tilts, fixed = (
            np.tensordot(scores.sizes, self._covariances, 1),
            scores.model.parameters.fixed,
        )
        return Equations(
            scores.curvature, tilts, scores.precision, fixed, scores.movable, self.curvature_noise
        )

    def _responses(self, index: int, terms: tuple[Term, ...], moves: Floats) -> Responses:
        """One subsample's. `moves` has each term's step as a column."""
        scores, model, mixing = self.scores, self.scores.model, moves[self.scores.plain :]
        part, coefficients = model.subsamples[index], np.tensordot(mixing.T, self.coefficients, 1)
        rates = np.zeros((len(part.processes), len(terms)))
        for process in part.amounts:
            place = model.parameters.index(part.parameter_name(process))
            rates[part.processes.index(process)] = moves[place] / (scores.values[place] or 1.0)
        kept = np.r_[index, len(model.subsamples) : coefficients.shape[2]]
        found = Responses(
            terms=terms,
            scales=scores.scales,
            hypothesis=float(scores.values[0]),
            shares=model.shares(index, scores.values).clip(1e-12),
            coefficients=coefficients.T[kept, : len(rates)],
            rates=rates,
            means=self.means[index] @ mixing,
            covariance=mixing.T @ self._covariances[index] @ mixing,
            leverage=float(scores.sizes[index] / scores.curvature[0, 0]),
        )
        if not model.is_ratio:
            return found
        alike = np.repeat(self._of_summaries(index, coefficients)[:, None], len(rates), axis=1)
        return replace(found, projection=replace(found, scales=self._scales, coefficients=alike))

    def _of_summaries(self, index: int, coefficients: Floats) -> Floats:
        """The coefficients of the events' mean responses at each value of the summaries."""
        scores, inside = self.scores, self.scores.nominal.curves.subsample == index
        events, signal = (
            scores.nominal.curves.events.take(inside),
            scores.model.subsamples[index].signal,
        )
        bumps = np.column_stack([np.ones(len(events)), features(signal, self._scales, events)])
        weighted, own = (
            bumps.T * scores.weights(index)[inside],
            scores.tilted(scores.nominal, coefficients),
        )
        return np.linalg.solve(
            weighted @ bumps + _RIDGE * np.eye(len(weighted)), weighted @ own[inside]
        )

    @cached_property
    def _scales(self) -> Scales:
        return self.scores.nominal.scales(self.scores.model)
