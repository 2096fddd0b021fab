"""A morphed sample's systematic variations: rid of their noise, and moved with its peak."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.linalg import null_space
from scipy.special import chdtri

from topstat._support.arrays import Floats
from topstat.histograms.changes import relative_rate, spread_of, transferred
from topstat.histograms.morphs.horizontal import Horizontal
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.noise import against_spread

_SIGNIFICANT = 0.002
# The density's own slope is known to about this share, so less than that of a move is not real.
_UNSURE = 0.05
# The confidence of a limit on noise.
_SURE = 0.95
# In widths.
_LARGEST_MOVE = 1.0
_STEPS = 3
# Where a peak arrives, a bin's own part of a variation is mostly noise, so it grows only so far.
_LARGEST_GROWTH = 3.0


Mirrored = Literal["one side", "both sides", "no"]


@dataclass(frozen=True, eq=False)
class Moves:
    """Small shifts and stretches of one channel at the reference, where it has these `contents`."""

    morph: Morph
    curves: Horizontal
    channel: str
    contents: Floats

    @classmethod
    def of(cls, morph: Morph, channel: str, contents: Floats) -> Self | None:
        """None unless the channel is morphed horizontally."""
        curves = morph.curves
        if (
            isinstance(curves, Horizontal)
            and channel in curves.fits
            and contents.min() >= 0 < contents.sum()
        ):
            return cls(morph, curves, channel, contents)
        return None

    def without_noise(self, up: Floats, down: Floats, mirrored: Mirrored) -> tuple[Floats, Floats]:
        """The sides as a change of rate, a move like the parameters', and what else is significant.

        A variation that only moves the peak cannot be told from the parameter. Its noise can, and
        would constrain it. So would a mirror image, which is not the opposite move. Each side is a
        row of changes, followed by their spread. Those of the morph's nominal sample come in, and
        those of the `contents` go out, since that one sample's empty bins cannot move.
        """
        nominal = self.morph.nominal[self.channel].values
        rates = relative_rate(np.array([up[0], down[0]]), nominal)
        up, down = (transferred(side, nominal, self.contents) for side in (up, down))
        if not (up[1:].any() or down[1:].any()):
            up, down = self._with_likely_noise(up, down, mirrored)

        def residuals(move: Floats) -> Floats:
            """The odd part of what the move leaves, and its even part."""
            sides = np.array([up, down])
            sides[:, 0] -= self._changes(move, rates)
            odd = sides[0] if mirrored == "one side" else (sides[0] - sides[1]) / 2
            return np.array([odd, sides.mean(axis=0) * (mirrored == "no")]) * self._weights

        move = np.zeros(self._count)
        for _ in range(_STEPS):
            move = (move + self._to_move @ residuals(move)[0, 0]).clip(
                -_LARGEST_MOVE, _LARGEST_MOVE
            )
        odd, even = residuals(move)
        moves = odd @ self._to_move.T
        moves[0] = move
        other = moves - moves @ self._to_like_parameters
        moves -= other * (1 - _real_share(self.distances(other)))
        unsure = _UNSURE**2 * float(np.sum(self.distances(move) ** 2))
        # The first row keeps what even the largest move could not make.
        odd[1:] -= self.distances(odd[1:] @ self._to_move.T)
        odd = _significant(odd, self._design, 1 + self._count, unsure)
        odd[1:] += self.distances(moves[1:])
        even, move = _significant(even, self._design, 1, unsure), moves[0]
        odd, even = odd * np.sqrt(self.contents), even * np.sqrt(self.contents)
        sides = np.array([even + odd, even - odd])
        sides[:, 0] += self._changes(move, rates)
        return sides[0], sides[1]

    def _with_likely_noise(self, up: Floats, down: Floats, mirrored: Mirrored) -> Floats:
        """Ready-made histograms may share any part of their events, and their roughness shows it.

        The sides get as much noise as that allows, up to that of independent samples.
        """
        sides, nominal = np.array([up, down]), self.morph.nominal[self.channel]
        if nominal.variances is None:
            return sides
        errors = replace(nominal, spread=None, variances=2 * nominal.variances)
        sides[0, 1:] = spread_of(errors, f"{up[0].sum()!r} up")
        sides[1, 1:] = spread_of(errors, "down") if mirrored == "no" else -sides[0, 1:]
        rough = sides[: 1 + (mirrored == "no")] * self._weights @ null_space(self._design.T)
        if freedom := rough[:, 0].size:
            share = np.sum(rough[:, 0] ** 2) / np.sum(rough[:, 1:] ** 2)
            sides[:, 1:] *= np.sqrt(min(share * freedom / chdtri(freedom, _SURE), 1))
        return sides

    def of_shape(self, odd: Floats, even: Floats) -> Floats:
        """A shape's shifts and stretches; or none, if its even part says that it is no move."""
        move = self._nearest(odd)
        square = self._changes(move, np.zeros(2)).mean(axis=0) * self._weights
        return move * (square @ (even * self._weights) > square @ square / 2)

    def curved(self, odd: Floats, even: Floats, amounts: Floats) -> Floats:
        """What a move bθ² adds to a move aθ, at each amount θ. They are nearest to two changes."""
        straight, bend = (np.outer(amounts**n, self._nearest(x)) for n, x in ((1, odd), (2, even)))
        both, alone = (
            self._moved(
                x.clip(-_LARGEST_MOVE, _LARGEST_MOVE), self.morph.box.reference, self._moving
            )
            for x in (straight + bend, straight)
        )
        return both - alone

    def _nearest(self, change: Floats) -> Floats:
        return (self._to_move @ (change * self._weights)).clip(-_LARGEST_MOVE, _LARGEST_MOVE)

    def distances(self, moves: Floats) -> Floats:
        """Rows of moves, as changes of the bins in their errors."""
        return moves @ self._design[:, 1 : 1 + self._count].T

    def orders(self, move: Floats, points: Floats, yields: Floats) -> Floats:
        """The parts of its change that go as a move's second, third and fourth power.

        They are [point, order, bin], for a sample that has these `yields` at the points.
        """
        moves = np.outer([1, -1, 0.5, -0.5], move)
        changes = [self._moved(moves, *each) for each in zip(points, yields, strict=True)]
        whole, half = np.split(np.swapaxes(changes, 0, 1), 2)
        square, cube = whole.mean(axis=0), np.subtract(*(whole - 2 * half)) * 2 / 3
        return np.stack([square, cube, (square - 4 * half.mean(axis=0)) * 4 / 3], axis=1)

    def carried(self, move: Floats, shapes: Floats, points: Floats, yields: Floats) -> Floats:
        """What a move adds to rows of changes, to first order, as [point, row, bin]."""
        both = np.array([move, -move])
        after = [
            each + self._moved(both, at, each) for at, each in zip(points, yields, strict=True)
        ]
        rows = moved(
            self.morph,
            self.channel,
            np.vstack([np.repeat(points, 2, axis=0), points[-1]]),
            np.vstack([*after, yields[-1]]),
            shapes,
            np.vstack([np.tile(both, (len(points), 1)), 0 * move]),
        )
        return (rows[:-1:2] - rows[1::2]) / 2

    def _moved(self, moves: Floats, point: Floats, yields: Floats) -> Floats:
        """What each move adds to the yields, whose total stays."""
        shapes = yields * self.curves.ratios(self.channel, point, moves)
        return shapes * yields.sum() / shapes.sum(axis=1, keepdims=True) - yields

    def _changes(self, move: Floats, rates: Floats) -> Floats:
        """Those of a move and of its opposite, with these relative changes of the total."""
        changes = self._moved(np.array([move, -move]), self.morph.box.reference, self._moving)
        return (1 + rates)[:, None] * (changes + self.contents) - self.contents

    @cached_property
    def _moving(self) -> Floats:
        """The contents less the floor of the nearly empty bins, which no parameter moves."""
        return self.curves.rows(self.morph.box.reference[None], 1)[self.channel][0, 0]

    @property
    def _count(self) -> int:
        return len(self.curves.fits[self.channel].movable)

    @cached_property
    def _weights(self) -> Floats:
        return 1 / np.sqrt(np.where(self.contents > 0, self.contents, np.inf))

    @cached_property
    def _design(self) -> Floats:
        """In units of the bins' errors: a change of rate, the moves, and other smooth changes."""
        (parts,), _ = self.curves.moving_parts(self.channel, self.morph.box.reference[None])
        return (
            np.column_stack([self.contents, parts * self._moving[:, None]]) * self._weights[:, None]
        )

    @cached_property
    def _to_move(self) -> Floats:
        return np.linalg.pinv(self._design[:, : 1 + self._count], 1e-3)[1:]

    @cached_property
    def _to_like_parameters(self) -> Floats:
        """The projection of rows of moves onto those that the morph's parameters make."""
        reference, moves = self.morph.box.reference, self.distances(np.eye(self._count))
        slopes = [self.morph.slopes(reference, i)[self.channel][0] for i in range(len(reference))]
        own = np.array(slopes) * self._weights @ self._to_move.T
        return moves @ np.linalg.pinv(own @ moves) @ own


