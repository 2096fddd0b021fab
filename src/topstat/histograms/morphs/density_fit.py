"""Fitting one moving density to all the samples of a channel, which pools them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Bools, Floats, Ints
from topstat.histograms.morphs.moving_density import MovingDensity
from topstat.histograms.morphs.nodes import Monomials, Nodes
from topstat.histograms.morphs.quadrature import Quadrature
from topstat.histograms.morphs.shrinkage import Group, priors, selected, solve
from topstat.model.binned.binning import ChannelBinning

# Priors that hardly constrain: of a term of the shape, and of a move, in widths.
_FREE, _FREE_MOVE = 30.0, 3.0
# A move over one width is usually this far from a straight line, by degree. So samples that are
# close together cannot bend it with their noise, and distant ones need no significance to do so.
USUAL_BENDS = {2: 0.03, 3: 0.002}
_VERTICAL_FUNCTIONS, _VERTICAL_DEGREE = 24, 3
_ROUNDS, _STEPS, _HALVINGS = 6, 40, 20
# In −2 ln L.
_CONVERGED = 0.01


@dataclass(frozen=True, eq=False)
class _Terms:
    """The monomial and the feature of each fitted term, and the terms' groups."""

    monomial: Ints
    feature: Ints
    groups: Sequence[Group]
    vertical: Bools


@dataclass(frozen=True, eq=False)
class DensityFit:
    """The best `coefficients`, and what each sample says of the terms there.

    `gradients` has, for each sample, a row for the gradient of ln L, followed by its spread. Since
    the fit answers linearly to both, resampling or dropping a sample needs no new fit.
    """

    density: MovingDensity
    terms: _Terms
    coefficients: Floats
    informations: Floats
    gradients: Floats
    axes: Sequence[int] | None = None
    _known: dict[tuple[ChannelBinning, bytes], tuple[Floats, Floats]] = field(default_factory=dict)

    @classmethod
    def of(cls, nodes: Nodes, points: Floats, monomials: Monomials, moves: Sequence[bool]) -> Self:
        """Fit by Gauss-Newton steps, and between rounds of those choose the terms' priors."""
        quadrature = Quadrature.of(nodes.binning, moves)
        events = nodes.values.clip(0) * nodes.per_event[:, None]
        density, start = MovingDensity.around(quadrature, moves, monomials, points, events)
        terms = _terms_of(density, moves, nodes)
        fitter = _Fitter(density, terms, points, events, quadrature.sums(nodes.binning))
        groups, x = terms.groups, start[terms.monomial, terms.feature]
        tolerance = _CONVERGED * nodes.noise_of_differences
        state = fitter.at(x)
        for turn in range(_ROUNDS):
            state = fitter.minimised(state, priors(groups), tolerance)
            information, before = state.informations.sum(axis=0), priors(groups)
            groups = _with_usual_bends(groups, terms, density, state.x, information / events.sum())
            # The first round finds only the shape, whose misfit could pass for other terms.
            chosen = [
                g if turn or not g.threshold else replace(g, threshold=np.inf) for g in groups
            ]
            chosen = selected(chosen, information, state.gradient + information @ state.x)
            groups = [replace(g, scale=c.scale) for g, c in zip(groups, chosen, strict=True)]
            if turn and np.allclose(priors(groups), before, rtol=0.4, atol=0):
                break
        state = fitter.minimised(state, priors(groups), tolerance)
        noise = fitter.by_term(nodes.spread * nodes.per_event[:, None, None] @ state.slopes)
        gradients = np.concatenate([state.gradients[:, None], noise], axis=1)
        coefficients = fitter.coefficients(state.x)
        return cls(
            density, replace(terms, groups=groups), coefficients, state.informations, gradients
        )

    def without(self, node: int) -> Self:
        """The fit to all the other samples."""
        kept = np.arange(len(self.informations)) != node
        return replace(self, informations=self.informations[kept], gradients=self.gradients[kept])

    def with_axes(self, order: Sequence[int]) -> Self:
        """For bins whose axes are the present ones in this order."""
        return replace(self, axes=[self.axes[i] if self.axes else i for i in order], _known={})

    def only_moved(self) -> Self:
        """The fit with no vertical terms."""
        vertical = self.terms.vertical
        groups = [
            replace(g, scale=0.0) if vertical[g.columns].any() else g for g in self.terms.groups
        ]
        return replace(self, terms=replace(self.terms, groups=groups))

    def rows(self, points: Floats, bins: ChannelBinning, count: int) -> Floats:
        """At each point the bins' shares, and then the first rows of their relative spread."""
        shares, slopes = self.with_slopes(points, bins)
        terms, kept = self.terms, np.flatnonzero(self._changes.any(axis=1))
        amounts = self.density.monomials.at(points)[:, terms.monomial[kept], None]
        changes = (
            slopes[..., terms.feature[kept]] @ (amounts * self._changes[kept, :count])
        ).swapaxes(1, 2)
        changes[:, 0] = shares * np.exp(changes[:, 0].clip(-5, 5))
        changes[:, 0] /= changes[:, 0].sum(axis=1, keepdims=True)
        return changes

    def with_slopes(self, points: Floats, bins: ChannelBinning) -> tuple[Floats, Floats]:
        """See `MovingDensity.with_slopes`. Fits without one sample ask for the same points."""
        keys = [(bins, point.tobytes()) for point in points]
        if new := [i for i, key in enumerate(keys) if key not in self._known]:
            sums = self.density.quadrature.sums(bins, self.axes)
            found = self.density.with_slopes(self.coefficients, points[new], sums)
            self._known.update(zip([keys[i] for i in new], zip(*found, strict=True), strict=True))
        shares, slopes = zip(*(self._known[key] for key in keys), strict=True)
        return np.array(shares), np.array(slopes)

    @cached_property
    def _changes(self) -> Floats:
        """The terms' step to the minimum, and then their spread: a column each."""
        x, information = (
            self.coefficients[self.terms.monomial, self.terms.feature],
            self.informations.sum(axis=0),
        )
        right = self.gradients.sum(axis=0).T
        right[:, 0] += information @ x
        found = solve(information, priors(self.terms.groups), right)
        found[:, 0] -= x
        return found


