"""ROOT, Parquet and CSV files behind one interface."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from topstat.errors import InputError, located, unknown_name
from topstat.events.jagged import Jagged
from topstat.storage.files import AnyPath

_ROOT_SOURCE = re.compile(r"(?P<file>.*\.root(\.\d+)?)(:(?P<tree>.*))?", re.IGNORECASE)
_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


@dataclass(frozen=True)
class EventFile:
    """An open table: its branches' names, its length, and a way to load one branch."""

    branches: Sequence[str]
    length: int
    _load: Callable[[str], Any]

    def load(self, name: str) -> Any:
        """One branch, as a column of an event table. Empty cells become NaN."""
        if name not in self.branches:
            raise unknown_name("branch", name, self.branches)
        with refusing_damage(f"branch {name!r}"):
            array = self._load(name)
            if isinstance(array, ak.Array) and isinstance(array.type.content, ak.types.RegularType):
                return ak.to_numpy(array)
            return array


def file_of(source: AnyPath) -> Path:
    """The file in "file.root:tree"."""
    return file_and_tree(source)[0]


def file_and_tree(source: AnyPath) -> tuple[Path, str]:
    """Both parts of "file.root:tree". The second is empty if there is none."""
    found = _ROOT_SOURCE.fullmatch(os.fspath(source))
    return (Path(found["file"]), found["tree"] or "") if found else (Path(source), "")


def is_root(source: AnyPath) -> bool:
    """Whether a source is a ROOT file, by its ending."""
    return bool(_ROOT_SOURCE.fullmatch(os.fspath(source)))


@contextmanager
def open_events(source: AnyPath) -> Iterator[EventFile]:
    """Open a file by its ending. Errors raised while it is open name it."""
    path = file_of(source)
    with located(source), ExitStack() as stack:
        _check_is_file(path)
        with refusing_damage("it"):
            if root := _ROOT_SOURCE.fullmatch(os.fspath(source)):
                file = _open_root(path, root["tree"], stack)
            elif path.suffix.lower() in (".parquet", ".pq"):
                file = _open_parquet(path, stack)
            elif path.suffix.lower() == ".csv":
                file = _open_csv(path)
            else:
                raise InputError("events are read from .root, .parquet and .csv files")
        yield file


@contextmanager
def open_root(path: AnyPath) -> Iterator[Any]:
    """A local ROOT file's top directory."""
    import uproot  # Slow to import, and most runs read no ROOT file.

    _check_is_file(Path(path))
    with ExitStack() as stack:
        with refusing_damage("it"):
            stream = stack.enter_context(Path(path).open("rb"))
            directory = stack.enter_context(uproot.open(stream, array_cache=None))
        yield directory


def trees_in(directory: Any) -> list[str]:
    """The paths of a ROOT directory's TTrees and RNTuples."""
    return [key for key, kind in directory.classnames(cycle=False).items() if kind in _TREE_CLASSES]


def _check_is_file(path: Path) -> None:
    if not path.is_file():
        raise InputError("is a folder; name a file" if path.is_dir() else "does not exist")


def _open_root(path: Path, name: str | None, stack: ExitStack) -> EventFile:
    directory = stack.enter_context(open_root(path))
    trees = trees_in(directory)
    if not trees:
        raise InputError("holds no TTree or RNTuple")
    if not name and len(trees) > 1:
        raise InputError(f"holds the trees {', '.join(trees)}; name one, as in {path}:{trees[0]}")
    if name and name.strip("/").partition(";")[0] not in trees:
        raise unknown_name("tree", name, trees)
    tree = directory[name or trees[0]]
    branches = tree.keys(recursive=False)
    return EventFile(branches, tree.num_entries, lambda branch: tree[branch].array())


def _open_parquet(path: Path, stack: ExitStack) -> EventFile:
    file = stack.enter_context(pyarrow.parquet.ParquetFile(path))
    return _from_arrow(file.schema_arrow, file.metadata.num_rows, lambda name: file.read([name]))


def _open_csv(path: Path) -> EventFile:
    form = "a CSV file needs names on its first line, commas between cells, and decimal points"
    try:
        table = pyarrow.csv.read_csv(path)
    except pa.ArrowInvalid as error:
        raise InputError(f"cannot be read: {form} ({_brief(error)})") from error
    if any(re.search("[;\t]", name) for name in table.column_names):
        raise InputError(form)
    if not len(table):
        raise InputError("has no rows below its column names")
    table = table.rename_columns([name.strip() for name in table.column_names])
    return _from_arrow(table.schema, len(table), lambda _: table)


def _from_arrow(schema: pa.Schema, length: int, table_with: Callable[[str], pa.Table]) -> EventFile:
    names = [name for name in schema.names if name]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}; rename one")
    return EventFile(names, length, lambda name: _from_arrow_column(table_with(name)[name]))


def _from_arrow_column(column: pa.ChunkedArray) -> Any:
    """Without awkward's optional types, which are slow: a missing list is an empty one."""
    array = column.combine_chunks()
    if pa.types.is_fixed_size_list(array.type):
        values = array.flatten().to_numpy(zero_copy_only=False)
        return values.reshape(len(array), array.type.list_size)
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        values = array.flatten().to_numpy(zero_copy_only=False)
        if values.dtype == object:
            return ak.from_arrow(array)
        return Jagged(values, array.value_lengths().fill_null(0).to_numpy()).to_awkward()
    return array.to_numpy(zero_copy_only=False)


@contextmanager
def refusing_damage(subject: str) -> Iterator[None]:
    """Turn a reader's failure into an InputError about `subject`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    # The readers and their decompressors answer damage with errors of every kind.
    except Exception as error:
        raise InputError(
            f"{subject} cannot be read; is the file cut short, or of another format? "
            f"({_brief(error)})"
        ) from error


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
