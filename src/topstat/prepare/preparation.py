"""The one list of steps that takes a sample's files to the observables of a fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from topstat._support.arrays import distinct
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.prepare.step import Step
from topstat.prepare.steps import Cut, Definition, Reading, rejected


class StepError(InputError):
    """A `step` failed on the events."""

    step: Step


@dataclass(frozen=True, eq=False)
class Prepared:
    """A sample after every cut, and how many events were left after each."""

    events: Events
    cutflow: dict[str, int]

    def check_survivors(self) -> None:
        """Name the step, if any, that left no event."""
        check_cutflow(self.cutflow)


@dataclass(frozen=True, eq=False)
class Preparation:
    """How files are read, and the `steps` that follow. Runs, checks and saved models share it."""

    reading: Reading
    steps: Sequence[Step]

    @classmethod
    def ordered(
        cls,
        reading: Reading,
        first: Iterable[Step],
        definitions: Mapping[str, str],
        cuts: Iterable[Cut],
        stages: Sequence[Step],
    ) -> Self:
        """The `first` steps and the `stages`, with each definition and cut as early as it can be.

        Stages are slow, and their variables may not exist in the events that fail a cut.
        """
        steps = list(first)
        waiting: list[Step] = [Definition(name=n, expression=e) for n, e in definitions.items()]
        waiting += cuts
        for done in range(len(stages) + 1):
            pending, ready, waiting = (
                set[str]().union(*(s.makes for s in stages[done:])),
                waiting,
                [],
            )
            for step in ready:
                if step.reads & pending:
                    waiting.append(step)
                    pending |= step.makes
                else:
                    steps.append(step)
            steps += stages[done : done + 1]
        return cls(reading, steps)

    @property
    def makes(self) -> set[str]:
        """The columns that its steps add or replace."""
        return set[str]().union(*(step.makes for step in self.steps))

    @property
    def key(self) -> object:
        """What stands for it in the cache."""
        return [(step.kind, step.key) for step in (self.reading, *self.steps)]

    def apply(self, events: Events, workers: int | None = None) -> Prepared:
        """Take events that have been read through every step."""
        cutflow = {"read": _count(events)}
        for step in self.steps:
            try:
                events = step.apply(events, workers)
            except InputError as error:
                failure = StepError(*error.args)
                failure.step = step
                raise failure from error
            if row := step.cutflow_row:
                cutflow[row] = _count(events)
        return Prepared(events, cutflow)

    def without(self, unwanted: Callable[[Step], bool]) -> tuple[Self, set[str]]:
        """The steps but those and any that need them; and the columns that are then not made."""
        steps, lacking = [], set[str]()
        for step in self.steps:
            if unwanted(step) or step.reads & lacking:
                lacking |= step.makes
            else:
                steps.append(step)
        return replace(self, steps=steps), lacking


def check_cutflow(cutflow: Mapping[str, int]) -> None:
    """Name the step of a cutflow, if any, that left no event."""
    for step, count in cutflow.items():
        if count == 0:
            raise InputError(
                "is empty; check its files"
                if step == "read"
                else f"no event passes {step}; loosen that, or check the units"
            )


def _count(events: Events) -> int:
    identifiers = events.identifiers[~rejected(events)]
    return len(distinct(identifiers) if "copy" in events else identifiers)
