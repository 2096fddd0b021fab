"""Every kind of event file behind one interface."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import PARQUET, AnyPath, check_format, files_of
from topstat.events.array_files import hdf5_arrays, numpy_arrays
from topstat.events.columns import from_arrow_column, user_column
from topstat.events.text_tables import read_text_table

_ROOT_SOURCE = re.compile(r"(?P<file>.*\.root(\.\d+)?)(:(?P<tree>.*))?", re.IGNORECASE)
_HDF5_SOURCE = re.compile(r"(?P<file>.*\.(h5|hdf5?))(:(?P<tree>.*))?", re.IGNORECASE)
_TEXT = (".csv", ".tsv", ".txt", ".dat")
_FEATHER = (".feather", ".arrow")
_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
# The key of the JSON that topstat keeps in the metadata of the Parquet files that it writes.
RECORD_KEY = b"topstat.record"
_BUFFER_BYTES = 1 << 20
# No setting names these columns, so nothing would tell a user that `Weight` had been passed over.
_IN_ANY_CASE = ("weight", "event_id")


# The named branches' values in each stretch of `size` rows, from row `start` to row `stop`.
_Reader = Callable[[list[str], int, int, int], Iterator[Mapping[str, Any]]]


@dataclass(frozen=True)
class EventFile:
    """An open table: its branches' names, its length, and a way to read them.

    `aliases` are those of the branches that only stand for another, as `weight` for `Weight`.
    """

    branches: Sequence[str]
    length: int
    _read: _Reader
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def listed(self) -> list[str]:
        """The branches, without the aliases that are read only when they are asked for."""
        return [n for n in self.branches if n not in self.aliases or n in _IN_ANY_CASE]

    def with_aliases(self, *, headings: bool = False) -> "EventFile":
        """This table, with its weights and identifiers under the names that topstat reads.

        `headings` that people capitalise, as Mass or MASS, answer to lower case too; mT does not.
        """
        spelt = list(self.branches) if headings else []
        counts = Counter(map(str.lower, spelt))
        capitalised = (
            n for n in spelt if n != n.lower() and n in (n.upper(), n.title(), n.capitalize())
        )
        aliases = {name.lower(): name for name in capitalised if counts[name.lower()] == 1}
        for name in (name for name in _IN_ANY_CASE if name not in self.branches):
            spelt = [b for b in self.branches if str(b).casefold().replace(" ", "_") == name]
            found = list(filter(self._is_per_event, spelt))
            if len(found) > 1:
                raise InputError(f"both {found[0]!r} and {found[1]!r} could be {name}; rename one")
            if found:
                aliases[name] = found[0]
        return EventFile([*self.branches, *aliases], self.length, self._read, aliases)

    def _is_per_event(self, branch: str) -> bool:
        """Delphes, for one, has a collection of objects named `Weight`."""
        with suppress(InputError):
            first = next(self.chunks([branch], range(1)))[branch]
            return bool(first.ndim == 1 and not getattr(first, "fields", None))
        return False

    def load(self, name: str) -> Any:
        """One whole branch, as a column of an event table."""
        return next(self.chunks([name], range(0, self.length or 1, self.length or 1)))[name]

    def chunks(self, names: Iterable[str], starts: range) -> Iterator[dict[str, Any]]:
        """Branches as columns, in the chunk from each of `starts`. Empty cells become NaN."""
        wanted, known = list(dict.fromkeys(names)), set(self.branches)
        if missing := [name for name in wanted if name not in known]:
            raise unknown_name("branch", missing[0], self.branches)
        stop = min(starts[-1] + starts.step, self.length)
        stored = {name: self.aliases.get(name, name) for name in wanted}
        chunks = self._read(list(dict.fromkeys(stored.values())), starts.start, stop, starts.step)
        for start in starts:
            with refusing_damage(f"branch {wanted[0]!r}" if len(wanted) == 1 else "it"):
                chunk = next(chunks) if wanted else {}
                columns = {name: _regular_as_numpy(chunk[stored[name]]) for name in wanted}
                if any(len(each) != min(starts.step, stop - start) for each in columns.values()):
                    raise EOFError("rows are missing")
            yield columns


def file_of(source: AnyPath) -> Path:
    """The file in "file.root:tree"."""
    return file_and_tree(source)[0]


def file_and_tree(source: AnyPath) -> tuple[Path, str]:
    """Both parts of "file.root:tree" or "file.h5:table". The second is empty if there is none."""
    found = _ROOT_SOURCE.fullmatch(os.fspath(source)) or _HDF5_SOURCE.fullmatch(os.fspath(source))
    return (Path(found["file"]), found["tree"] or "") if found else (Path(source), "")


def is_root(source: AnyPath) -> bool:
    """Whether a source is a ROOT file, by its ending."""
    return bool(_ROOT_SOURCE.fullmatch(os.fspath(source)))


@contextmanager
def open_events(source: AnyPath, names: Sequence[str] | None = None) -> Iterator[EventFile]:
    """Open a file by its ending. Errors raised while it is open name it.

    `names` serve only for a file whose columns have none.
    """
    with located(source), ExitStack() as stack:
        with refusing_damage("it"):
            file = _open(source, names, stack)
        yield file.with_aliases(headings=_is_text(file_of(source)))


def _open(source: AnyPath, names: Sequence[str] | None, stack: ExitStack) -> EventFile:
    path, part = file_and_tree(source)
    ending = path.suffix.lower()
    if path.is_dir():
        return _open_dataset(files_of(path), "parquet", path)
    _check_is_file(path)
    if is_root(source):
        return _open_root(path, part, stack)
    if _HDF5_SOURCE.fullmatch(os.fspath(source)):
        return from_arrays(hdf5_arrays(path, part, stack))
    if ending in PARQUET:
        return _open_parquet(path, stack)
    if ending in _FEATHER:
        return _open_dataset([path], "feather", path.parent)
    if ending in (".npy", ".npz"):
        return from_arrays(numpy_arrays(path, names, stack))
    if _is_text(path):
        return from_arrow(read_text_table(path, names))
    raise InputError(
        "events are read from .root, .parquet, .feather, .h5, .npy and .npz files, from folders "
        f"of Parquet files, and from text in {', '.join(_TEXT)} files, which may be gzipped"
    )


@contextmanager
def open_root(path: AnyPath) -> Iterator[Any]:
    """A local ROOT file's top directory."""
    import uproot  # Slow to import, and most runs read no ROOT file.

    _check_is_file(Path(path))
    with ExitStack() as stack:
        with refusing_damage("it"):
            stream = stack.enter_context(Path(path).open("rb"))
            directory = stack.enter_context(uproot.open(stream, array_cache=None))
            if (size := Path(path).stat().st_size) < directory.file.fEND:
                raise EOFError(f"it has {size:,} of its {directory.file.fEND:,} bytes")
            # Every folder is read now, so that damage shows here and not in some later search.
            directory.classnames()
        yield directory


