"""Filling every sample's and variation's histograms, with one pass through each file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topstat.analysis.preparation import Preparer, checked_passes, vary
from topstat.analysis.ready_made import read_channels
from topstat.analysis.schema import Input, SampleSpec
from topstat.analysis.systematics import Variation
from topstat.arrays import Floats
from topstat.errors import InputError, located
from topstat.events.expressions import columns_in, describe, evaluate
from topstat.events.formats import open_events
from topstat.events.identity import split
from topstat.events.table import Events, same_value
from topstat.likelihood.binned.binning import ChannelBinning
from topstat.likelihood.unbinned.subsample import ASSIGNED
from topstat.parallel import map_blocks
from topstat.templates.histogram import Histogram, Placement

_ROW = "topstat_row"
_ALWAYS = (_ROW, "weight", "event_id")
_BRANCHES_KEPT = 4
_MOST_VALUES = 100

Channels: TypeAlias = dict[str, Histogram]


class Key(NamedTuple):
    """A sample's nominal at a generated value, or the variation at `place` in a systematic."""

    sample: str
    value: float | None = None
    systematic: str | None = None
    place: int = 0


@dataclass
class Filled:
    """Histograms, their sums of weights before any cut, and each sample's cutflow."""

    histograms: dict[Key, Channels] = field(default_factory=dict)
    sums: dict[Key, float] = field(default_factory=lambda: defaultdict(float))
    cutflows: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, key: Key, channels: Channels, total: float) -> None:
        """Add one file's part."""
        so_far = self.histograms.get(key)
        self.histograms[key] = {c: so_far[c] + h if so_far else h for c, h in channels.items()}
        self.sums[key] += total


@dataclass(frozen=True, eq=False)
class _Job:
    """Some of a sample's files, and the variations to take from them."""

    sample: str
    spec: SampleSpec
    nominal: bool
    variations: dict[Key, Variation]


