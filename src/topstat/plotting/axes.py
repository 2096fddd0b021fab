"""What every plot shares: its axes, colours and plain-text labels."""

from typing import TYPE_CHECKING

from topstat._support.errors import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#999999")
_LONGEST_LABEL = 100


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
    """A user's text, short, and safe from mathtext and the legend's rule on underscores."""
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 :]}"
    escaped = printable(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
