"""The summary of several parameters' confidence regions."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from topstat.plotting.axes import colour, scaled
from topstat.plotting.finishing import finish
from topstat.plotting.parameters import with_rows

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_THICKEST, _THINNEST = 4.5, 1.3
_APART, _MARGIN = 0.34, 0.06


class Bars(NamedTuple):
    """A best fit, and the pieces of its region at each confidence level."""

    value: float
    regions: Sequence[Sequence[tuple[float, float]]]


def plot_regions(
    rows: Mapping[str, Mapping[str, Bars]],
    levels: Sequence[str],
    starts: Mapping[str, float],
    *,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """A row for each parameter, with a colour for each kind of fit and a width for each level.

    Dashes mark the `starts`. A piece without an end runs into an arrow at the frame.
    """
    ax = with_rows(ax, list(rows), margin=1.9 + 0.25 * len(rows))
    kinds = list(dict.fromkeys(kind for row in rows.values() for kind in row))
    ends = [np.ravel(r) for row in rows.values() for bars in row.values() for r in bars.regions]
    left, right = _limits(np.concatenate([*ends, list(starts.values())]))
    widths, labelled = np.linspace(_THICKEST, _THINNEST, len(levels)), set[str]()
    artists: list[Artist] = []

    for place, (name, row) in enumerate(rows.items()):
        if name in starts:
            edges = [place - 0.5, place + 0.5]
            artists += ax.plot([starts[name]] * 2, edges, ":", color="grey", lw=scaled(1))
        for k, (kind, bars) in enumerate(row.items()):
            y, shade = place + _APART * (k - (len(row) - 1) / 2), colour(kinds.index(kind))
            for level, width, pieces in zip(levels, widths, bars.regions, strict=True):
                text = f"{kind}, {level}" if len(kinds) > 1 else level
                look: dict[str, Any] = {
                    "color": shade,
                    "lw": scaled(width),
                    "solid_capstyle": "butt",
                }
                for piece in pieces:
                    shown = np.clip(piece, left, right)
                    label = None if text in labelled else text
                    artists += ax.plot(shown, [y, y], label=label, **look)
                    labelled.add(text)
                    for end, x, arrow in zip(piece, shown, "<>", strict=True):
                        if math.isinf(end):
                            artists += ax.plot(x, y, arrow, color=shade, clip_on=False)
            artists += ax.plot(bars.value, y, "ok", ms=scaled(3))
    ax.set(xlabel="value", xlim=(left, right))
    finish(ax)
    return artists


def _limits(ends: np.ndarray) -> tuple[float, float]:
    finite = ends[np.isfinite(ends)] if np.isfinite(ends).any() else np.zeros(1)
    margin = _MARGIN * float(np.ptp(finite)) or 1.0
    return float(finite.min()) - margin, float(finite.max()) + margin
