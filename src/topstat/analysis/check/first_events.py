"""Trying an analysis on its files' metadata and first events."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from topstat._support.errors import InputError, causes, located, unknown_name
from topstat.analysis.check.repeated_histograms import Counted
from topstat.analysis.config.fields import FILE_KEY
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input, SampleSpec
from topstat.analysis.samples.files import ROW, Source, check_named_once
from topstat.analysis.samples.preparer import Preparer, reweigh
from topstat.analysis.samples.ranges import lost_at
from topstat.analysis.samples.ready_made import histogram_names, read_channels
from topstat.analysis.samples.selection import check_duplicates, fingerprints_of
from topstat.events.expressions import columns_in
from topstat.events.formats import open_events
from topstat.events.table import Events, same_value
from topstat.prepare.preparation import Prepared, StepError
from topstat.unbinned.subsample import ASSIGNED

# The events that are tried of each sample, and of each variation, without and with the fit.
_SAMPLE_ROWS = (200_000, 4000)
_VARIATION_ROWS = (2000, 200)
_FEWEST_ROWS = 100
_UNIT_FACTOR = 1000.0


@dataclass(frozen=True, eq=False)
class Head:
    """The first `events` of each of an input's files, which have `length` events in all.

    `complete` says that nothing else is in them, so that what they lack is a problem.
    `central` are those of the files at the reference, which alone need the variations' columns.
    `weighted` says of each file whether it has a weight column, where nothing else gives weights.
    """

    events: Events
    central: Events | None
    length: int
    complete: bool
    missing: frozenset[str]
    weighted: dict[str, bool]


@dataclass
class Trial:
    """Notes what is certainly wrong in `problems`, and in `doubts` what first events suggest."""

    preparer: Preparer
    problems: Problems
    doubts: list[str] = field(default_factory=list)
    # The places of the inputs to which the selection could not be applied whole.
    faulty: set[str] = field(default_factory=set)
    _seen: set[str] = field(default_factory=set)
    simulated: Counted = field(default_factory=Counted)

    def sources(self, place: str, spec: Input) -> list[Source]:
        """Those of an input's files that exist."""
        sources: list[Source] = []
        keys = self.preparer.analysis.keys_of(spec)
        for value, patterns in spec.files.items():
            for pattern in patterns:
                with self.problems.at(place):
                    sources += self.preparer.inputs.sources({value: [pattern]}, keys)
        if not self.preparer.analysis.has_histograms(spec):
            with self.problems.at(place):
                check_named_once(sources)
        return sources

    def histograms(self, place: str, name: str, spec: Input, variation: Variation | None) -> None:
        """Open an input's ready-made histograms, and see that each counts once."""
        analysis, is_data = self.preparer.analysis, not isinstance(spec, SampleSpec)
        # Samples that have a scale of their own may share out one shape on purpose.
        apart = variation or is_data or "scale" in spec.model_fields_set
        counted = Counted() if apart else self.simulated
        repeats = Problems()
        for source in self.sources(place, spec):
            with self._in_file(place, source):
                paths = histogram_names(analysis, source, spec, name, variation)
                found = read_channels(analysis, source, spec, name, variation)
                with repeats.at(place):
                    for part, each in found.items():
                        counted.add(each, source, paths[part], name, part, is_data=is_data)
        # One mistake repeats many histograms.
        for problem in list(repeats)[:1]:
            self.problems.add(problem)

    def head(
        self, place: str, spec: Input, sides: Mapping[str, Variation], *, nominal: bool
    ) -> Head | None:
        """An input's first events. `sides` are the variations that read them, by their places."""
        preparer, before = self.preparer, len(self.problems)
        sources = self.sources(place, spec)
        all_found = len(self.problems) == before
        most = (_SAMPLE_ROWS if nominal else _VARIATION_ROWS)[
            bool(preparer.analysis.reconstruction)
        ]
        rows = max(most // (len(sources) or 1) // (1 + len(sides) // 10), _FEWEST_ROWS)
        inputs, own = replace(preparer.inputs, chunk=rows), preparer.needed(spec)
        readers = {place: own} | {at: preparer.needed(spec, [v]) - own for at, v in sides.items()}
        readers[place] = readers[place] | own
        wanted = [*preparer.optional, *set().union(*readers.values())]
        tables, central, length = {}, [], 0
        missing: set[str] = set()
        weighted, own_weights = {}, not (spec.layout or getattr(spec, "weight", None))
        for number, source in enumerate(sources):
            with self._in_file(place, source):
                with open_events(source.name) as file:
                    length, branches = length + file.length, list(file.branches)
                if own_weights:
                    weighted[source.name] = "weight" in branches
                chunks: Any = inputs.chunks(
                    source._replace(number=number), self.preparer.layout(spec), set(), wanted
                )
                with closing(chunks):
                    tables[source] = events = preparer.with_key(next(chunks), source)
                if at_reference := self._at_reference(spec, events):
                    central.append(events)
                known = [
                    name
                    for name in dict.fromkeys([*branches, *events.columns])
                    if name not in (ROW, FILE_KEY)
                ]
                for at, names in readers.items() if at_reference else [(place, own)]:
                    for name in sorted(names - set(events.columns) - missing):
                        missing.add(name)
                        with self.problems.at(at), located(source.name):
                            raise unknown_name("column", name, known)
        if not tables:
            return None
        with self.problems.at(place):
            check_weighted_alike(weighted)
        if not missing:
            with self.problems.at(place):
                check_duplicates({s: fingerprints_of(preparer, spec, e) for s, e in tables.items()})
        events = Events.concatenate(list(tables.values()))
        complete = all_found and len(tables) == len(sources) and len(events) == length
        return Head(
            events,
            Events.concatenate(central) if central else None,
            length,
            complete,
            frozenset(missing),
            weighted,
        )

    def prepared(self, place: str, spec: Input, head: Head) -> Prepared | None:
        """The first events after every cut, if the selection can be applied to them."""
        preparer = self.preparer
        cuts = [c for c in preparer.analysis.selection.cuts if not columns_in(c) & head.missing]
        while True:
            selection = preparer.analysis.selection.model_copy(update={"cuts": cuts})
            trying = _changed(preparer, selection=selection)
            if trying.needed(spec) & head.missing:
                return None
            try:
                prepared = trying.prepare(head.events, spec)
                prepared.events.numbers("weight")
                break
            except InputError as error:
                self.problems.add(error, place)
                self.faulty.add(place)
                step = error.step if isinstance(error, StepError) else None
                sound = [cut for cut in cuts if not (step and step.cutflow_row == cut)]
                if sound == cuts:
                    return None
                cuts = sound
        try:
            prepared.check_survivors()
        except InputError as error:
            if problem := self._unit_problem(trying, spec, head, prepared) or (
                head.complete and error
            ):
                self.problems.add(problem, place)
            else:
                self.doubts.append(f"{place}: among its first {len(head.events):,} events, {error}")
        return prepared

    def subsamples(self, signal: Head, prepared: Prepared) -> None:
        """Name the subsamples that no signal event enters."""
        counts = Counter(prepared.events[ASSIGNED].tolist())
        analysis = self.preparer.analysis
        own = analysis.subsamples_of(analysis.samples[analysis.signal])
        for index, name in enumerate(analysis.subsamples):
            if counts and not counts[index] and name in own:
                if signal.complete:
                    remedy = "is empty: no signal event passes its cut; loosen or remove it"
                    self.problems.add(f"subsamples.{name}: {remedy}")
                else:
                    first = f"the signal's first {len(signal.events):,} events"
                    self.doubts.append(f"subsamples.{name}: none of {first} passes its cut")

    def variations(self, spec: Input, head: Head, sides: Mapping[str, Variation]) -> None:
        """Apply variations, by their places, to some of the first events."""
        preparer, nominal = self.preparer, None
        if head.central is None:
            return
        raw = head.central.take(slice(_VARIATION_ROWS[bool(preparer.analysis.reconstruction)]))
        for place, variation in sides.items():
            if preparer.needed(spec, [variation]) & head.missing:
                continue
            with self.problems.at(place):
                if variation.needs_selection:
                    prepared = preparer.prepare(raw, spec, variation)
                else:
                    prepared = nominal = nominal or preparer.prepare(raw, spec)
                reweigh(prepared.events, variation).numbers("weight")

    def _at_reference(self, spec: Input, events: Events) -> bool:
        parameter = self.preparer.analysis.parameter
        if not (self.preparer.has_values(spec) and parameter.name in events):
            return True
        return bool(same_value(events.numbers(parameter.name), parameter.reference).any())

    def _unit_problem(
        self, preparer: Preparer, spec: Input, head: Head, prepared: Prepared
    ) -> str | None:
        """Events that all miss a range are in other units if a factor of 1,000 brings most in."""
        analysis = preparer.analysis
        for name, step in analysis.range_cuts().items():
            reached, lost = lost_at(prepared.cutflow, step)
            if not reached or lost < reached:
                continue
            own = analysis.observables[name]
            for factor, words in ((_UNIT_FACTOR, "large"), (1 / _UNIT_FACTOR, "small")):
                limits = tuple((factor * np.array(own.range)).tolist())
                observables = analysis.observables | {
                    name: own.model_copy(update={"range": limits})
                }
                other = _changed(preparer, observables=observables)
                # A range that reaches down to zero would hold any larger value, in any unit.
                with suppress(InputError):
                    cutflow = other.prepare(head.events, spec).cutflow
                    missed = lost_at(cutflow, other.analysis.range_cuts()[name])[1]
                    if missed < reached / 2 and (own.range[0] > 0 or head.complete):
                        return (
                            f"{name} is outside the templates' range, {own.range[0]:g} to "
                            f"{own.range[1]:g}, and about 1,000 times too {words}, as between "
                            "MeV and GeV; convert its units in [define] or in a layout"
                        )
        return None

    @contextmanager
    def _in_file(self, place: str, source: Source) -> Iterator[None]:
        """Note a problem only for the first of an input's files that has it."""
        try:
            yield
        except InputError as error:
            kind = f"{place} {str(error).replace(source.name, '')}"
            # A library's failure means a damaged file, and each of those must be replaced.
            if kind not in self._seen or not all(isinstance(e, InputError) for e in causes(error)):
                self._seen.add(kind)
                self.problems.add(error, place)


def check_weighted_alike(weighted: Mapping[str, bool]) -> None:
    """Refuse files of which only some have weights, since the others' events would count 1."""
    examples = {has: name for name, has in weighted.items()}
    if len(examples) > 1:
        raise InputError(
            f"{examples[False]} has no column weight, but {examples[True]} has; add it there, "
            "with 1 for every event if that is meant"
        )


def _changed(preparer: Preparer, **tables: Any) -> Preparer:
    return replace(preparer, analysis=preparer.analysis.model_copy(update=tables))
