"""Result folders, which one process writes at a time, and where no finished work is lost.

A run writes into a draft inside the folder, and moves the files into place when it is done.
If it stops early, the draft keeps its pieces of toys, and the same run goes on from them.
"""

import itertools
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

from filelock import Timeout

from topstat._support.errors import InputError
from topstat._support.storage.blocks import BLOCKS, adopt_blocks, sharing
from topstat._support.storage.files import (
    FORMAT,
    AnyPath,
    as_json,
    atomic_file,
    file_and_part,
    write_json,
)
from topstat._support.storage.locks import exclusive
from topstat._support.storage.outputs import overlapping
from topstat._support.storage.pieces import Dataset, Piece
from topstat._support.storage.records import (
    RECORD,
    SEVERAL_POIS_FORMAT,
    Job,
    RunRecord,
    current_versions,
)
from topstat._support.storage.shards import Shard

DRAFT = ".unfinished"
_LOCK = ".lock"
_FOREIGN = "holds a {} that no recorded run wrote; choose another folder"
_REMEDY = "choose another folder, or replace it with --overwrite"


@dataclass(frozen=True)
class Output:
    """The folder that was asked for, and whether another run's results in it may be replaced.

    It is to hold one `shard` of the run, or the whole, perhaps merged from the shards' `parts`.
    """

    path: AnyPath | None = None
    overwrite: bool = False
    shard: Shard | None = None
    parts: Sequence[Path] = ()