@dataclass(frozen=True, eq=False)
class _State:
    x: Floats
    deviance: float
    slopes: Floats
    informations: Floats
    gradients: Floats

    @property
    def gradient(self) -> Floats:
        return self.gradients.sum(axis=0)


@dataclass(frozen=True, eq=False)
class _Fitter:
    """The multinomial likelihood of the samples' effective `events`."""

    density: MovingDensity
    terms: _Terms
    points: Floats
    events: Floats
    sums: csr_array

    def coefficients(self, x: Floats) -> Floats:
        found = np.zeros((len(self.density.monomials.powers), len(self.density.features)))
        found[self.terms.monomial, self.terms.feature] = x
        return found

    def by_term(self, rows: Floats) -> Floats:
        """Each sample's rows of derivatives by the features, as derivatives by the terms."""
        return rows[..., self.terms.feature] * self._amounts[:, None]

    def at(self, x: Floats) -> _State:
        shares, slopes = self.density.with_slopes(self.coefficients(x), self.points, self.sums)
        weighted = slopes * np.sqrt(shares * self.events.sum(axis=1, keepdims=True))[..., None]
        products = weighted.swapaxes(1, 2) @ weighted
        informations = self.by_term(self.by_term(products).swapaxes(1, 2))
        gradients = self.by_term(self.events[:, None] @ slopes)[:, 0]
        return _State(x, self._deviance(shares), slopes, informations, gradients)

    def minimised(self, state: _State, widths: Floats, tolerance: float) -> _State:
        precision = np.divide(1, widths**2, out=0 * widths, where=widths > 0)
        if state.x[widths == 0].any():
            state = self.at(state.x * (widths > 0))
        for _ in range(_STEPS):
            gradient = state.gradient - precision * state.x
            step = solve(state.informations.sum(axis=0), widths, gradient)
            if gradient @ step < tolerance:
                break
            lowest = state.deviance + precision @ state.x**2
            for x in (state.x + step / 2**n for n in range(_HALVINGS)):
                shares = self.density.shares(self.coefficients(x), self.points, self.sums)
                if (gain := lowest - self._deviance(shares) - precision @ x**2) > 0:
                    state = self.at(x)
                    break
            if not gain > tolerance:
                break
        return state

    @cached_property
    def _amounts(self) -> Floats:
        return self.density.monomials.at(self.points)[:, self.terms.monomial]

    def _deviance(self, shares: Floats) -> float:
        return -2 * float(np.sum(self.events * np.log(np.maximum(shares, 1e-300))))


