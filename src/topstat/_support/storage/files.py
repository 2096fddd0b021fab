"""Reading and writing single files: whole or not at all."""

import gzip
import json
import os
import re
import tomllib
import uuid
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from topstat._support.errors import InputError, located

AnyPath: TypeAlias = str | PathLike[str]

FORMAT = 1
PARQUET = (".parquet", ".pq", ".parq")

LARGEST_JSON = 256 << 20
LARGEST_TOML = 1 << 20
# Squares and products of larger numbers could overflow.
LARGEST_NUMBER = 1e18
DEEPEST = 64
_TOO_DEEP = f"is nested more than {DEEPEST} levels deep, which is the limit"
# tomllib's time grows as the square of the number of parts in a.b.c, so they are counted first.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_DOTTED_KEY = re.compile(f"(?:{_KEY_PART}){{{DEEPEST}}}")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@contextmanager
def atomic_file(path: AnyPath) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds, and vanishes if not."""
    target = Path(path)
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            # Otherwise a machine that goes down can leave the name with an empty file.
            with draft.open("r+b") as file:
                os.fsync(file)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target}: cannot be written: {error.strerror or error}") from error


def file_and_part(source: AnyPath) -> tuple[Path, str | None]:
    """Split "FILE:NAME", which names a tree or a patch within a file."""
    file, colon, name = str(source).rpartition(":")
    whole = not colon or os.path.lexists(source)
    return (Path(source), None) if whole else (Path(file), name)


def files_of(path: Path) -> list[Path]:
    """A file itself, or the parts of a Parquet folder, in which part.2 comes before part.10.

    Names that start with . or _ are a writer's notes, as in Arrow and Spark.
    """
    if not path.is_dir():
        return [path]
    parts = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in PARQUET
        and file.is_file()
        and not any(name.startswith((".", "_")) for name in file.relative_to(path).parts)
    ]
    if not parts:
        raise InputError(f"{path}: is a folder with no Parquet files; name a file")
    return sorted(parts, key=lambda p: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(p)), p))


def is_json(path: AnyPath) -> bool:
    """Whether a file is JSON, plain or gzipped, by its ending."""
    return os.fspath(path).lower().endswith((".json", ".json.gz"))


def is_packed(path: AnyPath) -> bool:
    """Whether a file is gzipped, by its ending."""
    return Path(path).suffix.lower() == ".gz"


def read_text(path: AnyPath, *, most_bytes: int = LARGEST_JSON) -> str:
    """A UTF-8 file's text, unpacked if its name ends in .gz."""
    try:
        with (gzip.open if is_packed(path) else open)(path, "rb") as file:
            content = file.read(most_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path}: cannot be unpacked; is it cut short, or not gzipped? ({error})"
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from error
    if len(content) > most_bytes:
        raise InputError(f"{path}: holds more than {most_bytes >> 20} MiB, the limit for its kind")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error


def write_text(path: AnyPath, text: str) -> None:
    """Write a UTF-8 file atomically, gzipped if its name ends in .gz."""
    content = text.encode()
    with atomic_file(path) as draft:
        draft.write_bytes(gzip.compress(content, 6, mtime=0) if is_packed(path) else content)


def read_toml(path: AnyPath) -> dict[str, Any]:
    """A TOML file's contents."""
    text = read_text(path, most_bytes=LARGEST_TOML)
    with located(path), _parsing("TOML"):
        if _LONG_DOTTED_KEY.search(text):
            raise InputError(_TOO_DEEP)
        content = tomllib.loads(text)
        check_nesting(content)
    return content


def read_json(path: AnyPath) -> Any:
    """A JSON file's contents."""
    text = read_text(path)
    with located(path), _parsing("JSON"):
        content = json.loads(text, object_pairs_hook=_without_repeats)
        check_nesting(content)
        # An escape can spell half a character, which no table, plot or page could show.
        if _SURROGATE.search(text):
            json.dumps(content, ensure_ascii=False).encode()
    return content


def write_json(path: AnyPath, content: Any, *, indent: int | None = 1) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(content, indent=indent, allow_nan=False, default=as_json) + "\n")


def as_json(value: Any) -> Any:
    """numpy's numbers and arrays, which users may have given as settings."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.tolist()


def check_nesting(content: Any) -> None:
    """Refuse lists and tables that are nested more deeply than any real file's."""
    level = [[content]]
    for _ in range(DEEPEST + 1):
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [each for group in members for each in group if type(each) in (dict, list)]
        if not level:
            return
    raise InputError(_TOO_DEEP)


@contextmanager
def _parsing(language: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except ValueError as error:
        raise InputError(f"is not valid {language}: {error}{_hint(error)}") from error


def _hint(error: ValueError) -> str:
    """A parser that gives up at the very end has most likely met a truncated file."""
    if isinstance(error, json.JSONDecodeError):
        rest = error.doc[error.pos :].strip()
        at_end = "Unterminated" in error.msg or bool(re.fullmatch(r"[\w.+-]{0,4}", rest))
    else:
        at_end = "end of document" in str(error)
    return "; is the file empty, or cut short?" if at_end else ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r} appears twice in one object; keep one")
    return table


def check_format(content: Any, *, newest: int = FORMAT) -> None:
    """Refuse a stored file whose format version this release does not know."""
    found = content.get("format") if isinstance(content, Mapping) else None
    if found not in range(FORMAT, newest + 1):
        raise InputError(
            f"has format {found!r:.40}, and this release reads up to format {newest}; "
            "if topstat wrote it, upgrade topstat"
        )
