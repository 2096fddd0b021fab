"""Fitting one moving density to all the samples of a channel, which pools them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Bools, Floats
from topstat.binning.overlap import widths_apart
from topstat.histograms.morphs.fitter import Fitter, State
from topstat.histograms.morphs.nodes import Monomials, Nodes
from topstat.histograms.morphs.parts import SumOfParts, divisions
from topstat.histograms.morphs.quadrature import Quadrature
from topstat.histograms.morphs.shrinkage import prior_spread, priors, selected, solve
from topstat.histograms.morphs.terms import Evidence, Terms
from topstat.model.binned.binning import ChannelBinning

_ROUNDS, _SHAPE_ROUNDS = 6, 2
# In −2 ln L, for each term. Before the last round, so many times that will do.
_CONVERGED, _ROUGHLY = 0.003, 20.0
# The rounds end once no prior widens by more than this factor.
_SETTLED = 1.5
# Of a cell's width; and of the fastest axis's move, below which an axis says little.
_GOOD_PART, _FAST = 0.7, 0.5
# In a bin's logarithm.
_LARGEST_STEP = 5.0
# In −2 ln L: what moving alone may leave over, and what each further term must gain. That is twice
# Akaike's price, since the terms were selected on the same samples.
_LEFT_OVER, _PRICE_OF_TERM = 15.0, 4.0


@dataclass(frozen=True, eq=False)
class DensityFit:
    """The best `coefficients`, and what each sample says of the terms there.

    The fit answers linearly to that `evidence`, so resampling or dropping a sample needs no new
    fit. `only_moved` are the samples' shares before any vertical term was allowed.
    `axes` is the order in which the bins that it is asked for have its axes.
    """

    density: SumOfParts
    terms: Terms
    coefficients: Floats
    evidence: Evidence
    only_moved: Floats
    seed: int
    axes: Sequence[int] | None = None
    _known: dict[tuple[ChannelBinning, bytes], tuple[Floats, Floats]] = field(default_factory=dict)
    _known_sums: dict[ChannelBinning, csr_array] = field(default_factory=dict)

    @classmethod
    def of(cls, nodes: Nodes, points: Floats, monomials: Monomials, moves: Sequence[bool]) -> Self:
        """Of one part; or of two, if moving one leaves much over and two describe it better."""
        quadrature = Quadrature.of(nodes.binning, moves)
        events = nodes.values.clip(0) * nodes.per_event[:, None]
        lines = monomials.at(points)[:, monomials.degrees <= 1]
        totals = nodes.values.clip(0).sum(axis=1, keepdims=True)
        tried = []
        for parts in divisions(quadrature, moves, lines, events):
            fit = cls._of_parts(nodes, points, monomials, moves, quadrature, parts)
            of_sum, of_changes = nodes.deviances(fit.with_slopes(points, nodes.binning)[0] * totals)
            left_over = nodes.deviances(fit.only_moved * totals)[1] - of_changes
            cost = of_sum + of_changes + _PRICE_OF_TERM * fit._effective_terms
            tried.append((cost, left_over, fit))
            _, left_over, best = min(tried, key=lambda each: each[0])
            if left_over < _LEFT_OVER:
                break
        return best

    @property
    def _effective_terms(self) -> float:
        widths = priors(self.terms.groups)
        information = self.evidence.on(self.terms, widths > 0)[0]
        return float(np.trace(solve(information, widths, information)))

    @classmethod
    def _of_parts(
        cls,
        nodes: Nodes,
        points: Floats,
        monomials: Monomials,
        moves: Sequence[bool],
        quadrature: Quadrature,
        parts: Sequence[Floats],
    ) -> Self:
        """Fit in rounds, and between those choose the terms' priors."""
        density, start = SumOfParts.around(quadrature, moves, monomials, points, parts)
        events = np.sum(parts, axis=0)
        terms = Terms.of(density, moves, nodes, start)
        fitter = Fitter(density, terms, points, events, quadrature.sums(nodes.binning))
        groups, tolerance = terms.groups, _CONVERGED * nodes.noise_of_differences
        state = fitter.at(start[terms.monomial, terms.feature])
        rounds, spread = [], nodes.spread * nodes.per_event[:, None, None]

        def with_spread(state: State) -> Evidence:
            rows = np.hstack([state.evidence.gradients, spread @ state.slopes])
            return replace(state.evidence, gradients=rows)

        for turn in range(_ROUNDS):
            state = fitter.minimised(state, before := priors(groups), _ROUGHLY * tolerance)
            rounds.append(state.shares)
            information, gradients = with_spread(state).on(terms)
            gradients[:, 0] += information @ state.x
            groups = terms.with_usual_bends(groups, state.x, information / events.sum())
            # First only the shape and its move, whose misfit could pass for other terms.
            tried = [turn >= _SHAPE_ROUNDS or terms.is_shape(g) or terms.is_move(g) for g in groups]
            # A bend comes before the shape's edges, which would otherwise take up its misfit.
            groups = [replace(each, scale=max(each.scale, each.least)) for each in groups]
            groups = selected(groups, tried, information, gradients)
            if turn >= _SHAPE_ROUNDS and (priors(groups) <= _SETTLED * before).all():
                break
        state = fitter.minimised(state, priors(groups), tolerance)
        evidence = with_spread(state)
        # Channels are left open independently.
        seed = zlib.crc32(nodes.values.astype(np.float32).tobytes())
        chosen = replace(terms, groups=groups)
        return cls(
            density, chosen, fitter.coefficients(state.x), evidence, rounds[_SHAPE_ROUNDS], seed
        )

    def without(self, node: int) -> Self:
        """The fit to all the other samples."""
        return replace(self, evidence=self.evidence.without(node))

    def with_axes(self, order: Sequence[int]) -> Self:
        """For bins whose axes are the present ones in this order."""
        return replace(
            self, axes=[self.axes[i] if self.axes else i for i in order], _known={}, _known_sums={}
        )

    @property
    def fullest_bin(self) -> float:
        """The largest share of the events in one cell of an axis that they move well along.

        No sample can then show the shape that lies between the others.
        """
        binning = self.density.quadrature.binning
        if binning.cells is not None:
            return 0.0
        shares, axes = self.only_moved.reshape(-1, *binning.shape), range(len(binning.shape))
        marginals = [shares.sum(axis=tuple(1 + b for b in axes if b != a)) for a in axes]
        overlaps = np.array([(np.sqrt(each) @ np.sqrt(each).T).min() for each in marginals])
        distances = widths_apart(overlaps) * self.movable[::2][: len(axes)]
        fullest = np.array([each.max(axis=1).mean() for each in marginals])
        # A Gaussian's central bin holds 0.4 of it for each width.
        matters = (distances >= _FAST * distances.max()) & (0.4 * distances > _GOOD_PART * fullest)
        return float(fullest[matters].max(initial=0.0))

    @property
    def movable(self) -> Bools:
        """For each axis's shift and stretch, whether it has any."""
        return np.isin(self.density.moves.ravel(), self.terms.feature)

    def moved_shares(self, point: Floats, bins: ChannelBinning, moves: Floats) -> Floats:
        """The bins' shares at a point, after each row of further shifts and stretches."""
        amounts = self._amounts(np.tile(point, (len(moves), 1)), moves)
        return self.density.shares(amounts, self._sums(bins))

    def _amounts(self, points: Floats, moves: Floats) -> Floats:
        amounts = self.density.monomials.at(points) @ self.coefficients
        amounts[:, self.density.moves.ravel()] += moves * self.movable
        return amounts

    def _sums(self, bins: ChannelBinning) -> csr_array:
        if bins not in self._known_sums:
            self._known_sums[bins] = self.density.quadrature.sums(bins, self.axes)
        return self._known_sums[bins]

    def rows(self, points: Floats, bins: ChannelBinning, count: int) -> Floats:
        """At each point the bins' shares, and then the first rows of their relative spread."""
        shares, slopes = self.with_slopes(points, bins)
        amounts = np.tensordot(self.density.monomials.at(points), self._changes[:, :count], 1)
        found = amounts @ slopes.swapaxes(1, 2)
        found[:, 0] = shares * np.exp(found[:, 0].clip(-_LARGEST_STEP, _LARGEST_STEP))
        found[:, 0] /= found[:, 0].sum(axis=1, keepdims=True)
        return found

    def with_slopes(
        self, points: Floats, bins: ChannelBinning, moves: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """See `SumOfParts.with_slopes`. Fits without one sample ask for the same points."""
        moves = np.zeros((len(points), len(self.movable))) if moves is None else moves
        keys = [(bins, row.tobytes()) for row in np.hstack([points, moves])]
        if new := [i for i, key in enumerate(keys) if key not in self._known]:
            amounts = self._amounts(points[new], moves[new])
            found = self.density.with_slopes(amounts, self._sums(bins))
            self._known.update(zip([keys[i] for i in new], zip(*found, strict=True), strict=True))
        shares, slopes = zip(*(self._known[key] for key in keys), strict=True)
        return np.array(shares), np.array(slopes)

    @cached_property
    def _changes(self) -> Floats:
        """The step to the minimum and then its spread, as [monomial, row, feature]."""
        terms, widths = self.terms, priors(self.terms.groups)
        x = self.coefficients[terms.monomial, terms.feature]
        information, right = self.evidence.on(terms, widths > 0)
        right[:, 0] += information @ x
        # Priors that a left-out sample widened must not excuse its miss.
        whole = bool(self.evidence.amounts[:, 0].all())
        counted = [whole or terms.is_shape(each) for each in terms.groups]
        right[:, 1:] += prior_spread(terms.groups, counted, right.shape[1] - 1, self.seed)
        steps = solve(information, widths, right)
        steps[:, 0] -= x
        found = np.zeros((len(self.coefficients), steps.shape[1], self.coefficients.shape[1]))
        found[terms.monomial, :, terms.feature] = steps
        return found