@dataclass(frozen=True, eq=False)
class Filler:
    """Fills an analysis's subsamples in these bins: from all events, or the `training` half."""

    preparer: Preparer
    binnings: Mapping[str, ChannelBinning]
    training: bool = False

    def fill(self, systematics: Iterable[str], *, every_value: bool = True) -> Filled:
        """The nominal histograms, and these systematics' at the reference."""
        analysis, filled = self.preparer.analysis, Filled()
        names = list(systematics)
        jobs = [
            job for sample in analysis.samples for job in self._jobs(sample, names, every_value)
        ]
        # The longest first, so that the others fill the time around it.
        jobs.sort(key=lambda job: -len(job.variations))
        for part in map_blocks(self._run, jobs, workers=self.preparer.workers, label="histograms"):
            for key, channels in part.histograms.items():
                filled.add(key, channels, part.sums[key])
            for sample, cutflow in part.cutflows.items():
                filled.cutflows[sample].update(cutflow)
        return filled

    def place(self, events: Events) -> dict[str, Placement]:
        """Where prepared events fall in each subsample."""
        placements = {}
        for index, name in enumerate(self.preparer.analysis.subsamples):
            binning, rows = self.binnings[name], np.flatnonzero(events[ASSIGNED] == index)
            kept = [*binning.edges, *(n for n in ("weight", "event_id") if n in events)]
            found = Placement.of(events.keep_columns(kept).take(rows), replace(binning, cut=None))
            placements[name] = replace(found, binning=binning, rows=rows[found.rows])
        return placements

    def _jobs(self, sample: str, systematics: list[str], every_value: bool) -> Iterator[_Job]:
        analysis = self.preparer.analysis
        spec, reference = analysis.samples[sample], analysis.parameter.reference
        central = analysis.files_of(sample)
        wanted: dict[Any, dict[Key, Variation]] = defaultdict(dict)
        for name in (name for name in systematics if sample in analysis.varied_samples(name)):
            for place, variation in enumerate(analysis.systematics[name].variations):
                if not variation.only_scales:
                    for part in self._parts(analysis.files_of(sample, variation)):
                        wanted[part][Key(sample, None, name, place)] = variation
        others: dict[float | None, list[str]] = {
            v: names for v, names in spec.files.items() if v not in (None, reference)
        }
        nominal = [*self._parts(central), *(self._parts(others) if every_value and others else ())]
        for part in dict.fromkeys([*nominal, *wanted]):
            files = {value: list(sources) for value, sources in part}
            yield _Job(
                sample, spec.model_copy(update={"files": files}), part in nominal, wanted[part]
            )

    def _parts(self, files: Mapping[float | None, list[str]]) -> list[Any]:
        """Each file alone or, where rows must be numbered as in training, all of them at once."""
        inputs = replace(self.preparer.inputs, folder=self.preparer.inputs.folder.absolute())
        found = tuple((value, tuple(inputs.expand(names))) for value, names in files.items())
        alone = [((value, (source,)),) for value, sources in found for source in sources]
        return [found] if self.training else alone

    def _run(self, job: _Job) -> Filled:
        analysis, filled = self.preparer.analysis, Filled()
        (value, (source, *_)), *_ = job.spec.files.items()
        if not analysis.has_histograms(job.spec):
            with located(f"samples.{job.sample}"), ExitStack() as stack:
                self._from_events(job, source, filled, stack)
            return filled
        tasks = {Key(job.sample, value): None} if job.nominal else {}
        for key, variation in {**tasks, **job.variations}.items():
            with located(_place(key)):
                if variation and analysis.systematics[str(key.systematic)].renormalise:
                    raise InputError(
                        "renormalise needs the sum of weights before any cut, which ready-made "
                        'histograms lack; scale them first, or keep part = "shape"'
                    )
                found = read_channels(
                    analysis, source, job.spec, (job.sample, value), variation, self.binnings
                )
                filled.add(key, found, sum(each.total for each in found.values()))
        return filled

    def _from_events(self, job: _Job, source: str, filled: Filled, stack: ExitStack) -> None:
        preparer, analysis, spec = self.preparer, self.preparer.analysis, job.spec
        # In a plain table a variation's branches are read as they are needed, and then let go.
        plain = not (spec.layout or analysis.selection.jets or self.training)
        whole = preparer.read(spec, [] if plain else job.variations.values())
        whole = whole.with_columns({_ROW: np.arange(len(whole), dtype=np.int32)})
        whole = split(whole, analysis.ensemble.test_fraction)[0] if self.training else whole
        load: Callable[[str], Any] = whole.__getitem__
        for value, raw in self._by_value(job.sample, whole):
            in_file = raw[_ROW] if len(raw) < len(whole) else slice(None)
            raw = raw.with_columns({_ROW: np.arange(len(raw), dtype=np.int32)})
            varied = job.variations if value in (None, analysis.parameter.reference) else {}
            if job.nominal or any(not (v.replace or v.jet_scale) for v in varied.values()):
                prepared = preparer.prepare(raw, spec)
                nominal = _Selected(prepared.events, self.place(prepared.events))
            if job.nominal:
                channels = {c: p.histogram(with_variances=True) for c, p in nominal.places.items()}
                filled.add(Key(job.sample, value), channels, _weights(raw, spec).sum())
                filled.cutflows[job.sample].update(prepared.cutflow)
            if plain and varied:
                load = lru_cache(_BRANCHES_KEPT)(stack.enter_context(open_events(source)).load)
            for key, variation in varied.items():
                with located(_place(key)):
                    missing = preparer.needed(spec, [variation]) - set(raw.columns)
                    events = raw.with_columns({name: load(name)[in_file] for name in missing})
                    selected = None if variation.replace or variation.jet_scale else nominal
                    filled.add(key, *self._varied(events, spec, key, variation, selected, plain))

    def _varied(
        self,
        raw: Events,
        spec: SampleSpec,
        key: Key,
        variation: Variation,
        selected: "_Selected | None",
        plain: bool,
    ) -> tuple[Channels, float]:
        analysis, total = self.preparer.analysis, 0.0
        read = {n for each in (variation.weight, variation.cut) if each for n in columns_in(each)}
        # Factors that read only the file's columns are found without copying the selected rows.
        direct = plain and not read & self.preparer.made(spec)
        if selected is None:
            raw = vary(raw, variation)
            unused = set(raw.columns) - self.preparer.needed(spec) - {*analysis.define, *_ALWAYS}
            lean = raw.keep_columns(n for n in raw.columns if not (plain and n in unused))
            events = self.preparer.prepare(lean, spec).events
            selected = _Selected(events, self.place(events))
        factors, rows = None, selected.events[_ROW]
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
        if analysis.systematics[str(key.systematic)].renormalise:
            total = float(
                _weights(raw, spec) @ _factors(variation.model_copy(update={"cut": None}), raw)
            )
        places = selected.places.items()
        return {c: place.histogram(factors, with_variances=False) for c, place in places}, total

    def _by_value(self, sample: str, events: Events) -> Iterator[tuple[float | None, Events]]:
        analysis = self.preparer.analysis
        parameter = analysis.parameter
        if sample != analysis.signal or parameter.strength:
            yield None, events
            return
        generated = events.numbers(parameter.name)
        values = np.unique(generated).tolist()
        if len(values) > _MOST_VALUES:
            raise InputError(f"it has {len(values)} values of {parameter.name}; templates need few")
        for value in values:
            # The column may be single precision.
            near = same_value(value, parameter.reference)
            part = events if len(values) == 1 else events.take(generated == value)
            yield parameter.reference if near else float(f"{value:.7g}"), part


class _Selected(NamedTuple):
    events: Events
    places: dict[str, Placement]


def _place(key: Key) -> str:
    return f"systematics.{key.systematic}" if key.systematic else f"samples.{key.sample}"


def _weights(events: Events, spec: Input) -> Floats:
    weight = spec.weight if isinstance(spec, SampleSpec) else None
    return np.asarray(evaluate(weight, events), np.float64) if weight else events.weights


def _factors(variation: Variation, events: Events) -> Floats:
    factors = evaluate(variation.weight, events) if variation.weight else np.ones(len(events))
    if factors.ndim != 1:
        raise InputError(
            f"{describe(variation.weight or '')} gives a list for each event; "
            "pick one entry, or make it a family with members and indices"
        )
    return factors * checked_passes(variation.cut, events) if variation.cut else factors
