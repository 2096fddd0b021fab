"""What every plot shares: its axes, colours and plain-text labels."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#999999")


def axes_or_current(ax: "Axes | None") -> "Axes":
    """The given axes, or pyplot's current ones."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def colour(index: int) -> str:
    """The palette's colours, in a cycle."""
    return COLOURS[index % len(COLOURS)]


def plain(text: str) -> str:
    """A user's text, safe from mathtext and from the legend's rule on leading underscores."""
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
