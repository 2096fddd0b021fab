"""Finding and reading an analysis's files."""

import glob
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topstat.errors import InputError, located, unknown_name
from topstat.events.formats import file_of, open_events
from topstat.events.reading import read
from topstat.events.table import Events
from topstat.samples.folder import SAMPLES

_BUNDLED = "topstat:"
_FILE_STRIDE = 1 << 40


@dataclass(frozen=True)
class Inputs:
    """Reads files whose paths are relative to `folder`, the analysis file's."""

    folder: Path
    parameter: str

    def expand(self, patterns: Iterable[str]) -> list[str]:
        """The files that names and globs stand for, each with its ":tree" if it has one."""
        sources = []
        for pattern in patterns:
            root = SAMPLES if pattern.startswith(_BUNDLED) else self.folder
            pattern = pattern.removeprefix(_BUNDLED)
            file = file_of(pattern)
            tree = pattern.rpartition(":")[2] if Path(pattern) != file else ""
            found = [str(file)] if (root / file).is_file() else glob.glob(str(file), root_dir=root)  # noqa: PTH207
            if not found:
                raise InputError(f"no file matches {root / file}")
            sources += [f"{root / name}:{tree}".removesuffix(":") for name in sorted(found)]
        return sources

    def layout(self, name: str | None) -> str | None:
        """A built-in layout's name, or the path of the user's layout file."""
        return str(self.folder / name) if name and name.endswith(".toml") else name

    def read(
        self,
        files: Mapping[float | None, Sequence[str]],
        layout: str | None,
        needed: set[str],
        optional: Iterable[str] = (),
    ) -> Events:
        """All the files' events, with the needed columns and those optional ones that exist."""
        tables: list[Events] = []
        files_at: Counter[float | None] = Counter()
        sources = {value: self.expand(patterns) for value, patterns in files.items()}
        named = Counter(source for group in sources.values() for source in group)
        if repeated := [source for source, count in named.items() if count > 1]:
            raise InputError(f"{repeated[0]} is named twice, so its events would count twice")
        for value, group in sources.items():
            for source in group:
                wanted = needed if value is None else needed - {self.parameter}
                events = self._read_one(source, self.layout(layout), wanted, set(optional))
                if value is not None:
                    events = events.with_columns({self.parameter: np.full(len(events), value)})
                # Row numbers stand in for identifiers, and must differ between a sample's files.
                at = events[self.parameter][0] if self.parameter in events and len(events) else None
                if np.array_equal(events.identifiers, np.arange(len(events))):
                    numbered = events.identifiers + files_at[at] * _FILE_STRIDE
                    events = events.with_columns({"event_id": numbered})
                files_at[at] += 1
                tables.append(events.with_columns({"weight": events.weights}))
        return Events.concatenate(tables)

    def _read_one(
        self, source: str, layout: str | None, needed: set[str], optional: set[str]
    ) -> Events:
        with open_events(source) as file:
            branches = list(file.branches)
        events = read(
            source, layout=layout, columns=[b for b in branches if b in needed | optional]
        )
        with located(source):
            for name in sorted(needed - set(events.columns)):
                raise unknown_name("column", name, [*branches, *events.columns])
        return events
