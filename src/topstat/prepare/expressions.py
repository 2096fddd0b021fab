"""Definitions and cuts, in the order that a run and its saved models share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from topstat._support.arrays import distinct
from topstat.events.expressions import columns_in, evaluate, passes
from topstat.events.table import Events

REJECTED = "topstat_rejected"


@dataclass
class Steps:
    """Definitions and cuts that wait for their columns, so that each runs as early as it can.

    The `lenient` cuts only mark the events that fail them.
    """

    definitions: dict[str, str]
    cuts: dict[str, str]
    lenient: set[str]
    cutflow: dict[str, int] = field(default_factory=dict)

    def count(self, step: str, events: Events) -> None:
        """Note how many events are left after a step."""
        identifiers = events.identifiers[~rejected(events)]
        self.cutflow[step] = len(distinct(identifiers) if "copy" in events else identifiers)

    def run(self, events: Events, pending: Iterable[str] = ()) -> Events:
        """Apply those that read no pending column."""
        waiting = set(pending)
        for name, expression in list(self.definitions.items()):
            if columns_in(expression) & waiting:
                waiting.add(name)
            else:
                events = events.with_columns({name: evaluate(self.definitions.pop(name), events)})
        for step, expression in list(self.cuts.items()):
            if not columns_in(expression) & waiting:
                passed = checked_passes(self.cuts.pop(step), events)
                if step in self.lenient:
                    events = events.with_columns({REJECTED: rejected(events) | ~passed})
                else:
                    events = events.take(passed)
                self.count(step, events)
        return events


def rejected(events: Events) -> np.ndarray:
    """Which events failed a lenient cut."""
    return events[REJECTED] if REJECTED in events else np.zeros(len(events), dtype=bool)


def checked_passes(cut: str, events: Events) -> np.ndarray:
    """NaN fails every comparison, so it is refused: a cut would drop it without a word."""
    for name in columns_in(cut):
        if events[name].ndim == 1 and events[name].dtype.kind == "f":
            events.numbers(name)
    return passes(cut, events)
