"""An analysis's classifiers, as one step of the events' preparation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from topstat._support.errors import located
from topstat._support.storage.settings import Settings
from topstat.events.expressions import Expression, passes
from topstat.events.identity import uniform
from topstat.events.table import Events
from topstat.learn.classifier import Classifier, all_inputs
from topstat.prepare.step import PlainStep, Step


class _Saved(Settings):
    classifiers: list[dict[str, Any]]
    cuts: dict[str, Expression]


@dataclass(frozen=True, eq=False)
class Scoring(Step):
    """`cuts` are the optimised ones, by their columns. A `digest` stands for it in the cache."""

    kind = "classifiers"

    classifiers: Mapping[str, Classifier]
    cuts: Mapping[str, str]
    digest: str = ""

    @property
    def title(self) -> str:
        return "a classifier"

    @property
    def reads(self) -> set[str]:
        return {*all_inputs(each.variables for each in self.classifiers.values()), "event_id"}

    @property
    def makes(self) -> set[str]:
        return {name for each in self.classifiers.values() for name in each.columns} | {*self.cuts}

    @property
    def key(self) -> object:
        return self.digest or super().key

    def apply(self, events: Events, workers: int | None = None) -> Events:
        for name, classifier in self.classifiers.items():
            with located(f"the classifier {name}"):
                events = classifier.apply(events)
        return events.with_columns({name: passes(cut, events) for name, cut in self.cuts.items()})

    def to_dict(self) -> dict[str, Any]:
        classifiers = [each.to_dict() for each in self.classifiers.values()]
        return {"classifiers": classifiers, "cuts": dict(self.cuts)}

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        saved = _Saved.from_dict(content)
        classifiers = map(Classifier.from_dict, saved.classifiers)
        return cls({each.name: each for each in classifiers}, saved.cuts)


class StandIns(PlainStep):
    """Random `outputs` and `decisions`, before training. `inputs` are each classifier's."""

    kind = "untrained-classifiers"

    inputs: dict[str, list[str]]
    outputs: list[str]
    decisions: list[str]

    @property
    def title(self) -> str:
        return "a classifier"

    @property
    def reads(self) -> set[str]:
        return {*all_inputs(self.inputs.values()), "event_id"}

    @property
    def makes(self) -> set[str]:
        return {*self.outputs, *self.decisions}

    def apply(self, events: Events, workers: int | None = None) -> Events:
        for name, variables in self.inputs.items():
            with located(f"classifiers.{name}"):
                for variable in variables:
                    events.numbers(variable)
        output = uniform(events.identifiers, 0)
        return events.with_columns(
            {**dict.fromkeys(self.outputs, output), **dict.fromkeys(self.decisions, output > 0.5)}
        )
