"""The steps that any analysis may take."""

from collections.abc import Collection
from typing import Literal, Self

import numpy as np

from topstat.events.checks import KINEMATICS
from topstat.events.expressions import Expression, columns_in, evaluate, passes
from topstat.events.kinematics import further_columns, with_variables
from topstat.events.layouts import Layout
from topstat.events.reading import read
from topstat.events.selection import keep_jets
from topstat.events.table import Events, TableLike
from topstat.events.tag_rates import expand_tags
from topstat.prepare.step import Origin, PlainStep

REJECTED = "topstat_rejected"


class Reading(PlainStep):
    """A file's branches become columns, through any layout. `branches` are kept beside its own."""

    kind = "layout"

    layout: Layout | None = None
    branches: list[str] = []

    @property
    def title(self) -> str:
        return "the analysis's layout"

    @property
    def reads(self) -> set[str]:
        return self.layout.needs(()) if self.layout else set()

    @property
    def makes(self) -> set[str]:
        return {*KINEMATICS, *self.layout.extra} if self.layout else set()

    def apply(self, events: TableLike, workers: int | None = None) -> Events:
        return read(events, layout=self.layout, columns=self.branches)


class JetSelection(PlainStep):
    """Keeps the jets that pass a cut."""

    kind = "jets"
    uses_objects = True

    expression: Expression

    @property
    def title(self) -> str:
        return "the jet selection"

    @property
    def reads(self) -> set[str]:
        return columns_in(self.expression)

    def apply(self, events: Events, workers: int | None = None) -> Events:
        return keep_jets(events, self.expression)


class Definition(PlainStep):
    """A column that is an expression of others."""

    kind = "definition"

    name: str
    expression: Expression

    @property
    def title(self) -> str:
        return f"the definition of {self.name}"

    @property
    def reads(self) -> set[str]:
        return columns_in(self.expression)

    @property
    def makes(self) -> set[str]:
        return {self.name}

    def apply(self, events: Events, workers: int | None = None) -> Events:
        return events.with_columns({self.name: evaluate(self.expression, events)})


class Cut(PlainStep):
    """The events that fail are dropped, or only marked as rejected; or the cut is only tried.

    A saved model applies one that is `data_only` to no simulation.
    """

    kind = "cut"
    changes_rows = True

    expression: Expression
    name: str | None = None
    effect: Literal["drop", "mark", "try"] = "drop"
    data_only: bool = False

    @property
    def title(self) -> str:
        owner = "the data's" if self.data_only else "the"
        return f"{owner} cut {self.expression!r}"

    @property
    def cutflow_row(self) -> str | None:
        return None if self.effect == "try" else self.name or self.expression

    @property
    def reads(self) -> set[str]:
        return columns_in(self.expression)

    def apply(self, events: Events, workers: int | None = None) -> Events:
        passed = checked_passes(self.expression, events)
        if self.effect == "mark":
            return events.with_columns({REJECTED: rejected(events) | ~passed})
        return events.take(passed) if self.effect == "drop" else events


class TagRates(PlainStep):
    """Each event enters every tag category. `taggers` gives each tag column's probabilities."""

    kind = "tag-rates"
    uses_objects = True
    changes_rows = True

    taggers: dict[str, str]

    @property
    def title(self) -> str:
        return "the tag rates"

    @property
    def reads(self) -> set[str]:
        return {*self.taggers.values(), "weight", "event_id"}

    @property
    def makes(self) -> set[str]:
        return {*self.taggers, "jet_btag"}

    def apply(self, events: Events, workers: int | None = None) -> Events:
        return expand_tags(events, self.taggers)


class Variables(PlainStep):
    """Built-in kinematic variables, where the events lack them."""

    kind = "variables"
    uses_objects = True

    names: list[str]

    @property
    def title(self) -> str:
        return "the kinematic variables"

    @property
    def reads(self) -> set[str]:
        return {*KINEMATICS, *further_columns(self.names)}

    @property
    def makes(self) -> set[str]:
        return set(self.names)

    @property
    def origins(self) -> dict[str, Origin]:
        return {n: Origin(f"the variable {n}", self.making([n]).reads) for n in self.names}

    def making(self, columns: Collection[str]) -> Self:
        return type(self)(names=[name for name in self.names if name in columns])

    def apply(self, events: Events, workers: int | None = None) -> Events:
        return with_variables(events, self.names)


def rejected(events: Events) -> np.ndarray:
    """Which events failed a cut that only marks them."""
    return events[REJECTED] if REJECTED in events else np.zeros(len(events), dtype=bool)


def checked_passes(cut: str, events: Events) -> np.ndarray:
    """NaN fails every comparison, so it is refused: a cut would drop it without a word."""
    for name in columns_in(cut):
        if events[name].ndim == 1 and events[name].dtype.kind == "f":
            events.numbers(name)
    return passes(cut, events)
