"""The workspace's modifier behind each of a model's parameters."""

from dataclasses import dataclass, field
from typing import Any

from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.model.parameters import stem

SIMULATION_ERRORS = ("staterror", "shapesys")


@dataclass
class Modifier:
    """`kind` is pyhf's type. A histosys counts as a normsys, since they can share a parameter.

    `bins` is a shapefactor's size. `templates` are those whose errors a staterror or a shapesys
    describes.
    """

    name: str
    kind: str
    bins: int = 0
    templates: dict[tuple[str, str], Any] = field(default_factory=dict)


def modifiers_of(model: Likelihood) -> dict[str, Modifier]:
    """By parameter. A mixture has none, nor has a POI that goes by its physical name."""
    if not isinstance(model, BinnedModel):
        return {}
    spec, found = model.workspace.spec, dict[str, Modifier]()
    for channel in spec["channels"]:
        for sample in channel["samples"]:
            for entry in sample["modifiers"]:
                name, kind = entry["name"], entry["type"].replace("histosys", "normsys")
                if name not in found:
                    found[name] = Modifier(name, kind)
                if kind == "shapefactor":
                    found[name].bins = len(sample["data"])
                elif kind in SIMULATION_ERRORS:
                    place = channel["name"], sample["name"]
                    found[name].templates[place] = sample["data"], entry["data"]
    # A parameter of one bin is named as in staterror[3].
    owners = {n: found.get(n) or found.get(stem(n)) for n in model.parameters.names}
    return {name: owner for name, owner in owners.items() if owner}
