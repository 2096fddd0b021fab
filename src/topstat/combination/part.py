"""One input of a combination, at any stage of making it agree with the others."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Self

from topstat.formats.rewriting.scalars import Scalar, scalars_of
from topstat.model.binned.configuration import Configuration, configure
from topstat.model.binned.specification import Specification
from topstat.model.binned.uses import SIMULATION_ERRORS

PER_BIN = ("shapefactor", *SIMULATION_ERRORS)


@dataclass(frozen=True, eq=False)
class Part:
    """`label` tells it from the others, in messages and in the names that are kept apart."""

    label: str
    source: Specification

    @cached_property
    def setup(self) -> Configuration:
        return configure(self.source)

    @cached_property
    def scalars(self) -> dict[str, Scalar]:
        """Its parameters that are not of a single bin."""
        found = scalars_of(self.source, self.setup)
        return {name: found[name] for name, kind in self.setup.kinds.items() if kind not in PER_BIN}

    @cached_property
    def names(self) -> list[str]:
        """Of its parameters, per-bin factors, their bins if those have names, and formulas."""
        bins = (self.source.declared(name).bins or {} for name in self.setup.kinds)
        named = (name for own in bins for name in own.values())
        return list(dict.fromkeys([*self.setup.kinds, *named, *self.source.formulas]))

    def changed(self, source: Specification) -> Self:
        return replace(self, source=source)

    def new_name(self, name: str) -> str:
        """For a formula that gives what this input sees of a parameter."""
        return unused(f"{name}_in_{self.label}", self.names)


def unused(name: str, taken: Collection[str]) -> str:
    """The name itself, or else with a number."""
    return next(each for i in count(1) if (each := name + f"_{i}" * (i > 1)) not in taken)


def holders_of(parts: Sequence[Part]) -> dict[str, list[Part]]:
    """By parameter or per-bin factor, the inputs that have it."""
    found = defaultdict[str, list[Part]](list)
    for part in parts:
        for name in part.setup.kinds:
            found[name].append(part)
    return dict(found)
