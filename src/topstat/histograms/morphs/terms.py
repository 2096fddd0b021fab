"""The terms of a moving density that a fit may use, their priors, and what samples say of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat.histograms.morphs.moving_density import Features, MovingDensity
from topstat.histograms.morphs.nodes import Nodes
from topstat.histograms.morphs.parts import SumOfParts
from topstat.histograms.morphs.shrinkage import Group

# Priors that hardly constrain: of a term of the shape, and of a move, in widths.
_FREE, _FREE_MOVE = 30.0, (0.1, 3.0)
# Between those limits, a move's is so many times what the means and widths show. A flat axis can
# slide unseen, and would carry the systematics' shapes away with it.
_BEYOND_SEEN = 20.0
# A move over one width is usually this far from a straight line, by degree. So samples that are
# close together cannot bend it with their noise, and distant ones need no significance to do so.
USUAL_BENDS = {2: 0.03, 3: 0.002}
_VERTICAL_FUNCTIONS, _VERTICAL_DEGREE = 24, 3
_UNCONSTRAINED = {"scale": _FREE, "threshold": np.inf}

_Kind = tuple[int, Ints, Floats, dict[str, float]]


@dataclass(frozen=True, eq=False)
class Terms:
    """Each term's monomial and feature, and the groups in which they share a prior."""

    density: SumOfParts
    monomial: Ints
    feature: Ints
    groups: Sequence[Group]

    @classmethod
    def of(cls, density: SumOfParts, moves: Sequence[bool], nodes: Nodes, start: Floats) -> Self:
        """`start` has the moves that the samples' means and widths suggest."""
        degrees, groups = density.monomials.degrees, list[Group]()
        monomial, feature = list[int](), list[int]()
        for degree, features, widths, settings in _kinds(density, moves, start):
            own = np.flatnonzero(degrees == degree)
            if len(own):
                columns = len(feature) + np.arange(len(own) * len(features))
                monomial += np.repeat(own, len(features)).tolist()
                feature += np.tile(features, len(own)).tolist()
                noise = nodes.noise_of_differences if degree else nodes.noise_of_sum
                groups.append(Group(columns, np.tile(widths, len(own)), noise, **settings))
        return cls(density, np.array(monomial), np.array(feature), groups)

    def with_usual_bends(
        self, groups: Sequence[Group], x: Floats, information: Floats
    ) -> list[Group]:
        """Each power of a move gets at least its usual size. `information` is one event's."""
        degrees, found = self._degrees, list(groups)
        for own in self.density.moves:
            of_axis = np.isin(self.feature, own)
            straight = x * (of_axis & (degrees == 1))
            # The mean square of a parameter between −1 and 1 is about a half.
            distance = np.sqrt(2 * max(straight @ information @ straight, 0.0))
            for index, group in enumerate(groups):
                degree = int(degrees[group.columns[0]])
                if of_axis[group.columns[0]] and degree in USUAL_BENDS:
                    least = (
                        USUAL_BENDS[degree] * np.linalg.norm(straight) * distance ** (degree - 1)
                    )
                    found[index] = replace(group, least=float(least))
        return found

    def is_shape(self, group: Group) -> bool:
        """Whether a group is a part of the moving shape itself."""
        first, fixed = group.columns[0], [f for each in self.density.features for f in each.fixed]
        return not self._degrees[first] and self.feature[first] not in np.concatenate(fixed)

    def is_move(self, group: Group) -> bool:
        return self.feature[group.columns[0]] in self.density.moves

    @property
    def _degrees(self) -> Floats:
        return self.density.monomials.degrees[self.monomial]