def _significant(rows: Floats, design: Floats, always: int, unsure: float) -> Floats:
    """The part in the design's first columns; and its other smooth part, or the rest, if real."""
    first, smooth = (rows @ each @ each.T for each in np.hsplit(np.linalg.qr(design).Q, [always]))
    rest = (smooth, rows - first - smooth)
    return first + sum(_real_share(part, unsure) * part for part in rest)


def _real_share(rows: Floats, unsure: float = 0.0) -> float:
    """How much of the first row stands out from its spread; or none, if that may be chance."""
    size, expected, p_value = against_spread(rows)
    return 1 - expected / size if p_value < _SIGNIFICANT and size > expected + unsure else 0.0


def moved(
    morph: Morph,
    channel: str,
    points: Floats,
    yields: Floats,
    shapes: Floats,
    further: Floats | None = None,
) -> Floats:
    """Rows of changes at the reference, as [point, row, bin]. The last point is the reference.

    `yields` are the sample's at those points, after any `further` moves. A change's smooth part
    moves with the peak, and the rest stays the same share of its bin, as its change of rate does
    of the whole.
    """
    curves, start = morph.curves, yields[-1]
    smooth = np.zeros((len(yields), *shapes.shape))
    if not (len(shapes) and start.min() >= 0 < start.sum()):
        return smooth + shapes
    shares = yields / yields.sum(axis=1, keepdims=True).clip(1e-300)
    rates = shapes.sum(axis=1, keepdims=True) / start.sum()
    shapes = shapes - rates * start
    if isinstance(curves, Horizontal):
        parts, widths = curves.moving_parts(channel, points, further)
        parts = parts - shares[:, None] @ parts
        normal = parts[-1].T * start @ parts[-1] + np.diag(start.sum() / widths**2)
        seen = parts[-1].T @ shapes.T
        # The other parts could pass for a move here, but not elsewhere. So the moves come first.
        moves, amounts = slice(len(curves.fits[channel].movable)), np.zeros_like(seen)
        amounts[moves] = np.linalg.solve(normal[moves, moves], seen[moves])
        amounts += np.linalg.solve(normal, seen - parts[-1].T * start @ parts[-1] @ amounts)
        smooth = (parts @ amounts).swapaxes(1, 2) * yields[:, None]
    growth = np.divide(yields, start, out=np.ones_like(yields), where=start > 0)
    if isinstance(curves, Horizontal):
        growth *= ((1 + _LARGEST_GROWTH**-6) / (1 + (growth / _LARGEST_GROWTH) ** 6)) ** (1 / 6)
    found = smooth + (shapes - smooth[-1]) * growth[:, None]
    return found + rates * yields[:, None] - found.sum(axis=-1, keepdims=True) * shares[:, None]
