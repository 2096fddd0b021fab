"""Data beside a model's stacked expectation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from topstat._support.arrays import Floats
from topstat.plotting.axes import COLOURS, axes_or_current, colour, plain

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_PANELS_IN_A_ROW = 4
_PANEL_INCHES = 4.5
_RATIO_HEIGHT = 0.25
_LONGEST_LEGEND = 16


@dataclass(frozen=True, eq=False)
class Comparison:
    """One channel's counts in one observable, with each process's expected yield.

    `error` is that of the total in each bin.
    """

    channel: str
    observable: str
    edges: Floats
    data: Floats
    expected: Mapping[str, Floats]
    error: Floats | None = None
    data_label: str = "data"

    @property
    def total(self) -> Floats:
        """The sum of the processes."""
        return np.sum(list(self.expected.values()), axis=0)


def plot_comparison(
    comparison: Comparison, *, ax: "Axes | None" = None, log: bool = False
) -> list["Artist"]:
    """The processes stacked with the first on top, and the data with Poisson intervals."""
    ax = axes_or_current(ax)
    edges, total = comparison.edges, comparison.total
    artists: list[Artist] = []
    top = total
    for index, (name, part) in enumerate(comparison.expected.items()):
        if not np.any(part):
            continue
        style = {"fill": True, "color": _shade(index), "label": plain(name)}
        artists.append(ax.stairs(top, edges, baseline=top - part, **style))  # type: ignore[arg-type]
        top = top - part
    artists += _band_and_data(ax, comparison, np.ones(len(total)))
    ax.set(xlabel=plain(comparison.observable), ylabel="events per bin", xlim=edges[[0, -1]])
    ax.set_title(plain(comparison.channel), fontsize="medium")
    highest = max(total.max(), comparison.data.max() + np.sqrt(comparison.data.max()), 1.0)
    # The legend goes in the room above the highest bin.
    entries = len(ax.get_legend_handles_labels()[1])
    columns = 2 if entries <= _LONGEST_LEGEND else 3
    room = min(0.06 * -(-entries // columns) + 0.05, 0.6)
    if log:
        lowest = max(total[total > 0].min(initial=highest) / 100, 1e-2)
        ax.set(yscale="log", ylim=(lowest, lowest * (highest / lowest) ** (1 / (1 - room))))
    else:
        ax.set_ylim(0, highest / (1 - room))
    ax.legend(fontsize="x-small", frameon=False, ncols=columns, loc="upper right")
    return artists


def plot_ratio(comparison: Comparison, *, ax: "Axes | None" = None) -> list["Artist"]:
    """The data and the expectation's band, over the expectation."""
    ax = axes_or_current(ax)
    divisor = np.where(comparison.total > 0, comparison.total, np.nan)
    artists = [ax.axhline(1, color="black", lw=0.8), *_band_and_data(ax, comparison, divisor)]
    reach = float(np.clip(1.1 * np.abs(ax.dataLim.intervaly - 1).max(), 1e-6, 1.0))
    ax.set(xlabel=plain(comparison.observable), ylabel="data / model", ylim=(1 - reach, 1 + reach))
    return artists


def plot_with_ratio(
    comparison: Comparison, *, ax: "Axes | None" = None, log: bool = False
) -> list["Artist"]:
    """`plot_comparison` above `plot_ratio`, which together take the place of `ax`."""
    ax = axes_or_current(ax)
    ax.set_axis_off()
    upper = ax.inset_axes((0, _RATIO_HEIGHT + 0.03, 1, 0.97 - _RATIO_HEIGHT))
    lower = ax.inset_axes((0, 0, 1, _RATIO_HEIGHT), sharex=upper)
    artists = [*plot_comparison(comparison, ax=upper, log=log), *plot_ratio(comparison, ax=lower)]
    upper.set_xlabel("")
    upper.tick_params(labelbottom=False)
    if comparison.observable == "bin":
        lower.locator_params(axis="x", integer=True, min_n_ticks=1)
    return artists


def plot_comparisons(comparisons: Sequence[Comparison], figure: "FigureBase") -> list["Artist"]:
    """A panel for each comparison."""
    rows, columns = _grid(len(comparisons))
    return [
        artist
        for index, comparison in enumerate(comparisons, start=1)
        for artist in plot_comparison(comparison, ax=figure.add_subplot(rows, columns, index))
    ]


def plot_with_ratios(
    comparisons: Sequence[Comparison], figure: "FigureBase | None" = None, *, log: bool = False
) -> list["Artist"]:
    """A panel with a ratio for each comparison, in `figure` or in a new one that fits them."""
    from matplotlib import pyplot

    rows, columns = _grid(len(comparisons))
    # Every panel lists every process, so that each keeps its colour.
    names = dict.fromkeys(name for each in comparisons for name in each.expected)
    comparisons = [
        replace(each, expected={name: each.expected.get(name, 0 * each.total) for name in names})
        for each in comparisons
    ]
    size = columns * _PANEL_INCHES, rows * _PANEL_INCHES
    figure = figure or pyplot.figure(figsize=size, layout="constrained")
    return [
        artist
        for index, each in enumerate(comparisons, start=1)
        for artist in plot_with_ratio(each, ax=figure.add_subplot(rows, columns, index), log=log)
    ]


def _shade(index: int) -> tuple[str, float]:
    """A process's colour, which is paler each time the palette repeats."""
    return colour(index), 0.8 / (1 + index // len(COLOURS))


def _grid(panels: int) -> tuple[int, int]:
    rows = -(-panels // _PANELS_IN_A_ROW)
    return rows, -(-panels // max(rows, 1))


def _band_and_data(ax: "Axes", comparison: Comparison, divisor: Floats) -> list["Artist"]:
    from hist.intervals import poisson_interval

    edges, data, total = comparison.edges, comparison.data, comparison.total
    artists: list[Artist] = []
    if comparison.error is not None:
        low, high = (
            np.nan_to_num((total + n * comparison.error) / divisor, nan=1) for n in (-1, 1)
        )
        band = ax.stairs(high, edges, baseline=low, fill=True, label="uncertainty")
        band.set(facecolor="none", edgecolor="#555555", hatch="////", lw=0)
        artists.append(band)
    seen = (data > 0) & (divisor > 0)
    centres = (edges[1:] + edges[:-1]) / 2
    bars = np.abs(poisson_interval(data[seen]) - data[seen]) / divisor[seen]
    points = ax.errorbar(
        centres[seen],
        (data / divisor)[seen],
        bars,
        fmt="ok",
        ms=3,
        lw=1,
        label=comparison.data_label,
    )
    return [*artists, *points.get_children()]
