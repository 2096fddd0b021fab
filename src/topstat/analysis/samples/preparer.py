"""From files to selected, reconstructed events, each in its subsample."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.config.classifiers import PASSES
from topstat.analysis.config.fields import FILE_KEY
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input, SampleSpec
from topstat.analysis.samples.cache import Cache, Record
from topstat.analysis.samples.files import ROW, Inputs, Source
from topstat.analysis.samples.parts import definitions_for, has_weights
from topstat.events.expressions import columns_in, evaluate, passes
from topstat.events.identity import in_test_part
from topstat.events.kinematics import VARIABLES, further_columns
from topstat.events.layouts import Layout, load_layout
from topstat.events.table import Events
from topstat.events.variations import scale_jets
from topstat.methods.base import Needs
from topstat.model.base import mark_of
from topstat.prepare.classifiers import Scoring, StandIns
from topstat.prepare.preparation import Preparation, Prepared
from topstat.prepare.recipe import Recipe
from topstat.prepare.step import ReconstructionStep, Step
from topstat.prepare.steps import (
    REJECTED,
    Cut,
    Definition,
    JetSelection,
    Reading,
    TagRates,
    Variables,
    checked_passes,
    rejected,
)
from topstat.unbinned.subsample import ASSIGNED, assign

Half = Literal["training", "test"]

_IN_A_SUBSAMPLE = "in a subsample"


@dataclass(frozen=True)
class Preparer:
    """Takes any sample of an analysis through its selection and reconstruction."""

    analysis: Analysis
    inputs: Inputs
    workers: int | None = None
    needs: Needs = field(default_factory=Needs)
    # Further columns, which only the signal must have.
    truth: frozenset[str] = frozenset()
    cache: Cache = field(default_factory=Cache)
    # Without trained classifiers, outputs are stand-ins, and cuts on them are only tried.
    scoring: Scoring | None = None

    def of(self, analysis: Analysis) -> "Preparer":
        """For other regions or observables of the same samples, with the same classifiers."""
        # The files must stay those of this run, but what was found in them was for its regions.
        inputs = replace(self.inputs, _found={})
        return replace(self, analysis=analysis, inputs=inputs, needs=Needs())

    def at(self, value: float) -> "Preparer":
        """With another generated value as the reference."""
        parameter = self.analysis.parameter.model_copy(update={"reference": value})
        return replace(self, analysis=self.analysis.with_changes(parameter=parameter))

    def needed(self, spec: Input, variations: Iterable[Variation] = ()) -> set[str]:
        """The columns that a sample's files must give."""
        variables = self._variables(spec)
        further = further_columns(variables) - self.made(spec)
        variations = list(variations)
        parts = self.analysis.part_expressions(spec) if has_weights(variations) else ()
        further |= definitions_for(self.analysis, parts)[1]
        return (self._used(spec, variations) - variables) | further

    def _variables(self, spec: Input) -> set[str]:
        """The kinematic variables that are used, and that a layout's objects can give."""
        if not spec.layout:
            return set()
        return (self._used(spec, ()) | self._varied_columns - self.made(spec)) & set(VARIABLES)

    @cached_property
    def _varied_columns(self) -> set[str]:
        systematics = self.analysis.systematics.values()
        return set().union(*(side.columns for each in systematics for side in each.variations))

    def _used(self, spec: Input, variations: Iterable[Variation]) -> set[str]:
        analysis = self.analysis
        expressions = [
            spec.cut,
            analysis.selection.jets,
            *analysis.define.values(),
            *analysis.cuts(),
        ]
        expressions += [part.cut for part in analysis.subsamples.values()]
        expressions += [each.control for each in analysis.classifiers.values()]
        if isinstance(spec, SampleSpec):
            expressions += [spec.weight, *spec.tag_rates.values()]
            expressions += self.truth if spec.role == "signal" else ()
            expressions += [analysis.parameter.name] * self.has_values(spec)
        read = {name for each in filter(None, expressions) for name in columns_in(each)}
        read = read.union(self.needs.columns, *(variation.columns for variation in variations))
        read = read.union(*(each.variables for each in analysis.classifiers.values()))
        return read - self.made(spec)

    def made(self, spec: Input) -> set[str]:
        """The columns that preparation adds or changes."""
        analysis = self.analysis
        made = {*analysis.define, *analysis.outputs, *analysis.reconstructed}
        return made | ({*spec.tag_rates, "weight"} if isinstance(spec, SampleSpec) else set())

    def layout(self, spec: Input) -> Layout | None:
        """A sample's layout: one of the analysis file's own, a built-in one, or a file."""
        named = self._named_layout(spec)
        files = [named] if isinstance(named, str) and named.endswith(".toml") else []
        self.inputs.check_unchanged(files)
        layout = load_layout(named) if named else None
        self.inputs.check_unchanged(files)
        return layout

    def _named_layout(self, spec: Input) -> Layout | str | None:
        return self.analysis.layouts.get(spec.layout or "") or self.inputs.layout(spec.layout)

    def has_values(self, spec: Input) -> bool:
        """Whether a sample was generated at several values of the parameter."""
        return self.analysis.has_values(spec)

    def sources(self, spec: Input) -> list[Source]:
        """An input's files."""
        return self.inputs.sources(spec.files, self.analysis.keys_of(spec))

    def chunks(
        self, source: Source, spec: Input, variations: Iterable[Variation] = ()
    ) -> Iterator[Events]:
        """One of a sample's files, with the columns that it and these variations need."""
        needed = self.needed(spec, variations)
        for events in self.inputs.chunks(source, self.layout(spec), needed, self.optional):
            yield self.with_key(events, source)

    def with_key(self, events: Events, source: Source) -> Events:
        """A file's events, with the number of its key if the analysis has files by subsample."""
        if not self.analysis.has_keyed_files:
            return events
        number = self.analysis.keys_of().get(source.key or "", -1)
        return events.with_columns({FILE_KEY: np.full(len(events), number, dtype=np.int16)})

    @property
    def optional(self) -> list[str]:
        """The columns that are read if they exist: a definition may replace one, and read it."""
        return ["jet_flavour", *self.analysis.define, *sorted(self.needs.optional)]

    def settings(self, spec: Input, variations: Iterable[Variation] = ()) -> tuple[Any, ...]:
        """Everything, besides its files, on which `chunks` and `prepare` of a sample depend."""
        analysis = self.analysis
        return (
            self.preparation(spec).key,
            self.needed(spec, variations),
            (analysis.parameter.name, self._members(spec), analysis.keys_of()),
        )

    def cached(
        self, kind: str, source: Source, settings: Any, compute: Callable[[], Record]
    ) -> Record:
        """A `kind` of result from one file, which is kept only if the file has stayed the same."""

        def from_same_file() -> Record:
            try:
                return compute()
            finally:
                self.inputs.check_unchanged([source.name])

        identity = self.cache.enabled and self.inputs.identity(source)
        return self.cache.get(self.cache.key(kind, identity, settings), from_same_file)

    def preparation(self, spec: Input) -> Preparation:
        """Every step from a sample's files to its selected events."""
        if (name := repr(spec)) not in self._preparations:
            sample = spec if isinstance(spec, SampleSpec) else None
            first: list[Step] = []
            if sample and sample.weight:
                first.append(Definition(name="weight", expression=sample.weight))
            tags = [TagRates(taggers=sample.tag_rates)] if sample and sample.tag_rates else []
            stages = [*tags, *self._stages(spec, whole=self.needs.whole_events)]
            self._preparations[name] = self._ordered(spec, first, self._cuts(spec), stages)
        return self._preparations[name]

    @cached_property
    def _preparations(self) -> dict[str, Preparation]:
        return {}

    def prepare(self, events: Events, spec: Input, variation: Variation | None = None) -> Prepared:
        """Select and reconstruct a sample's events, after a variation's changes to them."""
        events = vary(events, variation) if variation else events
        return self.assigned(self.preparation(spec).apply(events, self.workers), spec)

    def assigned(self, prepared: Prepared, spec: Input) -> Prepared:
        """Events that have been through the steps, with the number of each one's subsample."""
        analysis, events = self.analysis, prepared.events
        members = {n: passes(cut or "true", events) for n, cut in self._members(spec).items()}
        try:
            assigned = assign(members)
        except InputError as error:
            raise InputError(
                f"{error}, or list several histograms of one subsample in "
                "methods.template.histograms"
            ) from error
        if analysis.has_keyed_files:
            keys = [analysis.keys_of()[analysis.key_of(name)] for name in members]
            events = events.with_columns({FILE_KEY: np.array(keys, dtype=np.int16)[assigned]})
        assigned = assigned + len(members) * rejected(events).astype(np.int16)
        events = events.keep_columns(name for name in events.columns if name != REJECTED)
        return replace(prepared, events=events.with_columns({ASSIGNED: assigned}))

    def in_half(self, events: Events, spec: Input, half: Half) -> Events:
        """The raw events of one half, by the identifiers that they have once they are prepared."""
        named = events
        if "event_id" in self.analysis.define:
            named, lacking = self.uncut(events, spec, {"event_id"})
            if lacking:
                raise InputError(
                    "define.event_id: events are split by it before any cut, so it can read no "
                    "reconstructed column, tag or classifier's output; use the files' branches"
                )
        is_test = in_test_part(named, self.analysis.ensemble.test_fraction)
        return events.take(is_test if half == "test" else ~is_test)

    def in_own_subsamples(self, events: Events, spec: Input) -> Events:
        """Raw events, without those that the cuts of their file's subsamples are sure to reject."""
        if FILE_KEY not in events:
            return events
        quick, _ = self.preparation(spec).without(
            lambda step: not (_is_quick(step) or step.cutflow_row == _IN_A_SUBSAMPLE)
        )
        return events.take(np.isin(events[ROW], quick.apply(events).events[ROW]))

    def uncut(self, events: Events, spec: Input, wanted: set[str]) -> tuple[Events, set[str]]:
        """Every event, with its weight, jets and `wanted` columns; and those that need a cut."""
        whole = self.preparation(spec)
        quick, lacking = whole.without(lambda step: not _is_quick(step))
        if wanted & lacking:
            quick, lacking = whole.without(lambda s: not (_is_quick(s) or isinstance(s, Variables)))
        return quick.apply(events).events, wanted & lacking

    def recipe(self) -> Recipe:
        """What saved models need to take raw events, which come with their own weights and tags.

        The cuts on the fit's quality, on ranges and on outputs are a model's own.
        """
        analysis, data = self.analysis, self.analysis.real_data
        cuts = [Cut(expression=data.cut, data_only=True)] if data and data.cut else []
        cuts += self._saved_cuts()

        def saved(spec: Input) -> Preparation:
            return self._ordered(spec, [], cuts, self._stages(spec, whole=True))

        backgrounds = [saved(analysis.samples[name]) for name in analysis.backgrounds]
        signal = saved(analysis.samples[analysis.signal])
        return Recipe(signal, backgrounds, saved(data) if data else None)

    def mark(self) -> int:
        """What prepared events bear. It follows the tables, and no method or release."""
        analysis, data = self.analysis, self.analysis.real_data
        signal = analysis.samples[analysis.signal]
        layout, fit = self.layout(signal), self._reconstruction(signal, whole=True)
        return mark_of(
            {
                "layout": layout and layout.model_dump(mode="json"),
                "reconstruction": fit and fit.settings.model_dump(mode="json"),
                "jets": analysis.selection.jets,
                "define": analysis.define,
                "cuts": [cut.expression for cut in self._saved_cuts()],
                "data_cut": data and data.cut,
                "scoring": self.scoring and self.scoring.to_dict(),
            }
        )

    def _ordered(
        self, spec: Input, first: list[Step], cuts: list[Cut], stages: list[Step]
    ) -> Preparation:
        jets = self.analysis.selection.jets
        first = [*first, JetSelection(expression=jets)] if jets else first
        branches = sorted({*self.needed(spec), *self.optional})
        reading = Reading(layout=self.layout(spec), branches=branches)
        return Preparation.ordered(reading, first, self.analysis.define, cuts, stages)

    def _stages(self, spec: Input, *, whole: bool) -> list[Step]:
        """The steps that definitions and cuts may have to wait for, in their order."""
        variables = sorted(self._variables(spec))
        stages = [
            self._reconstruction(spec, whole=whole),
            Variables(names=variables) if variables else None,
            (self.scoring or self._stand_ins()) if self.analysis.classifiers else None,
        ]
        return [stage for stage in stages if stage]

    def _reconstruction(self, spec: Input, *, whole: bool) -> ReconstructionStep | None:
        if (table := self.analysis.reconstruction) is None:
            return None
        with located("reconstruction.settings"):
            return table.step.of(self._named_layout(spec), table.settings, whole=whole)

    def _stand_ins(self) -> StandIns:
        tables = self.analysis.classifiers
        return StandIns(
            inputs={name: table.variables for name, table in tables.items()},
            outputs=self.analysis.outputs,
            decisions=[f"{name}_{PASSES}" for name, table in tables.items() if table.cut],
        )

    def _cuts(self, spec: Input) -> list[Cut]:
        analysis = self.analysis
        lenient = set(analysis.optional_cuts() if self.needs.rejected else ())
        lenient -= set(analysis.selection.cuts)
        cuts = [Cut(expression=spec.cut, name="the sample's own cut")] if spec.cut else []
        for cut in dict.fromkeys(analysis.cuts()):
            cuts.append(Cut(expression=cut, effect="mark" if cut in lenient else "drop"))
        untrained = set() if self.scoring else analysis.derived_from_outputs
        return [
            cut.model_copy(update={"effect": "try"}) if cut.reads & untrained else cut
            for cut in (*cuts, *_in_any(self._members(spec)))
        ]

    def _saved_cuts(self) -> list[Cut]:
        analysis = self.analysis
        cuts = [Cut(expression=cut) for cut in analysis.selection.cuts]
        cuts += _in_any({name: part.cut for name, part in analysis.subsamples.items()})
        return [cut for cut in cuts if not cut.reads & analysis.derived_from_outputs]

    def _members(self, spec: Input) -> dict[str, str | None]:
        """The cut that an input's events pass to be in each subsample."""
        analysis, members = self.analysis, {}
        for name, part in analysis.subsamples.items():
            cut = part.cut
            if analysis.has_keyed_files:
                number = analysis.keys_of()[analysis.key_of(name)]
                cut = f"({cut or 'true'}) and ({FILE_KEY} == {number} or {FILE_KEY} < 0)"
            members[name] = cut if name in analysis.subsamples_of(spec) else "false"
        return members


