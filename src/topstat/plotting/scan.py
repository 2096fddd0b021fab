"""Likelihood curves."""

from typing import TYPE_CHECKING

from topstat.arrays import Floats
from topstat.plotting.axes import axes_or_current, colour, plain

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


def plot_scan(
    values: Floats, rises: Floats, label: str, *, ax: "Axes | None" = None
) -> list["Artist"]:
    """A profile of −2 ln L, with the 1σ and 2σ levels."""
    ax = axes_or_current(ax)
    levels = [ax.axhline(level, color="black", ls=":", lw=1) for level in (1, 4)]
    curve = ax.plot(values, rises, color=colour(0))
    ax.set(xlabel=plain(label), ylabel="−2 Δ ln L", xlim=values[[0, -1]], ylim=(0, None))
    return [*levels, *curve]
