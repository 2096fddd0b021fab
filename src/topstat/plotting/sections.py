"""The parts of a report, before they are drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL_SIZE = (3.9, 3.0)


@dataclass(frozen=True)
class Plot:
    """A figure in a report, which is drawn when the report is written.

    Parameters
    ----------
    name : str
        A plain file name, which no other plot of the same method has.
    caption : str
    draw : function of a matplotlib Figure
    panels : (int, int)
        The columns and rows of panels, which set its size.

    Examples
    --------
    >>> Plot.single("loss", "The loss by epoch.", lambda ax: ax.plot([3, 2, 1])).panels
    (1, 1)
    """

    name: str
    caption: str
    draw: Callable[["Figure"], Any]
    panels: tuple[int, int] = (1, 1)

    @classmethod
    def single(cls, name: str, caption: str, plot: Callable[..., Any]) -> Self:
        """A figure of one plot function that takes `ax=`."""
        return cls(name, caption, lambda figure: plot(ax=figure.add_subplot()))

    @classmethod
    def grid(
        cls, name: str, caption: str, plots: Sequence[Callable[..., Any]], columns: int
    ) -> Self:
        """A figure with a panel for each plot function, row by row."""
        columns = min(columns, len(plots))
        rows = -(-len(plots) // columns)

        def draw(figure: "Figure") -> None:
            for index, plot in enumerate(plots, start=1):
                plot(ax=figure.add_subplot(rows, columns, index))

        return cls(name, caption, draw, (columns, rows))


@dataclass(frozen=True)
class Section:
    """A part of a report: a heading, a paragraph of plain text, and tables and plots.

    Examples
    --------
    >>> Section("Training", "It took 3 epochs.", [Table("Loss", ["epoch", "loss"], [])]).title
    'Training'
    """

    title: str
    text: str = ""
    items: Sequence[Table | Plot] = ()
