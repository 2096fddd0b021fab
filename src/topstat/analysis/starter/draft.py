"""An analysis file being written, and the guesses that names allow."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

_SIDE = re.compile(r"(?P<stem>.+?)_*1?(?P<side>up|down|dn)", re.IGNORECASE)
_NUMBER = re.compile(r"(?P<before>.*?)(?P<number>\d{2,}([.p_]\d+)?)(?P<after>\D*)")
_MASS_MARK = re.compile(r"[_.-](m|mt|mtop|mass)[_.-]*$", re.IGNORECASE)
_WIDTH = 100


@dataclass
class Draft:
    """TOML, table by table. A key that is only suggested is written as a comment."""

    _tables: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list, parameter=[]))

    def set(self, table: str, key: str, value: Any, *, suggested: bool = False) -> None:
        """Add a key."""
        self._tables[table] += ["# " * suggested + line for line in _lines(_key(key), value)]

    def comment(self, table: str, text: str) -> None:
        """Add a line of explanation."""
        self._tables[table].append(f"# {text}")

    def __str__(self) -> str:
        head = "# A first guess, from the files' names and contents: check every line.\n"
        return head + "".join(
            f"\n[{name}]\n" + "\n".join(lines) + "\n" for name, lines in self._tables.items()
        )


def sides_of(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """The names that end in up or down, by stem. An up alone must be set off, as "group" is not."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _SIDE.fullmatch(name):
            found[match["stem"]]["up" if match["side"].lower() == "up" else "down"] = name
    return {
        stem: dict(sorted(sides.items(), reverse=True))
        for stem, sides in found.items()
        if "up" in sides and ("down" in sides or not sides["up"].endswith(f"{stem}up"))
    }


def series_in(names: Iterable[str]) -> tuple[str, dict[float, str]]:
    """The longest run of names that differ only in one number: their stem, and each by number."""
    runs: dict[tuple[str, str], dict[float, str]] = defaultdict(dict)
    for name in names:
        if match := _NUMBER.fullmatch(name):
            value = float(re.sub("[p_]", ".", match["number"]))
            runs[match["before"], match["after"]][value] = name
    (stem, _), run = max(runs.items(), key=lambda item: len(item[1]), default=(("", ""), {}))
    stem = _MASS_MARK.sub("", stem)
    return (stem.strip("_-.") or "signal", dict(sorted(run.items()))) if len(run) > 1 else ("", {})


def middle(values: Iterable[float]) -> float:
    """The median entry."""
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def likeliest_signal(names: Iterable[str]) -> str:
    """The first name that speaks of a signal or of top pairs, or else the first."""
    listed = list(names)
    return next((n for n in listed if re.search("sig|tt|^h?top", n, re.IGNORECASE)), listed[0])


def _lines(key: str, value: Any) -> list[str]:
    """One line, or one for each entry of a table or list that is too long."""
    if len(line := f"{key} = {_value(value)}") <= _WIDTH or not isinstance(value, Mapping | list):
        return [line]
    if isinstance(value, list):
        return [f"{key} = [", *(f"  {_value(entry)}," for entry in value), "]"]
    return [line for name, entry in value.items() for line in _lines(f"{key}.{_key(name)}", entry)]


def _key(key: object) -> str:
    text = f"{key:g}" if isinstance(key, float) else str(key)
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else json.dumps(text, ensure_ascii=False)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def same_process(first: str, second: str) -> bool:
    """Whether two names seem to be versions of one sample, which must not be added together."""
    extends = f"{first}_".startswith(f"{second}_") or f"{second}_".startswith(f"{first}_")
    return extends or bool(series_in([first, second])[1])
