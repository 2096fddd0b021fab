"""The analysis file."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from topstat.ensembles.pool import Counts
from topstat.ensembles.verdict import Tolerances
from topstat.errors import InputError, located, unknown_name
from topstat.events.expressions import columns_in
from topstat.methods.base import Method
from topstat.methods.registry import METHODS
from topstat.storage.settings import Settings


def _well_formed(expression: str) -> str:
    columns_in(expression)
    return expression


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _by_value(given: Any) -> Any:
    return given if isinstance(given, dict) else {None: given}


def _with_error(given: Any) -> Any:
    if isinstance(given, int | float):
        raise InputError(f'give its error too: [{given}, 0.1], [{given}, 0] or [{given}, "free"]')
    return given


Expression = Annotated[str, AfterValidator(_well_formed)]
Names = Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]
# Files by their generated value; under None, those that have a column for it or need none.
Files = Annotated[dict[float | None, Names], BeforeValidator(_by_value), Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class ParameterSpec(Settings):
    """What is measured. Shifts and the expected error are taken at `reference`."""

    name: str
    reference: float
    unit: str = ""


class Input(Settings):
    """Files, how they are read, and a cut for them alone."""

    files: Files
    layout: str | None = None
    cut: Expression | None = None


class SampleSpec(Input):
    """A simulated process. `share` is a background's part of all the background."""

    role: Literal["signal", "background"]
    weight: Expression | None = None
    share: PositiveFloat | None = None
    tag_rates: dict[str, str] = {}


class DataSpec(Settings):
    """Real data in `files`, or else a pseudo-dataset at the true value `pseudo`."""

    files: Names | None = None
    layout: str | None = None
    cut: Expression | None = None
    pseudo: float | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.files is None) == (self.pseudo is None):
            raise InputError("give either files or pseudo")
        return self


class SelectionSpec(Settings):
    """Which jets count, and the cuts that every event passes."""

    jets: Expression | None = None
    cuts: Annotated[list[Expression], BeforeValidator(_as_list)] = []


class ReconstructionSpec(Settings):
    """The kinematic fit: a cut on its quality, and changes to its settings."""

    cut: Expression | None = None
    settings: dict[str, Any] = {}


class SubsampleSpec(Settings):
    """Events and background fraction after all cuts; by default, the sums of weights."""

    cut: Expression | None = None
    events: PositiveFloat | None = None
    background_fraction: (
        Annotated[tuple[Fraction, NonNegativeFloat | Literal["free"]], BeforeValidator(_with_error)]
        | None
    ) = None


class ObservableSpec(Settings):
    """Events outside the range are cut."""

    range: tuple[float, float]
    label: str | None = None

    @field_validator("range")
    @classmethod
    def _rises(cls, limits: tuple[float, float]) -> tuple[float, float]:
        if not limits[0] < limits[1]:
            raise InputError("it must be [low, high], with low below high")
        return limits


class EnsembleSpec(Settings):
    """`points` are the true values to test; by default, all but the outermost samples."""

    toys: PositiveInt = 2000
    seed: NonNegativeInt = 0
    points: Annotated[list[float], Field(min_length=1)] | None = None
    counts: Counts | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.5
    tolerances: dict[str, float] = {}

    @field_validator("tolerances")
    @classmethod
    def _known(cls, changes: dict[str, float]) -> dict[str, float]:
        Tolerances.with_changes(changes)
        return changes


class Variation(Settings):
    """One side of a systematic. Its changes apply together."""

    files: Files | None = None
    jet_scale: PositiveFloat | None = None
    replace: dict[str, Expression] = {}
    weight: Expression | None = None
    cut: Expression | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.model_fields_set:
            raise InputError("it changes nothing; give files, jet_scale, replace, weight or cut")
        return self

    @property
    def needs_selection(self) -> bool:
        """Whether its events must pass through selection and reconstruction again."""
        return bool(self.files or self.jet_scale or self.replace)


