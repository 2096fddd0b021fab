"""A few of the signal's selected events, from which the cells of its histograms are chosen."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from topstat._support.errors import located
from topstat.analysis.samples.cache import Record
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.normalisation import survey
from topstat.analysis.samples.preparer import Half, Preparer
from topstat.events.table import Events, same_value
from topstat.unbinned.subsample import ASSIGNED

# Of one generated value: raw events are prepared in such parts, until so many are selected.
_AT_ONCE, _ENOUGH, _MOST_PARTS = 5000, 4000, 20


def pilot_events(preparer: Preparer, half: Half | None) -> list[Events]:
    """At the lowest, the reference and the highest generated value."""
    analysis, found = preparer.analysis, []
    spec = analysis.samples[analysis.signal]
    with located(f"samples.{analysis.signal}"):
        generated = survey(preparer, spec)
        values = generated.values
        wanted = {*values[:1], *values[-1:], analysis.parameter.reference}.intersection(values)
        for value in sorted(wanted):
            by_key = defaultdict(list)
            for source in generated.at(value):
                by_key[source.key].append(source)
            settings = (
                preparer.settings(spec),
                value,
                half and (half, analysis.ensemble.test_fraction),
            )
            records = (
                preparer.cached(
                    "pilot", first, settings, partial(_first_events, preparer, first, value, half)
                )
                for first, *_ in by_key.values()
            )
            if parts := [record["events"] for record in records if record]:
                found.append(Events.concatenate(parts))
    return found


def _first_events(preparer: Preparer, source: Source, value: float, half: Half | None) -> Record:
    analysis, parts = preparer.analysis, []
    spec = analysis.samples[analysis.signal]

    def raw_parts() -> Iterator[Events]:
        for chunk in preparer.chunks(source, spec):
            chunk = preparer.in_half(chunk, spec, half) if half else chunk
            rows = np.flatnonzero(same_value(chunk.numbers(analysis.parameter.name), value))
            # Every so many rows, in case the file is sorted.
            step = -(-len(rows) // _AT_ONCE)
            yield from (chunk.take(rows[first::step]) for first in range(step))

    for raw in islice(raw_parts(), _MOST_PARTS):
        events = preparer.prepare(raw, spec).events
        parts.append(
            events.keep_columns(n for n in (ASSIGNED, *analysis.observables) if n in events)
        )
        if sum(map(len, parts)) >= _ENOUGH:
            break
    return {"events": Events.concatenate(parts)} if parts else {}
