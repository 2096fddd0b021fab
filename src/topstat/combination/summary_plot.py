"""Results in rows above their combination, as the experiments draw them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from topstat.plotting.axes import colour, new_figure, scaled
from topstat.plotting.finishing import finish
from topstat.plotting.rounding import Rounding
from topstat.plotting.style import shown
from topstat.plotting.tables import with_error, with_interval

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

DISAGREE = 0.01

# In inches.
_BARS, _A_LETTER, _A_ROW = 3.0, 0.068, 0.3


@dataclass(frozen=True)
class Quoted:
    """A value with its total `error`, and its statistical part or its `interval` if known."""

    value: float
    error: float
    stat: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return self.interval or (self.value - self.error, self.value + self.error)

    def text(self, rounding: Rounding) -> str:
        if self.interval:
            return with_interval(self.value, *self.interval, rounding)
        return with_error(self.value, self.error, rounding=rounding)

    def parts(self, rounding: Rounding) -> str:
        """Such as "(0.3 ± 0.4)", for the statistical error and the rest."""
        if self.stat is None:
            return ""
        rest = math.sqrt(max(self.error**2 - self.stat**2, 0))
        return f" ({rounding.error(self.stat)} ± {rounding.error(rest)})"


def disagreement(p_value: float) -> str:
    """The warning for results with this p-value; nothing unless it is low."""
    return (
        f"The results disagree (p = {p_value:.1g}), so the error of their combination is too small."
    ) * (p_value < DISAGREE)


def two_digits(result: Quoted) -> Rounding:
    """A combination is compared with its inputs, so it keeps two digits of its error."""
    return Rounding.of(result.value, 2 * 10 ** math.floor(math.log10(result.error)))


def plot_summary(
    results: Mapping[str, Quoted],
    combined: Quoted,
    name: str,
    parameter: str,
    *,
    title: str = "",
    ax: "Axes | None" = None,
) -> list["Artist"]:
    """Names stand left of the bars and numbers right of them. The combination is also a band."""
    rows, rounding = [*results.values(), combined], two_digits(combined)
    names = [*(shown(each, "subsamples") for each in results), name]
    numbers = [each.text(rounding) + each.parts(rounding) for each in rows]
    has_parts = combined.stat is not None
    header = "value ± total (stat ± syst)" * has_parts
    left, right = (_A_LETTER * max(map(len, each)) + 0.25 for each in (names, [*numbers, header]))
    ax = ax or new_figure(left + _BARS + right, 1.7 + _A_ROW * len(rows)).add_subplot()
    ends = np.array([each.ends for each in rows])
    low, high = ends.min(), ends.max()
    per_inch = (high - low) / _BARS
    # The combination stands a little apart.
    places = np.append(np.arange(len(results)), len(results) + 0.4)
    top = -1.5 if has_parts else -0.6
    ax.set(xlim=(low - left * per_inch, high + right * per_inch), yticks=[])
    ax.set(xlabel=shown(parameter, "parameters"), ylim=(places[-1] + 0.8, top - 0.2))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=6)
    bands = [combined.ends]
    if combined.stat is not None:
        bands.append((combined.value - combined.stat, combined.value + combined.stat))
    artists: list[Artist] = [
        ax.fill_betweenx([top, places[-1] + 0.8], *band, color=colour(5), alpha=0.3, lw=0)
        for band in bands
    ]
    artists.append(
        ax.vlines(combined.value, top, places[-1] + 0.8, colour(0), "--", lw=scaled(0.8))
    )
    for place, own, label, text in zip(places, rows, names, numbers, strict=True):
        is_last = place == places[-1]
        ink = colour(3) if is_last else "black"
        artists += _bars(ax, own, place, ink)
        artists += _words(ax, place, label, text, color=ink, weight="bold" if is_last else "normal")
    artists += _words(ax, -1, "", header, color="dimgray")
    # The upper rule also keeps the experiment's heading above the words.
    rules = [top, places[-1] - 0.7]
    artists += [ax.plot(ax.get_xlim(), [y, y], ":", c="gray", lw=scaled(0.6))[0] for y in rules]
    finish(ax, title=title)
    return artists


def _bars(ax: "Axes", own: Quoted, place: float, ink: str) -> list["Artist"]:
    total = np.abs(np.subtract(own.ends, own.value))[:, None]
    bars = [ax.errorbar(own.value, place, xerr=total, fmt="o", ms=scaled(4), lw=scaled(1), c=ink)]
    if own.stat:
        inner = {"fmt": "none", "capsize": scaled(2.5), "lw": scaled(1), "c": ink}
        bars.append(ax.errorbar(own.value, place, xerr=own.stat, **inner))  # type: ignore[arg-type]
    return [artist for each in bars for artist in each.get_children()]


def _words(ax: "Axes", place: float, name: str, numbers: str, **look: str) -> list["Artist"]:
    look |= {"va": "center"}
    shared = {"transform": ax.get_yaxis_transform(), "size": scaled(8), **look}
    return [
        ax.text(x, place, text, ha=side, **shared)  # type: ignore[arg-type]
        for x, text, side in ((0.02, name, "left"), (0.98, numbers, "right"))
        if text
    ]
