"""Finding an analysis's files, and reading them in chunks."""

import glob
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath
from topstat._support.storage.records import file_hashes
from topstat.analysis.config.fields import BUNDLED, SUBSAMPLE
from topstat.events.fingerprints import OWN_BITS
from topstat.events.formats import file_and_tree, file_of, open_events
from topstat.events.layouts import Layout
from topstat.events.reading import read_chunks
from topstat.events.sources import expand_sources
from topstat.events.table import Events
from topstat.samples import SAMPLES

# The column that gives each event's row in its file.
ROW = "topstat_row"
CHUNK = 250_000

Found = TypeVar("Found")


class Source(NamedTuple):
    """One file or tree, and the generated value that the analysis gives it, if any.

    `number` tells it from the sample's other files, where rows stand in for identifiers.
    With a `key`, it holds only the subsamples that have that key.
    """

    name: str
    value: float | None = None
    number: int = 0
    key: str | None = None


@dataclass(frozen=True)
class Inputs:
    """Reads files whose paths are relative to `folder`, the analysis file's."""

    folder: Path
    parameter: str
    chunk: int = CHUNK
    _hashes: dict[Path, str] = field(default_factory=dict, repr=False, compare=False)
    _states: dict[Path, object] = field(default_factory=dict, repr=False, compare=False)
    _found: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    def once(self, question: Hashable, find: Callable[[], Found]) -> Found:
        """What `find` gave when this was first asked about the files."""
        if question not in self._found:
            self._found[question] = find()
        found: Found = self._found[question]
        return found

    def expand(self, patterns: Iterable[str]) -> list[str]:
        """The files that names and globs stand for, each with its ":tree" if it has one.

        A glob keeps its first matches, so a run reads only the files that it recorded.
        """
        sources = []
        for pattern in patterns:
            root = SAMPLES if pattern.startswith(BUNDLED) else self.folder
            pattern = pattern.removeprefix(BUNDLED)
            file = file_of(pattern)
            tree = pattern.rpartition(":")[2] if Path(pattern) != file else ""
            found = self.once((root, file), partial(_matches, root, file))
            sources += [f"{root / name}:{tree}".removesuffix(":") for name in found]
        return sources

    def sources(
        self, files: Mapping[float | None, Sequence[str]], keys: Iterable[str] = ()
    ) -> list[Source]:
        """A sample's files, with each of `keys` for {subsample}.

        Ready-made histograms may come from one file at several values.
        """
        return [
            Source(name, value, key=key)
            for value, patterns in files.items()
            for pattern in patterns
            for key in (keys if SUBSAMPLE in pattern else [None])
            for name in self.expand([pattern.replace(SUBSAMPLE, key or "")])
        ]

    def layout(self, name: str | None) -> str | None:
        """A built-in layout's name, or the path of the user's layout file."""
        return str(self.folder / name) if name and name.endswith(".toml") else name

    def hashes(self, names: Iterable[str]) -> list[str]:
        """The hashes of files' contents. Each file is read for this only once."""
        paths = [file_of(name) for name in names]
        fresh = [path for path in dict.fromkeys(paths) if path not in self._hashes]
        self.check_unchanged(fresh)
        self._hashes.update(zip(fresh, file_hashes(fresh), strict=True))
        self.check_unchanged(fresh)
        return [self._hashes[path] for path in paths]

    def check_unchanged(self, names: Iterable[AnyPath] | None = None) -> None:
        """Refuse files, by default all, that were written since they were first met.

        Whatever was read from them since then may not be what their hashes stand for.
        """
        for path in list(self._states) if names is None else dict.fromkeys(map(file_of, names)):
            state = _state(path)
            if self._states.setdefault(path, state) != state:
                raise InputError(
                    f"{path} was changed during the run; run again once it is no longer written"
                )

    def identity(self, source: Source) -> tuple[object, ...]:
        """All that a source's events depend on, which its place on the disk is not part of."""
        path, tree = file_and_tree(source.name)
        return self.hashes([source.name]), path.suffixes[-2:], tree, source[1:], self.chunk

    def chunks(
        self, source: Source, layout: Layout | None, needed: set[str], optional: Iterable[str] = ()
    ) -> Iterator[Events]:
        """A file's events, with the needed columns and those optional ones that exist."""
        needed = needed if source.value is None else needed - {self.parameter}
        with open_events(source.name) as file:
            branches = list(file.branches)
        columns = [name for name in branches if name in {*needed, *optional}]
        first, numbered = 0, True
        for events in read_chunks(source.name, layout=layout, columns=columns, size=self.chunk):
            with located(source.name):
                for name in sorted(needed - set(events.columns)):
                    raise unknown_name("column", name, [*branches, *events.columns])
            rows = np.arange(first, first + len(events))
            added = {ROW: rows, "weight": events.weights}
            # Row numbers stand in for identifiers, and must differ between a sample's files.
            if numbered := numbered and np.array_equal(events.identifiers, rows):
                added["event_id"] = rows + (source.number << OWN_BITS)
            if source.value is not None:
                added[self.parameter] = np.full(len(events), source.value)
            first += len(events)
            yield events.with_columns(added)


def check_named_once(sources: Iterable[Source]) -> None:
    """Refuse a file of events that a sample names twice, under any spelling."""
    if names := [source.name for source in sources]:
        expand_sources(names)


def _matches(root: Path, file: Path) -> list[str]:
    matches = glob.iglob(str(file), root_dir=root, recursive=True)  # noqa: PTH207
    if found := [str(file)] if (root / file).is_file() else sorted(matches):
        return found
    raise InputError(f"no file matches {root / file}{_nearest(root / file)}")


def _state(path: Path) -> object:
    """The time of the last change cannot be set back, so it shows even a file that was restored."""
    try:
        statuses = [each.stat() for each in (path, *sorted(path.rglob("*")))]
    except OSError:
        return None
    return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]


def _nearest(path: Path) -> str:
    names = [each.name for each in path.parent.glob("*")]
    found = get_close_matches(path.name, names, n=1)
    return f"; did you mean {found[0]!r}?" if found else "; paths start at the analysis file"