@dataclass(frozen=True)
class ResultFolder:
    """Where the run that `record` describes writes `entries`."""

    path: Path
    entries: tuple[str, ...]
    record: RunRecord
    output: Output
    inputs: tuple[Path, ...] = ()
    # The pieces that came from shards, that the draft began with, and that the result holds.
    _copied: set[str] = field(default_factory=set)
    _resumed: set[str] = field(default_factory=set)
    _used: set[Path] = field(default_factory=set)

    @classmethod
    def choose(
        cls,
        output: Output,
        default: str,
        *,
        entries: Iterable[str],
        settings: Mapping[str, Any],
        toys: int,
        job: Job | None = None,
        inputs: Iterable[AnyPath] = (),
        several_pois: bool = False,
    ) -> Self:
        """The folder asked for, or else the first of default, default-2, ... that may be used.

        It is never one in which the run would replace any of its `inputs`, or of its shards.
        """
        read = (*(file_and_part(i)[0] for i in inputs), *(part / RECORD for part in output.parts))
        shard = output.shard
        record = RunRecord(
            settings=json.loads(json.dumps(settings, default=as_json)),
            toys=toys,
            shard=str(shard) if shard else None,
            versions=current_versions(),
            job=job,
            format=SEVERAL_POIS_FORMAT if several_pois else FORMAT,
        )
        if output.parts:
            _check_same_run(output.parts[0], record)
        names = (*entries, BLOCKS) if shard else tuple(entries)
        if output.path is not None:
            folder = cls(Path(output.path), names, record, output, read)
            folder._check()
            return folder
        default = "merged" if output.parts else default
        default += f"-shard-{shard.number}-of-{shard.count}" if shard else ""
        if source := overlapping([p for p in read if p.is_dir()], [Path(default)]):
            raise InputError(f"the results would lie within the input {source}; give --out")
        paths = (default if n == 1 else f"{default}-{n}" for n in itertools.count(1))
        folders = (cls(Path(path), names, record, output, read) for path in paths)
        return next(folder for folder in folders if not folder._obstacle())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A draft folder, whose files move into place only if the block succeeds."""
        draft, existed = self.path / DRAFT, self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with exclusive(self.path / _LOCK):
                self._check()
                try:
                    self._begin(draft)
                    with sharing(self.output.shard, draft):
                        yield draft
                    self._publish(draft)
                finally:
                    for name in self._copied:
                        (draft / name).unlink(missing_ok=True)
                    if not _pieces(draft):
                        shutil.rmtree(draft, ignore_errors=True)
                    if not existed and {path.name for path in self.path.iterdir()} <= {_LOCK}:
                        shutil.rmtree(self.path, ignore_errors=True)
        except Timeout as error:
            raise InputError(
                f"{self.path}: another process is writing it; wait, or choose another folder"
            ) from error
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from error

    def dataset(self, name: str) -> Dataset:
        """Within `writing`, the dataset at this path in the folder, with its earlier pieces."""
        folders = (self.path / DRAFT / name, self.path / name)
        files = sorted(self._resumed)
        if not self.output.overwrite and self._continues(earlier := RunRecord.find(self.path)):
            files += earlier.files if earlier else ()
        paths = (PurePosixPath(file) for file in files)
        pieces = (Piece.named(p.name, folders) for p in paths if p.parent == PurePosixPath(name))
        replaces = self.output.overwrite and not self.output.parts
        return Dataset(*folders, [piece for piece in pieces if piece], self._used, replaces)

    def _continues(self, earlier: RunRecord | None) -> bool:
        """Whether this run would make the same toys as an earlier one."""
        same = ("settings", "shard", "versions")
        return all(earlier and getattr(earlier, n) == getattr(self.record, n) for n in same)

    def _begin(self, draft: Path) -> None:
        """Leave in the draft only what this run can go on from, and add what its shards did."""
        kept = _pieces(draft) if self._continues(RunRecord.find(draft)) else {}
        for name in _files_in(draft):
            if name not in kept and name != RECORD:
                (draft / name).unlink()
        write_json(draft / RECORD, self.record.model_dump())
        for part in self.output.parts:
            files = RunRecord.load(part).files
            adopt_blocks(part / name for name in files if name.startswith(f"{BLOCKS}/"))
            for name in files:
                if Piece.named(PurePosixPath(name).name) and name not in kept:
                    self._copied.add(name)
                    with atomic_file(draft / name) as copy:
                        shutil.copyfile(part / name, copy)
        self._resumed.update(_pieces(draft))

    def _publish(self, draft: Path) -> None:
        """Swap the earlier run's files, and no others, for the draft's.

        If this is cut short, every piece is still in the draft or in place, under a record.
        """
        used = {path.relative_to(self.path).as_posix() for path in self._used}
        unused = {RECORD, *self._resumed} - used
        written = [name for name in _files_in(draft) if name not in unused]
        earlier = RunRecord.find(self.path)
        before = set(earlier.files if earlier else ())
        for name in written:
            if name not in before and (self.path / name).exists():
                raise InputError(f"{self.path}: {_FOREIGN.format(name)}")
        record = RunRecord.from_dict(dict(self.record) | {"files": sorted({*written, *used})})
        write_json(draft / f".{RECORD}", record.model_dump())
        stale = [name for name in before - used if _is_within(self.path / name, self.path)]
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        for folder in sorted({p for name in stale for p in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):
                (self.path / folder).rmdir()
        (draft / f".{RECORD}").replace(self.path / RECORD)
        for name in written:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self.path / name)
        shutil.rmtree(draft)

    def _obstacle(self) -> str | None:
        try:
            if self.path.exists() and not self.path.is_dir():
                return "is a file, not a folder"
            finished, pieces = RunRecord.find(self.path), _pieces(self.path / DRAFT)
            ours = [RECORD, *(Path(name).parts[0] for name in finished.files)] if finished else []
            for name in (RECORD, *self.entries, DRAFT):
                path = self.path / name
                if path.is_symlink() or (name not in (*ours, DRAFT) and path.exists()):
                    return _FOREIGN.format(name)
            replaced = [RECORD, DRAFT, *(finished.files if finished else ())]
            if source := overlapping(self.inputs, [self.path / name for name in replaced]):
                return (
                    f"holds this run's input, {source}, which would be lost; choose another folder"
                )
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from error
        if self.output.overwrite:
            return None
        unfinished = RunRecord.find(self.path / DRAFT) if pieces else None
        if pieces and unfinished is None:
            return f"holds an unfinished run whose {RECORD} cannot be read; {_REMEDY}"
        reach = max((piece.stop for piece in pieces.values()), default=0)
        for earlier, toys in ((finished, finished.toys if finished else 0), (unfinished, reach)):
            if earlier is None:
                continue
            if setting := earlier.difference(self.record):
                return f"holds a different run, which differs in its {setting}; {_REMEDY}"
            if earlier.shard != self.record.shard:
                held = f"shard {earlier.shard} of this run" if earlier.shard else "this run, whole"
                return f"holds {held}; {_REMEDY}"
            if toys > self.record.toys:
                return f"holds this run with {toys} toys, not {self.record.toys}; {_REMEDY}"
        if unfinished and (version := unfinished.other_version(self.record)):
            return f"holds an unfinished run that was begun with {version}; {_REMEDY}"
        return None

    def _check(self) -> None:
        if obstacle := self._obstacle():
            raise InputError(f"{self.path}: {obstacle}")


def check_unrecorded(file: Path) -> None:
    """Refuse to replace a file that belongs to a recorded run, finished or not."""
    for folder in file.resolve().parents[:2]:
        record, name = RunRecord.find(folder), file.resolve().relative_to(folder).as_posix()
        if (record and name in record.files) or (name == file.name and (folder / DRAFT).exists()):
            raise InputError(f"{file.parent}: holds a recorded run; choose another folder")


def _check_same_run(part: Path, record: RunRecord) -> None:
    shard = RunRecord.load(part)
    if name := shard.difference(record):
        raise InputError(f"{part}: its {name} changed since it was run, so it cannot be merged")
    if version := shard.other_version(record):
        raise InputError(f"{part}: was run with {version}; merge it with the same versions")


def _files_in(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())


def _pieces(draft: Path) -> dict[str, Piece]:
    found = {name: Piece.named(PurePosixPath(name).name) for name in _files_in(draft)}
    return {name: piece for name, piece in found.items() if piece}


def _is_within(path: Path, folder: Path) -> bool:
    """A link in a folder from someone else must not lead a deletion outside it."""
    return path.parent.resolve().is_relative_to(folder.resolve()) and not path.is_dir()
