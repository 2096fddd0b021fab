"""Sorting nuisance parameters into named groups."""

from collections.abc import Iterable, Mapping

from topstat._support.errors import InputError, located, unknown_name
from topstat.model.base import Likelihood

_THE_REST = "other systematics"


def sort_into_groups(
    model: Likelihood, patterns: Mapping[str, str | Iterable[str]]
) -> dict[str, list[int]]:
    """The floating nuisances that match each group, then the other constrained ones by kind."""
    parameters = model.parameters
    nuisances = {i: name for i, name in enumerate(parameters.names) if name != parameters.poi}
    group_of: dict[int, str] = {}
    for group, given in patterns.items():
        for pattern in [given] if isinstance(given, str) else given:
            with located(f"group {group!r}"):
                matched = [i for i in parameters.matching(pattern).tolist() if i in nuisances]
                if not matched:
                    raise unknown_name("nuisance parameter", pattern, nuisances.values())
            for i in matched:
                if group_of.setdefault(i, group) != group:
                    raise InputError(
                        f"{nuisances[i]} is in both {group_of[i]!r} and {group!r}, and would "
                        "count twice; narrow a pattern"
                    )
    for i, own in enumerate(model.groups):
        if i in nuisances and (own or parameters.constrained[i]):
            group_of.setdefault(i, own or _THE_REST)
    groups: dict[str, list[int]] = {}
    for i, group in group_of.items():
        if not parameters.fixed[i]:
            groups.setdefault(group, []).append(i)
    return groups
