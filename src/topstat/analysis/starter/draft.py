"""An analysis file being written."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from topstat.analysis.config.placeholders import CHOOSE

_WIDTH = 100
_FIRST_TABLES = ("", "parameter", "subsamples", "samples", "data")


@dataclass
class Draft:
    """TOML, table by table; "" is the top level. A suggested key is written as a comment."""

    _tables: dict[str, list[str]] = field(
        default_factory=lambda: defaultdict(list, {name: [] for name in _FIRST_TABLES})
    )

    def set(self, table: str, key: str, value: Any, *, suggested: bool = False) -> None:
        """Add a key."""
        self._tables[table] += ["# " * suggested + line for line in _lines(_key(key), value)]

    def comment(self, table: str, text: str) -> None:
        """Add a line of explanation."""
        self._tables[table].append(f"# {text}")

    def __str__(self) -> str:
        head = "# Drafted from the files' names and contents. Make each marked choice.\n"
        return head + "".join(
            f"\n[{name}]" * bool(name) + "\n" + "\n".join(lines) + "\n"
            for name, lines in self._tables.items()
            if lines
        )


def choice(question: str) -> str:
    """A value that the user must replace before the file can be loaded."""
    return f"{CHOOSE} {question}"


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
        entries = ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items())
        return f"{{ {entries} }}" if entries else "{}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
