"""An unfolding's response, its purity and stability, and its spectrum."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from topstat._support.arrays import Floats
from topstat.plotting.axes import axes_or_current, clear_corner, colour, scaled
from topstat.plotting.finishing import finish
from topstat.plotting.style import current, shown
from topstat.plotting.text import Label, symbol_and_unit

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_NUMBERED = 150
_RATIO_HEIGHT = 0.28
# A spectrum that falls by more than this gets a logarithmic axis.
_STEEP = 30
_MARKERS = "sD^v"


class Grid(Protocol):
    """Bins in one variable or two."""

    @property
    def edges(self) -> Mapping[str, Floats]: ...
    @property
    def bins(self) -> int: ...


class Points(NamedTuple):
    """Measured values, with their errors below and above; and their statistical ones, if known."""

    values: Floats
    errors: Floats
    statistical: Floats | None = None


def plot_response(
    counts: Floats, truth: Grid, reconstructed: Grid, channel: str, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """Each row of `counts` is a truth bin's events, and is drawn in per cent."""
    ax, totals = axes_or_current(ax), counts.sum(axis=1, keepdims=True)
    shares = 100 * counts / np.where(totals > 0, totals, np.nan)
    mesh = ax.pcolormesh(np.ma.masked_where(counts == 0, shares), cmap="Blues", vmin=0, vmax=100)
    ax.figure.colorbar(mesh, ax=ax, label="share of the truth bin [%]")
    _numbered_axis(ax.xaxis, reconstructed, "reconstructed")
    _numbered_axis(ax.yaxis, truth, "true")
    artists: list[Artist] = [mesh]
    for (row, column), value in np.ndenumerate(shares) if shares.size <= _MOST_NUMBERED else ():
        if value >= 0.5:
            text = ax.text(column + 0.5, row + 0.5, f"{value:.0f}", ha="center", va="center")
            text.set(size=scaled(7), color="white" if value > 60 else "black")
            artists.append(text)
    finish(ax, title=shown(channel, "subsamples"), simulation=True, full=True)
    return artists


