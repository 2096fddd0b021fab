"""Reading an analysis file past its mistakes, so that all of them are found in one go."""

import copy
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pydantic

from topstat._support.errors import UnknownNameError
from topstat.analysis.config.problems import Problem, Problems
from topstat.analysis.config.schema import TABLES_ONLY, Analysis
from topstat.analysis.config.systematics import ANY_SIDE, SystematicSpec

Place: TypeAlias = tuple[str | int, ...]

_MOST_ROUNDS = 200


@dataclass
class Validated:
    """An analysis without its faulty settings, which were at `removed`. It may be too faulty."""

    analysis: Analysis | None = None
    removed: list[Place] = field(default_factory=list)

    def explains(self, problem: Problem) -> bool:
        """Whether a later problem may be no more than the lack of something that was removed."""
        entries = [place for place in self.removed if len(place) == 2]
        return any(
            name == problem.unknown or table in (problem.place, problem.about)
            for table, name in entries
        )


def validated(content: dict[str, Any], problems: Problems) -> Validated:
    """Note each faulty setting, and then remove it or, if it is misspelt, rename it."""
    content, found = copy.deepcopy(content), Validated()
    for _ in range(_MOST_ROUNDS):
        found.analysis, errors = _attempt(content)
        faulty: dict[Place, None] = {}
        renamed = False
        for error in errors:
            message = error["msg"].removeprefix("Value error, ")
            whole: Place = error["loc"]
            cause = error.get("ctx", {}).get("error")
            is_key = isinstance(cause, UnknownNameError) and cause.kind == "setting"
            place, misspelt = _existing(content, whole), cause if is_key else None
            named = whole if error["type"] == "missing" else place
            follows = any(gone[: len(named)] == named for gone in found.removed)
            if misspelt or not (follows or (place in faulty and named == place)):
                problems.add(message, ".".join(map(str, named)))
            table = _at(content, place)
            if not (misspelt and isinstance(table, dict) and misspelt.name in table):
                # Without its cut, a subsample would seem to overlap the others.
                faulty[place[:2] if place[:1] == ("subsamples",) else place] = None
                continue
            value, renamed = table.pop(misspelt.name), True
            if misspelt.nearest:
                table.setdefault(misspelt.nearest, value)
            else:
                found.removed.append((*place, misspelt.name))
        # From the end, so that the places in a list hold.
        for place in reversed(faulty):
            if place and _existing(content, place) == place:
                del _at(content, place[:-1])[place[-1]]
                found.removed.append(place)
        if not (renamed or any(faulty)):
            break
    return found


def _attempt(content: dict[str, Any]) -> tuple[Analysis | None, list[Any]]:
    """The defaults are tried alone first, or a fault of theirs would show in every systematic."""
    place: Place = ("systematic_defaults",)
    try:
        if isinstance(defaults := content.get("systematic_defaults"), dict):
            SystematicSpec.model_validate(ANY_SIDE | defaults)
        place = ()
        return Analysis.model_validate(content, context=TABLES_ONLY), []
    except pydantic.ValidationError as failure:
        return None, [{**error, "loc": (*place, *error["loc"])} for error in failure.errors()]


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
