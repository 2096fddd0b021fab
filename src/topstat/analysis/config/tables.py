"""The tables of the analysis file."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.settings import IfUsed, Settings
from topstat.analysis.config.fields import (
    UNRECORDED,
    ByValue,
    ColourField,
    Files,
    LabelField,
    Names,
    TreeAndBranch,
    as_list,
)
from topstat.analysis.config.parameters import HypothesesSpec
from topstat.analysis.config.systematics import SystematicSpec
from topstat.ensembles.pool import Counts
from topstat.ensembles.verdict import Tolerances
from topstat.events.expressions import Expression, columns_in
from topstat.methods.registry import METHODS
from topstat.methods.template import Edge
from topstat.plotting.text import LabelText, checked_label
from topstat.prepare.step import ReconstructionStep, step_named
from topstat.unbinned.lattice import MOST_TOY_EVENTS


def _with_error(given: Any) -> Any:
    if isinstance(given, int | float):
        raise InputError(f'give its error too: [{given}, 0.1], [{given}, 0] or [{given}, "free"]')
    return given


Fraction = Annotated[float, Field(ge=0, lt=1)]


class ParameterSpec(Settings):
    """What is measured. Shifts and the expected error are taken at `reference`.

    A `strength` multiplies the signal, within `bounds`, and needs no generated values.
    """

    name: str
    reference: float
    unit: str = ""
    label: LabelField = None
    strength: bool = False
    bounds: tuple[float, float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _strength_of_one(cls, content: Any) -> Any:
        is_strength = isinstance(content, dict) and content.get("strength") is True
        return {"reference": 1.0} | content if is_strength else content

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.bounds and not self.strength:
            raise InputError("bounds are for a strength; the generated values bound the others")
        return self

    @model_validator(mode="after")
    def _typeset_unit(self) -> Self:
        """Beside a label the unit is typeset too, and beside a bare name it is plain text."""
        if self.label:
            with located("unit"):
                checked_label(self.unit)
        return self


class Input(Settings):
    """Files, how they are read, a cut for them alone, and the only subsamples that they enter."""

    files: Files
    layout: str | None = None
    cut: Expression | None = None
    histogram: str | None = None
    subsamples: IfUsed[Names | None] = None


class SampleSpec(Input):
    """A simulated process. `share` is a background's part of all the background.

    With a `cross_section`, weights are scaled to the analysis's luminosity. The sum that they are
    divided by is `sum_of_weights`, or else that of `generator_weight` before any cut.
    Or they are scaled so that `expected` events pass the cuts that read no classifier.
    A `generated` background has the parameter's values in a column, as the signal may.
    """

    role: Literal["signal", "background"]
    weight: Expression | None = None
    share: PositiveFloat | None = None
    tag_rates: dict[str, str] = {}
    scale: PositiveFloat = 1.0
    expected: PositiveFloat | None = None
    normfactors: Annotated[list[str], BeforeValidator(as_list)] = []
    statistics: bool | Literal["unweighted"] = True
    merge: str | None = None
    cross_section: ByValue | None = None
    sum_of_weights: ByValue | TreeAndBranch | None = None
    generator_weight: Expression | None = None
    generated: IfUsed[bool] = False
    hypotheses: IfUsed[HypothesesSpec | None] = None
    label: LabelField = None
    colour: ColourField = None

    @model_validator(mode="after")
    def _normalisable(self) -> Self:
        if self.expected and (self.cross_section or self.scale != 1):
            raise InputError("expected sets its yield; remove that, or its scale and cross_section")
        if self.sum_of_weights and self.generator_weight:
            raise InputError("give either sum_of_weights or generator_weight, not both")
        if (self.sum_of_weights or self.generator_weight) and not self.cross_section:
            raise InputError("its sum of weights serves only a cross_section; give one")
        return self

    @property
    def scale_factors(self) -> set[str]:
        """The columns that its `weight` reads beyond all those of its `generator_weight`."""
        own, generated = (columns_in(each or "1") for each in (self.weight, self.generator_weight))
        return own - generated if generated and generated <= own else set()


class DataSpec(Settings):
    """Real data in `files`, or else a pseudo-dataset at the true value `pseudo`, or values by name.

    `blinding` is a phrase from which the hidden offset of real data's result is made. By default
    the offset is the analysis's own.
    """

    files: Names | None = None
    layout: str | None = None
    cut: Expression | None = None
    histogram: str | None = None
    pseudo: float | dict[str, float] | None = None
    blinding: str = ""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.files is None) == (self.pseudo is None):
            raise InputError("give either files or pseudo")
        return self


class SelectionSpec(Settings):
    """Which jets count, and the cuts that every event passes."""

    jets: Expression | None = None
    cuts: Annotated[list[Expression], BeforeValidator(as_list)] = []


class ReconstructionSpec(Settings):
    """The kinematic fit: a cut on its quality, and changes to its settings."""

    cut: Expression | None = None
    settings: dict[str, Any] = {}

    @property
    def step(self) -> type[ReconstructionStep]:
        """The kind of step that it asks for."""
        kind: type[ReconstructionStep] = step_named("kinematic-fit")
        return kind


class SubsampleSpec(Settings):
    """Events and background fraction after all cuts; by default, the sums of weights.

    `key` stands for {subsample} in the names of files and histograms, in place of its own name.
    """

    key: IfUsed[Annotated[str, Field(min_length=1)] | None] = None
    cut: Expression | None = None
    histogram: str | None = None
    events: Annotated[PositiveFloat, Field(le=MOST_TOY_EVENTS)] | None = None
    background_fraction: (
        Annotated[tuple[Fraction, NonNegativeFloat | Literal["free"]], BeforeValidator(_with_error)]
        | None
    ) = None
    label: LabelField = None


class ObservableSpec(Settings):
    """Events outside the range are cut, unless `underflow` or `overflow` keeps them.

    With `log`, its figures have a logarithmic y axis.
    """

    range: tuple[Edge, Edge]
    underflow: IfUsed[bool] = False
    overflow: IfUsed[bool] = False
    # A run's record has this key, and is the same run's whatever the label.
    label: Annotated[LabelText | None, PlainSerializer(lambda _: None)] = None
    log: Annotated[bool, UNRECORDED] = False

    @field_validator("range")
    @classmethod
    def _rises(cls, limits: tuple[float, float]) -> tuple[float, float]:
        if not limits[0] < limits[1]:
            raise InputError("it must be [low, high], with low below high")
        return limits

    @property
    def open_ends(self) -> tuple[bool, bool]:
        """Whether its first bin, and its last, reach infinity."""
        low, high = map(math.isinf, self.range)
        return self.underflow or low, self.overflow or high


class EnsembleSpec(Settings):
    """`points` are the true values to test; by default, all but the outermost samples.

    `luminosities` are factors on the data at which the expected error is measured too.
    `bootstrap` is the number of replicas that give the templates' statistical uncertainty.
    """

    toys: PositiveInt = 2000
    seed: NonNegativeInt = 0
    points: Annotated[list[float], Field(min_length=1)] | None = None
    counts: Counts | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.5
    tolerances: dict[str, float] = {}
    asimov: bool = False
    draw: Literal["events", "bins"] | None = None
    luminosities: list[Annotated[float, Field(gt=1)]] = []
    bootstrap: Annotated[int, Field(ge=2)] | None = None

    @field_validator("tolerances")
    @classmethod
    def _known(cls, changes: dict[str, float]) -> dict[str, float]:
        Tolerances.with_changes(changes)
        return changes


class InferenceSpec(Settings):
    """What is wanted of a strength, which is 1 at `cross_section` pb. `cl` is the limit's.

    Toys replace the asymptotic formulae where events are few, unless `toys` or `asymptotic`
    chooses. Each result is tested in so many `experiments`.
    With `feldman_cousins`, that interval is the one that is quoted and judged.
    """

    cross_section: PositiveFloat | None = None
    feldman_cousins: bool = False
    significance: bool = False
    limit: bool = False
    cl: Annotated[float, Field(gt=0, lt=1)] = 0.95
    toys: Annotated[int, Field(ge=100)] | None = None
    asymptotic: IfUsed[bool] = False
    experiments: PositiveInt | None = None

    @property
    def choice(self) -> dict[str, Any]:
        """How a significance or a limit is found. With `asymptotic`, toys serve only intervals."""
        return {"asymptotic": True} if self.asymptotic else {"toys": self.toys}


class InSituSpec(Settings):
    """A systematic that `methods` fit in its own unit. `prior` is by default its own size."""

    systematic: str
    prior: PositiveFloat | Literal["free"] | None = None
    methods: Names = ["surface"]

    def check(self, systematics: Mapping[str, SystematicSpec]) -> None:
        """Refuse a systematic or a method that cannot serve."""
        if self.systematic not in systematics:
            raise unknown_name("systematic", self.systematic, systematics)
        for name in set(self.methods) - set(METHODS):
            raise METHODS.unknown(name)
        spec = systematics[self.systematic]
        plain = not (spec.reference or spec.confidence or spec.treatment != "external")
        if not (spec.up and spec.down and plain) or any(s.files or s.tree for s in spec.sides):
            raise InputError(
                f"{self.systematic} needs an up and a down side that change the samples' own "
                "events, and no reference, confidence or treatment"
            )
        if spec.decorrelate or spec.part == "split":
            raise InputError(
                f"{self.systematic} must stay one parameter; do not split or decorrelate it"
            )
