"""Data beside a model's stacked expectation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from topstat._support.arrays import Floats
from topstat.plotting.axes import COLOURS, axes_or_current, colour, plain
from topstat.plotting.sections import PANEL_SIZE

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, FigureBase
    from matplotlib.gridspec import GridSpec
    from scipy.sparse import csr_array

_PANELS_IN_A_ROW = 4
_PANEL_INCHES = 4.5
_RATIO_HEIGHT = 0.25
_LONGEST_LEGEND = 16
# The room between panels that divide one axes, as a fraction of a panel.
_GAP = 0.25
_SHARED_OUT = (
    "A bin that spans several intervals of an observable is shared out among them, in the data "
    "and the model alike, so neighbouring points are correlated."
)


@dataclass(frozen=True, eq=False)
class Comparison:
    """One channel's counts in one observable, with each process's expected yield.

    `error` is that of the total in each bin. `data_variances` are for data that are no plain
    counts. `per_width` draws the contents over the bins' widths. `shared_out` says that some of
    the channel's bins were divided among these.
    """

    channel: str
    observable: str
    edges: Floats
    data: Floats
    expected: Mapping[str, Floats]
    error: Floats | None = None
    data_label: str = "data"
    data_variances: Floats | None = None
    per_width: bool = False
    shared_out: bool = False

    @property
    def total(self) -> Floats:
        """The sum of the processes."""
        return np.sum(list(self.expected.values()), axis=0)

    def projected(self, observable: str, edges: Floats, matrix: "csr_array") -> "Comparison":
        """In an observable's intervals, to which `matrix` takes the bins.

        It has no `error`, since that depends on the correlations between the bins.
        """
        variances = self.data if self.data_variances is None else self.data_variances
        widths = np.diff(edges)
        return replace(
            self,
            observable=observable,
            edges=edges,
            data=matrix @ self.data,
            expected={name: matrix @ part for name, part in self.expected.items()},
            error=None,
            data_variances=matrix.power(2) @ variances,
            per_width=not np.allclose(widths, widths[0], rtol=1e-3, atol=0),
            shared_out=bool(((matrix > 0).sum(axis=0) > 1).any()),
        )


def captioned(caption: str, comparisons: Sequence[Comparison]) -> str:
    """A figure's caption, with a remark if any of its panels has bins that are shared out."""
    return f"{caption} {_SHARED_OUT}" if any(each.shared_out for each in comparisons) else caption


def plot_comparison(
    comparison: Comparison, *, ax: "Axes | None" = None, log: bool = False
) -> list["Artist"]:
    """The processes stacked with the first on top, and the data with Poisson intervals."""
    ax = axes_or_current(ax)
    edges = comparison.edges
    widths = np.diff(edges) if comparison.per_width else np.ones(len(edges) - 1)
    total, one_event = comparison.total / widths, 1 / widths.max()
    artists: list[Artist] = []
    top = total
    for index, (name, part) in enumerate(comparison.expected.items()):
        if not np.any(part):
            continue
        bottom = top - part / widths
        style = {"fill": True, "color": _shade(index), "label": plain(name)}
        artists.append(ax.stairs(top, edges, baseline=bottom, **style))  # type: ignore[arg-type]
        top = bottom
    artists += _band_and_data(ax, comparison, widths)
    ylabel = "events / bin width" if comparison.per_width else "events per bin"
    ax.set(xlabel=plain(comparison.observable), ylabel=ylabel, xlim=edges[[0, -1]])
    ax.set_title(plain(comparison.channel), fontsize="medium")
    variances = comparison.data if comparison.data_variances is None else comparison.data_variances
    tops = (comparison.data + np.sqrt(np.abs(variances))) / widths
    highest = max(total.max(), tops.max(), one_event)
    # The legend goes in the room above the highest bin.
    entries = len(ax.get_legend_handles_labels()[1])
    columns = 2 if entries <= _LONGEST_LEGEND else 3
    room = min(0.06 * -(-entries // columns) + 0.05, 0.6)
    if log:
        lowest = max(total[total > 0].min(initial=highest) / 100, one_event / 100)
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


def plot_within(
    comparisons: Sequence[Comparison], ax: "Axes | None" = None, *, log: bool = False
) -> list["Artist"]:
    """A panel with a ratio for each comparison, which together take the place of `ax`."""
    ax = axes_or_current(ax)
    ax.set_axis_off()
    rows, columns = panel_grid(comparisons)
    width, height = (1 / (count + _GAP * (count - 1)) for count in (columns, rows))
    artists = []
    for index, each in enumerate(comparisons):
        row, column = divmod(index, columns)
        corner = column * (1 + _GAP) * width, (rows - 1 - row) * (1 + _GAP) * height
        artists += plot_with_ratio(each, ax=ax.inset_axes((*corner, width, height)), log=log)
    return artists


def plot_comparisons(comparisons: Sequence[Comparison], figure: "FigureBase") -> list["Artist"]:
    """A panel for each comparison. The figure grows to fit a channel's several observables."""
    if not comparisons:
        return []
    shape = panel_grid(comparisons)
    several = len({each.channel for each in comparisons}) < len(comparisons)
    grid = _roomy_grid(figure, *shape) if several else figure.add_gridspec(*shape)
    return [
        artist
        for index, comparison in enumerate(comparisons)
        for artist in plot_comparison(comparison, ax=figure.add_subplot(grid[index]))
    ]


def plot_with_ratios(
    comparisons: Sequence[Comparison], figure: "FigureBase | None" = None, *, log: bool = False
) -> list["Artist"]:
    """A panel with a ratio for each comparison, in `figure` or in a new one that fits them."""
    from matplotlib import pyplot

    rows, columns = panel_grid(comparisons)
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


def panel_grid(comparisons: Sequence[Comparison]) -> tuple[int, int]:
    """The rows and columns of their panels. A channel's projections share a row, if they can."""
    panels = len(comparisons)
    sizes = Counter(each.channel for each in comparisons).values()
    own = max(sizes, default=1)
    if len(sizes) > 1 and min(sizes) == own and 1 < own <= _PANELS_IN_A_ROW:
        columns = _PANELS_IN_A_ROW // own * own
        return -(-panels // columns), columns
    rows = -(-panels // _PANELS_IN_A_ROW)
    return rows, -(-panels // max(rows, 1))


def _roomy_grid(figure: "FigureBase", rows: int, columns: int) -> "GridSpec":
    """With room for every panel's labels, for which the whole figure is enlarged if need be."""
    whole, panels = cast("Figure", figure.figure), np.array([columns, rows])
    growth = np.maximum(panels * PANEL_SIZE * whole.dpi / figure.get_window_extent().size, 1)
    whole.set_size_inches(*whole.get_size_inches() * growth)
    (left, bottom), (right, top) = 0.2 / panels, 1 - 0.12 / panels
    margins = {"left": left, "bottom": bottom, "right": right, "top": top}
    return figure.add_gridspec(rows, columns, wspace=0.3, hspace=0.45, **margins)


def _shade(index: int) -> tuple[str, float]:
    """A process's colour, which is paler each time the palette repeats."""
    return colour(index), 0.8 / (1 + index // len(COLOURS))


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
    # With variances, it is the interval of the effective number of events, scaled back.
    variances = comparison.data_variances
    if variances is not None:
        variances = np.where(variances > 0, variances, data)[seen]
    bars = np.abs(poisson_interval(data[seen], variances) - data[seen]) / divisor[seen]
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
