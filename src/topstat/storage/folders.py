"""Result folders, which are written whole and never cost an earlier run its results."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import StringConstraints

from topstat.errors import InputError
from topstat.storage.files import FORMAT, AnyPath, file_and_part, read_json, write_json
from topstat.storage.settings import Settings

_RECORD = "run.json"
_LIBRARIES = ("topstat", "numpy", "scipy", "numba", "pyhf", "scikit-learn")
_FOREIGN = "holds a {} that no recorded run wrote; choose another folder"
# No part starts with a dot, so a record cannot name a file outside its folder.
_Inside = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")]


class _Record(Settings):
    """run.json: which run a folder holds, and the files that it wrote."""

    format: int = FORMAT
    settings: dict[str, Any]
    toys: int
    versions: dict[str, str]
    files: list[_Inside]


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
        """A draft folder, whose files move into place only if the block succeeds."""
        existed = self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.path) as scratch:
                draft = Path(scratch, "new")
                draft.mkdir()
                yield draft
                self._check()
                self._publish(draft, Path(scratch, "old"))
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from error
        finally:
            if not existed and self.path.is_dir() and not any(self.path.iterdir()):
                self.path.rmdir()

    def _publish(self, draft: Path, old: Path) -> None:
        """Swap the earlier run's files, and no others, for the draft's; undo it on failure."""
        written, earlier = _files_in(draft), self._earlier()
        stale = [name for name in earlier.files if (self.path / name).is_file()] if earlier else []
        for name in written:
            if name not in stale and (self.path / name).exists():
                raise InputError(f"{self.path}: {_FOREIGN.format(name)}")
        versions = {name: version(name) for name in _LIBRARIES}
        record = _Record(
            settings=dict(self.settings), toys=self.toys, versions=versions, files=written
        )
        write_json(draft / _RECORD, record.model_dump())
        moves = [(self.path / name, old / name) for name in ([*stale, _RECORD] if earlier else ())]
        moves += [(draft / name, self.path / name) for name in (_RECORD, *written)]
        with ExitStack() as undo:
            for source, target in moves:
                _move(source, target)
                undo.callback(_move, target, source)
            undo.pop_all()
        for folder in sorted({p for name in stale for p in Path(name).parents[:-1]}, reverse=True):
            if not any((self.path / folder).iterdir()):
                (self.path / folder).rmdir()

    def _earlier(self) -> _Record | None:
        try:
            return _Record.from_dict(read_json(self.path / _RECORD))
        except InputError:
            return None

    def _obstacle(self) -> str | None:
        earlier = self._earlier()
        ours = [_RECORD, *(Path(name).parts[0] for name in earlier.files)] if earlier else []
        try:
            if self.path.exists() and not self.path.is_dir():
                return "is a file, not a folder"
            for name in (_RECORD, *self.entries):
                if name not in ours and (self.path / name).exists():
                    return _FOREIGN.format(name)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from error
        if earlier and not self.overwrite:
            remedy = "choose another folder, or replace it with --overwrite"
            if earlier.settings != self.settings:
                return f"holds a different run; {remedy}"
            if earlier.toys > self.toys:
                return f"holds this run with {earlier.toys} toys, not {self.toys}; {remedy}"
        return None

    def _check(self) -> None:
        if obstacle := self._obstacle():
            raise InputError(f"{self.path}: {obstacle}")


def _files_in(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
