"""Filling every sample's and variation's histograms, with one pass through each file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.parallel import map_blocks
from topstat.analysis.config.fields import FILE_KEY
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import SampleSpec
from topstat.analysis.samples.changes import check_changes
from topstat.analysis.samples.files import ROW, Source
from topstat.analysis.samples.generated import generated_events, renormalises
from topstat.analysis.samples.histograms import Channels, Filled, Key
from topstat.analysis.samples.normalisation import by_value, normalisation, survey, varied_spec
from topstat.analysis.samples.parts import filling_of, has_weights, settings_of
from topstat.analysis.samples.preparer import Half, Preparer, vary
from topstat.analysis.samples.ready_made import read_in_parts, stored_histograms
from topstat.analysis.samples.renormalising import renormalisation
from topstat.analysis.samples.selection import check_duplicates, fingerprints_of
from topstat.events.expressions import columns_in, describe, evaluate
from topstat.events.fingerprints import Fingerprints
from topstat.events.table import Events
from topstat.histograms.histogram import Placement
from topstat.histograms.same_events import JointSums
from topstat.histograms.terms.filling import Whole
from topstat.learn.perceptron import Perceptron
from topstat.methods.channels import ChannelMap
from topstat.methods.discriminant.model import with_discriminant
from topstat.model.binned.binning import ChannelBinning
from topstat.prepare.preparation import Prepared
from topstat.prepare.steps import checked_passes
from topstat.prepare.variations import Variations
from topstat.unbinned.subsample import ASSIGNED

_ALWAYS = (ROW, "weight", "event_id", FILE_KEY)
_APPLIED_LATER = {"files", "scale", "cross_section", "sum_of_weights"}


@dataclass(frozen=True, eq=False)
class _Task:
    """A sample's nominal, or one variation of it: what is cached as one, before normalisation."""

    key: Key
    variation: Variation | None
    sources: list[Source]
    cache_key: str


class _Job(NamedTuple):
    """One of a sample's files, and the tasks that read it."""

    sample: str
    source: Source
    tasks: list[_Task]


