"""A report's contents as stored in report.json, so that the page can be rebuilt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints

from topstat._support.errors import located
from topstat._support.storage.files import FORMAT, atomic_file, check_format, read_json, write_json
from topstat._support.storage.settings import Settings
from topstat.plotting.sections import PANEL_SIZE, Plot, Section
from topstat.plotting.tables import Table

CONTENTS = "report.json"
PLOTS = "plots"
_DOTS_PER_INCH = 130


class Picture(Settings):
    """A plot's file, in the plots folder, and how many panels wide it is."""

    file: Annotated[str, StringConstraints(pattern=r"^[\w-]+\.png$")]
    caption: str
    columns: int


class DrawnSection(Settings):
    """A section whose plots are files."""

    title: str
    text: str
    items: list[Table | Picture]


class Headline(Settings):
    """A figure at the top of the page. A verdict as its `value` colours it."""

    label: str
    value: str
    detail: str = ""


class Contents(Settings):
    """Everything on the page."""

    format: int = FORMAT
    title: str
    subtitle: str
    headlines: list[Headline]
    sections: list[DrawnSection]

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The contents that `save` wrote."""
        content = read_json(folder / CONTENTS)
        with located(folder / CONTENTS):
            check_format(content)
            return cls.from_dict(content)

    def save(self, folder: Path) -> None:
        """Write report.json."""
        write_json(folder / CONTENTS, self.model_dump(mode="json"))


def draw_sections(sections: Sequence[Section], folder: Path) -> list[DrawnSection]:
    """Save every plot as a file in the folder's plots/."""
    return [
        DrawnSection(
            title=section.title,
            text=section.text,
            items=[_draw(i, folder) if isinstance(i, Plot) else i for i in section.items],
        )
        for section in sections
    ]


def _draw(plot: Plot, folder: Path) -> Picture:
    from matplotlib.figure import Figure

    columns, rows = plot.panels
    size = (PANEL_SIZE[0] * columns, PANEL_SIZE[1] * rows)
    figure = Figure(size if columns * rows > 1 else (4.8, 3.5))
    plot.draw(figure)
    # Laid out once: with an engine still set, saving would draw the figure twice.
    figure.tight_layout()
    figure.set_layout_engine(None)
    picture = Picture(file=f"{plot.name}.png", caption=plot.caption, columns=columns)
    with atomic_file(folder / PLOTS / picture.file) as draft:
        figure.savefig(draft, dpi=_DOTS_PER_INCH)
    return picture
