"""Reading and writing single files: whole or not at all."""

import json
import tomllib
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from topstat.errors import InputError

AnyPath: TypeAlias = str | PathLike[str]

FORMAT = 1


@contextmanager
def atomic_file(path: AnyPath) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds, and vanishes if not."""
    target = Path(path)
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target}: cannot be written: {error.strerror or error}") from error


def file_and_part(source: AnyPath) -> tuple[Path, str | None]:
    """Split "FILE:NAME", which names a tree or a patch within a file."""
    file, colon, name = str(source).rpartition(":")
    return (Path(file), name) if colon and not Path(source).is_file() else (Path(source), None)


def read_text(path: AnyPath) -> str:
    """A UTF-8 file's text."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error


def write_text(path: AnyPath, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def read_toml(path: AnyPath) -> dict[str, Any]:
    """A TOML file's contents."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error


def read_json(path: AnyPath) -> Any:
    """A JSON file's contents."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from error


def write_json(path: AnyPath, content: Any, *, indent: int | None = 1) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def check_format(content: Mapping[str, Any]) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if content.get("format") != FORMAT:
        raise InputError(
            f"has format {content.get('format')!r}, and this release reads format {FORMAT}; "
            "if topstat wrote it, upgrade topstat"
        )