class SystematicSpec(Settings):
    """`samples` default to the signal for other files, and else to all. With `rate`, yields
    follow the variation's efficiency; by default they do unless it has files or a cut."""

    up: Variation
    down: Variation | None = None
    samples: Names | None = None
    rate: bool | None = None

    @property
    def sides(self) -> list[Variation]:
        """Up and, if it is two-sided, down."""
        return [self.up, self.down] if self.down else [self.up]

    @property
    def changes_rate(self) -> bool:
        """Whether yields follow the variation."""
        by_default = not any(side.files or side.cut for side in self.sides)
        return by_default if self.rate is None else self.rate


class Analysis(Settings):
    """The whole file."""

    title: str = "Measurement"
    description: str = ""
    extended: bool = False
    parameter: ParameterSpec
    samples: dict[str, SampleSpec]
    define: dict[str, Expression] = {}
    selection: SelectionSpec = SelectionSpec()
    reconstruction: ReconstructionSpec | None = None
    subsamples: Annotated[dict[str, SubsampleSpec], Field(min_length=1)] = {"all": SubsampleSpec()}
    observables: Annotated[dict[str, ObservableSpec], Field(min_length=1)]
    methods: dict[str, dict[str, Any]] = {"surface": {}}
    ensemble: EnsembleSpec = EnsembleSpec()
    systematics: dict[str, SystematicSpec] = {}
    data: DataSpec | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(sample.role == "signal" for sample in self.samples.values()) != 1:
            raise InputError('samples: exactly one must have role = "signal"')
        if len({self.samples[name].share is None for name in self.backgrounds}) > 1:
            raise InputError("samples: give every background a share, or none")
        for name, part in self.subsamples.items():
            if part.background_fraction and part.background_fraction[0] and not self.backgrounds:
                raise InputError(f"subsamples.{name} has a background, but no sample is one")
        for name in self.systematics:
            with located(f"systematics.{name}"):
                self.varied_samples(name)
        if self.extended and self.ensemble.counts not in (None, "poisson"):
            raise InputError('ensemble.counts: an extended likelihood needs "poisson" counts')
        self.chosen_methods(None)
        return self

    @property
    def signal(self) -> str:
        """The signal sample's name."""
        return next(name for name, sample in self.samples.items() if sample.role == "signal")

    @property
    def backgrounds(self) -> list[str]:
        """The background samples' names."""
        return [name for name, sample in self.samples.items() if sample.role == "background"]

    def varied_samples(self, systematic: str) -> list[str]:
        """The samples that a systematic changes."""
        spec = self.systematics[systematic]
        has_files = any(side.files for side in spec.sides)
        names = spec.samples or ([self.signal] if has_files else list(self.samples))
        for name in names:
            if name not in self.samples:
                raise unknown_name("sample", name, self.samples)
        if has_files and len(names) > 1:
            raise InputError("its files can replace only one sample")
        return names

    def chosen_methods(self, names: list[str] | None) -> dict[str, Method]:
        """The named methods, or ["all"], or else the file's own, with the file's settings."""
        chosen = {}
        for name in list(METHODS) if names == ["all"] else names or self.methods:
            if name not in METHODS:
                raise unknown_name("method", name, METHODS)
            with located(f"methods.{name}"):
                chosen[name] = METHODS[name].from_dict(self.methods.get(name, {}))
                for observable in set(chosen[name].observables or ()) - set(self.observables):
                    raise unknown_name("observable", observable, self.observables)
        if not chosen:
            raise InputError(f"methods: name at least one of {', '.join(METHODS)}")
        return chosen

    def cuts(self) -> list[str]:
        """The cuts that all subsamples share: the selection, the fit's, and the ranges."""
        return [*self.selection.cuts, *self.optional_cuts()]

    def optional_cuts(self) -> list[str]:
        """The cuts that a method may do without: the fit's, and the ranges."""
        quality = self.reconstruction and self.reconstruction.cut
        ranges = [f"{o.range[0]!r} <= {n} <= {o.range[1]!r}" for n, o in self.observables.items()]
        return [*([quality] if quality else []), *ranges]
