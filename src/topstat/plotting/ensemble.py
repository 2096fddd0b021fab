"""Plots of an ensemble's toys."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat.plotting.axes import axes_or_current, colour, scaled
from topstat.plotting.finishing import finish
from topstat.plotting.style import shown

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

Measured = tuple[float, float]

_PULL_RANGE = 5.0
_NAMED_NUISANCES = 4
_MOST_SHIFTS = 30
_MOST_NAMES = 64


class Band(NamedTuple):
    """A curve and its error."""

    x: Floats
    y: Floats
    error: Floats


def plot_pulls(pulls: Floats, *, ax: "Axes | None" = None) -> list["Artist"]:
    """Pulls beside a unit Gaussian. The end bins hold those beyond them."""
    ax = axes_or_current(ax)
    edges = np.linspace(-_PULL_RANGE, _PULL_RANGE, 51)
    counts = np.histogram(np.clip(pulls, edges[0], edges[-1]), edges)[0]
    x = np.linspace(edges[0], edges[-1], 200)
    gaussian = len(pulls) * (edges[1] - edges[0]) * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    bars = ax.stairs(counts, edges, fill=True, color=colour(0), alpha=0.7, label="toys")
    curve = ax.plot(x, gaussian, color="black", lw=scaled(1.2), label="unit Gaussian")
    ax.set(xlabel="pull: (fitted − true)/error", ylabel="toys", xlim=edges[[0, -1]])
    finish(ax, simulation=True)
    return [bars, *curve]


def plot_spread(
    values: Floats, label: str, marks: Mapping[str, float], *, ax: "Axes | None" = None
) -> list["Artist"]:
    """A histogram over toys, with labelled vertical lines. The end bins hold the outliers."""
    ax = axes_or_current(ax)
    values = values[np.isfinite(values)]
    if len(values):
        values = np.clip(values, *np.quantile(values, [0.002, 0.998]))
    counts, edges = np.histogram(values, 40)
    artists: list[Artist] = [ax.stairs(counts, edges, fill=True, color=colour(0), alpha=0.7)]
    ax.set(xlabel=shown(label), ylabel="toys")
    ax.locator_params(axis="x", nbins=6)
    # The lines end above the peak, so that the legend has a place.
    top = 1.05 * max(counts.max(), 1)
    for index, (name, value) in enumerate(marks.items()):
        shade = colour(2 + index) if index else "black"
        artists += ax.plot([value] * 2, [0, top], "--", c=shade, lw=scaled(1.2), label=shown(name))
    finish(ax, simulation=True)
    return artists


def plot_trend(
    x: Floats,
    series: Mapping[str, Sequence[Measured]],
    labels: tuple[str, str],
    ideals: Sequence[float],
    *,
    band: Band | None = None,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """Series of values with errors, with a dotted line at each ideal value."""
    ax = axes_or_current(ax)
    artists: list[Artist] = [
        ax.axhline(ideal, color="black", ls=":", lw=scaled(1)) for ideal in ideals
    ]
    if band is not None:
        low, high = band.y - band.error, band.y + band.error
        artists.append(ax.fill_between(band.x, low, high, color=colour(1), alpha=0.3, lw=0))
        artists += ax.plot(band.x, band.y, color=colour(1), label="fitted line")
    for index, (name, measured) in enumerate(series.items()):
        y, errors = np.array(measured).T
        points = ax.errorbar(
            x, y, errors, fmt="o", ms=scaled(4), color=colour(index), label=shown(name)
        )
        artists += points.get_children()
    ax.set(xlabel=shown(labels[0]), ylabel=shown(labels[1]), xmargin=0.05)
    finish(ax, simulation=True)
    return artists


def plot_by_parameter(
    names: Sequence[str],
    measured: Floats,
    reference: int,
    label: str,
    ideal: float,
    *,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """`measured` is [parameter, point, value or error]. The `reference` point has error bars."""
    ax, x = axes_or_current(ax), np.arange(len(names))
    artists: list[Artist] = [ax.axhline(ideal, color="black", ls=":", lw=scaled(1))]
    others = np.delete(measured[..., 0], reference, axis=1)
    places = np.repeat(x, others.shape[1])
    artists += ax.plot(places, others.ravel(), "_", color="0.55", ms=scaled(5))
    y, errors = measured[:, reference].T
    artists += ax.errorbar(x, y, errors, fmt="o", ms=scaled(3), color=colour(0)).get_children()
    named = slice(None, None, -(-len(names) // _MOST_NAMES))
    labels = [shown(name, "parameters") for name in names[named]]
    ax.set_xticks(x[named], labels, rotation=90, size=scaled(8))
    ax.set_xticks([], minor=True)
    ax.set(ylabel=shown(label), xlim=(-0.7, len(names) - 0.3))
    finish(ax, simulation=True, full=True)
    return artists


def plot_shifts(
    shifts: Mapping[str, Measured], label: str, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """Signed shifts as bars with errors, the largest on top."""
    ax = axes_or_current(ax)
    names = sorted(shifts, key=lambda name: abs(shifts[name][0]))[-_MOST_SHIFTS:]
    values, errors = np.array([shifts[name] for name in names]).reshape(-1, 2).T
    bars = ax.barh(
        range(len(names)), values, xerr=errors, color=colour(0), alpha=0.7, capsize=scaled(3)
    )
    ax.set_yticks(range(len(names)), [shown(name, "parameters") for name in names], size=scaled(9))
    ax.tick_params(axis="y", which="both", length=0)
    ax.use_sticky_edges = False
    ax.set(xlabel=shown(label), xmargin=0.05, ylim=(-0.6, max(len(names), 1) - 0.4))
    zero = ax.axvline(0, color="black", lw=scaled(1))
    finish(ax, simulation=True, full=True)
    return [*bars, zero]


def plot_nuisance_pulls(
    pulls: Mapping[str, tuple[float, float]], *, ax: "Axes | None" = None
) -> list["Artist"]:
    """Each parameter's pull (mean, width) as a point, naming those farthest from (0, 1)."""
    ax = axes_or_current(ax)
    names = list(pulls)
    means, widths = np.array(list(pulls.values())).reshape(-1, 2).T
    artists: list[Artist] = [
        ax.axvline(0, color="black", ls=":", lw=scaled(1)),
        ax.axhline(1, color="black", ls=":", lw=scaled(1)),
        ax.scatter(means, widths, s=scaled(3.7) ** 2, color=colour(7)),
    ]
    for rank, index in enumerate(np.argsort(-np.hypot(means, widths - 1))[:_NAMED_NUISANCES]):
        name, marker = shown(names[index], "parameters"), "osD^"[rank]
        artists += ax.plot(
            means[index], widths[index], marker, c=colour(rank), ms=scaled(5), label=name
        )
    ax.margins(0.15)
    ax.locator_params(axis="x", nbins=6)
    ax.set(xlabel="pull mean", ylabel="pull width")
    finish(ax, simulation=True)
    if legend := ax.get_legend():
        # Without a frame, its markers would pass for points.
        legend.set_frame_on(True)
    return artists


def plot_luminosity(
    factors: Sequence[float],
    errors: Mapping[str, Sequence[Measured]],
    label: str,
    *,
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """Each method's expected error against the factor on the luminosity, on logarithmic axes."""
    ax = axes_or_current(ax)
    artists: list[Artist] = []
    for index, (name, measured) in enumerate(errors.items()):
        (y, bars), form = np.transpose(measured), "os^"[index % 3] + "-"
        curve = ax.errorbar(
            factors, y, bars, fmt=form, ms=scaled(3), c=colour(index), label=shown(name)
        )
        artists += curve.get_children()
    ax.set(xscale="log", yscale="log", ylabel=shown(label), xmargin=0.05)
    ax.set_xlabel("luminosity, relative to the analysis's")
    ax.set_xticks(factors, [f"{factor:g}" for factor in factors])
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("{x:g}")
    finish(ax, simulation=True)
    return artists
