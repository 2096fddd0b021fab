"""A sample's selected events, prepared chunk by chunk and cached file by file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Ints
from topstat._support.errors import InputError, located
from topstat._support.parallel import with_progress
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input
from topstat.analysis.samples.cache import Record
from topstat.analysis.samples.files import ROW, Source
from topstat.analysis.samples.normalisation import survey
from topstat.analysis.samples.preparer import Half, Preparer
from topstat.events.fingerprints import Fingerprints, sharing_events
from topstat.events.selection import keep_jets, pick_jets
from topstat.events.table import Events, same_value
from topstat.prepare.preparation import Prepared


class Part(NamedTuple):
    """The events at one generated value or at all, and in one half or in both."""

    value: float | None = None
    half: Half | None = None


@dataclass(frozen=True, eq=False)
class Selected(Prepared):
    """`rows` has each file's rows, in the order of `events`."""

    rows: Mapping[Source, Ints]


def select(
    preparer: Preparer,
    spec: Input,
    variation: Variation | None = None,
    part: Part = Part(),  # noqa: B008
    label: str | None = None,
) -> Selected:
    """Read and prepare a sample, or a variation of it. Memory follows the selected events."""
    generated = survey(preparer, spec)
    if not (sources := generated.at(part.value)):
        raise InputError(f"its files hold no event at {part.value:g}")
    sides = [variation] if variation else []
    changes = variation and (variation.replace, variation.jet_scale)
    half = part.half and preparer.analysis.ensemble.test_fraction
    settings = preparer.settings(spec, sides), changes, part, half

    def one(source: Source) -> Record:
        compute = partial(_from_file, preparer, spec, source, variation, part)
        return preparer.cached("selected", source, settings, compute)

    # The fit of a file's events takes every core, and files in turn hold the least memory.
    records = {source: one(source) for source in with_progress(sources, label)}
    check_duplicates({s: Fingerprints.from_dict(r["fingerprints"]) for s, r in records.items()})
    cutflow = Counter[str]()
    for record in records.values():
        cutflow.update(record["cutflow"])
    events = Events.concatenate([record["events"] for record in records.values()])
    return Selected(events, dict(cutflow), {s: record["rows"] for s, record in records.items()})


def with_columns_for(
    preparer: Preparer,
    spec: Input,
    selected: Selected,
    variations: Sequence[Variation],
    value: float | None,
) -> Events:
    """The selected events at a generated value, with the columns that these variations read.

    Those are read apart, so that a new variation does not prepare the sample again.
    """
    chosen = np.ones(len(selected.events), dtype=np.bool_)
    if value is not None:
        chosen = same_value(selected.events.numbers(preparer.inputs.parameter), value)
    own = selected.events.take(chosen)
    names = sorted(preparer.needed(spec, variations) - set(own.columns))
    if not names:
        return own
    ends = np.cumsum([len(rows) for rows in selected.rows.values()])
    jets, parts = preparer.analysis.selection.jets, []
    for (source, rows), kept in zip(
        selected.rows.items(), np.split(chosen, ends[:-1]), strict=True
    ):
        if not kept.any():
            continue
        wanted, order = np.unique(rows[kept], return_inverse=True)
        found = []
        for events in preparer.chunks(source, spec, variations):
            events = events.take(np.isin(events[ROW], wanted))
            events = keep_jets(events, jets) if jets else events
            events = pick_jets(events) if preparer.analysis.reconstruction else events
            found.append(events.keep_columns(names))
        preparer.inputs.check_unchanged([source.name])
        parts.append(Events.concatenate(found).take(order))
    further = Events.concatenate(parts) if parts else Events(dict.fromkeys(names, ()))
    return own.with_columns({name: further[name] for name in names})


def fingerprints_of(preparer: Preparer, spec: Input, events: Events) -> Fingerprints:
    """Those of unprepared events, by the numbers that the nominal sample reads."""
    events = preparer.in_own_subsamples(events, spec)
    names = {"weight", *preparer.needed(spec)} | {"lepton_pt", "lepton_eta", "met"}
    columns = (name for name in sorted(names - {"event_id"}) if name in events)
    return Fingerprints.of(
        events, [n for n in columns if events[n].ndim == 1 and events[n].dtype.kind in "biuf"]
    )


def check_duplicates(files: Mapping[Source, Fingerprints]) -> None:
    """Refuse files that share events. Files that only reuse the numbers pass."""
    if pair := sharing_events({source.name: each for source, each in files.items()}):
        raise InputError(
            f"{pair[0]} and {pair[1]} hold the same events, which would count twice; "
            "leave one out, or remove the duplicates"
        )


def _from_file(
    preparer: Preparer, spec: Input, source: Source, variation: Variation | None, part: Part
) -> Record:
    tables, cutflow = [], Counter[str]()
    fingerprints: list[Fingerprints] = []
    for raw in _chunks_of(preparer, spec, source, variation, part):
        with located(source.name):
            prepared = preparer.prepare(raw, spec, variation)
        fingerprints = [Fingerprints.joined([*fingerprints, fingerprints_of(preparer, spec, raw)])]
        # A copy, so that the chunk's own memory is let go.
        tables.append(Events.concatenate([prepared.events]))
        cutflow.update(prepared.cutflow)
    events = Events.concatenate(tables)
    texts = [n for n in events.columns if events[n].ndim == 1 and events[n].dtype == object]
    events = events.with_columns({name: events[name].astype(str) for name in texts})
    return {
        "events": events.keep_columns(name for name in events.columns if name != ROW),
        "rows": events[ROW],
        "cutflow": dict(cutflow),
        "fingerprints": fingerprints[0].to_dict(),
    }


def _chunks_of(
    preparer: Preparer, spec: Input, source: Source, variation: Variation | None, part: Part
) -> Iterator[Events]:
    for events in preparer.chunks(source, spec, [variation] if variation else []):
        if part.value is not None:
            events = events.at(preparer.inputs.parameter, part.value)
        if part.half:
            events = preparer.in_half(events, spec, part.half)
        yield events
