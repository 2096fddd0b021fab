"""What every step of a preparation says of itself, and finding a kind of step by its name."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from topstat._support.errors import unknown_name
from topstat._support.plugins import built_in
from topstat._support.storage.settings import Settings
from topstat.events.layouts import Layout
from topstat.events.table import Events


class Origin(NamedTuple):
    """What makes a column, in words, and the columns that it needs."""

    title: str
    inputs: set[str]


class Step(ABC):
    """One thing that is done to events. A kind of step is listed under [steps] in built_in.toml."""

    # Its name there, which saved models hold.
    kind: ClassVar[str]
    # Whether it may read any column of the leptons, jets and missing ET, or reorder the jets.
    uses_objects: ClassVar[bool] = False
    # Whether it drops or repeats events.
    changes_rows: ClassVar[bool] = False

    @property
    @abstractmethod
    def title(self) -> str:
        """What messages call it."""

    @property
    @abstractmethod
    def reads(self) -> set[str]:
        """The columns that it cannot do without."""

    @property
    def makes(self) -> set[str]:
        """The columns that it adds or replaces."""
        return set()

    @abstractmethod
    def apply(self, events: Events, workers: int | None = None) -> Events:
        """The events after this step."""

    @property
    def cutflow_row(self) -> str | None:
        """Its name in the cutflow, if it has a row there."""
        return None

    @property
    def origins(self) -> dict[str, Origin]:
        """For each column that it makes."""
        return dict.fromkeys(self.makes, Origin(self.title, self.reads))

    def making(self, columns: Collection[str]) -> Self:
        """This step, spared any work that these of its columns do not need."""
        return self

    @property
    def key(self) -> object:
        """What stands for it in the cache."""
        return self.to_dict()

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Its settings, as plain JSON."""

    @classmethod
    @abstractmethod
    def from_dict(cls, content: Any) -> Self:
        """The inverse of `to_dict`."""


class PlainStep(Settings, Step):
    """A step that is no more than its annotated fields."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class ReconstructionStep(PlainStep):
    """Makes its `outputs` from the leptons, jets and missing ET, and drops unsolved events."""

    uses_objects = True
    changes_rows = True
    outputs: ClassVar[frozenset[str]]

    settings: Settings

    @classmethod
    @abstractmethod
    def of(cls, layout: Layout | str | None, changes: Mapping[str, Any], *, whole: bool) -> Self:
        """With a layout's defaults and the user's changes. If `whole`, every solution is kept."""

    @property
    def makes(self) -> set[str]:
        return set(self.outputs)


def step_named(kind: str) -> Any:
    """The class of a kind of step. A file can name only those that are listed."""
    if kind not in (known := built_in("steps")):
        raise unknown_name("kind of step", kind, known)
    return pkgutil.resolve_name(known[kind])
