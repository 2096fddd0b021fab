"""Test statistics on toys, and the p-values that they give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, softmax, xlogy

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.sources import OwnModel, Supply, ToySource
from topstat.ensembles.toys import Plan, Point, Toys, fit_blocks, prepare_points
from topstat.inference.profile import FitError, Profile
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.plotting.hypotheses import Tails

# With few events many toys tie with the data, and the fits' precision must not split them.
_TIE = 1e-3
_POINTS_OF_A_TAIL = 200
# A block of toys that take a millisecond each, so that all workers get some.
_SLOW_BLOCK = 64
# Counts that recur less often than this cannot move a p-value by as much as its noise.
_RARE_COUNTS = 0.01
# The narrowest ties, in σ, with which no test of one bin rejects a true hypothesis too often: see
# benchmarks/ties.py. The second is for a Poisson constraint of one event.
_LEAST_TIE, _COUNTED_TIE = 0.2, 1.5


@dataclass(frozen=True)
class ToyCount:
    """How many toys a result rests on. Those that `failed` to fit are left out of its p-values."""

    seed: int
    generated: int
    failed: int

    def __str__(self) -> str:
        return f"From toys: {self.failed} of {self.generated} failed to fit (seed {self.seed})."


class Sampled:
    """A statistic's distribution under one hypothesis, from toys. NaN marks a failed fit.

    Toys of other hypotheses can serve too, with `weights`; `sets` says where each was drawn.
    """

    def __init__(
        self, statistics: Floats, weights: Floats | None = None, sets: Ints | None = None
    ) -> None:
        fitted = np.flatnonzero(~np.isnan(statistics))
        order = fitted[np.argsort(statistics[fitted], kind="stable")]
        self.values, self.failed = statistics[order], len(statistics) - len(order)
        if len(order) == 0:
            raise FitError(f"the fits of all {self.failed} toys failed")
        self._weights = np.ones(len(order)) if weights is None else weights[order]
        self._weights /= self._weights.sum()
        self._sets = np.zeros(len(order), np.intp) if sets is None else sets[order]
        self._tails = np.append(np.cumsum(self._weights[::-1])[::-1], 0.0)
        self._tails /= self._tails[0]

    @property
    def size(self) -> float:
        """The number of plain toys that would be as precise."""
        return float(1 / (self._weights @ self._weights))

    def tail(self, statistics: ArrayLike) -> Floats:
        """The chance of reaching each of these values."""
        return self._tails[np.searchsorted(self.values, np.subtract(statistics, _TIE))]

    def p_value(self, statistic: float) -> Estimate:
        """The chance of reaching this value, with the toys' error."""
        return Estimate(float(self.tail(statistic)), self.noise(self.moves(statistic)))

    def moves(self, statistic: float) -> Floats:
        """How far each toy moves the chance of reaching this value."""
        first = int(np.searchsorted(self.values, statistic - _TIE))
        moves = self._weights * ((np.arange(len(self.values)) >= first) - self._tails[first])
        # One more toy at the edge could have fallen either side, which keeps the error positive.
        return np.append(moves, self._weights[min(first, len(moves) - 1)])

    def noise(self, moves: Floats) -> float:
        """The error of a figure with these `moves`, given that each set's size is fixed."""
        scale = np.abs(moves).max() or 1.0
        toys, sizes = moves[:-1] / scale, np.maximum(np.bincount(self._sets), 1)
        scatter = toys - (np.bincount(self._sets, toys) / sizes)[self._sets]
        return float(scale * math.hypot(np.linalg.norm(scatter), moves[-1] / scale))

    def quantiles(self, shares: ArrayLike) -> Floats:
        """The toys' own values below which these shares lie."""
        return np.quantile(
            self.values, np.asarray(shares), method="inverted_cdf", weights=self._weights
        )


@dataclass(frozen=True)
class _Drawn(OwnModel):
    """Toys from a `generator` that differs from the fitted model only in its bounds."""

    generator: Likelihood | None = None

    def supply(self, model: Likelihood) -> Supply:
        return super().supply(self.generator or model)


