"""A Parquet dataset that grows file by file, each a range of the rows of one series."""

import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from topstat._support.errors import InputError
from topstat._support.storage.files import atomic_file

if TYPE_CHECKING:
    import pyarrow as pa

_NAME = re.compile(r"(\d{5})-(\d{10})-(\d{10})-([0-9a-f]{8})\.parquet")


@dataclass(frozen=True)
class Piece:
    """Rows `first` up to `stop` of a series. Pieces that one process wrote share a `writer`.

    The file is in one of `folders`, and may move between them.
    """

    series: int
    first: int
    stop: int
    writer: str
    folders: tuple[Path, ...]

    @classmethod
    def named(cls, name: str, folders: tuple[Path, ...] = ()) -> Self | None:
        """The piece that a file's name describes, if it is a piece's."""
        found = _NAME.fullmatch(name)
        return (
            cls(int(found[1]), int(found[2]), int(found[3]), found[4], folders) if found else None
        )

    def __len__(self) -> int:
        return self.stop - self.first

    @property
    def name(self) -> str:
        """Its file's name. Sorted by name, a dataset's rows are in order."""
        return f"{self.series:05d}-{self.first:010d}-{self.stop:010d}-{self.writer}.parquet"

    @property
    def path(self) -> Path:
        """Where it is now."""
        paths = [folder / self.name for folder in self.folders]
        return next(filter(Path.is_file, paths), paths[-1])

    @property
    def is_whole(self) -> bool:
        """Whether its file ends as it should. A machine that lost power may have cut it short."""
        try:
            return self._metadata.num_rows == len(self)
        except InputError:
            return False

    @property
    def column_names(self) -> list[str]:
        """Those of its columns."""
        return list(self._metadata.schema.to_arrow_schema().names)

    def read(self, columns: Sequence[str] | None = None) -> "pa.Table":
        """Its rows, with all columns or some."""
        import pyarrow as pa
        from pyarrow import parquet

        try:
            with parquet.ParquetFile(self.path, metadata=self._metadata) as file:
                table = file.read(columns, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from error
        if missing := set(columns or ()) - set(table.column_names):
            raise InputError(f"{self.path}: has no column {min(missing)!r}; run again")
        if len(table) != len(self):
            raise InputError(f"{self.path}: has {len(table)} rows, not {len(self)}; run again")
        return table

    def write(self, table: "pa.Table") -> None:
        """Write its file, whole or not at all, into the first folder."""
        import pyarrow as pa
        from pyarrow import parquet

        # Fitted values neither repeat nor compress, and trying would triple the time.
        few = [f.name for f in table.schema if not pa.types.is_floating(f.type)] + ["truth"]
        with atomic_file(self.folders[0] / self.name) as draft:
            parquet.write_table(
                table,
                draft,
                use_dictionary=[name for name in few if name not in ("toy", "data")],
                compression="none",
                write_statistics=False,
            )

    @cached_property
    def _metadata(self) -> "pa.parquet.FileMetaData":
        import pyarrow as pa
        from pyarrow import parquet

        try:
            return parquet.read_metadata(self.path)
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"{self.path}: is missing or damaged, so run again: {error}")


def new_writer() -> str:
    """A mark for the pieces that are written together."""
    return secrets.token_hex(4)


def pieces_in(folder: Path) -> list[Piece]:
    """The pieces in a folder, in order."""
    found = (Piece.named(path.name, (folder,)) for path in sorted(folder.glob("*.parquet")))
    return [piece for piece in found if piece]


def without_overlaps(pieces: Iterable[Piece], rows: int) -> list[Piece]:
    """Of one series' pieces, some that hold as many as they can of the first `rows`, each once."""
    chosen: list[Piece] = []
    for piece in sorted(pieces, key=lambda piece: (piece.first, -piece.stop)):
        if piece.first >= (chosen[-1].stop if chosen else 0) and piece.stop <= rows:
            chosen.append(piece)
    return chosen


def gaps(pieces: Sequence[Piece], rows: int) -> list[range]:
    """Which of the first `rows` none of these ordered pieces holds."""
    starts, stops = [0, *(p.stop for p in pieces)], [*(p.first for p in pieces), rows]
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


@dataclass(frozen=True)
class Dataset:
    """Where a run writes pieces, first into `draft` and in the end to `final`.

    `earlier` are the pieces that the same run left before. `used` collects the files that
    belong to the finished dataset. With `overwrite`, earlier pieces may be given up.
    """

    draft: Path
    final: Path
    earlier: Sequence[Piece]
    used: set[Path]
    overwrite: bool = False
    writer: str = field(default_factory=new_writer)

    def stored(self, series: int, rows: int) -> list[Piece]:
        """The earlier pieces that a series of so many rows can use."""
        return without_overlaps(
            (p for p in self.earlier if p.series == series and p.is_whole), rows
        )

    def keep(self, pieces: Iterable[Piece]) -> None:
        """Make these part of the finished dataset."""
        self.used.update(self.final / piece.name for piece in pieces)

    def add(self, series: int, first: int, table: "pa.Table") -> Piece:
        """Write a series' rows from `first` on."""
        piece = Piece(series, first, first + len(table), self.writer, (self.draft, self.final))
        piece.write(table)
        self.keep([piece])
        return piece
