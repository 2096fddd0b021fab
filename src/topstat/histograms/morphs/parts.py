"""A sample as one moving density, or as the sum of two that move at different speeds.

Right and wrong jet assignments are such a pair: a narrow peak, and a broad part that hardly moves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from topstat._support.arrays import Floats, Ints
from topstat.histograms.morphs.moving_density import Features, MovingDensity
from topstat.histograms.morphs.nodes import Monomials
from topstat.histograms.morphs.quadrature import Quadrature

# The search for a peak starts from what is left without a share of what all the samples have in
# common, and without so many of each bin's errors.
_STARTS = ((0.5, 0.0), (1.0, 4.0))
_STEPS = 40


@dataclass(frozen=True, eq=False)
class SumOfParts:
    """Its features are those of each part in turn, and then the `sizes`."""

    parts: Sequence[MovingDensity]

    @classmethod
    def around(
        cls,
        quadrature: Quadrature,
        moves: Sequence[bool],
        monomials: Monomials,
        points: Floats,
        events: Sequence[Floats],
    ) -> tuple[Self, Floats]:
        """See `MovingDensity.around`. There are `events` for each part."""
        parts, starts = zip(
            *(
                MovingDensity.around(quadrature, moves, monomials, points, own, broad=index > 0)
                for index, own in enumerate(events)
            ),
            strict=True,
        )
        sizes = np.zeros((len(monomials.powers), len(events) - 1))
        sizes[0] = [np.log(own.sum() / events[0].sum()) for own in events[1:]]
        return cls(parts), np.hstack([*starts, sizes])

    @property
    def monomials(self) -> Monomials:
        return self.parts[0].monomials

    @property
    def quadrature(self) -> Quadrature:
        return self.parts[0].quadrature

    @cached_property
    def features(self) -> list[Features]:
        """Each part's, numbered through."""
        firsts = self._ends - [len(each.features) for each in self.parts]
        return [Features.of(each.functions, n) for each, n in zip(self.parts, firsts, strict=True)]

    @cached_property
    def moves(self) -> Ints:
        """The features that shift and stretch, with a row for each axis of each part."""
        return np.vstack([each.moves for each in self.features])

    @property
    def sizes(self) -> Ints:
        """The features that are the logarithm of a later part's events over the first's."""
        return np.arange(self._ends[-1], len(self))

    def __len__(self) -> int:
        return int(self._ends[-1]) + len(self.parts) - 1

    def shares(self, amounts: Floats, sums: csr_array) -> Floats:
        """Each bin's share of the events, for each row of the features' amounts."""
        own, fractions = self._split(amounts)
        pieces = [part.shares(each, sums) for part, each in zip(self.parts, own, strict=True)]
        contents = np.sum(fractions * pieces, axis=0)
        return contents / contents.sum(axis=1, keepdims=True)

    def with_slopes(self, amounts: Floats, sums: csr_array) -> tuple[Floats, Floats]:
        """The `shares`, and their logarithms' derivatives by each feature, along a last axis."""
        own, fractions = self._split(amounts)
        found = [part.with_slopes(each, sums) for part, each in zip(self.parts, own, strict=True)]
        pieces = fractions * [shares for shares, _ in found]
        contents = pieces.sum(axis=0)
        belonging = (pieces / np.maximum(contents, 1e-300))[..., None]
        slopes = [weight * each for weight, (_, each) in zip(belonging, found, strict=True)]
        every = np.concatenate([*slopes, *belonging[1:]], axis=-1)
        shares = contents / contents.sum(axis=1, keepdims=True)
        every -= shares[:, None] @ every
        return shares, every

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum([len(each.features) for each in self.parts])

    def _split(self, amounts: Floats) -> tuple[list[Floats], Floats]:
        *own, sizes = np.hsplit(amounts, self._ends)
        return own, softmax(np.pad(sizes.T, [(1, 0), (0, 0)]), axis=0)[..., None]


def divisions(
    quadrature: Quadrature, moves: Sequence[bool], lines: Floats, events: Floats
) -> Iterator[list[Floats]]:
    """The samples' events as one part, and then as two, in a few ways that a fit can start from.

    Expectation-maximisation divides them between a moving Gaussian and a histogram that stays in
    place. `lines` are each sample's constant and linear monomials.
    """
    yield [events]
    if not (any(moves) and len(events) > 1):
        return
    places, widths = (each[:, list(moves)] for each in quadrature.bin_moments)
    volumes = quadrature.sums(quadrature.binning) @ quadrature.volumes
    totals = events.sum(axis=1, keepdims=True)
    common = totals * np.min(events / totals.clip(1e-300), axis=0)
    for share, errors in _STARTS:
        peak = np.maximum(events - share * common - errors * np.sqrt(events), 1e-6 * events)
        for _ in range(_STEPS):
            sizes, inside = peak.sum(axis=1, keepdims=True), peak.sum(axis=0)
            means = lines @ np.linalg.lstsq(lines.T @ (sizes * lines), lines.T @ peak @ places)[0]
            apart = places - means[:, None]
            covariance = np.tensordot(apart * peak[..., None], apart, ((0, 1), (0, 1)))
            covariance += np.diag(inside @ widths**2 / 12)
            squares = np.sum(apart @ np.linalg.pinv(covariance / sizes.sum()) * apart, axis=-1)
            moving = sizes.sum() * softmax(np.log(volumes) - squares / 2, axis=1)
            whole = (moving + events.sum(axis=0) - inside).clip(1e-300)
            peak = events * (moving / whole).clip(0, 1 - 1e-6)
        yield [peak, events - peak]
