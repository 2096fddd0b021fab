"""Tables in text files. CleverCSV finds the dialect, and Arrow parses the cells.

A table is its names and rows of as many cells. Anything else is refused, so a wrong dialect
cannot become wrong numbers.
"""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from topstat._support.errors import InputError
from topstat._support.storage.files import is_packed

_DELIMITERS = ",;\t| "
_HEAD_LINES = 1000
_SAMPLE_LINES = 30
_TITLE_LINES = 5
_BLOCK_LETTERS = 1 << 22
_MISSING = frozenset(pyarrow.csv.ConvertOptions().null_values) - {""}
_NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_DECIMAL_COMMA = r"^[+-]?(\d+(,\d*)?|,\d+)([eE][+-]?\d+)?$|^[+-]?(inf|Inf)$"
_MAYBE_THOUSANDS = r"^[+-]?([1-9]\d{0,2},\d{3}|\d+)$"
# Not a spreadsheet's #N/A or #DIV/0!, nor a # within quotes or within a word.
_COMMENT = re.compile(r'^\s*#(?!N/A|[A-Z/0]+[!?]).*| +# [^"]*$')
_UNIT = re.compile(r"\W*((?P<prefix>[kMGT])eV(/c\S*)?|rad|deg|[pf]b|[mc]m|ns)?\W*")
_TOTAL = re.compile(r"\W*(totals?|sum|mean|average)\b", re.IGNORECASE)


class _Dialect(NamedTuple):
    delimiter: str

    def cells(self, line: str) -> list[str]:
        if self.delimiter == " ":
            line = " ".join(line.split())
        rows = csv.reader([line], delimiter=self.delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(rows)]

    def numbers(self, line: str) -> int:
        return sum(cell in _MISSING or bool(_NUMBER.fullmatch(cell)) for cell in self.cells(line))


def read_text_table(path: Path, names: Sequence[str] | None = None) -> pa.Table:
    """The whole table, because a column's type is known only at its end.

    `names` serve only for a file that holds nothing but rows of numbers.
    """
    with _open(path) as file:
        head = list(islice(file, _HEAD_LINES))
    if any("\0" in line for line in head):
        raise InputError("is not UTF-8 text; save it as UTF-8")
    lines = {place: line for place, line in enumerate(_without_comments(head)) if _has_cells(line)}
    if not lines:
        raise InputError("cannot be read: it holds no table")
    dialect = _dialect_of(list(lines.values())[-_SAMPLE_LINES:])
    columns, start = _header(head, lines, dialect, names)
    table = _parse(path, start, columns, dialect)
    # pandas leaves its index unnamed, and a delimiter at the end of each row adds an empty column.
    for place, name in enumerate(columns):
        if place and not name and table.column(place).null_count < len(table):
            raise InputError(f"its column {place + 1} has values, but no name above them")
    table = _with_decimal_points(table)
    if table.column(0).type == pa.string():
        _check_comments(path, start, len(columns), dialect)
    return table


def _open(path: Path) -> TextIO:
    # A title or a label in another encoding spoils no number.
    opener = gzip.open if is_packed(path) else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace")


def _without_comments(lines: list[str]) -> list[str]:
    return [_COMMENT.sub("", line.rstrip("\n")) + "\n" if "#" in line else line for line in lines]


def _has_cells(line: str) -> bool:
    return bool(line.strip(_DELIMITERS + "\n"))


def _dialect_of(lines: list[str]) -> _Dialect:
    import clevercsv  # Slow to import, and most runs read no text.

    # Blanks that only align the columns say nothing about the delimiter.
    sample = "\n".join(re.sub(r"([,;|\t ]) +", r"\1", line.strip(" \n")) for line in lines)
    found = clevercsv.Detector().detect(sample, delimiters=list(_DELIMITERS))
    if found is None:
        raise InputError("its cells could be separated in several ways; separate them by commas")
    return _Dialect(found.delimiter or ",")


def _header(
    head: list[str], lines: dict[int, str], dialect: _Dialect, names: Sequence[str] | None
) -> tuple[list[str], int]:
    """The names, which stand just above the first row of numbers, and where the rows start."""
    width = mode(len(dialect.cells(line)) for line in reversed(lines.values()))
    first = min(lines)
    # A title may hold numbers, such as a year.
    for place, line in islice(lines.items(), _TITLE_LINES + 1):
        if len(cells := dialect.cells(line)) == width and dialect.numbers(line) == width:
            break
        if len(cells) == width and all(cells[1:]) and not dialect.numbers(line):
            first, lines = place, {p: below for p, below in lines.items() if p >= place}
            break
    for (place, line), (_, below) in pairwise(lines.items()):
        numbers = dialect.numbers(below)
        if dialect.numbers(line) < numbers and len(dialect.cells(below)) == width:
            above = {p: dialect.cells(lines[p]) for p in lines if p <= place}
            if any(dialect.numbers(lines[p]) >= numbers for p in above):
                break
            # A title leaves cells empty, and units repeat.
            place = max(above, key=lambda p: (len(above[p]) == width, len({*above[p]} - {""}), p))
            if 2 * dialect.numbers(lines[place]) > width:
                break
            return above[place], place + 1 + _are_units(above.get(place + 1, []))
    if not dialect.numbers(lines[first]):
        return dialect.cells(lines[first]), first + 1
    # np.savetxt writes its header as a comment, with the commas or blanks that the user typed.
    has_blanks = any(" " in cell for cell in dialect.cells(lines[first]))
    dialects = [_Dialect(","), dialect, *[_Dialect(" ")] * (not has_blanks)]
    for comment in reversed(head[:first]):
        for cells in (each.cells(comment.lstrip("# ")) for each in dialects):
            if len(cells) == width and any(re.search("[A-Za-z]", cell) for cell in cells):
                return cells, first
    if dialect.numbers(lines[first]) < len(dialect.cells(lines[first])):
        return dialect.cells(lines[first]), first + 1
    if names is None or len(names) != width or "".join(head[:first]).strip():
        raise InputError(
            f"its {width} column(s) have no names; put a line of as many names above the numbers, "
            "as np.savetxt(..., header=...) does"
        )
    return list(names), first