def plot_purity(
    curves: Mapping[str, Floats], truth: Grid, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """A step line for each of the curves that is known."""
    ax = axes_or_current(ax)
    edges = _truth_axis(ax, truth)
    artists: list[Artist] = [
        ax.stairs(values, edges, baseline=None, label=name, color=colour(i), lw=scaled(1.3))
        for i, (name, values) in enumerate(curves.items())
        if not np.isnan(values).all()
    ]
    ax.set(ylabel="share of the events", ylim=(0, 1.05))
    finish(ax, simulation=True)
    return artists


def plot_spectrum(
    truth: Grid,
    measured: Points,
    predictions: Mapping[str, Floats],
    others: Mapping[str, Points],
    label: str,
    *,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """The spectrum above everything's ratio to it, which together take the place of `ax`."""
    ax = axes_or_current(ax)
    ax.set_axis_off()
    upper = ax.inset_axes((0, _RATIO_HEIGHT + 0.04, 1, 0.96 - _RATIO_HEIGHT))
    lower = ax.inset_axes((0, 0, 1, _RATIO_HEIGHT), sharex=upper)
    edges, values = _truth_axis(lower, truth), measured.values
    _truth_axis(upper, truth)
    divisor = np.where(values > 0, values, np.nan)
    artists = _lines_and_points(upper, edges, predictions, others, np.ones(len(values)))
    artists += _points(upper, edges, measured, 1.0, shown(current().dataset or "data"), "ok", 0.5)
    for errors, shade in ((measured.errors, 0.85), (measured.statistical, 0.65)):
        if errors is not None:
            low, high = np.nan_to_num(errors / divisor) * np.ones((2, 1))
            band = lower.stairs(1 + high, edges, baseline=1 - low, fill=True, color=str(shade))
            artists.append(band)
    artists += _lines_and_points(lower, edges, predictions, others, divisor)
    reach = float(np.clip(1.15 * np.abs(lower.dataLim.intervaly - 1).max(), 1e-3, 1.0))
    lower.set_ylim(1 - reach, 1 + reach)
    lower.locator_params(axis="y", nbins=4)
    lower.set_ylabel("ratio", loc="center", fontsize=scaled(9))
    clear_corner(lower)
    upper.set(xlabel="", ylabel=label)
    upper.tick_params(labelbottom=False)
    if values.min() > 0 and values.max() > _STEEP * values.min():
        upper.set_yscale("log")
    else:
        upper.set_ylim(bottom=min(0, upper.dataLim.y0))
    finish(upper)
    return artists


def spectrum_label(truth: Grid, *, normalised: bool, in_pb: bool) -> str:
    """Such as "dσ/dm [pb/GeV]"."""
    symbols, units = zip(
        *(symbol_and_unit(shown(name, "observables")) for name in truth.edges), strict=True
    )
    amount, power = "σ" if in_pb else "N", "²" * (len(symbols) > 1)
    text = f"1/{amount} " * normalised + f"d{power}{amount}/" + " ".join(f"d{s}" for s in symbols)
    unit = "/".join(["pb" if in_pb and not normalised else "1", *filter(None, units)])
    return Label(text + f" [{unit}]" * (unit != "1"))


def _lines_and_points(
    ax: "Axes",
    edges: Floats,
    predictions: Mapping[str, Floats],
    others: Mapping[str, Points],
    divisor: Floats,
) -> list["Artist"]:
    artists: list[Artist] = [
        ax.stairs(each / divisor, edges, baseline=None, color=colour(i), lw=scaled(1.3))
        for i, each in enumerate(predictions.values())
    ]
    for line, name in zip(artists, predictions, strict=True):
        line.set_label(shown(name, "samples"))
    for i, (name, each) in enumerate(others.items()):
        look = _MARKERS[i % len(_MARKERS)], 0.5 + 0.4 * (i + 1) / (len(others) + 1)
        shade = colour(len(predictions) + i)
        artists += _points(ax, edges, each, divisor, shown(name, "samples"), *look, color=shade)
    return artists


def _points(
    ax: "Axes",
    edges: Floats,
    points: Points,
    divisor: Floats | float,
    label: str,
    marker: str,
    along: float,
    **look: Any,
) -> list["Artist"]:
    """The statistical errors are the inner bars, which have caps."""
    x, y = edges[:-1] + along * np.diff(edges), points.values / divisor
    look |= {"fmt": marker, "ms": scaled(3), "lw": scaled(1)}
    artists = ax.errorbar(x, y, points.errors / divisor, label=label, **look).get_children()
    if points.statistical is not None:
        inner = ax.errorbar(x, y, points.statistical / divisor, capsize=scaled(2), **look)
        artists += inner.get_children()
    return artists


def _truth_axis(ax: "Axes", truth: Grid) -> Floats:
    """The bins' edges as drawn. With two variables, the second repeats in each bin of the first."""
    (name, edges), *inner = truth.edges.items()
    if not inner:
        ax.set(xlabel=shown(name, "observables"), xlim=edges[[0, -1]])
        return edges
    ((second, own),) = inner
    starts = np.arange(len(edges)) * (len(own) - 1)
    ax.set_xticks(starts, [f"{each:g}" for each in edges])
    ax.set_xticks(np.arange(truth.bins), minor=True)
    ax.grid(axis="x", which="major", color="0.6", lw=scaled(0.6), ls=":")
    names = (shown(each, "observables") for each in (name, second))
    ax.set(xlabel=Label("{}, each in bins of {}".format(*names)), xlim=(0, truth.bins))
    return np.arange(truth.bins + 1.0)


def _numbered_axis(axis: Any, grid: Grid, kind: str) -> None:
    """Every bin is as wide as the next. Some edges are named, if they are of one variable."""
    (name, edges), *others = grid.edges.items()
    if others or len(edges) != grid.bins + 1:
        axis.set_label_text(f"{kind} bin")
        return
    places = np.arange(0, len(edges), -(-len(edges) // 8))
    axis.set_ticks(places, [f"{each:g}" for each in edges[places]])
    axis.set_ticks([], minor=True)
    axis.set_label_text(Label(f"{kind} {shown(name, 'observables')}"))
