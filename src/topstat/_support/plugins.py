"""Finding methods and densities by name: topstat's own, and those of other packages.

topstat's are listed in built_in.toml, and the others are entry points of installed packages. Each
is imported only when it is asked for, so a broken one harms nothing else. A file can only give a
name: what that name imports is decided by what is installed.
"""

import hashlib
import importlib.metadata
import importlib.util
import pkgutil
import sys
import tomllib
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any, Generic, TypeVar

from topstat._support import FIRST_IMPORTED
from topstat._support.errors import InputError, unknown_name

Registered = TypeVar("Registered")

_GROUPS = ("methods", "densities")


@dataclass(frozen=True)
class Entry:
    """A name for `target`, which is "module:attribute". topstat's own have no `package`."""

    name: str
    target: str
    package: importlib.metadata.Distribution | None = None

    @property
    def owner(self) -> str:
        """The name of the package that registers it."""
        return self.package.name if self.package else "topstat"

    @property
    def top_module(self) -> str:
        """The first part of its module's name."""
        return self.target.partition(":")[0].partition(".")[0]


@cache
def built_in(group: str) -> dict[str, str]:
    """One table of built_in.toml."""
    text = (Path(__file__).parents[1] / "built_in.toml").read_text("utf-8")
    return dict(tomllib.loads(text)[group])


def installed(group: str) -> list[Entry]:
    """Other packages' entry points in the group topstat.`group`, in order of name."""
    return _installed(tuple(sys.path))[group]


@lru_cache(maxsize=1)
def _installed(path: tuple[str, ...]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {group: [] for group in _GROUPS}
    seen = set()
    for package in importlib.metadata.distributions(path=list(path)):
        # One package's damaged metadata must not hide the others.
        with suppress(Exception):
            own = [each for each in package.entry_points if each.group.startswith("topstat.")]
            # A package that is installed twice is imported from the first place.
            if not own or package.name in seen:
                continue
            seen.add(package.name)
            for each in own:
                entry = Entry(each.name, each.value.partition("[")[0].strip(), package)
                found.get(each.group.removeprefix("topstat."), []).append(entry)
    return {group: sorted(each, key=lambda entry: entry.name) for group, each in found.items()}


class Registry(Mapping[str, Registered], Generic[Registered]):
    """The methods or the densities, by name. Asking for one that cannot serve is an InputError.

    `kind` is what messages call one. `checked` takes what an entry names, and returns it in the
    form in which it is used, or raises an InputError.
    """

    def __init__(self, kind: str, group: str, checked: Callable[[Any], Registered]) -> None:
        self._kind, self._group, self._checked = kind, group, checked

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(entry.name for entry in self._entries()))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return any(entry.name == name for entry in self._entries())

    def __getitem__(self, name: str) -> Registered:
        entry = self.entry(name)
        if not entry.package:
            return self._checked(pkgutil.resolve_name(entry.target))
        try:
            return self._checked(pkgutil.resolve_name(entry.target))
        # Importing another package can fail in any way, and may even try to end the program.
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            raise InputError(
                f"the {self._kind} {name!r} of the package {entry.owner} cannot be loaded from "
                f"{entry.target} ({cause}); mend or reinstall that package"
            ) from error

    def entry(self, name: str) -> Entry:
        """The one entry with this name."""
        entries = [entry for entry in self._entries() if entry.name == name]
        if not entries:
            raise self.unknown(name)
        if len(entries) > 1:
            raise InputError(
                f"the {self._kind} {name!r} is registered by "
                f"{' and by '.join(entry.owner for entry in entries)}, so it is not clear which "
                f"is meant; rename it in {entries[-1].owner}, or uninstall that package"
            )
        return entries[0]

    def unknown(self, name: str) -> InputError:
        """The error for a name that nothing has registered."""
        error = str(unknown_name(self._kind, name, self))
        end = "" if error.endswith("?") else "."
        return InputError(f"{error}{end} If another package provides it, install that package")

    def name_of(self, wanted: type) -> str | None:
        """The name under which a class is registered. Only entries that end in its name load."""
        for entry in self._entries():
            attribute = entry.target.partition(":")[2].rpartition(".")[2]
            if attribute == wanted.__name__:
                with suppress(Exception, SystemExit):
                    if pkgutil.resolve_name(entry.target) is wanted:
                        break
        else:
            return None
        return self.entry(entry.name).name

    def _entries(self) -> list[Entry]:
        own = [Entry(*pair) for pair in built_in(self._group).items()]
        return own + installed(self._group)


def plugin_versions(*, imported: bool = False) -> dict[str, str]:
    """Each plug-in's version and a digest of its code; or only those of the `imported` ones."""
    return {
        owner: f"{version} ({_digest(files)})"
        for owner, (version, files) in _code_files(imported).items()
    }


def plugin_key() -> object:
    """What a cached result rests on, if a plug-in may have had a part in it.

    After an edit during this process, nobody knows whether the old or the new code is running.
    The key is then one that never recurs.
    """
    for _, files in _code_files(False).values():
        with suppress(OSError):
            if any(path.stat().st_mtime > FIRST_IMPORTED for path in files):
                return uuid.uuid4().hex
    return plugin_versions()


def _code_files(imported: bool) -> dict[str, tuple[str, list[Path]]]:
    """By package: the code that it installed, and that of its entries, wherever that is."""
    found: dict[str, tuple[str, list[Path]]] = {}
    entries = [entry for group in _GROUPS for entry in installed(group)]
    for entry in entries:
        if not entry.package or (imported and entry.top_module not in sys.modules):
            continue
        files = set(found[entry.owner][1]) if entry.owner in found else set()
        # A package whose files cannot be found cannot be imported either.
        with suppress(Exception):
            if spec := importlib.util.find_spec(entry.top_module):
                folders = map(Path, spec.submodule_search_locations or ())
                files |= {path for folder in folders for path in folder.rglob("*")}
                files |= {Path(spec.origin)} if spec.origin else set()
            files |= {Path(str(each.locate())) for each in entry.package.files or ()}
        code = [path for path in files if path.suffix in all_suffixes() and path.suffix != ".pyc"]
        found[entry.owner] = entry.package.version, sorted(code)
    return found


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with suppress(OSError):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
