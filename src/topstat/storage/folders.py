"""Result folders, which are written whole and never cost an earlier run its results."""

import hashlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from topstat.errors import InputError
from topstat.storage.files import FORMAT, AnyPath, file_and_part, read_json, write_json

_RECORD = "run.json"
_LIBRARIES = ("topstat", "numpy", "scipy", "numba", "pyhf", "scikit-learn")


def file_hashes(paths: Iterable[AnyPath]) -> list[str]:
    """The SHA-256 of each file's contents."""
    hashes = []
    for path in paths:
        try:
            with file_and_part(path)[0].open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    return hashes


@dataclass(frozen=True)
class ResultFolder:
    """Where a run writes `entries`. `settings` and `toys` say which run it is."""

    path: Path
    entries: tuple[str, ...]
    settings: Mapping[str, Any]
    toys: int
    overwrite: bool = False

    @classmethod
    def choose(
        cls,
        out: AnyPath | None,
        default: str,
        *,
        entries: Iterable[str],
        settings: Mapping[str, Any],
        toys: int,
        overwrite: bool = False,
    ) -> Self:
        """`out` if it may be written, or else the first of default, default-2, ... that may."""
        as_stored, names = json.loads(json.dumps(settings)), tuple(entries)
        if out is not None:
            folder = cls(Path(out), names, as_stored, toys, overwrite)
            folder._check()
            return folder
        paths = (default if n == 1 else f"{default}-{n}" for n in itertools.count(1))
        folders = (cls(Path(path), names, as_stored, toys, overwrite) for path in paths)
        return next(folder for folder in folders if not folder._obstacle())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A draft folder, whose entries move into place only if the block succeeds."""
        existed = self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.path) as scratch:
                draft, old = Path(scratch, "new"), Path(scratch, "old")
                draft.mkdir()
                old.mkdir()
                yield draft
                self._check()
                written = sorted(entry.name for entry in draft.iterdir())
                write_json(draft / _RECORD, self._record(written))
                earlier = self._earlier().get("entries", [])
                for entry in list(self.path.iterdir()):
                    if entry.name in earlier:
                        entry.rename(old / entry.name)
                for name in (_RECORD, *written):
                    (draft / name).replace(self.path / name)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from error
        finally:
            if not existed and self.path.is_dir() and not any(self.path.iterdir()):
                shutil.rmtree(self.path)

    def _record(self, entries: list[str]) -> dict[str, Any]:
        versions = {name: version(name) for name in _LIBRARIES}
        run = {"settings": self.settings, "toys": self.toys, "versions": versions}
        return {"format": FORMAT, **run, "entries": entries}

    def _earlier(self) -> dict[str, Any]:
        try:
            record = read_json(self.path / _RECORD)
        except InputError:
            return {}
        return record if isinstance(record, dict) and "entries" in record else {}

    def _obstacle(self) -> str | None:
        if self.path.exists() and not self.path.is_dir():
            return "is a file, not a folder"
        earlier = self._earlier()
        ours = [_RECORD, *earlier["entries"]] if earlier else []
        for name in (_RECORD, *self.entries):
            if name not in ours and (self.path / name).exists():
                return f"holds a {name} that no recorded run wrote; choose another folder"
        if earlier and not self.overwrite:
            remedy = "choose another folder, or replace it with --overwrite"
            if earlier.get("settings") != self.settings:
                return f"holds a different run; {remedy}"
            if earlier.get("toys", 0) > self.toys:
                return f"holds this run with {earlier['toys']} toys, not {self.toys}; {remedy}"
        return None

    def _check(self) -> None:
        if obstacle := self._obstacle():
            raise InputError(f"{self.path}: {obstacle}")
