"""The tables of an analysis file, and what follows from them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

from pydantic import (
    Field,
    PositiveFloat,
)

from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.settings import IfUsed, Settings
from topstat.analysis.config.classifiers import ClassifierSpec, derived_from
from topstat.analysis.config.fields import FILE_KEY, SUBSAMPLE, UNRECORDED
from topstat.analysis.config.figures import PlotSpec, ValidationSpec
from topstat.analysis.config.parameters import FurtherParameterSpec, UnfoldingSpec
from topstat.analysis.config.systematics import Piece, SystematicSpec, Variation
from topstat.analysis.config.tables import (
    DataSpec,
    EnsembleSpec,
    InferenceSpec,
    Input,
    InSituSpec,
    ObservableSpec,
    ParameterSpec,
    ReconstructionSpec,
    SampleSpec,
    SelectionSpec,
    SubsampleSpec,
)
from topstat.events.expressions import Expression
from topstat.events.formats import file_of
from topstat.events.layouts import Layout
from topstat.events.table import same_value
from topstat.histograms.terms.hypotheses import Hypotheses
from topstat.methods.template import Template
from topstat.plotting.style import Style, current
from topstat.plotting.text import Label, plain, typeset


class Contents(Settings):
    """The whole file, whose tables may still contradict each other."""

    title: str = "Measurement"
    description: str = ""
    extended: bool = False
    luminosity: PositiveFloat | None = None
    parameter: ParameterSpec
    parameters: IfUsed[dict[str, FurtherParameterSpec]] = {}
    formulas: IfUsed[dict[str, str]] = {}
    unfolding: IfUsed[UnfoldingSpec | None] = None
    samples: dict[str, SampleSpec]
    layouts: dict[str, Layout] = {}
    define: dict[str, Expression] = {}
    selection: SelectionSpec = SelectionSpec()
    reconstruction: ReconstructionSpec | None = None
    classifiers: dict[str, ClassifierSpec] = {}
    subsamples: Annotated[dict[str, SubsampleSpec], Field(min_length=1)] = {"all": SubsampleSpec()}
    observables: dict[str, ObservableSpec] = {}
    methods: dict[str, dict[str, Any]] = {"surface": {}}
    ensemble: EnsembleSpec = EnsembleSpec()
    systematics: dict[str, SystematicSpec] = {}
    systematic_defaults: dict[str, Any] = {}
    in_situ: InSituSpec | None = None
    inference: InferenceSpec | None = None
    data: DataSpec | None = None
    style: Annotated[Style, UNRECORDED] = Style()
    plots: Annotated[dict[str, PlotSpec], UNRECORDED] = {}
    validation: Annotated[dict[str, ValidationSpec], UNRECORDED] = {}

    def is_drawn(self, variable: str, region: str) -> bool:
        """Whether a variable is drawn in a subsample or a validation region."""
        return variable not in self.plots or region in (self.plots[variable].subsamples or [region])

    @property
    def signals(self) -> list[str]:
        """The signal samples' names."""
        return [name for name, sample in self.samples.items() if sample.role == "signal"]

    @property
    def has_one_signal(self) -> bool:
        """Whether they are one process. Only a strength's may be made of several samples.

        With [parameters] alone, there may be several, since each has its own normfactors.
        """
        merged = {self.samples[name].merge or name for name in self.signals}
        if self.parameter.name in self.parameters:
            return bool(merged)
        return len(merged) == 1 and (self.parameter.strength or len(self.signals) == 1)

    @property
    def signal(self) -> str:
        """The first signal sample's name."""
        return self.signals[0]

    @property
    def scales_signal(self) -> bool:
        """Whether the first parameter is a plain factor on the signal."""
        own = self.parameter
        return own.strength and not (own.name in self.parameters or self.unfolding)

    @property
    def references(self) -> dict[str, float]:
        """Those of the parameters of interest that are fitted, and not derived."""
        further = {n: s.reference for n, s in self.parameters.items() if s.reference is not None}
        if self.unfolding:
            return dict.fromkeys(self.unfolding.bins.strengths, 1.0) | further
        return {self.parameter.name: self.parameter.reference} | further

    @property
    def varied_parameters(self) -> dict[str, FurtherParameterSpec]:
        """Those that are given by variations. Each is among the `systematics` too."""
        return {name: each for name, each in self.parameters.items() if each.up}

    def place_of(self, systematic: str) -> str:
        """Its table in the file."""
        return f"{'parameters' if systematic in self.parameters else 'systematics'}.{systematic}"

    @property
    def derived(self) -> dict[str, str]:
        """The formulas of the others under [parameters]."""
        return {name: each.formula for name, each in self.parameters.items() if each.formula}

    @property
    def quoted(self) -> list[str]:
        """The parameters that each get a result of their own, unlike a spectrum's bins."""
        return list(dict.fromkeys([self.parameter.name, *self.parameters]))

    @property
    def unfolded_names(self) -> list[str]:
        """The parameters of an unfolding."""
        bins = self.unfolding and self.unfolding.bins
        return [*bins.strengths, *bins.derived] if bins else []

    @property
    def pseudo_truth(self) -> dict[str, float] | None:
        """The true values of a pseudo-dataset, if there is one. A number is the first one's."""
        if not self.data or (given := self.data.pseudo) is None:
            return None
        if isinstance(given, dict):
            return self.references | given
        names = self.unfolding.bins.strengths if self.unfolding else [self.parameter.name]
        return self.references | dict.fromkeys(names, given)

    def has_values(self, spec: Input) -> bool:
        """Whether a sample was generated at several values of the first parameter."""
        if self.parameter.strength or not isinstance(spec, SampleSpec):
            return False
        return spec.role == "signal" or spec.generated or None not in spec.files

    def is_unfolded(self, spec: Input) -> bool:
        """Whether a sample is split into truth bins."""
        return bool(self.unfolding) and isinstance(spec, SampleSpec) and spec.role == "signal"

    def hypotheses_of(self, spec: SampleSpec) -> Hypotheses:
        """A sample's, with no histograms yet."""
        own = spec.hypotheses
        assert own
        reference = [self.references[name] for name in own.parameters]
        points = [tuple(each) for each in (own.weights | own.histograms).values()]
        return Hypotheses.unfilled(own.parameters, reference, points, own.degree, own.linear)

    def part_expressions(self, spec: Input) -> list[str]:
        """Those that split a sample's events into parts."""
        if self.unfolding and self.is_unfolded(spec):
            return self.unfolding.expressions
        hypotheses = spec.hypotheses if isinstance(spec, SampleSpec) else None
        return [*hypotheses.weights] if hypotheses else []

    @property
    def outputs(self) -> list[str]:
        """The columns that the classifiers add."""
        return [
            c for name, each in self.classifiers.items() for c in each.columns(name, self.samples)
        ]

    @property
    def reconstructed(self) -> frozenset[str]:
        """The columns that the reconstruction adds."""
        return self.reconstruction.step.outputs if self.reconstruction else frozenset()

    @property
    def real_data(self) -> Input | None:
        """The real data's files, and how they are read, if there are any."""
        if not (spec := self.data) or not spec.files:
            return None
        layout = spec.layout or self.samples[self.signal].layout
        files: dict[float | None, list[str]] = {None: spec.files}
        return Input(files=files, layout=layout, cut=spec.cut, histogram=spec.histogram)

    @property
    def derived_from_outputs(self) -> set[str]:
        """Those, and the definitions that read them."""
        return derived_from(self.outputs, self.define)

    @property
    def backgrounds(self) -> list[str]:
        """The background samples' names."""
        return [name for name, sample in self.samples.items() if sample.role == "background"]

    def varied_samples(self, systematic: str) -> list[str]:
        """The samples that a systematic changes."""
        spec = self.systematics[systematic]
        has_files = any(side.files for side in spec.variations)
        names = spec.samples or (self.signals if has_files else list(self.samples))
        for name in names:
            if name not in self.samples:
                raise unknown_name("sample", name, self.samples)
        names = [name for name in names if self.subsamples_of(self.samples[name], spec)]
        if has_files and len(names) > 1:
            raise InputError("its files can replace only one sample")
        if len(names) > 1 and any(isinstance(v.sum_of_weights, float) for v in spec.variations):
            raise InputError("a number as sum_of_weights is one sample's; name that in samples")
        return names

    def pieces_of(self, systematic: str) -> dict[str, Piece]:
        """Its independent parts, by name."""
        spec, varied = self.systematics[systematic], self.varied_samples(systematic)
        own = {part for name in varied for part in self.subsamples_of(self.samples[name], spec)}
        return spec.pieces(systematic, [name for name in self.subsamples if name in own])

    def source_of(self, piece: str) -> str:
        """The systematic that has this piece; or else the same name."""
        if piece in self.systematics:
            return piece
        return next((name for name in self.systematics if piece in self.pieces_of(name)), piece)

    def group_of(self, piece: str) -> str:
        """The row of a table of uncertainties in which a systematic's piece counts."""
        spec = self.systematics.get(systematic := self.source_of(piece))
        return (spec and spec.group) or systematic

    def subsamples_of(self, *limited: Input | Variation | SystematicSpec | None) -> list[str]:
        """The subsamples to which all of these apply."""
        limits = [each.subsamples for each in limited if each and each.subsamples]
        return [name for name in self.subsamples if all(name in each for each in limits)]

    def key_of(self, subsample: str) -> str:
        """What stands for {subsample}. Subsamples with one key share their files."""
        return self.subsamples[subsample].key or subsample

    def keys_of(self, *limited: Input | Variation | None) -> dict[str, int]:
        """The keys of the subsamples to which all of these apply, with their numbers."""
        every = list(dict.fromkeys(map(self.key_of, self.subsamples)))
        return {key: every.index(key) for key in map(self.key_of, self.subsamples_of(*limited))}

    @cached_property
    def has_keyed_files(self) -> bool:
        """Whether any files are named by subsample."""
        sides = (side for each in self.systematics.values() for side in each.variations)
        files = [each.files for each in self.samples.values()] + [v.files for v in sides if v.files]
        names = [name for each in files for group in each.values() for name in group]
        names += (self.data and self.data.files) or []
        return any(SUBSAMPLE in name for name in names)

    def external(self, method: str | None = None) -> list[str]:
        """The systematics that a method leaves outside its fit, or else that any might."""
        own = self._in_situ(method) if method else None
        return [
            n
            for n, s in self.systematics.items()
            if "external" in s.treatments(method) and n != own
        ]

    def fitted(self, method: str | None = None) -> list[str]:
        """Those that it has parameters for, with a prior or free; or else that any might."""
        own = self._in_situ(method)
        return [
            n
            for n, s in self.systematics.items()
            if s.treatments(method) != {"external"} or n == own
        ]

    def _in_situ(self, method: str | None) -> str | None:
        spec = self.in_situ
        return spec.systematic if spec and method in (None, *spec.methods) else None

    def has_histograms(self, spec: Input | DataSpec) -> bool:
        """Whether these files hold ready-made histograms, and no events."""
        return bool(spec.histogram or any(part.histogram for part in self.subsamples.values()))

    def files_of(
        self, sample: str, variation: Variation | None = None
    ) -> dict[float | None, list[str]]:
        """The files that hold a sample, or a variation of it, at the reference."""
        own, reference = self.samples[sample].files, self.parameter.reference
        files = variation.files if variation and variation.files else own
        if sample == self.signal or self.has_values(self.samples[sample]):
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

    def limits(self, observable: str) -> tuple[float, float]:
        """An observable's range, with ±inf where a bin takes in the events beyond it."""
        spec, template = self.observables[observable], Template()
        # A fault in its table is reported with the methods.
        with suppress(InputError):
            template = Template.from_dict(self.methods.get("template", {}))
        low, high = map(max, spec.open_ends, template.infinite_ends(observable))
        return -math.inf if low else spec.range[0], math.inf if high else spec.range[1]

    def points_among(self, generated: Sequence[float]) -> list[float]:
        """The true values to test: the reference, and by default all but the outermost samples'."""
        reference, chosen = self.parameter.reference, self.ensemble.points or generated[1:-1]
        return sorted({*(v for v in chosen if not same_value(v, reference)), reference})

    def key_typing_yields(self) -> str | None:
        """A key, if any, that states expected events, which otherwise follow from the weights."""
        keys = {f"samples.{name}.share": sample.share for name, sample in self.samples.items()}
        for name, part in self.subsamples.items():
            keys[f"subsamples.{name}.events"] = part.events
            keys[f"subsamples.{name}.background_fraction"] = part.background_fraction and 1.0
        return next((key for key, given in keys.items() if given), None)

    @property
    def labels(self) -> dict[str, str]:
        """The axis labels of the observables and the parameter."""
        style, labels = current().over(self.style), dict[str, str]()
        variables: dict[str, Any] = {**(self.unfolding.truth if self.unfolding else {})}
        for name, spec in (variables | self.observables).items():
            own = style.label(name, "observables")
            labels[name] = own or (Label(spec.label) if spec.label else name)
        parameters: dict[str, Any] = {self.parameter.name: self.parameter, **self.parameters}
        for name, spec in parameters.items():
            label = style.label(name, "parameters") or spec.label or plain(name)
            unit = typeset(spec.unit) if spec.label else plain(spec.unit)
            unit = f" [{unit}]" if unit and not label.endswith("]") else ""
            labels[name] = Label(typeset(label) + unit)
        return labels

    def cut_of(self, subsample: str, *, rejected: bool = False) -> str | None:
        """A subsample's whole selection, or that which its `rejected` events pass too."""
        shared = self.selection.cuts if rejected else self.cuts()
        signal = [name for names in self.samples[self.signal].files.values() for name in names]
        keyed = any(SUBSAMPLE in name for name in (self.data and self.data.files) or signal)
        own_file = f"{FILE_KEY} == {self.keys_of()[self.key_of(subsample)]}" if keyed else None
        cuts = filter(None, [*shared, self.subsamples[subsample].cut, own_file])
        return " and ".join(f"({cut})" for cut in cuts) or None

    def cuts(self) -> list[str]:
        """The cuts that all subsamples share: the selection, the fit's, and the ranges."""
        return [*self.selection.cuts, *self.optional_cuts()]

    def optional_cuts(self) -> list[str]:
        """The cuts that a method may do without: the fit's, and the ranges."""
        quality = self.reconstruction and self.reconstruction.cut
        return [*([quality] if quality else []), *self.range_cuts().values()]

    def range_cuts(self) -> dict[str, str]:
        """Each observable's range, as a cut."""
        cuts = {}
        for name in self.observables:
            ends = [repr(end) if math.isfinite(end) else "" for end in self.limits(name)]
            terms = filter(None, [ends[0], name, ends[1]])
            # Even with no bound, the column is read and must hold numbers.
            cuts[name] = " <= ".join(terms) if any(ends) else f"{name} == {name}"
        return cuts
