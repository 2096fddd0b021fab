"""The steps that took an analysis's events to its observables, kept with its saved models."""

from typing import Any

from topstat.analysis.scoring import Scoring
from topstat.errors import located
from topstat.events.expressions import columns_in, evaluate, passes
from topstat.events.kinematics import with_variables
from topstat.events.selection import keep_jets
from topstat.events.table import Events
from topstat.fitting.blinding import Blinding
from topstat.reconstruct.reconstruction import INPUTS, OUTPUTS, reconstruct
from topstat.reconstruct.settings import FitSettings
from topstat.storage.settings import Settings


class Recipe(Settings):
    """Without these steps, raw events would give a saved model other observables.

    `blinding` gives its blind fits the analysis's offset. `trained_on` has the fingerprints of
    its training events, which toys must not be drawn from.
    """

    jets: str | None
    reconstruction: FitSettings | None
    variables: list[str]
    define: dict[str, str]
    cuts: list[str] = []
    scoring: dict[str, Any] | None = None
    blinding: Blinding | None = None
    trained_on: list[dict[str, Any]] = []

    def apply(self, events: Events) -> Events:
        """Take each step whose inputs the events have; others' columns count as ready-made."""
        with located("the model's classifiers"):
            scoring = Scoring.from_dict(self.scoring) if self.scoring else Scoring()
        # Old outputs must not feed a definition.
        events = events.keep_columns(n for n in events.columns if n not in scoring.columns)
        pending = dict(self.define)
        if self.jets and _has(events, self.jets):
            events = keep_jets(events, self.jets)
        if all(name in events for name in INPUTS if name != "lepton_flavour"):
            if self.reconstruction:
                # Definitions may change the fit's inputs, but its old outputs must not feed them.
                inputs = [name for name in events.columns if name not in OUTPUTS]
                events = _defined(events.keep_columns(inputs), pending)
                events = reconstruct(events, self.reconstruction).events
            if self.variables:
                events = with_variables(self._selected(events, pending), self.variables)
        if scoring.classifiers:
            events = scoring.apply(self._selected(events, pending))
        return _defined(events, pending)

    def _selected(self, events: Events, pending: dict[str, str]) -> Events:
        """Variables and inputs may not exist in events that the model would cut anyway."""
        events = _defined(events, pending)
        for cut in self.cuts:
            events = events.take(passes(cut, events)) if _has(events, cut) else events
        return events


def _has(events: Events, expression: str) -> bool:
    return all(name in events for name in columns_in(expression))


def _defined(events: Events, pending: dict[str, str]) -> Events:
    for name, expression in list(pending.items()):
        if _has(events, expression):
            events = events.with_columns({name: evaluate(pending.pop(name), events)})
    return events
