"""Sorting nuisance parameters into named groups, so that none counts twice."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from topstat._support.errors import InputError, located, unknown_name
from topstat.model.base import Likelihood
from topstat.model.groups import members_of

# Each group's parameters, patterns or groups of the model; or only the names of such groups.
Groups: TypeAlias = Mapping[str, str | Iterable[str]] | str | Iterable[str]

_THE_REST = "other systematics"


class Sorted(NamedTuple):
    """Each group's floating members, and the model's groups that would have overlapped those."""

    members: dict[str, list[int]]
    left_out: tuple[str, ...]


def sort_into_groups(model: Likelihood, wanted: Groups) -> Sorted:
    """The wanted groups, then the model's own that overlap none, then other systematics by kind."""
    if not isinstance(wanted, Mapping):
        wanted = {name: name for name in _listed(wanted)}
    parameters, group_of = model.parameters, _as_wanted(model, wanted)
    floating = set(np.flatnonzero(~parameters.fixed).tolist()) - {parameters.poi_index}
    systematics = floating & set(np.flatnonzero(parameters.constrained | parameters.flat).tolist())
    nuisances, kinds = floating - set(parameters.poi_indices), model.groups
    listed = {name: nuisances.intersection(own) for name, own in model.named_sets.items()}
    listed = {name: own for name, own in listed.items() if own and name not in wanted}
    unsorted, left_out = {i for i in systematics if not kinds[i]}, []
    # The largest go first, but one of all the systematics would hide every group within it.
    for name in sorted(listed, key=lambda n: (listed[n] >= unsorted, -len(listed[n]))):
        if listed[name].isdisjoint(group_of):
            group_of |= dict.fromkeys(sorted(listed[name]), name)
        else:
            left_out.append(name)
    for i in sorted(floating):
        if kind := kinds[i] or _THE_REST * (i in systematics):
            # What is left of a listed group must not pass for the whole of it.
            group_of.setdefault(i, f"the rest of {kind}" if kind in listed else kind)
    members: dict[str, list[int]] = {}
    for i, group in group_of.items():
        if i in floating:
            members.setdefault(group, []).append(i)
    return Sorted(members, tuple(name for name in listed if name in left_out))


def _as_wanted(model: Likelihood, wanted: Mapping[str, str | Iterable[str]]) -> dict[int, str]:
    parameters, listed, group_of = model.parameters, model.named_sets, dict[int, str]()
    nuisances = {i: name for i, name in enumerate(parameters.names) if name != parameters.poi}
    for group, given in wanted.items():
        for pattern in _listed(given):
            with located(f"group {group!r}"):
                # A parameter's name stands for it alone, unless it picks the file's group.
                is_one = pattern in parameters.names and not (pattern == group and group in listed)
                found = [parameters.index(pattern)] if is_one else _members(model, pattern, group)
                if found and not nuisances.keys() & found:
                    raise unknown_name("nuisance parameter", pattern, nuisances.values())
            for i in filter(nuisances.__contains__, found):
                if group_of.setdefault(i, group) != group:
                    raise InputError(
                        f"{nuisances[i]} is in both {group_of[i]!r} and {group!r}, and would "
                        "count twice; narrow a pattern, or ask for one group at a time"
                    )
    return group_of


def _members(model: Likelihood, pattern: str, group: str) -> list[int]:
    try:
        return members_of(model, pattern)
    except InputError as error:
        if pattern != group:
            raise
        raise InputError(f"{error}; or make a new group, as NAME=PATTERN,PATTERN,...") from None


def _listed(names: str | Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