@dataclass(frozen=True, eq=False)
class Evidence:
    """For each sample: its monomials, its information on the features, and rows of their gradient.

    The first row is the gradient of ln L, and any others are its spread.
    """

    amounts: Floats
    informations: Floats
    gradients: Floats

    def without(self, sample: int) -> Self:
        return replace(
            self, amounts=self.amounts * (np.arange(len(self.amounts)) != sample)[:, None]
        )

    def on(self, terms: Terms, wanted: Bools | None = None) -> tuple[Floats, Floats]:
        """All the samples' information on the terms, or on the `wanted`, and their gradients."""
        every = np.arange(len(terms.feature))
        kept = every if wanted is None else every[wanted]
        monomial, feature = terms.monomial[kept], terms.feature[kept]
        pairs = np.tensordot(
            self.amounts[:, :, None] * self.amounts[:, None], self.informations, (0, 0)
        )
        information = np.zeros((len(every), len(every)))
        information[np.ix_(kept, kept)] = pairs[
            monomial[:, None], monomial, feature[:, None], feature
        ]
        return information, np.tensordot(self.amounts, self.gradients, (0, 0))[
            terms.monomial, :, terms.feature
        ]


def _kinds(density: SumOfParts, moves: Sequence[bool], start: Floats) -> list[_Kind]:
    """Each group's degree, features, widths and settings, in the order in which they are tried."""
    parts = enumerate(zip(density.parts, density.features, strict=True))
    found = [kind for i, each in parts for kind in _kinds_of_part(*each, moves, start, broad=i > 0)]
    ones = np.ones(len(density.sizes))
    sizes = [(n, density.sizes, ones, {} if n else _UNCONSTRAINED) for n in range(_VERTICAL_DEGREE)]
    fixed = np.concatenate([each for layout in density.features for each in layout.fixed])

    def turn(kind: _Kind) -> tuple[bool, int]:
        degree, features, *_ = kind
        other = np.isin(features, fixed).any() or (degree and features[0] not in density.moves)
        return bool(other), degree

    return sorted([each for each in (*sizes, *found) if len(each[1])], key=turn)


def _kinds_of_part(
    density: MovingDensity, layout: Features, moves: Sequence[bool], start: Floats, *, broad: bool
) -> Iterator[_Kind]:
    highest = int(density.monomials.degrees.max())
    free, smooth = _UNCONSTRAINED, {"scale": 1.0, "threshold": 0.0}
    falling = [np.append([2.0, 1.5], f.sizes[0] ** 0.7)[: f.smooth] for f in density.functions]
    for axis, own in enumerate(layout.shape):
        functions = density.functions[axis]
        lowest = 2 if moves[axis] else len(own)
        yield 0, own[:lowest], np.ones(lowest), free
        sets = np.split(own[lowest:], np.cumsum([len(each) for each in functions.sizes[:-1]]))
        for each, sizes, settings in zip(sets, functions.sizes, (smooth, {}, {}), strict=True):
            yield 0, each, sizes, settings
    for own in layout.pairs.values():
        orders = np.prod(np.indices(own.shape) + 1.0, axis=0)
        yield 0, own.ravel(), orders.ravel() ** -2, smooth
    for degree in range(1, highest + 1):
        for own in layout.moves[np.array(moves)]:
            reach = float(np.clip(_BEYOND_SEEN * np.abs(start[:, own]).max(), *_FREE_MOVE))
            settings = free | {"scale": reach} if degree == 1 and not broad else {}
            yield degree, own, np.array([1.0, 0.3]), settings
    for axis in np.flatnonzero(moves).tolist():
        yield 0, layout.fixed[axis], falling[axis][: len(layout.fixed[axis])], {}
    for degree in range(1, min(highest, _VERTICAL_DEGREE) + 1):
        for own, widths in zip(layout.shape, falling, strict=True):
            kept = min(len(widths), _VERTICAL_FUNCTIONS)
            yield degree, own[:kept], widths[:kept], {}
        for own in layout.pairs.values() if degree < _VERTICAL_DEGREE else ():
            orders = np.prod(np.indices(own.shape) + 1.0, axis=0)
            yield degree, own[:3, :3].ravel(), orders[:3, :3].ravel() ** -2, {}
