"""The analysis file's [classifiers] tables."""

from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.settings import MOST_PARTS, WIDEST_LAYER, Settings
from topstat.analysis.config.fields import Names
from topstat.analysis.config.tables import SampleSpec
from topstat.events.expressions import Expression, columns_in
from topstat.learn.classifier import all_inputs, output_columns
from topstat.learn.columns import check_measured, name_list
from topstat.learn.cut_optimisation import Figure
from topstat.learn.options import LARGEST_SEED

# A file may name only these, so that it cannot have anything else imported or called.
ESTIMATORS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "boosted-trees": ("ensemble", "HistGradientBoostingClassifier", {"early_stopping": True}),
    "random-forest": ("ensemble", "RandomForestClassifier", {"min_samples_leaf": 20}),
    "extra-trees": ("ensemble", "ExtraTreesClassifier", {"min_samples_leaf": 20}),
    "logistic": ("linear_model", "LogisticRegression", {}),
}
PASSES = "passes"

_Units = Annotated[PositiveInt, Field(le=WIDEST_LAYER)]
Hidden = _Units | Annotated[list[_Units], Field(min_length=1, max_length=MOST_PARTS - 1)]


class NetworkSpec(Settings):
    """One network's background `samples`, and what it does not share with the others."""

    samples: Names | None = None
    inputs: Names | None = None
    hidden: Hidden | None = None


class CutSpec(Settings):
    """A cut on the combined output or, if `individual`, on each network's."""

    figure: Figure = "asimov"
    uncertainty: NonNegativeFloat | dict[str, NonNegativeFloat] = 0.0
    individual: bool = False
    fewest_events: PositiveFloat = 10.0


class ClassifierSpec(Settings):
    """Networks whose outputs are columns. `control` picks the data that are shown while blind."""

    inputs: Names | None = None
    hidden: Hidden | None = None
    networks: dict[str, NetworkSpec] = {}
    estimator: str | None = None
    settings: dict[str, bool | int | float | str] = {}
    by_yields: bool = False
    folds: Annotated[int, Field(ge=2, le=MOST_PARTS)] = 3
    seed: Annotated[NonNegativeInt, Field(le=LARGEST_SEED)] = 0
    cut: CutSpec | None = None
    control: Expression | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.inputs or (self.networks and all(n.inputs for n in self.networks.values()))):
            raise InputError("give its inputs, for all its networks or for each")
        if self.estimator and (self.hidden or any(n.hidden for n in self.networks.values())):
            raise InputError("hidden is for the default network; an estimator takes settings")
        if self.settings and not self.estimator:
            raise InputError(f"settings are for an estimator: {', '.join(ESTIMATORS)}")
        for names in filter(None, [self.inputs, *(each.inputs for each in self.networks.values())]):
            check_measured(name_list("inputs", names))
        self.unfitted()
        return self

    @property
    def variables(self) -> list[str]:
        """The inputs of all its networks."""
        own = [each.inputs or self.inputs for each in self.networks.values()] or [self.inputs]
        return all_inputs(names or () for names in own)

    def unfitted(self) -> Any:
        """The scikit-learn estimator, if one is named."""
        if self.estimator is None:
            return None
        if self.estimator not in ESTIMATORS:
            raise unknown_name("estimator", self.estimator, ESTIMATORS)
        module, kind, defaults = ESTIMATORS[self.estimator]
        estimator = getattr(import_module(f"sklearn.{module}"), kind)(**defaults)
        for key in self.settings.keys() - estimator.get_params().keys():
            raise unknown_name(f"setting of {kind}", key, estimator.get_params())
        estimator.set_params(**self.settings)._validate_params()
        return estimator

    def backgrounds(self, samples: Mapping[str, SampleSpec]) -> dict[str, list[str]]:
        """Each network's samples. By default there is a network for each merged background."""
        merged: dict[str, list[str]] = {}
        for name, sample in samples.items():
            if sample.role == "background":
                merged.setdefault(sample.merge or name, []).append(name)
        own = {key: n.samples or merged.get(key, [key]) for key, n in self.networks.items()}
        return own or merged

    def columns(self, name: str, samples: Mapping[str, SampleSpec]) -> list[str]:
        """The columns that it adds."""
        return output_columns(name, [*self.backgrounds(samples), *[PASSES] * bool(self.cut)])

    def check(self, name: str, samples: Mapping[str, SampleSpec], derived: Collection[str]) -> None:
        """Refuse samples that cannot serve, and inputs that are `derived` from outputs."""
        if not (name.isidentifier() and name.isascii()):
            raise InputError("its name is a column's, so use only letters, digits and _")
        known = [each for each, sample in samples.items() if sample.role == "background"]
        if not (networks := self.backgrounds(samples)):
            raise InputError("it needs a background sample to learn from")
        for key, members in networks.items():
            with located(f"networks.{key}"):
                for member in set(members) - set(known):
                    raise unknown_name("background sample", member, known)
                if self.cut and self.cut.individual and not f"_{key}".isidentifier():
                    raise InputError("a cut names its output, so use only letters, digits and _")
        for variable in set(self.variables) & set(derived):
            raise InputError(f"its input {variable} comes from a classifier; leave it out")
        if self.cut and isinstance(self.cut.uncertainty, dict):
            with located("cut.uncertainty"):
                for sample in self.cut.uncertainty.keys() - set(known):
                    raise unknown_name("background sample", sample, known)


def derived_from(columns: Iterable[str], definitions: Mapping[str, str]) -> set[str]:
    """These columns, and the definitions that read them, however indirectly."""
    derived = set(columns)
    for name, expression in definitions.items():
        derived |= {name} if columns_in(expression) & derived else set()
    return derived
