"""Reading an analysis file past its mistakes, so that all of them are found in one go."""

import copy
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pydantic

from topstat.analysis.config.problems import Problems
from topstat.analysis.config.schema import TABLES_ONLY, Analysis

Place: TypeAlias = tuple[str | int, ...]

_MISSPELT = re.compile(r"there is no setting '(?P<key>.*?)';( did you mean '(?P<meant>.*)'\?)?")
_MOST_ROUNDS = 200


@dataclass
class Salvage:
    """An analysis without its faulty settings, which were at `removed`. It may be too faulty."""

    analysis: Analysis | None = None
    removed: list[Place] = field(default_factory=list)

    def explains(self, problem: str) -> bool:
        """Whether a later problem may be no more than the lack of something that was removed."""
        entries = [place for place in self.removed if len(place) == 2]
        return any(
            re.search(rf"there is no [a-z ]+ {re.escape(repr(name))}", problem)
            or problem.startswith(f"{table}: ")
            or (table == "samples" and re.search("no sample (is|has a) ", problem))
            for table, name in entries
        )


def salvage(content: dict[str, Any], problems: Problems) -> Salvage:
    """Note each faulty setting, and then remove it or, if it is misspelt, rename it."""
    content, found = copy.deepcopy(content), Salvage()
    for _ in range(_MOST_ROUNDS):
        try:
            found.analysis = Analysis.model_validate(content, context=TABLES_ONLY)
            break
        except pydantic.ValidationError as failure:
            errors = failure.errors()
        faulty: dict[Place, None] = {}
        renamed = False
        for error in errors:
            message = error["msg"].removeprefix("Value error, ")
            whole: Place = error["loc"]
            if not whole and message.startswith("systematic_defaults: "):
                whole, message = ("systematic_defaults",), message.partition(": ")[2]
            place, misspelt = _existing(content, whole), _MISSPELT.match(message)
            named = whole if error["type"] == "missing" else place
            follows = any(gone[: len(named)] == named for gone in found.removed)
            if misspelt or not (follows or (place in faulty and named == place)):
                problems.add(": ".join(filter(None, [".".join(map(str, named)), message])))
            table = _at(content, place)
            if not (misspelt and isinstance(table, dict) and misspelt["key"] in table):
                # Without its cut, a subsample would seem to overlap the others.
                faulty[place[:2] if place[:1] == ("subsamples",) else place] = None
                continue
            value, renamed = table.pop(misspelt["key"]), True
            if misspelt["meant"]:
                table.setdefault(misspelt["meant"], value)
            else:
                found.removed.append((*place, misspelt["key"]))
        # From the end, so that the places in a list hold.
        for place in reversed(faulty):
            if place and _existing(content, place) == place:
                del _at(content, place[:-1])[place[-1]]
                found.removed.append(place)
        if not (renamed or any(faulty)):
            break
    return found


def _existing(content: Any, place: Place) -> Place:
    """The longest beginning of a place that the file has."""
    for depth, key in enumerate(place):
        in_list = isinstance(content, list) and isinstance(key, int) and key < len(content)
        if not (in_list or (isinstance(content, dict) and key in content)):
            return place[:depth]
        content = content[key]
    return place


def _at(content: Any, place: Place) -> Any:
    for key in place:
        content = content[key]
    return content
