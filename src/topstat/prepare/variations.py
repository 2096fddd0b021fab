"""Preparing several variations of the same events, each with only the steps that it reaches."""

from dataclasses import replace

from topstat.events.table import Events
from topstat.prepare.preparation import Preparation, Prepared

_OBJECTS = ("jet_", "lepton", "met")


class Variations:
    """`row` is a column that numbers the `nominal` events from 0."""

    def __init__(
        self, preparation: Preparation, nominal: Events, row: str, workers: int | None = None
    ) -> None:
        self._preparation, self._nominal = preparation, nominal
        self._row, self._workers = row, workers
        self._shared: tuple[list[int], Events] = ([], nominal)

    def prepared(self, varied: Events) -> Prepared:
        """The same events with some columns replaced. Shared steps are not in the cutflow."""
        preparation, nominal = self._preparation, self._nominal
        changed = {n for n in varied.columns if n not in nominal or varied[n] is not nominal[n]}
        shared = unreached(preparation, changed)
        if not shared:
            return preparation.apply(varied, self._workers)
        # One result is kept, for memory's sake. A systematic's sides come one after another.
        if shared != self._shared[0]:
            first = replace(preparation, steps=[preparation.steps[i] for i in shared])
            self._shared = shared, first.apply(nominal, self._workers).events
        events = self._shared[1]
        events = events.with_columns({name: varied[name][events[self._row]] for name in changed})
        rest = [step for i, step in enumerate(preparation.steps) if i not in shared]
        return replace(preparation, steps=rest).apply(events, self._workers)


def unreached(preparation: Preparation, changed: set[str]) -> list[int]:
    """The places of the steps that can be taken first, before these columns are changed."""
    found, moved, awaited = [], set(changed), set[str]()
    for place, step in enumerate(preparation.steps):
        # A step that repeats events gives them new weights.
        alters = step.makes | (step.reads if step.changes_rows and step.makes else set())
        objects = step.uses_objects and any(n.startswith(_OBJECTS) for n in moved | awaited)
        if not (objects or step.reads & moved or alters & (moved | awaited)):
            found.append(place)
        elif step.changes_rows or step.uses_objects:
            # Every later step depends on which events and jets are left.
            break
        else:
            moved, awaited = moved | step.makes, awaited | step.reads
    return found
