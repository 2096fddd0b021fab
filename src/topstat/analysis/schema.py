"""The analysis file."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from topstat.analysis.fields import Expression, Files, Names, as_list
from topstat.analysis.systematics import SystematicSpec, Variation
from topstat.ensembles.pool import Counts
from topstat.ensembles.verdict import Tolerances
from topstat.errors import InputError, located, unknown_name
from topstat.events.expressions import columns_in
from topstat.events.formats import file_of
from topstat.methods.base import Method, Offer
from topstat.methods.registry import METHODS
from topstat.reconstruct.reconstruction import OUTPUTS
from topstat.storage.settings import Settings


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


class Input(Settings):
    """Files, how they are read, and a cut for them alone."""

    files: Files
    layout: str | None = None
    cut: Expression | None = None
    histogram: str | None = None


class SampleSpec(Input):
    """A simulated process. `share` is a background's part of all the background."""

    role: Literal["signal", "background"]
    weight: Expression | None = None
    share: PositiveFloat | None = None
    tag_rates: dict[str, str] = {}
    scale: PositiveFloat = 1.0
    normfactors: Annotated[list[str], BeforeValidator(as_list)] = []
    statistics: bool | Literal["unweighted"] = True
    merge: str | None = None


class DataSpec(Settings):
    """Real data in `files`, or else a pseudo-dataset at the true value `pseudo`."""

    files: Names | None = None
    layout: str | None = None
    cut: Expression | None = None
    histogram: str | None = None
    pseudo: float | None = None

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


class SubsampleSpec(Settings):
    """Events and background fraction after all cuts; by default, the sums of weights."""

    cut: Expression | None = None
    histogram: str | None = None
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


