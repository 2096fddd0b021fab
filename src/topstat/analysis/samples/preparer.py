"""From files to selected, reconstructed events, each in its subsample."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.config.classifiers import PASSES
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input, SampleSpec
from topstat.analysis.samples.cache import Cache, Record
from topstat.analysis.samples.files import FILE_KEY, ROW, Inputs, Source
from topstat.events.expressions import columns_in, evaluate, passes
from topstat.events.identity import uniform
from topstat.events.kinematics import VARIABLES, further_columns, with_variables
from topstat.events.layouts import Layout, load_layout
from topstat.events.selection import keep_jets
from topstat.events.table import Events
from topstat.events.tagging import expand_tags
from topstat.events.variations import scale_jets
from topstat.methods.base import Needs
from topstat.prepare.classifiers import UNTRAINED, Scoring
from topstat.prepare.expressions import REJECTED, Steps, checked_passes, rejected
from topstat.prepare.preparation import Recipe
from topstat.prepare.reading import Intake
from topstat.top.reconstruction.reconstruction import OUTPUTS, reconstruct
from topstat.top.reconstruction.settings import FitSettings, settings_for
from topstat.unbinned.subsample import ASSIGNED, assign


@dataclass(frozen=True, eq=False)
class Prepared:
    """A sample after every cut, and how many events were left after each."""

    events: Events
    cutflow: dict[str, int]

    def check_survivors(self) -> None:
        """Name the step, if any, that left no event."""
        self.check_cutflow(self.cutflow)

    @staticmethod
    def check_cutflow(cutflow: dict[str, int]) -> None:
        """Name the step of a cutflow, if any, that left no event."""
        for step, count in cutflow.items():
            if count == 0:
                raise InputError(
                    "is empty; check its files"
                    if step == "read"
                    else f"no event passes {step}; loosen that, or check the units"
                )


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
    scoring: Scoring | None = None

    def needed(self, spec: Input, variations: Iterable[Variation] = ()) -> set[str]:
        """The columns that a sample's files must give."""
        variables = self._variables(spec)
        further = further_columns(variables) - self.made(spec)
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
        made = {*analysis.define, *analysis.outputs, *(OUTPUTS if analysis.reconstruction else ())}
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
        is_signal = isinstance(spec, SampleSpec) and spec.role == "signal"
        return is_signal and not self.analysis.parameter.strength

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
            self.layout(spec),
            spec.model_dump(include={"cut", "weight", "tag_rates"}),
            self.needed(spec, variations),
            self._variables(spec),
            (analysis.parameter.name, analysis.define, analysis.selection, analysis.cuts()),
            (self._members(spec), analysis.keys_of()),
            (self.fit_settings(spec), self.needs),
            (analysis.outputs, self.scoring.key if self.scoring else ""),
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

    def in_own_subsamples(self, events: Events, spec: Input) -> Events:
        """Raw events, without those that the cuts of their file's subsamples are sure to reject."""
        if FILE_KEY not in events:
            return events
        steps = Steps(dict(self.analysis.define), _in_any(self._members(spec)), set())
        late = self.made(spec) - {"weight", *self.analysis.define} | self._variables(spec)
        kept = steps.run(self._weighted_with_jets(events, spec), late)
        return events.take(np.isin(events[ROW], kept[ROW]))

    def uncut(self, events: Events, spec: Input, wanted: set[str]) -> Events:
        """Every event, with its weight, its jets, and the `wanted` columns that need no fit."""
        analysis, events = self.analysis, self._weighted_with_jets(events, spec)
        late = self.made(spec) - {"weight", *analysis.define}
        steps = Steps(dict(analysis.define), {}, set())
        variables = self._variables(spec)
        events = steps.run(events, late | variables)
        if wanted & {*variables, *steps.definitions}:
            events = steps.run(with_variables(events, sorted(variables)), late)
        for name in sorted(wanted & {*late, *steps.definitions}):
            raise InputError(
                f"renormalise sums its weight before any cut, where {name} does not exist yet; "
                'keep part = "shape" instead'
            )
        return events

    def _weighted_with_jets(self, events: Events, spec: Input) -> Events:
        if isinstance(spec, SampleSpec) and spec.weight:
            events = events.with_columns({"weight": evaluate(spec.weight, events)})
        jets = self.analysis.selection.jets
        return keep_jets(events, jets) if jets else events

    def prepare(
        self,
        events: Events,
        spec: Input,
        variation: Variation | None = None,
    ) -> Prepared:
        """Select and reconstruct a sample's events, after a variation's changes to them."""
        analysis = self.analysis
        tag_rates = spec.tag_rates if isinstance(spec, SampleSpec) else {}
        if variation is not None:
            events = vary(events, variation)
        events = self._weighted_with_jets(events, spec)

        lenient = set(analysis.optional_cuts() if self.needs.rejected else ())
        steps = Steps(dict(analysis.define), self._cuts(spec), lenient - {*analysis.selection.cuts})
        steps.count("read", events)
        variables = self._variables(spec)
        outputs = set(analysis.outputs)
        fitted = variables | outputs | (OUTPUTS if analysis.reconstruction else set())
        if tag_rates:
            events = expand_tags(steps.run(events, {*tag_rates, "jet_btag", *fitted}), tag_rates)
        if settings := self.fit_settings(spec):
            events = steps.run(events, fitted)
            events = reconstruct(
                events,
                settings,
                workers=self.workers,
                solutions=self.needs.whole_events,
            ).events
            steps.count("kinematic fit", events)
        events = with_variables(steps.run(events, variables | outputs), sorted(variables))
        events = steps.run(events, outputs)
        events = self._scored(events, steps) if outputs else events
        members = {n: passes(cut or "true", events) for n, cut in self._members(spec).items()}
        assigned = assign(members)
        if analysis.has_keyed_files:
            keys = [analysis.keys_of()[analysis.key_of(name)] for name in members]
            events = events.with_columns({FILE_KEY: np.array(keys, dtype=np.int16)[assigned]})
        assigned = assigned + len(members) * rejected(events).astype(np.int16)
        events = events.keep_columns(name for name in events.columns if name != REJECTED)
        return Prepared(events.with_columns({ASSIGNED: assigned}), steps.cutflow)

    def _scored(self, events: Events, steps: Steps) -> Events:
        """The events with the classifiers' outputs, after the steps that read them."""
        assert self.scoring, "the classifiers must be trained first"
        if self.scoring is not UNTRAINED:
            return steps.run(self.scoring.apply(events))
        stand_in, cuts = uniform(events.identifiers, 0), steps.cuts
        columns: dict[str, Any] = dict.fromkeys(self.analysis.outputs, stand_in)
        for name, spec in self.analysis.classifiers.items():
            columns |= {f"{name}_{PASSES}": stand_in > 0.5} if spec.cut else {}
            with located(f"classifiers.{name}"):
                for variable in spec.variables:
                    events.numbers(variable)
        events = replace(steps, cuts={}).run(events.with_columns(columns))
        for cut in cuts.values():
            checked_passes(cut, events)
        return events

    def recipe(self, data: Input | None) -> Recipe:
        """What saved models need to take raw events. `data` are the real data, if there are any."""
        analysis, signal = self.analysis, self.analysis.samples[self.analysis.signal]
        own = {name: part.cut for name, part in analysis.subsamples.items()}
        cuts = [*analysis.selection.cuts, *_in_any(own).values()]
        return Recipe(
            **dict(self._intake(signal)),
            backgrounds=[self._intake(analysis.samples[name]) for name in analysis.backgrounds],
            data=self._intake(data) if data else None,
            data_cut=data.cut if data else None,
            jets=analysis.selection.jets,
            define=analysis.define,
            cuts=[c for c in cuts if not columns_in(c) & analysis.derived_from_outputs],
            scoring=self.scoring.to_dict() if self.scoring else None,
        )

    def _intake(self, spec: Input) -> Intake:
        return Intake(
            layout=self.layout(spec),
            branches=sorted({*self.needed(spec), *self.optional}),
            reconstruction=self.fit_settings(spec),
            variables=sorted(self._variables(spec)),
        )

    def fit_settings(self, spec: Input) -> FitSettings | None:
        """The kinematic fit's settings for a sample, if there is a fit."""
        if self.analysis.reconstruction is None:
            return None
        with located("reconstruction.settings"):
            defaults = settings_for(self._named_layout(spec) or "topstat")
            return defaults.updated(self.analysis.reconstruction.settings)

    def _cuts(self, spec: Input) -> dict[str, str]:
        cuts = {"the sample's own cut": spec.cut} if spec.cut else {}
        return cuts | {cut: cut for cut in self.analysis.cuts()} | _in_any(self._members(spec))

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


def _in_any(cuts: dict[str, str | None]) -> dict[str, str]:
    either = " or ".join(f"({cut})" for cut in cuts.values())
    return {"in a subsample": either} if all(cuts.values()) else {}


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