def trees_in(directory: Any) -> list[str]:
    """The paths of a ROOT directory's TTrees and RNTuples."""
    return [key for key, kind in directory.classnames(cycle=False).items() if kind in _TREE_CLASSES]


def _is_text(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_TEXT)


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
    # uproot keeps bytes that are not text in a name, and nothing else can print or store them.
    branches = [branch.encode().decode() for branch in tree.keys(recursive=False)]
    return EventFile(branches, tree.num_entries, partial(_read_tree, tree))


def _read_tree(
    tree: Any, names: list[str], start: int, stop: int, size: int
) -> Iterator[Mapping[str, Any]]:
    import uproot

    if stop - start > size and isinstance(tree, uproot.TTree):
        # Unlike separate reads, this unpacks a basket that spans several chunks only once.
        wanted = {id(tree[name]) for name in names}
        yield from tree.iterate(
            filter_branch=lambda branch: id(branch) in wanted,
            entry_start=start,
            entry_stop=stop,
            step_size=size,
            how=dict,
        )
        return
    for first in range(start, stop or 1, size):
        last = min(first + size, stop)
        yield {name: tree[name].array(entry_start=first, entry_stop=last) for name in names}


def parquet_record(file: pyarrow.parquet.ParquetFile) -> dict[str, Any]:
    """What topstat noted in a Parquet file that it wrote: nothing, in other files."""
    if RECORD_KEY not in (metadata := file.metadata.metadata or {}):
        return {}
    record: dict[str, Any] = json.loads(metadata[RECORD_KEY])
    check_format(record)
    return record


def open_parquet(path: AnyPath) -> pyarrow.parquet.ParquetFile:
    """A local Parquet file, which is never loaded ahead of its reader."""
    _check_is_file(Path(path))
    with refusing_damage("it"):
        return pyarrow.parquet.ParquetFile(
            Path(path), pre_buffer=False, buffer_size=_BUFFER_BYTES, page_checksum_verification=True
        )


def _open_parquet(path: Path, stack: ExitStack) -> EventFile:
    file = stack.enter_context(open_parquet(path))
    parquet_record(file)
    names = _distinct(file.schema_arrow.names)
    return EventFile(names, file.metadata.num_rows, partial(_read_parquet, file))


