"""An analysis's trained classifiers, as one step of the events' preparation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from topstat._support.errors import located
from topstat._support.storage.settings import Settings
from topstat.analysis.config.fields import Expression
from topstat.events.expressions import passes
from topstat.events.table import Events
from topstat.learn.classifier import Classifier, all_inputs


class _Saved(Settings):
    classifiers: list[dict[str, Any]]
    cuts: dict[str, Expression]


@dataclass(frozen=True, eq=False)
class Scoring:
    """`cuts` are the optimised ones, by their columns. `key` stands for all of it in the cache."""

    classifiers: Mapping[str, Classifier] = field(default_factory=dict)
    cuts: Mapping[str, str] = field(default_factory=dict)
    key: str = ""

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""
        return all_inputs(each.variables for each in self.classifiers.values())

    @property
    def columns(self) -> list[str]:
        """The columns that it adds."""
        return [*(name for each in self.classifiers.values() for name in each.columns), *self.cuts]

    def apply(self, events: Events) -> Events:
        """The events, with those columns added or replaced."""
        for name, classifier in self.classifiers.items():
            with located(f"the classifier {name}"):
                events = classifier.apply(events)
        return events.with_columns({name: passes(cut, events) for name, cut in self.cuts.items()})

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        classifiers = [each.to_dict() for each in self.classifiers.values()]
        return {"classifiers": classifiers, "cuts": dict(self.cuts)}

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        classifiers = map(Classifier.from_dict, saved.classifiers)
        return cls({each.name: each for each in classifiers}, saved.cuts)


# Before training, outputs are stand-ins, and the cuts that read them are tried but not applied.
UNTRAINED = Scoring()