def _is_quick(step: Step) -> bool:
    """Whether it can be taken on any event, at little cost, and keeps them all."""
    return isinstance(step, Definition | JetSelection)


def _in_any(cuts: dict[str, str | None]) -> list[Cut]:
    either = " or ".join(f"({cut})" for cut in cuts.values())
    return [Cut(expression=either, name=_IN_A_SUBSAMPLE)] if all(cuts.values()) else []


def with_others_nominal(
    analysis: Analysis, variation: Variation, varied: Events, nominal: Events
) -> Events:
    """The varied events in a variation's subsamples, and the nominal ones in the others."""
    if not variation.subsamples:
        return varied
    names = list(analysis.subsamples)
    own = [names.index(name) for name in variation.subsamples]
    inside, others = (np.isin(each[ASSIGNED] % len(names), own) for each in (varied, nominal))
    return Events.concatenate([varied.take(inside), nominal.take(~others)])


def reweigh(events: Events, variation: Variation) -> Events:
    """Apply a variation's cut and weight factors to prepared events."""
    if variation.cut:
        events = events.take(checked_passes(variation.cut, events))
    if variation.weight:
        events = events.with_columns(
            {"weight": events.weights * evaluate(variation.weight, events)}
        )
    if variation.scale:
        events = events.with_columns({"weight": events.weights * variation.scale})
    return events


def vary(events: Events, variation: Variation) -> Events:
    """Apply the changes that come before selection."""
    new = {name: evaluate(formula, events) for name, formula in variation.replace.items()}
    for name in variation.replace:
        if name.casefold() == "weight" and np.array_equal(events[name], events.weights):
            new.setdefault("weight", new[name])
    events = events.with_columns(new)
    return scale_jets(events, variation.jet_scale) if variation.jet_scale else events
