"""Results kept in the user's cache folder, under keys made of everything that they rest on."""

import dataclasses
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePath
from typing import Any, TypeVar

import awkward as ak
import numpy as np
import platformdirs
from pydantic import BaseModel

from topstat._support.errors import InputError
from topstat._support.storage.files import atomic_file
from topstat._support.versions import library_versions, source_digest

Value = TypeVar("Value")

MOST_BYTES = 10 * 2**30

_enabled = ContextVar("enabled", default=True)


@contextmanager
def caching(enabled: bool) -> Iterator[None]:
    """Within this context, unless `enabled`, the cache is neither read nor written."""
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


def key_of(*parts: Any, code: Iterable[str] = ()) -> str:
    """A digest of `parts`, of the libraries' versions and of topstat's source.

    `code` narrows the source to some packages, and to how their kernels are compiled. Parts are
    plain values, arrays, containers, and objects made of those.
    """
    code = (*code, "_jit") if code else ()
    digest = hashlib.sha256()
    for chunk in _contents((library_versions(), source_digest(*code), parts)):
        digest.update(chunk)
    return digest.hexdigest()[:40]


def _contents(part: Any) -> Iterator[Any]:
    yield f"<{type(part).__qualname__}>".encode()
    if part is None or isinstance(part, str | bytes | int | float | np.generic | PurePath | range):
        yield repr(part).encode()
    elif isinstance(part, np.ndarray) and not part.dtype.hasobject:
        yield f"{part.dtype}{part.shape}".encode()
        yield np.ascontiguousarray(part).reshape(-1).view(np.uint8)
    elif isinstance(part, ak.Array):
        form, length, buffers = ak.to_buffers(ak.to_packed(part))
        yield from _contents((form.to_json(), length, buffers))
    else:
        for member in _members(part):
            yield from _contents(member)
    yield b"</>"


def _members(part: Any) -> Iterable[Any]:
    if isinstance(part, Mapping):
        return part.items()
    if isinstance(part, set | frozenset):
        return sorted(part)
    if isinstance(part, list | tuple | np.ndarray):
        return part
    if isinstance(part, BaseModel):
        return [dict(part), part.model_fields_set]
    if callable(part):
        raise TypeError(f"{part!r} is code, so it cannot be part of a key")
    if dataclasses.is_dataclass(part):
        return [getattr(part, each.name) for each in dataclasses.fields(part)]
    return vars(part).items()


def cached(
    key: str,
    compute: Callable[[], Value],
    *,
    write: Callable[[Value, Path], object],
    read: Callable[[Path], Value],
) -> Value:
    """The value that is stored under `key`, or else `compute()`, which is then stored."""
    found = recall(key, read)
    if found is None:
        found = compute()
        remember(key, found, write)
    return found


def recall(key: str, read: Callable[[Path], Value]) -> Value | None:
    """The value that is stored under `key`, unless there is none or it is damaged."""
    if not _enabled.get():
        return None
    path = _folder() / key
    try:
        value = read(path)
    except Exception:
        return None
    with suppress(OSError):
        path.touch()
    return value


def remember(key: str, value: Value, write: Callable[[Value, Path], object]) -> None:
    """Store a value. A cache that cannot be written costs only time, so the run goes on."""
    if not _enabled.get():
        return
    folder = _folder()
    _make_room(folder)
    try:
        with atomic_file(folder / key) as draft:
            write(value, draft)
    except InputError:
        _warn(folder)


def _folder() -> Path:
    return Path(
        os.environ.get("TOPSTAT_CACHE") or platformdirs.user_cache_dir("topstat"), "results"
    )


@cache
def _warn(folder: Path) -> None:
    print(f"topstat: {folder} cannot be written; set TOPSTAT_CACHE to cache", file=sys.stderr)


@cache
def _make_room(folder: Path) -> None:
    """Once in each process, drop the entries that were used longest ago."""
    with suppress(OSError):
        entries = [(path.stat(), path) for path in folder.glob("[0-9a-f]" * 40)]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > MOST_BYTES:
                path.unlink()
