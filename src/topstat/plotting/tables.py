"""Tables of text, for terminals, notebooks and the report alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from topstat._support.errors import printable

MISSING = "–"
_WIDEST = 200


@dataclass(frozen=True)
class Table:
    """A title, column headings, rows and a note, all plain text.

    Examples
    --------
    >>> Table("Loss", ["epoch", "loss"], [["1", "0.69"], ["2", "0.52"]]).rows[-1]
    ['2', '0.52']
    """

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __str__(self) -> str:
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for index, heading in enumerate(self.headings):
            table.add_column(Text(printable(heading)), justify="right" if index else "left")
        for row in self.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        out = StringIO()
        Console(file=out, width=_WIDEST, color_system=None, force_jupyter=False).print(table)
        lines = [printable(self.title), *out.getvalue().splitlines(), printable(self.note)]
        return "\n".join(line.rstrip() for line in lines if line)

    def _repr_html_(self) -> str:
        head = "".join(f"<th>{escape(heading)}</th>" for heading in self.headings)
        body = "".join(
            "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>"
            for row in self.rows
        )
        note = f'<p class="note">{escape(self.note)}</p>' if self.note else ""
        return (
            f"<table><caption>{escape(self.title)}</caption>"
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}"
        )


class ShownAsTables:
    """A result that prints as its tables, in a terminal or a notebook."""

    def tables(self) -> list[Table]:
        """The result, as tables."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(str(table) for table in self.tables())

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables())


def decimals(error: float) -> int:
    """The decimal places that show two digits of an error."""
    return max(0, 1 - math.floor(math.log10(error))) if 0 < error < math.inf else 3


def with_error(value: float, error: float, *, signed: bool = False) -> str:
    """A value rounded to two digits of its error."""
    if math.isnan(value):
        return MISSING
    sign, places = "+" if signed else "", decimals(error)
    text = f"{value:{sign}z.{places}f}"
    return f"{text} ± {error:.{places}f}" if math.isfinite(error) else text


def with_interval(value: float, lower: float, upper: float) -> str:
    """A value with the distances to its interval's ends."""
    if math.isnan(lower + upper):
        return with_error(value, math.nan)
    places = decimals((upper - lower) / 2)
    return f"{value:z.{places}f} +{upper - value:.{places}f} −{value - lower:.{places}f}"