def _read_parquet(
    file: pyarrow.parquet.ParquetFile, names: list[str], start: int, stop: int, size: int
) -> Iterator[Mapping[str, Any]]:
    groups = range(file.num_row_groups)
    edges = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in groups)])
    skipped = int(np.searchsorted(edges, start, side="right")) - 1
    batches = file.iter_batches(size, row_groups=groups[skipped:], columns=names)
    empty = file.schema_arrow.empty_table().select(names)
    return _in_chunks(batches, empty, int(edges[skipped]), range(start, stop, size))


def _in_chunks(
    batches: Iterator[pa.RecordBatch], held: pa.Table, held_from: int, starts: range
) -> Iterator[Mapping[str, Any]]:
    """Batches of any size, which begin at row `held_from`, cut at `starts`. `held` is empty."""
    names = held.column_names
    for first in starts or [0]:
        last = min(first + starts.step, starts.stop)
        while held_from + len(held) < last:
            held = pa.concat_tables([held, pa.table(next(batches).select(names))])
            passed = min(first - held_from, len(held))
            held, held_from = held.slice(passed), held_from + passed
        yield _columns_of(held.slice(first - held_from, last - first), names)


def _open_dataset(files: list[Path], kind: str, folder: Path) -> EventFile:
    """Files as one table. A folder named KEY=VALUE below `folder` gives its files a column."""
    import pyarrow.dataset  # Slow to import.
    import pyarrow.fs

    dataset = pyarrow.dataset.dataset(
        [str(file.absolute()) for file in files],
        format=kind,
        filesystem=pyarrow.fs.LocalFileSystem(),
        partitioning="hive",
        partition_base_dir=str(folder.absolute()),
    )
    parts = list(dataset.get_fragments())
    for part in parts:
        # Arrow would fill in what a file lacks, and drop what only a later one has.
        if odd := set(part.physical_schema.names) ^ set(parts[0].physical_schema.names):
            raise InputError(f"its files do not all have the column {min(odd)!r}; read them apart")
    edges = np.cumsum([0, *(part.count_rows() for part in parts)])

    def read(names: list[str], start: int, stop: int, size: int) -> Iterator[Mapping[str, Any]]:
        skipped = int(np.searchsorted(edges, start, side="right")) - 1
        options = {"columns": names, "batch_size": size, "batch_readahead": 1, "use_threads": False}
        batches = (
            b for part in parts[skipped:] for b in part.to_batches(dataset.schema, **options)
        )
        empty = dataset.schema.empty_table().select(names)
        return _in_chunks(batches, empty, int(edges[skipped]), range(start, stop, size))

    return EventFile(_distinct(dataset.schema.names), int(edges[-1]), read)


def from_arrays(arrays: Mapping[str, Any]) -> EventFile:
    """Columns that can be sliced, in memory or in a file."""
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"columns must have the same length, but have {lengths}")

    def read(names: list[str], start: int, stop: int, size: int) -> Iterator[Mapping[str, Any]]:
        for first in range(start, stop or 1, size):
            yield {name: _detached(name, arrays[name][first : first + size]) for name in names}

    return EventFile(list(arrays), max(lengths.values(), default=0), read)


def _detached(name: str, values: Any) -> Any:
    """Events must not change, or crash the program, when a mapped file is written again."""
    return user_column(name, np.array(values) if isinstance(values, np.memmap) else values)


def from_arrow(table: pa.Table) -> EventFile:
    """An Arrow table in memory."""

    def read(names: list[str], start: int, stop: int, size: int) -> Iterator[Mapping[str, Any]]:
        for first in range(start, stop or 1, size):
            yield _columns_of(table.slice(first, size), names)

    return EventFile(_distinct(table.column_names), len(table), read)


def _distinct(names: Iterable[str]) -> list[str]:
    counts = Counter(name for name in names if name)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}; rename one")
    return list(counts)


def _regular_as_numpy(array: Any) -> Any:
    if isinstance(array, ak.Array) and isinstance(array.type.content, ak.types.RegularType):
        return ak.to_numpy(array)
    return array


def _columns_of(table: pa.Table, names: list[str]) -> dict[str, Any]:
    return {name: from_arrow_column(table[name]) for name in names}


@contextmanager
def refusing_damage(subject: str) -> Iterator[None]:
    """Turn a reader's failure into an InputError about `subject`."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{subject} does not fit in memory, or is damaged") from error
    # The readers and their decompressors answer damage with errors of every kind.
    except Exception as error:
        raise InputError(
            f"{subject} cannot be read; is the file cut short, or of another format? "
            f"({_brief(error)})"
        ) from error


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
