"""Globs and lists of event files."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath
from topstat.events.formats import file_and_tree

_WILDCARD = re.compile(r"[*?[]")


def expand_sources(patterns: AnyPath | Iterable[AnyPath]) -> list[str]:
    """The files that names and globs stand for, each with its ":tree" if it has one.

    A glob's matches are sorted by name, and a file that is named twice is refused.
    """
    sources: dict[tuple[Path, str], str] = {}
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        if "\0" in os.fspath(pattern):
            raise InputError(f"{pattern!r} is not a file's name")
        path, tree = file_and_tree(pattern)
        files = [str(path)]
        if _WILDCARD.search(str(path)) and not os.path.lexists(path):
            files = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not files:
            raise InputError(f"no file matches {path}")
        for file in files:
            source = f"{file}:{tree}" if tree else file
            if (key := (Path(file).resolve(), tree)) in sources:
                raise InputError(f"{source} is named twice, so its events would count twice")
            sources[key] = source
    if not sources:
        raise InputError("name at least one file")
    for (named, _), source in sources.items():
        if any((folder, "") in sources for folder in named.parents):
            raise InputError(f"{source} is named with its folder, so its events would count twice")
    return list(sources.values())
