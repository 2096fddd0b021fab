"""A recipe as plain JSON, inside a saved model or beside a workspace."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from topstat._support.errors import InputError, located
from topstat._support.storage.files import check_format
from topstat._support.storage.settings import Settings
from topstat.blinding import Blinding
from topstat.events.expressions import Expression
from topstat.events.layouts import Layout
from topstat.model.base import masked
from topstat.prepare.classifiers import Scoring
from topstat.prepare.preparation import Preparation
from topstat.prepare.recipe import Recipe
from topstat.prepare.step import Step, step_named
from topstat.prepare.steps import Cut, JetSelection, Reading, Variables

_FORMAT = 2
_Places = Annotated[list[NonNegativeInt], Field(min_length=1)]


class _Notes(Settings):
    """`blinding` gives a model's blind fits the analysis's offset. `trained_on` has the
    fingerprints of its training events, which toys must not be drawn from."""

    blinding: Blinding | None = None
    trained_on: list[dict[str, Any]] = []


class _Stored(_Notes):
    """Each preparation is a list of places in `steps`, since samples share most of theirs."""

    format: int
    mark: int
    steps: list[dict[str, Any]]
    signal: _Places
    backgrounds: list[_Places] = []
    data: _Places | None = None


def to_dict(
    recipe: Recipe, mark: int, blinding: Blinding, trained_on: Iterable[dict[str, Any]]
) -> dict[str, Any]:
    """What a model keeps. `mark` is the number that its prepared events bear."""
    keys: list[object] = []
    steps: list[dict[str, Any]] = []

    def places(preparation: Preparation) -> list[int]:
        found = []
        for step in (preparation.reading, *preparation.steps):
            if (key := (step.kind, step.key)) not in keys:
                keys.append(key)
                steps.append({"step": step.kind, **step.to_dict()})
            found.append(keys.index(key))
        return found

    content = _Stored(
        format=_FORMAT,
        mark=0,
        signal=places(recipe.signal),
        backgrounds=list(map(places, recipe.backgrounds)),
        data=places(recipe.data) if recipe.data else None,
        steps=steps,
        blinding=blinding,
        trained_on=list(trained_on),
    ).model_dump(mode="json")
    return content | {"mark": masked(mark, content["steps"])}


def from_dict(content: Any) -> Recipe:
    """The recipe that this release stored, or an earlier one."""
    if not (isinstance(content, dict) and "format" in content):
        return _Format1.from_dict(content).recipe()
    check_format(content, newest=_FORMAT)
    stored, steps = _Stored.from_dict(content), list[Step]()
    for place, each in enumerate(stored.steps):
        with located(f"steps.{place}"):
            settings = {key: value for key, value in each.items() if key != "step"}
            steps.append(step_named(str(each.get("step"))).from_dict(settings))

    def preparation(places: list[int]) -> Preparation:
        if max(places) >= len(steps) or not isinstance(reading := steps[places[0]], Reading):
            raise InputError("each sample must list some of the steps, with a layout first")
        return Preparation(reading, [steps[place] for place in places[1:]])

    data = preparation(stored.data) if stored.data else None
    return Recipe(preparation(stored.signal), list(map(preparation, stored.backgrounds)), data)


class _Sample1(Settings):
    layout: Layout | None = None
    branches: list[str] = []
    reconstruction: dict[str, Any] | None
    variables: list[str]


class _Format1(_Sample1, _Notes):
    """It has no number. It holds the analysis file's tables, and its own sample is the signal."""

    backgrounds: list[_Sample1] = []
    data: _Sample1 | None = None
    data_cut: Expression | None = None
    jets: Expression | None
    define: dict[str, Expression]
    cuts: list[Expression] = []
    scoring: dict[str, Any] | None = None

    def recipe(self) -> Recipe:
        with located("scoring"):
            scoring = [Scoring.from_dict(self.scoring)] if self.scoring else []
        jets = [JetSelection(expression=self.jets)] if self.jets else []
        cuts = [Cut(expression=self.data_cut, data_only=True)] if self.data_cut else []
        cuts += [Cut(expression=cut) for cut in self.cuts]

        def preparation(own: _Sample1) -> Preparation:
            fit = {"settings": own.reconstruction}
            stages = [step_named("kinematic-fit").from_dict(fit)] if own.reconstruction else []
            stages += [Variables(names=own.variables), *scoring]
            reading = Reading(layout=own.layout, branches=own.branches)
            return Preparation.ordered(reading, jets, self.define, cuts, stages)

        data = preparation(self.data) if self.data else None
        return Recipe(preparation(self), list(map(preparation, self.backgrounds)), data)
