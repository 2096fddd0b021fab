"""The record of what writing a model in another format did to it."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Counterpart(NamedTuple):
    """A parameter y of the file. The model's own is `origin` + `unit` × y."""

    name: str
    origin: float = 0.0
    unit: float = 1.0


@dataclass
class Changes:
    """`counterparts` and `channels` hold only those that differ, by their names in the model.

    `renamed` is for the user, with keys such as "process W+jets". `commands` fit the file.
    """

    approximated: list[str] = field(default_factory=list)
    counterparts: dict[str, Counterpart] = field(default_factory=dict)
    channels: dict[str, list[str]] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)

    def note(self, approximation: str) -> None:
        """Add an approximation, once."""
        if approximation not in self.approximated:
            self.approximated.append(approximation)

    def counterpart(self, name: str) -> Counterpart:
        return self.counterparts.get(name, Counterpart(name))
