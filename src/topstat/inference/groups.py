"""Sorting nuisance parameters into named groups."""

from collections.abc import Iterable, Mapping

from topstat._support.errors import InputError, located, unknown_name
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.model.parameters import stem

_BY_KIND = {
    "staterror": "simulation statistics",
    "shapesys": "simulation statistics",
    "lumi": "luminosity",
}
_THE_REST = "other systematics"


def modifier_kinds(model: Likelihood) -> list[str]:
    """The type of a modifier that each parameter drives; empty where the model has none."""
    channels = model.workspace.spec["channels"] if isinstance(model, BinnedModel) else []
    kinds = {m["name"]: m["type"] for c in channels for s in c["samples"] for m in s["modifiers"]}
    return [kinds.get(name) or kinds.get(stem(name), "") for name in model.parameters.names]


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
    for i, kind in enumerate(modifier_kinds(model)):
        if i in nuisances and parameters.constrained[i]:
            group_of.setdefault(i, _BY_KIND.get(kind, _THE_REST))
    groups: dict[str, list[int]] = {}
    for i, group in group_of.items():
        if not parameters.fixed[i]:
            groups.setdefault(group, []).append(i)
    return groups
