"""Data beside a model's stacked expectation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from topstat.arrays import Floats
from topstat.plotting.axes import axes_or_current, colour, plain

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_PANELS_IN_A_ROW = 4


@dataclass(frozen=True, eq=False)
class Comparison:
    """One channel's counts in one observable, with each process's expected yield."""

    channel: str
    observable: str
    edges: Floats
    data: Floats
    expected: Mapping[str, Floats]


def plot_comparison(comparison: Comparison, *, ax: "Axes | None" = None) -> list["Artist"]:
    """The processes stacked with the first on top, and the data with Poisson intervals."""
    from hist.intervals import poisson_interval

    ax = axes_or_current(ax)
    edges, data = comparison.edges, comparison.data
    artists: list[Artist] = []
    top = np.sum(list(comparison.expected.values()), axis=0)
    for index, (name, part) in enumerate(comparison.expected.items()):
        style = {"fill": True, "color": colour(index), "alpha": 0.75, "label": plain(name)}
        artists.append(ax.stairs(top, edges, baseline=top - part, **style))  # type: ignore[arg-type]
        top = top - part
    seen = data > 0
    centres = (edges[1:] + edges[:-1]) / 2
    bars = np.abs(poisson_interval(data[seen]) - data[seen])
    points = ax.errorbar(centres[seen], data[seen], bars, fmt="ok", ms=3, lw=1, label="data")
    ax.set(xlabel=plain(comparison.observable), ylabel="events per bin", xlim=edges[[0, -1]])
    ax.set_title(plain(comparison.channel))
    ax.set_ylim(bottom=0)
    ax.legend(fontsize="small", frameon=False)
    return [*artists, *points.get_children()]


def plot_comparisons(comparisons: Sequence[Comparison], figure: "FigureBase") -> list["Artist"]:
    """A panel for each comparison."""
    columns = min(len(comparisons), _PANELS_IN_A_ROW)
    rows = -(-len(comparisons) // max(columns, 1))
    return [
        artist
        for index, comparison in enumerate(comparisons, start=1)
        for artist in plot_comparison(comparison, ax=figure.add_subplot(rows, columns, index))
    ]
