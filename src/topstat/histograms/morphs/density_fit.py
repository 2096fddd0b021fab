"""Fitting one moving density to all the samples of a channel, which pools them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Bools, Floats
from topstat.histograms.morphs.moving_density import MovingDensity
from topstat.histograms.morphs.nodes import Monomials, Nodes
from topstat.histograms.morphs.quadrature import Quadrature
from topstat.histograms.morphs.shrinkage import prior_spread, priors, selected, solve
from topstat.histograms.morphs.terms import Evidence, Terms
from topstat.model.binned.binning import ChannelBinning

_ROUNDS, _SHAPE_ROUNDS, _STEPS, _HALVINGS = 6, 2, 40, 20
# In −2 ln L, for each term. Before the last round, so many times that will do.
_CONVERGED, _ROUGHLY = 0.003, 20.0
# The rounds end once no prior widens by more than this factor.
_SETTLED = 1.5
# Of a cell's width; and of the fastest axis's move, below which an axis says little.
_GOOD_PART, _FAST = 0.7, 0.5
# In a bin's logarithm.
_LARGEST_STEP = 5.0


@dataclass(frozen=True, eq=False)
class DensityFit:
    """The best `coefficients`, and what each sample says of the terms there.

    The fit answers linearly to that `evidence`, so resampling or dropping a sample needs no new
    fit. `only_moved` are the samples' shares before any vertical term was allowed.
    `axes` is the order in which the bins that it is asked for have its axes.
    """

    density: MovingDensity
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
        """Fit by Gauss-Newton steps, and between rounds of those choose the terms' priors."""
        quadrature = Quadrature.of(nodes.binning, moves)
        events = nodes.values.clip(0) * nodes.per_event[:, None]
        density, start = MovingDensity.around(quadrature, moves, monomials, points, events)
        terms = Terms.of(density, moves, nodes)
        fitter = _Fitter(density, terms, points, events, quadrature.sums(nodes.binning))
        groups, tolerance = terms.groups, _CONVERGED * nodes.noise_of_differences
        state = fitter.at(start[terms.monomial, terms.feature])
        rounds, spread = [], nodes.spread * nodes.per_event[:, None, None]

        def with_spread(state: _State) -> Evidence:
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
        # Gaussians that lie d widths apart have an overlap, Σ√(pq), of exp(−d²/8).
        overlaps = np.array([(np.sqrt(each) @ np.sqrt(each).T).min() for each in marginals])
        distances = np.sqrt(-8 * np.log(overlaps.clip(1e-300, 1))) * self.movable[::2]
        fullest = np.array([each.max(axis=1).mean() for each in marginals])
        # A Gaussian's central bin holds 0.4 of it for each width.
        matters = (distances >= _FAST * distances.max()) & (0.4 * distances > _GOOD_PART * fullest)
        return float(fullest[matters].max(initial=0.0))

    @property
    def movable(self) -> Bools:
        """For each axis's shift and stretch, whether it has any."""
        return np.isin(self.density.features.moves.ravel(), self.terms.feature)

    def moved_shares(self, point: Floats, bins: ChannelBinning, moves: Floats) -> Floats:
        """The bins' shares at a point, after each row of further shifts and stretches."""
        amounts = np.tile(
            self.density.monomials.at(point[None]) @ self.coefficients, (len(moves), 1)
        )
        amounts[:, self.density.features.moves.ravel()] += moves * self.movable
        return self.density.shares(amounts, self._sums(bins))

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

    def with_slopes(self, points: Floats, bins: ChannelBinning) -> tuple[Floats, Floats]:
        """See `MovingDensity.with_slopes`. Fits without one sample ask for the same points."""
        keys = [(bins, point.tobytes()) for point in points]
        if new := [i for i, key in enumerate(keys) if key not in self._known]:
            amounts = self.density.monomials.at(points[new]) @ self.coefficients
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


@dataclass(frozen=True, eq=False)
class _State:
    x: Floats
    deviance: float
    shares: Floats
    slopes: Floats
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class _Fitter:
    """The multinomial likelihood of the samples' effective `events`."""

    density: MovingDensity
    terms: Terms
    points: Floats
    events: Floats
    sums: csr_array

    def coefficients(self, x: Floats) -> Floats:
        found = np.zeros((len(self.density.monomials.powers), len(self.density.features)))
        found[self.terms.monomial, self.terms.feature] = x
        return found

    def at(self, x: Floats) -> _State:
        shares, slopes = self.density.with_slopes(self._monomials @ self.coefficients(x), self.sums)
        # Seen events count too, so that a step is not far too long where the density misses them.
        weighted = slopes * np.sqrt((shares * self._sizes + self.events) / 2)[..., None]
        evidence = Evidence(
            self._monomials, weighted.swapaxes(1, 2) @ weighted, self.events[:, None] @ slopes
        )
        return _State(x, self._deviance(shares), shares, slopes, evidence)

    def minimised(self, state: _State, widths: Floats, tolerance: float) -> _State:
        precision = np.divide(1, widths**2, out=0 * widths, where=widths > 0)
        tolerance *= np.count_nonzero(widths)
        for _ in range(_STEPS):
            information, gradients = state.evidence.on(self.terms, widths > 0)
            gradient = gradients[:, 0] - precision * state.x
            step = solve(information, widths, gradient)
            if gradient @ step < tolerance:
                break
            lowest = state.deviance + precision @ state.x**2
            for x in (state.x + step / 2**n for n in range(_HALVINGS)):
                shares = self.density.shares(self._monomials @ self.coefficients(x), self.sums)
                if (gain := lowest - self._deviance(shares) - precision @ x**2) > 0:
                    state = self.at(x)
                    break
            if not gain > tolerance:
                break
        return state

    @cached_property
    def _monomials(self) -> Floats:
        return self.density.monomials.at(self.points)

    @cached_property
    def _sizes(self) -> Floats:
        return self.events.sum(axis=1, keepdims=True)

    def _deviance(self, shares: Floats) -> float:
        return -2 * float(np.sum(self.events * np.log(np.maximum(shares, 1e-300))))