@dataclass(frozen=True, eq=False)
class ToySet:
    """Toys generated at `truth`, to set beside the `data`. Every fit of them sees the same toys.

    `reweighted` toys also stand for other truths: see `pooled`.
    """

    data: Profile
    truth: Floats
    plan: Plan
    label: str
    reweighted: bool = True

    def __post_init__(self) -> None:
        sandwich = self.data.sandwich
        if sandwich and sandwich.shared and self.reweighted:
            raise InputError(
                "this test cannot use toys when channels hold the same events; use a "
                "Feldman-Cousins interval, only one of those channels or, if there are enough "
                "events for the formulae, --asymptotic"
            )
        if sandwich and not sandwich.shared:
            raise InputError(
                "toys cannot stand for weighted data; use a profile interval or, if there are "
                "enough effective events for the formulae, --asymptotic"
            )

    def fit(
        self,
        *holds: Mapping[str, float],
        source: ToySource | None = None,
        model: Likelihood | None = None,
    ) -> list[Toys]:
        """Fit the toys as the data were, once for each mapping, with those parameters held."""
        model = model or self.data.model
        parameters = model.parameters
        source = source or _Drawn(self._by_name(self.truth), self._reaching([self.truth]))
        # Ensembles are filed under a POI, which a background-only model lacks.
        parameters = parameters.with_poi(parameters.pois or parameters.names[0])
        models = [model.with_parameters(parameters.with_fixed(held)) for held in holds]
        plan = replace(self.plan, keep_data=True) if self._counts is not None else self.plan
        makers, supplies = prepare_points([Point(m, source, self.label) for m in models], plan)
        if self._is_slow:
            makers = [replace(maker, size=min(maker.size, _SLOW_BLOCK)) for maker in makers]
        fitters = [replace(maker, model=self._without_pois(maker.model)) for maker in makers]
        blocks = [(i, toys) for i, m in enumerate(makers) for toys in m.blocks(range(plan.toys))]
        done = list(zip(blocks, fit_blocks(fitters, blocks, self.label), strict=True))
        return [
            Toys.joined(maker, supply, [fitted for (k, _), fitted in done if k == i])
            for i, (maker, supply) in enumerate(zip(makers, supplies, strict=True))
        ]

    def twice_nlls(self, truths: Sequence[Floats]) -> Floats:
        """Each toy's −2 ln L, with a row for each of these sets of values."""
        fits = self.fit(*map(self._by_name, truths), model=self._reaching(truths))
        return np.array([toys.fits.twice_nll for toys in fits])

    def tied(self, statistics: Floats, toys: Toys, observed: float) -> Floats:
        """The statistics of these toys, of which those with the data's counts tie with the data.

        Their constraints' centres scatter around the data's, so half of them would otherwise rank
        lower, and few events would give too small a p-value however slight the systematics. Where
        the centres move the statistic far, they are evidence, and there is no tie.
        """
        if self._counts is None or toys.data is None:
            return statistics
        same = np.all(toys.data[:, : len(self._counts)] == self._counts, axis=1)
        near = np.sqrt(np.maximum(statistics, 0.0)) > math.sqrt(observed) - self._tie_width
        return np.where(same & near, np.maximum(statistics, observed), statistics)

    def _without_pois(self, model: Likelihood) -> Likelihood:
        """A fit would follow each coefficient's profile, at several times the cost of its search.

        From two coefficients on, that search has scattered starts, which find the same minima.
        """
        if not self._is_slow:
            return model
        plain = model.with_parameters(model.parameters.with_poi(()))
        return plain if np.array_equal(plain.search_ceilings(), model.search_ceilings()) else model

    def _reaching(self, truths: Sequence[Floats]) -> Likelihood:
        """The model, with its bounds lowered to these values: toys may follow a deficit."""
        model, lower = self.data.model, np.min([self.data.parameters.lower, *truths], axis=0)
        if np.array_equal(lower, model.parameters.lower):
            return model
        return model.with_parameters(replace(model.parameters, lower=lower))

    def _by_name(self, values: Floats) -> dict[str, float]:
        """Those that are not derived, since the rest follow."""
        parameters = self.data.parameters
        return dict(
            compress(zip(parameters.names, values.tolist(), strict=True), ~parameters.derived)
        )

    @cached_property
    def _is_slow(self) -> bool:
        """Whether fits search the ranges of several coefficients, and only for their minima."""
        return self.plan.errors == "none" and int(self.data.model.formula_inputs().sum()) > 1

    @cached_property
    def _counts(self) -> Floats | None:
        """The data's counts, if toys can repeat them."""
        if not isinstance(self.data.model, BinnedModel):
            return None
        counts = self.data.dataset[0, : self.data.model.bins]
        return counts if chance_of_repeating(counts) * self.plan.toys > _RARE_COUNTS else None

    @cached_property
    def _tie_width(self) -> float:
        model = self.data.model
        floating = ~model.parameters.fixed[model.counted_parameters]
        return tie_width(model.auxiliary_counts(self.data.dataset)[floating])