def _are_units(cells: list[str]) -> bool:
    """Whether a row holds only units. Once it is dropped, MeV would pass for GeV."""
    units = [unit for unit in map(_UNIT.fullmatch, cells) if unit]
    if not cells or len(units) < len(cells):
        return False
    for unit in (unit for unit in units if unit["prefix"] not in (None, "G")):
        raise InputError(f"a column is in {unit[0]}; convert it to GeV, or remove the row of units")
    return True


def _rows(path: Path, start: int, dialect: _Dialect) -> Iterator[list[str]]:
    """The lines from `start` on, in blocks. Those that hold no row are left empty."""
    with _open(path) as file:
        for _ in range(start):
            file.readline()
        while lines := _without_comments(file.readlines(_BLOCK_LETTERS)):
            if dialect.delimiter == " ":
                lines = [" ".join(line.split()) + "\n" for line in lines]
            yield [line if _has_cells(line) else "\n" for line in lines]


def _parse(path: Path, start: int, names: list[str], dialect: _Dialect) -> pa.Table:
    text, last = io.BytesIO(), ""
    for lines in _rows(path, start, dialect):
        text.write("".join(lines).encode())
        last = next((line for line in reversed(lines) if line != "\n"), last)
    if not last:
        raise InputError("has no rows below its column names")
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.getbuffer()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter),
            pyarrow.csv.ConvertOptions(strings_can_be_null=True),
        )
    except pa.ArrowInvalid:
        _check_widths(path, start, len(names), dialect)
        raise
    if _TOTAL.match(last):
        raise InputError(f"its last row, {last.strip()!r:.60}, is no event; remove it")
    # Spreadsheets save an empty row as a row of empty cells, perhaps in quotes.
    if table.num_columns > 1 and all(column.null_count for column in table.columns):
        table = table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
    return pa.table(list(map(_trimmed, table.columns)), names=names)


def _check_widths(path: Path, start: int, width: int, dialect: _Dialect) -> None:
    lines = (line for block in _rows(path, start, dialect) for line in block)
    for number, line in enumerate(lines, start=start + 1):
        if line.strip() and (cells := len(dialect.cells(line))) != width:
            commas = dialect.delimiter == "," and cells > width
            raise InputError(
                f"line {number}, {line.strip()!r:.60}, has {cells} cell(s) separated by "
                f"{dialect.delimiter!r}, but there are {width} name(s); "
                + ("if some commas are decimal, write them as points" if commas else "mend it")
            )


def _check_comments(path: Path, start: int, width: int, dialect: _Dialect) -> None:
    """Rows that start with text may start with #, as ROOT's "#gamma+jets" does."""
    with _open(path) as file:
        for number, line in enumerate(islice(file, start, None), start=start + 1):
            marked = line.startswith("#") and line[1:2].strip() and _COMMENT.match(line)
            if marked and len(dialect.cells(line)) == width and dialect.numbers(line):
                raise InputError(
                    f"line {number}, {line.strip()!r:.60}, could be a row or a comment; put its "
                    "first cell in quotes, or a blank after the #"
                )


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    column = pc.utf8_trim_whitespace(column)
    is_missing = pc.is_in(column, pa.array(["", *_MISSING]))
    column = pc.if_else(is_missing, None, column)
    if pc.any(is_missing).as_py():
        # A blank before an empty cell made text of the numbers.
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64())
    return column


def _with_decimal_points(table: pa.Table) -> pa.Table:
    """A file has one decimal mark. Commas are refused if they could as well mark thousands."""
    commas = {
        place: column
        for place, column in enumerate(table.columns)
        if column.type == pa.string() and _all_match(column, _DECIMAL_COMMA)
    }
    if not commas:
        return table
    has_points = any(
        pa.types.is_floating(column.type) and pc.any(pc.is_finite(column)).as_py()
        for column in table.columns
    )
    if has_points or all(_all_match(column, _MAYBE_THOUSANDS) for column in commas.values()):
        place, column = next(iter(commas.items()))
        row = max(pc.index(pc.match_substring(column, ","), True).as_py(), 0)
        beside = " beside other columns' decimal points" if has_points else ""
        raise InputError(
            f"column {table.column_names[place]!r} holds {column[row].as_py()!r} in row {row}, "
            f"whose comma{beside} could mark decimals or thousands; write decimal points alone"
        )
    for place, column in commas.items():
        numbers = pc.replace_substring(column, ",", ".").cast(pa.float64())
        table = table.set_column(place, table.column_names[place], numbers)
    return table


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())
