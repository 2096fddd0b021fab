"""Plots with a row for each parameter. Without `ax`, each opens a figure that fits its rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from topstat._support.arrays import Floats
from topstat.plotting.axes import colour, new_figure, scaled
from topstat.plotting.finishing import finish
from topstat.plotting.style import shown, worded

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_PULL_LABEL = "(fit − centre) / pre-fit width"
_MOST_WRITTEN = 24
_LEAST_PULL_RANGE = 2.4
_INCHES_A_ROW = 0.22
_INCHES_A_LETTER = 0.07


def plot_intervals(
    names: Sequence[str],
    values: Floats,
    lower: Floats,
    upper: Floats,
    *,
    label: str,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """A point and a bar for each parameter."""
    ax = with_rows(ax, names)
    artists = _points(ax, values, np.abs([values - lower, upper - values]))
    ax.set(xlabel=shown(label), xmargin=0.05)
    finish(ax, full=True)
    return artists


def plot_pulls(
    names: Sequence[str], pulls: Floats, errors: Floats, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """Pulls with their errors, on the constraints' 1σ and 2σ bands."""
    ax = with_rows(ax, names)
    bands = [ax.axvspan(-n, n, color=colour(5), alpha=0.2, lw=0) for n in (2, 1)]
    artists = [*bands, ax.axvline(0, color="black", lw=scaled(0.8)), *_pulls(ax, pulls, errors)]
    finish(ax, full=True)
    return artists


def plot_ranking(
    names: Sequence[str],
    pulls: Floats,
    errors: Floats,
    shifts: Floats,
    poi: str,
    *,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """`shifts` has the columns pre-fit up and down, then post-fit up and down."""
    ax = with_rows(ax, names, margin=2.4)
    artists: list[Artist] = []
    for column, label in enumerate(("pre-fit +σ", "pre-fit −σ", "post-fit +σ", "post-fit −σ")):
        shade, filled = colour(column % 2), column >= 2
        bars = ax.barh(np.arange(len(names)), np.nan_to_num(shifts[:, column]), 0.7, label=label)
        for bar in bars:
            bar.set(fill=filled, facecolor=(shade, 0.6), edgecolor=shade, lw=scaled(not filled))
        artists += bars
    reach = 1.1 * np.abs(np.nan_to_num(shifts)).max(initial=0.0) or 1.0
    ax.set(xlabel=worded("shift of {}", poi), xlim=(-reach, reach))
    above = ax.twiny()
    # They end at the first row, above which the legend stands.
    guides = above.vlines([-1, 0, 1], -0.5, len(names), "black", lw=scaled(0.8))
    guides.set(linestyle=[":", "-", ":"])
    artists += [guides, *_pulls(above, pulls, errors)]
    finish(ax, twins=[above])
    return artists


def plot_breakdown(
    names: Sequence[str], down: Floats, up: Floats, poi: str, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """A bar from −down to +up for each source of error."""
    ax = with_rows(ax, names)
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=6)
    bars = ax.barh(np.arange(len(names)), up + down, 0.6, left=-down, color=colour(0))
    ax.set(xlabel=worded("error of {}", poi), xmargin=0.05)
    zero = ax.axvline(0, color="black", lw=scaled(0.8))
    finish(ax, full=True)
    return [*bars, zero]


def plot_correlations(
    names: Sequence[str], matrix: Floats, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """The matrix in colour, with its entries in percent unless they are too many to read."""
    side = 1.5 + 0.3 * len(names) + _label_inches(names)
    ax = ax or new_figure(side + 1, side).add_subplot()
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    labels = _labels(names)
    ax.set_xticks(range(len(names)), labels, rotation=90, fontsize=scaled(8.5))
    ax.set_yticks(range(len(names)), labels, fontsize=scaled(8.5))
    ax.tick_params(which="both", length=0)
    ax.figure.colorbar(image, ax=ax, label="correlation", shrink=0.8)
    artists: list[Artist] = [image]
    for (row, column), value in np.ndenumerate(matrix) if len(names) <= _MOST_WRITTEN else ():
        text = ax.text(column, row, f"{100 * value:z.0f}", ha="center", va="center", size=scaled(7))
        text.set_color("white" if abs(value) > 0.6 else "black")
        artists.append(text)
    finish(ax, full=True)
    return artists


def _pulls(ax: "Axes", pulls: Floats, errors: Floats) -> list["Artist"]:
    reach = 1.05 * (np.abs(np.nan_to_num(pulls)) + np.nan_to_num(errors)).max(initial=0.0)
    reach = max(reach, _LEAST_PULL_RANGE)
    ax.set(xlabel=_PULL_LABEL, xlim=(-reach, reach))
    return _points(ax, pulls, np.nan_to_num(errors))


def _points(ax: "Axes", values: Floats, errors: Floats) -> list["Artist"]:
    return ax.errorbar(
        values, np.arange(len(values)), xerr=errors, fmt="ok", ms=scaled(3), lw=1
    ).get_children()


def with_rows(ax: "Axes | None", names: Sequence[str], margin: float = 1.3) -> "Axes":
    """The axes, or new ones of the right size, with a labelled row for each name."""
    height = margin + _INCHES_A_ROW * len(names)
    ax = ax or new_figure(5 + _label_inches(names), height).add_subplot()
    ax.set_yticks(range(len(names)), _labels(names), fontsize=scaled(8.5))
    ax.tick_params(axis="y", which="both", length=0)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    return ax


def _label_inches(names: Sequence[str]) -> float:
    return _INCHES_A_LETTER * max(map(len, _labels(names)), default=0)


def _labels(names: Sequence[str]) -> list[str]:
    return [shown(name, "parameters") for name in names]