class InSituSpec(Settings):
    """A systematic that `methods` fit as a second parameter. `prior` is by default its own size."""

    systematic: str
    prior: PositiveFloat | Literal["free"] | None = None
    methods: Names = ["surface"]

    def check(self, analysis: "Analysis") -> None:
        """Refuse a systematic or a method that cannot serve."""
        if self.systematic not in analysis.systematics:
            raise unknown_name("systematic", self.systematic, analysis.systematics)
        for name in set(self.methods) - set(METHODS):
            raise unknown_name("method", name, METHODS)
        spec = analysis.systematics[self.systematic]
        plain = not (spec.reference or spec.confidence or spec.treatment == "profiled")
        if not (spec.up and spec.down and plain) or any(s.files or s.tree for s in spec.sides):
            raise InputError(
                f"{self.systematic} needs an up and a down side that change the samples' own "
                "events, and no reference, confidence or treatment"
            )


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
    observables: dict[str, ObservableSpec] = {}
    methods: dict[str, dict[str, Any]] = {"surface": {}}
    ensemble: EnsembleSpec = EnsembleSpec()
    systematics: dict[str, SystematicSpec] = {}
    systematic_defaults: dict[str, Any] = {}
    in_situ: InSituSpec | None = None
    data: DataSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, content: Any) -> Any:
        tables = content if isinstance(content, dict) else {}
        defaults, given = (tables.get(key) for key in ("systematic_defaults", "systematics"))
        if not (isinstance(defaults, dict) and isinstance(given, dict)):
            return content
        with located("systematic_defaults"):
            SystematicSpec.from_dict({"up": {"weight": "1"}} | defaults)
        merged = {name: defaults | s if isinstance(s, dict) else s for name, s in given.items()}
        return content | {"systematics": merged}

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
                self._check_replacements(name)
        if self.in_situ:
            with located("in_situ"):
                self.in_situ.check(self)
        if self.extended and self.ensemble.counts not in (None, "poisson"):
            raise InputError('ensemble.counts: an extended likelihood needs "poisson" counts')
        if not self.observables and not all(map(self.has_histograms, self.samples.values())):
            raise InputError("observables: give at least one, with its range")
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
        has_files = any(side.files for side in spec.variations)
        names = spec.samples or ([self.signal] if has_files else list(self.samples))
        for name in names:
            if name not in self.samples:
                raise unknown_name("sample", name, self.samples)
        if has_files and len(names) > 1:
            raise InputError("its files can replace only one sample")
        return names

    def _check_replacements(self, systematic: str) -> None:
        """A column that is computed afresh would undo its replacement without a word."""
        weights = (self.samples[name].weight for name in self.varied_samples(systematic))
        formulas = [*self.define.items(), *(("weight", each) for each in weights if each)]
        afresh = {name for name, formula in formulas if name not in columns_in(formula)}
        afresh |= OUTPUTS if self.reconstruction else set()
        for variation in self.systematics[systematic].variations:
            for name in sorted(variation.replace.keys() & afresh):
                raise InputError(f"{name} is computed afterwards; replace a column that it reads")

    def treated(self, treatment: str) -> list[str]:
        """The systematics that are "profiled", or those that are "external"."""
        return [name for name, spec in self.systematics.items() if spec.treatment == treatment]

    def has_histograms(self, spec: Input | DataSpec) -> bool:
        """Whether these files hold ready-made histograms, and no events."""
        return bool(spec.histogram or any(part.histogram for part in self.subsamples.values()))

    def files_of(
        self, sample: str, variation: Variation | None = None
    ) -> dict[float | None, list[str]]:
        """The files that hold a sample, or a variation of it, at the reference."""
        own, reference = self.samples[sample].files, self.parameter.reference
        files = variation.files if variation and variation.files else own
        if sample == self.signal:
            if None not in own and None in files:
                files = {reference: files[None]}
            files = {value: names for value, names in files.items() if value in (None, reference)}
        if not files:
            raise InputError(f"no files of {sample} are given for the reference, {reference:g}")
        if variation and variation.tree:
            return {
                v: [f"{file_of(n)}:{variation.tree}" for n in names] for v, names in files.items()
            }
        return files

    def chosen_methods(self, names: list[str] | None) -> dict[str, Method]:
        """The named methods, or ["all"] that suit the file, or else its own, with its settings."""
        chosen = {}
        unnamed = names == ["all"] or not (names or "methods" in self.model_fields_set)
        if unnamed and self.key_needing_bins():
            names = ["template"]
        if names == ["all"]:
            names = [name for name in METHODS if name not in self.unsuited_methods()]
        for name in names or self.methods:
            if name not in METHODS:
                raise unknown_name("method", name, METHODS)
            with located(f"methods.{name}"):
                chosen[name] = METHODS[name].from_dict(self.methods.get(name, {}))
                for observable in set(chosen[name].observables or ()) - set(self.observables):
                    raise unknown_name("observable", observable, self.observables)
                if obstacle := chosen[name].obstacle(self._offer()):
                    raise InputError(obstacle)
        if not chosen:
            raise InputError(f"methods: name at least one of {', '.join(METHODS)}")
        return chosen

    def unsuited_methods(self) -> dict[str, str]:
        """The methods that cannot run on this file, and why."""
        methods = {
            name: kind.from_dict(self.methods.get(name, {})) for name, kind in METHODS.items()
        }
        return {
            name: why for name, each in methods.items() if (why := each.obstacle(self._offer()))
        }

    def _offer(self) -> Offer:
        return Offer(list(self.observables), bool(self.reconstruction), bool(self.backgrounds))

    def key_needing_bins(self) -> str | None:
        """A key, if any, that can be honoured only where toys are drawn in bins."""
        keys = {"ensemble.draw": self.ensemble.draw == "bins"}
        keys["parameter.strength"] = self.parameter.strength
        for name, sample in self.samples.items():
            keys[f"the histogram of samples.{name}"] = self.has_histograms(sample)
            for key in ("scale", "normfactors", "statistics", "merge"):
                keys[f"samples.{name}.{key}"] = key in sample.model_fields_set
        keys["data.histogram"] = bool(self.data and self.data.histogram)
        for name in self.treated("external"):
            if found := self.systematics[name].needs_templates:
                keys[f"{found} in the external systematics.{name}"] = True
        return next((key for key, is_set in keys.items() if is_set), None)

    @property
    def labels(self) -> dict[str, str]:
        """The axis labels of the observables and the parameter."""
        name, unit = self.parameter.name, self.parameter.unit
        labels = {each: spec.label or each for each, spec in self.observables.items()}
        return labels | {name: name + f" [{unit}]" * bool(unit)}

    def cut_of(self, subsample: str, *, rejected: bool = False) -> str | None:
        """A subsample's whole selection, or that which its `rejected` events pass too."""
        shared = self.selection.cuts if rejected else self.cuts()
        cuts = filter(None, [*shared, self.subsamples[subsample].cut])
        return " and ".join(f"({cut})" for cut in cuts) or None

    def cuts(self) -> list[str]:
        """The cuts that all subsamples share: the selection, the fit's, and the ranges."""
        return [*self.selection.cuts, *self.optional_cuts()]

    def optional_cuts(self) -> list[str]:
        """The cuts that a method may do without: the fit's, and the ranges."""
        quality = self.reconstruction and self.reconstruction.cut
        ranges = [f"{o.range[0]!r} <= {n} <= {o.range[1]!r}" for n, o in self.observables.items()]
        return [*([quality] if quality else []), *ranges]