def _terms_of(density: MovingDensity, moves: Sequence[bool], nodes: Nodes) -> _Terms:
    degrees, groups = density.monomials.degrees, list[Group]()
    monomial, feature = list[int](), list[int]()
    for degree, features, widths, settings in _kinds(density, moves):
        own = np.flatnonzero(degrees == degree)
        if len(own) and len(features):
            columns = len(feature) + np.arange(len(own) * len(features))
            monomial += np.repeat(own, len(features)).tolist()
            feature += np.tile(features, len(own)).tolist()
            noise = nodes.noise_of_differences if degree else nodes.noise_of_sum
            groups.append(Group(columns, np.tile(widths, len(own)), noise, **settings))
    vertical = (degrees[monomial] > 0) & ~np.isin(feature, density.features.moves)
    return _Terms(np.array(monomial), np.array(feature), groups, vertical)


def _kinds(
    density: MovingDensity, moves: Sequence[bool]
) -> Iterator[tuple[int, Ints, Floats, dict[str, float]]]:
    """Each group's degree, features, widths and settings, in the order in which they are tried."""
    layout, highest = density.features, int(density.monomials.degrees.max())
    free, smooth = {"scale": _FREE, "threshold": np.inf}, {"scale": 1.0, "threshold": 0.0}
    falling = [np.append([2.0, 1.5], f.sizes**0.7)[: len(f)] for f in density.functions]
    for axis, own in enumerate(layout.shape):
        lowest = 2 if moves[axis] else len(own)
        yield 0, own[:lowest], np.ones(lowest), free
        yield 0, own[lowest:], density.functions[axis].sizes, smooth
    for own in layout.pairs.values():
        orders = np.prod(np.indices(own.shape) + 1.0, axis=0)
        yield 0, own.ravel(), orders.ravel() ** -2, smooth
    for degree in range(1, highest + 1):
        for own in layout.moves[np.array(moves)]:
            yield (
                degree,
                own,
                np.array([1.0, 0.3]),
                (free | {"scale": _FREE_MOVE}) if degree == 1 else {},
            )
    for axis in np.flatnonzero(moves).tolist():
        yield 0, layout.fixed[axis], falling[axis][: len(layout.fixed[axis])], {}
    for degree in range(1, min(highest, _VERTICAL_DEGREE) + 1):
        for own, widths in zip(layout.shape, falling, strict=True):
            yield degree, own[:_VERTICAL_FUNCTIONS], widths[:_VERTICAL_FUNCTIONS], {}
        for own in layout.pairs.values() if degree < _VERTICAL_DEGREE else ():
            orders = np.prod(np.indices(own.shape) + 1.0, axis=0)
            yield degree, own[:3, :3].ravel(), orders[:3, :3].ravel() ** -2, {}


def _with_usual_bends(
    groups: Sequence[Group], terms: _Terms, density: MovingDensity, x: Floats, information: Floats
) -> list[Group]:
    """Each higher power of a move gets at least its usual size. `information` is one event's."""
    degrees, found = density.monomials.degrees[terms.monomial], list(groups)
    for own in density.features.moves:
        of_axis = np.isin(terms.feature, own)
        straight = x * (of_axis & (degrees == 1))
        # The mean square of a parameter between −1 and 1 is about a half.
        distance = np.sqrt(2 * max(straight @ information @ straight, 0.0))
        for index, group in enumerate(groups):
            degree = int(degrees[group.columns[0]])
            if of_axis[group.columns[0]] and degree in USUAL_BENDS:
                least = USUAL_BENDS[degree] * np.linalg.norm(straight) * distance ** (degree - 1)
                found[index] = replace(group, least=float(least))
    return found
