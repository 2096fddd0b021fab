"""Finding a model's parameters by the name of their group."""

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat.model.base import Likelihood
from topstat.model.parameters import stem

# As Combine calls them.
ALL_SYSTEMATICS = "allConstrainedNuisances"


def named_groups(model: Likelihood) -> dict[str, list[int]]:
    """The members of every group that a model knows. A list in its file goes before a kind."""
    parameters, kinds = model.parameters, dict[str, list[int]]()
    for i, kind in enumerate(model.groups):
        if kind:
            kinds.setdefault(kind, []).append(i)
    systematic = (parameters.constrained | parameters.flat) & ~np.isin(
        parameters.names, parameters.pois
    )
    return {ALL_SYSTEMATICS: np.flatnonzero(systematic).tolist()} | kinds | model.named_sets


def members_of(model: Likelihood, name: str) -> list[int]:
    """The positions of a group's parameters, or of one parameter, a modifier or a pattern."""
    parameters, groups = model.parameters, named_groups(model)
    if name not in groups:
        try:
            return parameters.matching(name).tolist()
        except InputError:
            known = dict.fromkeys([*groups, *map(stem, parameters.names)])
            raise unknown_name("group or parameter", name, known) from None
    if name in parameters.names and parameters.index(name) not in groups[name]:
        raise InputError(f"{name} is both a group and a parameter outside it; rename one")
    return groups[name]