def tie_width(auxiliary_counts: Floats) -> float:
    """How many σ below the data a toy with the data's counts still ties with them.

    A Poisson constraint of n events moves in steps of 1/√n, which the tie must span.
    """
    return float(
        np.max(_COUNTED_TIE / np.sqrt(np.maximum(auxiliary_counts, 1)), initial=_LEAST_TIE)
    )


def chance_of_repeating(counts: Floats) -> float:
    """The most often that toys can have exactly these counts."""
    return float(np.exp(np.sum(xlogy(counts, counts) - counts - gammaln(counts + 1))))


def pooled(sets: Sequence[ToySet], statistics: Sequence[Floats]) -> list[Sampled]:
    """A statistic's distribution at each set's truth, from the toys of all the sets.

    Together they are drawn from the mean of the likelihoods, so a toy's weight for one truth is
    that truth's share of their sum. Toys with signal thereby fill the far tail of those without,
    which plain toys would need millions to reach.
    """
    truths = [each.truth for each in sets]
    twice_nlls = np.hstack([each.twice_nlls(truths) for each in sets])
    origins = np.repeat(np.arange(len(sets)), [len(each) for each in statistics])
    usable = np.isfinite(twice_nlls).any(axis=0)
    weights = softmax(np.where(usable, -twice_nlls / 2, 0.0), axis=0)
    values = np.where(usable, np.concatenate(statistics), math.nan)
    return [Sampled(values, row, origins) for row in weights]


def plan_for(toys: int, seed: int, workers: int | None, **options: Any) -> Plan:
    """A plan for toys of which only the minima are wanted."""
    return Plan(toys=toys, seed=seed, errors="none", workers=workers, **options)


def minima(toys: Toys) -> Floats:
    """Each toy's −2 ln L, or NaN if its fit failed."""
    return np.where(toys.fits.minimised, toys.fits.twice_nll, math.nan)


def rises(free: Toys, held: Toys) -> Floats:
    """Each toy's profile likelihood ratio, −2 ln λ."""
    return np.maximum(minima(held) - minima(free), 0.0)


def count_toys(plan: Plan, sample: Sampled) -> ToyCount:
    """The toys behind a distribution."""
    return ToyCount(plan.seed, len(sample.values) + sample.failed, sample.failed)


def tail_values(*reaches: float) -> Floats:
    """Values of a statistic for drawing, from zero to a little past all of these."""
    return np.linspace(0, 1.2 * max(filter(math.isfinite, (*reaches, 1.0))), _POINTS_OF_A_TAIL)


def sampled_tails(samples: Mapping[str, Sampled], observed: float) -> Tails:
    """These distributions, for drawing."""
    values = tail_values(observed, *(each.values[-1] for each in samples.values()))
    return Tails(values, {name: each.tail(values) for name, each in samples.items()})