@dataclass(frozen=True, eq=False)
class Filler:
    """Fills an analysis's subsamples in these channels' bins: from all events, or from one `half`.

    With `joint`, it also counts which bins of a subsample's channels the same events fall into.
    A `network` gives the events their discriminant. If it is `strict`, a systematic that changes
    nothing is refused.
    """

    preparer: Preparer
    binnings: Mapping[str, ChannelBinning]
    half: Half | None = None
    channels: ChannelMap = field(default_factory=ChannelMap)
    joint: bool = False
    network: Perceptron | None = None
    strict: bool = True

    def fill(self, systematics: Iterable[str], *, every_value: bool = True) -> Filled:
        """The nominal histograms, and these systematics' at the reference."""
        preparer, names = self.preparer, list(systematics)
        tasks = [t for s in preparer.analysis.samples for t in self._tasks(s, names, every_value)]
        records = {task: preparer.cache.find(task.cache_key) for task in tasks}
        parts = {t: Filled.restored(r, t.key, self.binnings) for t, r in records.items() if r}
        fresh = self._fill_anew([task for task in tasks if task not in parts])
        preparer.inputs.check_unchanged({s.name for task in fresh for s in task.sources})
        for task, part in fresh.items():
            preparer.cache.keep(task.cache_key, part.record())
            parts[task] = part
        filled, problems = self._normalised({task: parts[task] for task in tasks}), Problems()
        filled.generated = generated_events(preparer, names)
        for name in names if self.strict else ():
            with problems.at(self.preparer.analysis.place_of(name)):
                check_changes(preparer, name, filled)
        problems.raise_any()
        return filled

    def _normalised(self, parts: Mapping[_Task, Filled]) -> Filled:
        """The parts, scaled to the luminosity. A nominal comes before its variations."""
        preparer, analysis = self.preparer, self.preparer.analysis
        filled = Filled(channels=self.channels)
        for task, part in parts.items():
            sample, variation = task.key.sample, task.variation
            with located(task.key.where):
                if variation is None:
                    nominal = normalisation(preparer, sample)
                    filled.merge(part, {key: nominal[key.value] for key in part.histograms})
                    continue
                own = normalisation(preparer, sample, variation) if variation.files else nominal
                if renormalises(analysis, task.key, variation) and (
                    factor := renormalisation(preparer, sample, variation)
                ):
                    filled.renormalisations[task.key] = factor
            has_values = preparer.has_values(analysis.samples[sample])
            filled.merge(
                part, {task.key: own[analysis.parameter.reference if has_values else None]}
            )
        return filled

    def place(self, events: Events) -> dict[str, Placement]:
        """Where prepared events fall in each channel."""
        placements, events = {}, with_discriminant(events, self.network) if self.network else events
        for index, subsample in enumerate(self.preparer.analysis.subsamples):
            rows = np.flatnonzero(events[ASSIGNED] == index)
            for name in self.channels.of(subsample):
                binning = self.binnings[name]
                kept = [*binning.edges, *(n for n in ("weight", "event_id") if n in events)]
                own = events.keep_columns(kept).take(rows)
                found = Placement.of(own, replace(binning, cut=None))
                placements[name] = replace(found, binning=binning, rows=rows[found.rows])
        return placements

    def joint_sums(self, events: Events, places: Mapping[str, Placement]) -> dict[str, JointSums]:
        """Those of placed events, for each subsample that has several channels."""
        found = {}
        for subsample, channels in self.channels.shared.items() if self.joint else ():
            bins = np.full((len(channels), len(events)), -1, np.intp)
            for row, place in zip(bins, (places[name] for name in channels), strict=True):
                row[place.rows] = place.cells % place.binning.bins
            found[subsample] = JointSums.of(bins, events.weights)
        return found

    def sums(self, events: Events) -> Floats:
        """The sum of prepared events' weights in each subsample."""
        count = len(self.preparer.analysis.subsamples)
        return np.bincount(events[ASSIGNED], events.weights, count)[:count].astype(np.float64)

    def of_selected(self, samples: Mapping[str, Events]) -> Filled:
        """The nominal histograms of samples that are already prepared and normalised."""
        preparer, filled = self.preparer, Filled(channels=self.channels)
        for sample, events in samples.items():
            parts = {Key(sample): events}
            if preparer.has_values(preparer.analysis.samples[sample]):
                values = by_value(preparer, events.numbers(preparer.inputs.parameter))
                flat = events.keep_columns(n for n in events.columns if events[n].ndim == 1)
                parts = {Key(sample, value): flat.take(rows) for value, rows in values.items()}
            for key, own in parts.items():
                self._add_nominal(filled, key, _Selected(own, self.place(own), {}, Whole()), 0.0)
        return filled

    def _tasks(self, sample: str, systematics: list[str], every_value: bool) -> Iterator[_Task]:
        preparer, analysis = self.preparer, self.preparer.analysis
        spec, plan = analysis.samples[sample], analysis.ensemble
        reference = analysis.parameter.reference if preparer.has_values(spec) else None
        shared = preparer.cache.key(
            "histograms",
            (sample, spec.generator_weight, settings_of(analysis, spec)),
            (spec.histogram, [part.histogram for part in analysis.subsamples.values()]),
            (preparer.settings(spec), self.binnings, reference),
            self.network and self.network.to_dict(),
            (self.channels.histograms, self.joint and self.channels.shared),
            self.half and (self.half, plan.test_fraction),
            [analysis.key_of(name) for name in analysis.subsamples],
            # Another sample's histograms may set the order of this one's bins.
            analysis.has_histograms(spec)
            and [h.axes for h in stored_histograms(preparer).values()],
        )

        def task(key: Key, variation: Variation | None, sources: list[Source]) -> _Task:
            renormalised = variation and self._adds_up(key, variation)
            changes = variation and (
                variation.model_dump(exclude=_APPLIED_LATER),
                variation.subsamples,
            )
            files = preparer.cache.enabled and [preparer.inputs.identity(s) for s in sources]
            return _Task(
                key, variation, sources, preparer.cache.key(shared, changes, renormalised, files)
            )

        with located(f"samples.{sample}"):
            analysis.files_of(sample)
            own = survey(preparer, spec)
        yield task(Key(sample), None, own.at(None if every_value else reference))
        for name in (name for name in systematics if sample in analysis.varied_samples(name)):
            for place, variation in enumerate(analysis.systematics[name].variations):
                if not variation.only_scales:
                    with located(analysis.place_of(name)):
                        other = variation.files or variation.tree or variation.subsamples
                        found = (
                            survey(preparer, varied_spec(preparer, sample, variation))
                            if other
                            else own
                        )
                    yield task(Key(sample, None, name, place), variation, found.at(reference))

    def _adds_up(self, key: Key, variation: Variation) -> bool:
        """Whether a variation's weights before any cut may be needed, to renormalise it."""
        asked = renormalises(self.preparer.analysis, key, variation)
        return asked and bool(variation.files or not variation.sum_of_weights)

    def _fill_anew(self, tasks: list[_Task]) -> dict[_Task, Filled]:
        readers: dict[tuple[str, Source], list[_Task]] = defaultdict(list)
        for task in tasks:
            for source in task.sources:
                readers[task.key.sample, source].append(task)
        # The longest first, so that the others fill the time around it.
        jobs = sorted((_Job(*k, v) for k, v in readers.items()), key=lambda job: -len(job.tasks))
        label = "histograms" if jobs else None
        results = map_blocks(self._run, jobs, workers=self.preparer.workers, label=label)
        done = {job[:2]: result for job, result in zip(jobs, results, strict=True)}
        parts = {task: Filled() for task in tasks}
        for task, part in parts.items():
            # In the files' order, so that the sums do not depend on the other tasks.
            files = {source: done[task.key.sample, source] for source in task.sources}
            for by_task, _ in files.values():
                part.merge(by_task[task])
            with located(task.key.where):
                if task.variation is None or task.variation.files:
                    check_duplicates({s: marks for s, (_, marks) in files.items() if marks})
        return parts

    def _run(self, job: _Job) -> tuple[dict[_Task, Filled], Fingerprints | None]:
        preparer, analysis = self.preparer, self.preparer.analysis
        spec, parts = analysis.samples[job.sample], {task: Filled() for task in job.tasks}
        if analysis.has_histograms(spec):
            for task, part in parts.items():
                self._from_histograms(job.source, task, part)
            return parts, None
        marks: list[Fingerprints] = []
        variations = [task.variation for task in job.tasks if task.variation]
        with located(f"samples.{job.sample}"):
            for chunk in preparer.chunks(job.source, spec, variations):
                marks = [Fingerprints.joined([*marks, fingerprints_of(preparer, spec, chunk)])]
                if self.half:
                    chunk = preparer.in_half(chunk, spec, self.half)
                if not (preparer.has_values(spec) and len(chunk)):
                    self._from_events(chunk, spec, job.source.value, parts)
                    continue
                values = by_value(preparer, chunk.numbers(analysis.parameter.name))
                for value, rows in values.items():
                    self._from_events(
                        chunk if len(values) == 1 else chunk.take(rows), spec, value, parts
                    )
        return parts, marks[0]

    def _from_histograms(self, source: Source, task: _Task, filled: Filled) -> None:
        analysis, key, variation = self.preparer.analysis, task.key, task.variation
        with located(key.where):
            found = read_in_parts(self.preparer, source, key.sample, variation, self.binnings)
        key = key if variation else key._replace(value=source.value)
        filled.add(key, found, sum(each.total for each in found.values()))
        filled.selected[key] = np.array([found[name].total for name in analysis.subsamples])

    def _from_events(
        self, raw: Events, spec: SampleSpec, value: float | None, parts: Mapping[_Task, Filled]
    ) -> None:
        preparer, analysis = self.preparer, self.preparer.analysis
        if value is None and preparer.has_values(spec):
            return
        central = value in (None, analysis.parameter.reference)
        tasks = [task for task in parts if central or task.variation is None]
        # In a plain table, the variations' branches need not pass through the selection.
        plain = not (spec.layout or analysis.selection.jets)
        raw = raw.with_columns({ROW: np.arange(len(raw), dtype=np.int32)})
        kept = {*preparer.needed(spec), *preparer.optional, *_ALWAYS} if plain else None
        in_parts = has_weights(task.variation for task in tasks if task.variation)
        filling = filling_of(analysis, spec, raw) if in_parts else Whole()
        lean = _only(raw, kept)
        variations = Variations(preparer.preparation(spec), lean, ROW, preparer.workers)
        nominal = None
        for task in tasks:
            variation, filled = task.variation, parts[task]
            own_events = variation and (variation.replace or variation.jet_scale)
            if not own_events and nominal is None:
                nominal = self._selected(preparer.prepare(lean, spec), filling)
            if variation:
                with located(task.key.where):
                    events, selected = raw, nominal
                    if own_events:
                        events = vary(raw, variation)
                        prepared = variations.prepared(_only(events, kept))
                        selected = self._selected(preparer.assigned(prepared, spec), filling)
                    assert selected
                    filled.add(task.key, *self._varied(events, spec, task, selected, plain))
            elif nominal:
                totals = _weights(raw, spec).sum(axis=1)
                self._add_nominal(filled, task.key._replace(value=value), nominal, totals)
                filled.cutflows[task.key.sample].update(nominal.cutflow)

    def _add_nominal(
        self, filled: Filled, key: Key, selected: "_Selected", totals: ArrayLike
    ) -> None:
        events, places, _, filling = selected
        filled.add(key, {c: filling.fill(p, nominal=True) for c, p in places.items()}, totals)
        events = filling.weighed(events)
        filled.selected[key] = filled.selected[key] + self.sums(events)
        if key.value in (None, self.preparer.analysis.parameter.reference):
            filled.add_joint(key, self.joint_sums(events, places))

    def _selected(self, prepared: Prepared, filling: Whole) -> "_Selected":
        events = prepared.events
        return _Selected(events, self.place(events), prepared.cutflow, filling.take(events[ROW]))

    def _varied(
        self,
        raw: Events,
        spec: SampleSpec,
        task: _Task,
        selected: "_Selected",
        plain: bool,
    ) -> tuple[Channels, Floats]:
        variation, totals = task.variation, np.zeros(2)
        assert variation
        read = {n for each in (variation.weight, variation.cut) if each for n in columns_in(each)}
        # Factors that read only the file's columns are found without copying the selected rows.
        direct = plain and not read & self.preparer.made(spec)
        factors, rows = None, selected.events[ROW]
        if variation.weight or variation.cut:
            if direct:
                factors = _factors(variation, raw)[rows]
            else:
                late = read & set(raw.columns) - set(selected.events.columns)
                events = selected.events.with_columns({name: raw[name][rows] for name in late})
                factors = _factors(variation, events)
            if not np.isfinite(factors).all():
                raise InputError(
                    f"{describe(variation.weight or '')} is NaN or infinite in selected events"
                )
        if self._adds_up(task.key, variation):
            weighing = variation.model_copy(update={"cut": None})
            uncut, lacking = self.preparer.uncut(raw, spec, columns_in(variation.weight or "1"))
            for name in sorted(lacking):
                raise InputError(
                    f"renormalise sums its weight before any cut, where {name} does not exist "
                    'yet; keep part = "shape" instead'
                )
            weights = _weights(raw, spec, uncut.weights)
            totals = weights @ _factors(weighing, uncut)
        places = selected.places.items()
        return {c: selected.filling.fill(p, factors, nominal=False) for c, p in places}, totals


class _Selected(NamedTuple):
    events: Events
    places: dict[str, Placement]
    cutflow: dict[str, int]
    filling: Whole


def _only(events: Events, names: set[str] | None) -> Events:
    return events.keep_columns(name for name in events.columns if names is None or name in names)


def _weights(events: Events, spec: SampleSpec, whole: Floats | None = None) -> Floats:
    """A row of the events' whole weights, and one of their generator's part."""
    if whole is None:
        whole = evaluate(spec.weight, events) if spec.weight else events.weights
    part = evaluate(str(spec.generator_weight), events) if spec.scale_factors else whole
    return np.array([whole, part], dtype=np.float64)


def _factors(variation: Variation, events: Events) -> Floats:
    factors = evaluate(variation.weight, events) if variation.weight else np.ones(len(events))
    if factors.ndim != 1:
        raise InputError(
            f"{describe(variation.weight or '')} gives a list for each event; "
            "pick one entry, or make it a family with members and indices"
        )
    return factors * checked_passes(variation.cut, events) if variation.cut else factors
