"""An analysis's preparations, as its saved models keep them and apply them to raw events."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from topstat._support.errors import InputError, unknown_name
from topstat.events.checks import check_inputs, nothing_passes
from topstat.events.expressions import columns_in
from topstat.events.table import PREPARED, Events, TableLike
from topstat.model.base import Likelihood, Role
from topstat.prepare.classifiers import Scoring
from topstat.prepare.preparation import Preparation
from topstat.prepare.reading import Taken, take_in
from topstat.prepare.step import Origin, Step
from topstat.prepare.steps import Cut, Definition, JetSelection, Variables


@dataclass(frozen=True, eq=False)
class Recipe:
    """Without these steps, raw events would give a saved model other observables."""

    signal: Preparation
    backgrounds: Sequence[Preparation] = ()
    data: Preparation | None = None

    def apply(self, table: TableLike, role: Role, model: Likelihood) -> Events:
        """Take each step whose inputs the events have. What the others make must be there."""
        roles: dict[Role, Sequence[Preparation]] = {
            "data": [self.data or self.signal],
            "signal": [self.signal],
            "background": self.backgrounds or [self.signal],
        }
        known = [each for own in roles.values() for each in own]
        taken = take_in(table, roles[role], known, model.parameters.names)
        if model.has_prepared(events := taken.events):
            return events
        steps = [s for s in taken.preparation.steps if role == "data" or not _is_data_cut(s)]
        origins = _origins(taken)
        if PREPARED in events:
            _check_repeatable(steps)
            events = _without(events, origins)
        # A column that only has an output's name need not be this classifier's.
        scores = [name for step in steps if isinstance(step, Scoring) for name in step.makes]
        events = _without(events, scores).with_columns({"event_id": events.identifiers})
        data_cuts = [step for step in steps if isinstance(step, Cut) and step.data_only]
        defined = [step.expression for step in steps if isinstance(step, Definition)]
        # Checked before the definitions, which may give NaN on purpose for a jet that is not there.
        check_inputs(events, [*(cut.expression for cut in data_cuts), *model.cuts, *defined])
        made = _feasible(origins, events.columns)
        have = {*events.columns, *made}
        for cut in data_cuts:
            _require(cut.reads, have, origins, cut.title)
        fitted = set(model.observables).union(*map(columns_in, model.cuts))
        _require(fitted & set(origins), have, origins, "the model")

        steps = [step.making(made) for step in steps if _can_take(step, events, have, made)]
        stale = [name for step in steps if isinstance(step, Variables) for name in step.makes]
        selected = replace(taken.preparation, steps=steps).apply(_without(events, stale)).events
        if not len(selected) and role != "background":
            raise nothing_passes(events, [s.expression for s in steps if isinstance(s, Cut)])
        return selected


def _is_data_cut(step: Step) -> bool:
    return isinstance(step, Cut) and step.data_only


def _can_take(step: Step, events: Events, have: set[str], made: set[str]) -> bool:
    if isinstance(step, JetSelection):
        if has_jets := "jet_pt" in events and events["jet_pt"].ndim > 1:
            _require(step.reads, set(events.columns), {}, step.title)
        return bool(has_jets)
    if isinstance(step, Definition | Cut):
        return step.reads <= have
    return bool(step.makes & made)


def _origins(taken: Taken) -> dict[str, Origin]:
    """Where a layout could not be applied, the objects' columns do not count as its own."""
    origins: dict[str, Origin] = {}
    unread = Origin(taken.preparation.reading.title, set(taken.lack))
    # A definition that changes another step's column is not where that comes from.
    for step in sorted(taken.preparation.steps, key=lambda s: not isinstance(s, Definition)):
        lacking = taken.lack and step.uses_objects
        origins |= dict.fromkeys(step.makes, unread) if lacking else step.origins
    return origins


def _check_repeatable(steps: Sequence[Step]) -> None:
    """Refuse to prepare events again if a definition has overwritten one of their inputs."""
    read, afresh = set[str](), set[str]()
    for step in steps:
        if isinstance(step, Definition | JetSelection):
            read |= step.reads
            for name in step.makes & read - afresh:
                raise InputError(
                    f"these events were changed after the analysis's definition replaced {name}, "
                    "so they cannot be prepared again; change the raw events instead"
                )
        else:
            afresh |= step.makes


def _feasible(origins: Mapping[str, Origin], columns: Iterable[str]) -> set[str]:
    """The columns that can be made, from these and from each other."""
    have, made = set(columns), set[str]()
    while more := {name for name, (_, inputs) in origins.items() if inputs <= have} - made:
        have, made = have | more, made | more
    return made


def _require(names: set[str], have: set[str], origins: Mapping[str, Origin], user: str) -> None:
    """Refuse a missing column, and name the input for want of which it cannot be made."""
    for name in sorted(names - have):
        step, lack, seen = user, [name], set()
        while lack[0] in origins and lack[0] not in seen:
            seen.add(lack[0])
            step, inputs = origins[lack[0]]
            lack = sorted(inputs - have)
        absent = unknown_name("column", name, sorted(have))
        raise InputError(
            f"give the events {', '.join(lack)}, which {step} needs: as it is, {absent}"
        )


def _without(events: Events, names: Iterable[str]) -> Events:
    dropped = set(names)
    return events.keep_columns(name for name in events.columns if name not in dropped)
