"""A morphed sample's systematic variations: rid of their noise, and moved with its peak."""

import numpy as np

from topstat._support.arrays import Floats
from topstat.histograms.morphs.horizontal import Horizontal
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.noise import against_spread

_SIGNIFICANT = 0.002
# The density's own slope is known to about this share, so less than that of a move is not real.
_UNSURE = 0.05
# In widths.
_LARGEST_MOVE = 0.5
_STEPS = 3
# Where a peak arrives, a bin's own part of a variation is mostly noise, so it grows only so far.
_LARGEST_GROWTH = 3.0


def without_noise(
    morph: Morph, channel: str, up: Floats, down: Floats, *, one_sided: bool
) -> tuple[Floats, Floats]:
    """The sides as a change of rate, a shift and a stretch, and whatever else is significant.

    A variation that only moves the peak cannot be told from the parameter. Its noise can, and
    would constrain it. So would a mirror image, which is not the opposite move. Each side is a row
    of changes, followed by their spread. Only `up` was simulated if it is `one_sided`.
    """
    curves, contents = morph.curves, morph.nominal[channel].values
    if not (isinstance(curves, Horizontal) and channel in curves.fits and contents.min() >= 0):
        return up, down
    (parts,), _ = curves.moving_parts(channel, morph.box.reference[None])
    count, roots = 2 * len(morph.nominal[channel].axes), np.sqrt(contents)
    weights = np.divide(1, roots, out=0 * roots, where=roots > 0)
    design = np.column_stack([roots, parts * roots[:, None]])
    to_move, rates = (
        np.linalg.pinv(design[:, : 1 + count], 1e-3)[1:],
        np.array([up[0].sum(), down[0].sum()]),
    )
    rates /= contents.sum()

    def predicted(move: Floats) -> Floats:
        shapes = contents * curves.ratios(channel, morph.box.reference, np.array([move, -move]))
        return shapes * ((1 + rates) * contents.sum() / shapes.sum(axis=1))[:, None] - contents

    def residuals(move: Floats) -> Floats:
        """The odd part of what the move leaves, and its even part."""
        high, low = np.array([up, down])
        high[0], low[0] = np.array([up[0], down[0]]) - predicted(move)
        mirrored = (
            np.array([high, 0 * high])
            if one_sided
            else np.array([high - low, (high + low) * (up + down).any()]) / 2
        )
        return mirrored * weights

    move = np.zeros(count)
    for _ in range(_STEPS):
        move = (move + to_move @ residuals(move)[0, 0]).clip(-_LARGEST_MOVE, _LARGEST_MOVE)
    unsure = _UNSURE**2 * np.sum((design[:, 1 : 1 + count] @ move) ** 2)
    odd, even = (
        _significant(rows, design, always, unsure) * roots
        for rows, always in zip(residuals(move), (1 + count, 1), strict=True)
    )
    high, low = even + odd, even - odd
    high[0], low[0] = np.array([high[0], low[0]]) + predicted(move)
    return np.where(roots > 0, high, up), np.where(roots > 0, low, down)


def _significant(rows: Floats, design: Floats, always: int, unsure: float) -> Floats:
    """The part in the design's first columns; and its other smooth part, or the rest, if real."""
    first, smooth = (rows @ each @ each.T for each in np.hsplit(np.linalg.qr(design).Q, [always]))
    found = first.copy()
    for part in (smooth, rows - first - smooth):
        size, expected, p_value = against_spread(part)
        if p_value < _SIGNIFICANT and size > expected + unsure:
            found += (1 - expected / size) * part
    return found


def moved(morph: Morph, channel: str, yields: Floats, shapes: Floats) -> Floats:
    """Rows of changes at the reference, as [point, row, bin] in the morph's box.

    `yields` are the sample's at those points. A change's smooth part moves with the peak, and the
    rest stays the same share of its bin.
    """
    curves, start = morph.curves, yields[-1]
    smooth = np.zeros((len(yields), *shapes.shape))
    if not (len(shapes) and start.min() >= 0 < start.sum()):
        return smooth + shapes
    shares = yields / yields.sum(axis=1, keepdims=True).clip(1e-300)
    if isinstance(curves, Horizontal):
        parts, widths = curves.moving_parts(channel, morph.box.points)
        parts = parts - shares[:, None] @ parts
        normal = parts[-1].T * start @ parts[-1] + np.diag(start.sum() / widths**2)
        amounts = np.linalg.solve(normal, parts[-1].T @ shapes.T)
        smooth = (parts @ amounts).swapaxes(1, 2) * yields[:, None]
    growth = np.divide(yields, start, out=np.ones_like(yields), where=start > 0)
    if isinstance(curves, Horizontal):
        growth *= ((1 + _LARGEST_GROWTH**-6) / (1 + (growth / _LARGEST_GROWTH) ** 6)) ** (1 / 6)
    found = smooth + (shapes - smooth[-1]) * growth[:, None]
    # The change of rate is a normsys, which holds at every point.
    return found - (found.sum(axis=-1) - shapes.sum(axis=-1))[..., None] * shares[:, None]
