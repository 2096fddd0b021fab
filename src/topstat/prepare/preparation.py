"""The steps that took an analysis's events to its observables, kept with its saved models."""

from collections.abc import Iterable, Mapping
from typing import Any

from topstat._support.errors import InputError, located, unknown_name
from topstat.events.checks import KINEMATICS, check_inputs, nothing_passes
from topstat.events.expressions import columns_in
from topstat.events.kinematics import further_columns, with_variables
from topstat.events.selection import keep_jets
from topstat.events.table import PREPARED, Events, TableLike
from topstat.fitting.blinding import Blinding
from topstat.model.base import Likelihood, Role
from topstat.prepare.classifiers import Scoring
from topstat.prepare.expressions import Steps
from topstat.prepare.reading import Intake, Taken, take_in
from topstat.top.reconstruction.reconstruction import OUTPUTS, reconstruct

# For each column that a step makes: the step's name, and the columns that it reads.
_Makers = Mapping[str, tuple[str, set[str]]]


class Recipe(Intake):
    """Without these steps, raw events would give a saved model other observables.

    Its own layout and fit are the signal's. `blinding` gives its blind fits the analysis's offset.
    `trained_on` has the fingerprints of its training events, which toys must not be drawn from.
    """

    backgrounds: list[Intake] = []
    data: Intake | None = None
    data_cut: str | None = None
    jets: str | None
    define: dict[str, str]
    cuts: list[str] = []
    scoring: dict[str, Any] | None = None
    blinding: Blinding | None = None
    trained_on: list[dict[str, Any]] = []

    def apply(self, table: TableLike, role: Role, model: Likelihood) -> Events:
        """Take each step whose inputs the events have. What the others make must be there."""
        roles: dict[Role, list[Intake]] = {
            "data": [self.data or self],
            "signal": [self],
            "background": self.backgrounds or [self],
        }
        known = [each for intakes in roles.values() for each in intakes]
        taken = take_in(table, roles[role], known, model.parameters.names)
        events, intake = taken.events, taken.intake
        if model.has_prepared(events):
            return events
        with located("the model's classifiers"):
            scoring = Scoring.from_dict(self.scoring) if self.scoring else Scoring()
        makers = self._makers(taken, scoring)
        if PREPARED in events:
            self._check_repeatable(intake)
            events = _without(events, makers)
        events = _without(events, scoring.columns).with_columns({"event_id": events.identifiers})
        own_cuts = [self.data_cut] if self.data_cut and role == "data" else []
        # Checked before the definitions, which may give NaN on purpose for a jet that is not there.
        check_inputs(events, [*own_cuts, *model.cuts, *self.define.values()])
        made = _feasible(makers, events.columns)
        have = {*events.columns, *made}
        for cut in own_cuts:
            _require(columns_in(cut), have, makers, f"the data's cut {cut!r}")
        _require({*model.observables, *_read_by(model.cuts)} & set(makers), have, makers)

        if self.jets and "jet_pt" in events and events["jet_pt"].ndim > 1:
            _require(columns_in(self.jets), set(events.columns), {}, "the jet selection")
            events = keep_jets(events, self.jets)
        cuts = {cut: cut for cut in (*own_cuts, *self.cuts) if columns_in(cut) <= have}
        defined = {name: each for name, each in self.define.items() if columns_in(each) <= have}
        selected = _run(events, Steps(defined, dict(cuts), set()), intake, scoring, made)
        if not len(selected) and role != "background":
            raise nothing_passes(events, list(cuts))
        return selected

    def _makers(self, taken: Taken, scoring: Scoring) -> _Makers:
        """Where a layout could not be applied, the objects' columns do not count as its own."""
        makers = {n: (f"the definition of {n}", columns_in(e)) for n, e in self.define.items()}
        through = "the analysis's layout" if taken.lack else ""
        if taken.intake.reconstruction:
            inputs = set(taken.lack or (*KINEMATICS, "jet_btag"))
            makers |= dict.fromkeys(OUTPUTS, (through or "the kinematic fit", inputs))
        for name in taken.intake.variables:
            inputs = set(taken.lack or (*KINEMATICS, *further_columns([name])))
            makers[name] = through or f"the variable {name}", inputs
        return makers | dict.fromkeys(scoring.columns, ("a classifier", set(scoring.variables)))

    def _check_repeatable(self, intake: Intake) -> None:
        """Refuse to prepare events again if a definition has overwritten one of their inputs."""
        read = columns_in(self.jets or "true")
        for name, expression in self.define.items():
            read = read | columns_in(expression)
            if name in read and not (intake.reconstruction and name in OUTPUTS):
                raise InputError(
                    f"these events were changed after the analysis's definition replaced {name}, "
                    "so they cannot be prepared again; change the raw events instead"
                )


def _run(events: Events, steps: Steps, intake: Intake, scoring: Scoring, made: set[str]) -> Events:
    """In a run's order. Cuts come early, as variables may not exist in the events that fail."""
    variables, scores = made & set(intake.variables), made & set(scoring.columns)
    events = _without(events, variables)
    if intake.reconstruction and made >= OUTPUTS:
        events = steps.run(events, OUTPUTS | variables | scores)
        events = reconstruct(events, intake.reconstruction).events
    events = with_variables(steps.run(events, variables | scores), sorted(variables))
    events = steps.run(events, scores)
    return steps.run(scoring.apply(events)) if scores else events


def _feasible(makers: _Makers, columns: Iterable[str]) -> set[str]:
    """The columns that can be made, from these and from each other."""
    have, made = set(columns), set[str]()
    while more := {name for name, (_, inputs) in makers.items() if inputs <= have} - made:
        have, made = have | more, made | more
    return made


def _require(names: set[str], have: set[str], makers: _Makers, user: str = "the model") -> None:
    """Refuse a missing column, and name the input for want of which it cannot be made."""
    for name in sorted(names - have):
        step, lack, seen = user, [name], set()
        while lack[0] in makers and lack[0] not in seen:
            seen.add(lack[0])
            step, inputs = makers[lack[0]]
            lack = sorted(inputs - have)
        absent = unknown_name("column", name, sorted(have))
        raise InputError(
            f"give the events {', '.join(lack)}, which {step} needs: as it is, {absent}"
        )


def _read_by(expressions: Iterable[str]) -> set[str]:
    return {name for each in expressions for name in columns_in(each)}


def _without(events: Events, names: Iterable[str]) -> Events:
    dropped = set(names)
    return events.keep_columns(name for name in events.columns if name not in dropped)
