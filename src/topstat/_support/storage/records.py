"""run.json: which run a folder holds."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import StringConstraints

from topstat._support.errors import InputError, located
from topstat._support.plugins import plugin_versions
from topstat._support.storage.files import (
    FORMAT,
    AnyPath,
    check_format,
    file_and_part,
    files_of,
    read_json,
)
from topstat._support.storage.settings import Settings
from topstat._support.versions import library_versions, source_digest

RECORD = "run.json"
# The format of a run's record and summary if it has several parameters of interest.
SEVERAL_POIS_FORMAT = 2
# No part starts with a dot, so a record cannot name a file outside its folder.
_Inside = Annotated[str, StringConstraints(pattern=r"^[^./\\:][^/\\:]*(/[^./\\:][^/\\:]*)*$")]


class Job(Settings):
    """A command's arguments as they were given, and the folder that it was run in."""

    command: str
    arguments: dict[str, Any]
    directory: str

    @classmethod
    def here(cls, command: str, arguments: dict[str, Any]) -> Self:
        """A command that is run in the current folder."""
        return cls(command=command, arguments=arguments, directory=str(Path.cwd()))

    def base(self, file: AnyPath) -> Path:
        """Where its relative paths start: there, if `file` is still there, or else here."""
        return Path(self.directory) if Path(self.directory, file).exists() else Path()


class RunRecord(Settings):
    """`settings`, with the inputs' hashes, and `shard` say which run it is. It wrote `files`."""

    format: int = FORMAT
    settings: dict[str, Any]
    toys: int
    shard: str | None = None
    versions: dict[str, str]
    job: Job | None = None
    files: list[_Inside] = []

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The record of a folder."""
        path = folder / RECORD
        if not path.is_file():
            raise InputError(f"{folder}: holds no finished run, since it has no {RECORD}")
        content = read_json(path)
        with located(path):
            check_format(content if isinstance(content, dict) else {}, newest=SEVERAL_POIS_FORMAT)
            return cls.from_dict(content)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """The record of a folder, if it has a readable one."""
        try:
            return cls.load(folder)
        except InputError:
            return None

    def difference(self, other: "RunRecord") -> str | None:
        """The first setting in which another run differs."""
        names = {**self.settings, **other.settings}
        return next((n for n in names if self.settings.get(n) != other.settings.get(n)), None)

    def other_version(self, other: "RunRecord") -> str | None:
        """The first library in whose version another run differs, with both versions."""
        for name, version in self.versions.items():
            if other.versions.get(name) != version:
                return f"{name} {version}, not {other.versions.get(name)}"
        return None


def current_versions() -> dict[str, str]:
    """What a record says of the code, and of the plug-ins that the run has asked for."""
    own = {"topstat source": source_digest()}
    return library_versions() | own | plugin_versions(imported=True)


def file_hashes(paths: Iterable[AnyPath]) -> list[str]:
    """The SHA-256 of each file's contents, or of a Parquet folder's files and their names."""
    return [_hash_of(file_and_part(path)[0]) for path in paths]


def _hash_of(path: Path) -> str:
    if path.is_dir():
        parts = [(file.relative_to(path).as_posix(), _hash_of(file)) for file in files_of(path)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
