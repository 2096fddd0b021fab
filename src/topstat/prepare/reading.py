"""How a saved model reads the raw files of its analysis."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import NamedTuple

from topstat._support.errors import InputError
from topstat.events.formats import open_events
from topstat.events.reading import as_events
from topstat.events.sources import expand_sources
from topstat.events.table import LAYOUT, PREPARED, Events, TableLike
from topstat.prepare.preparation import Preparation
from topstat.prepare.steps import Reading


class Taken(NamedTuple):
    """Events, and whose they are. If they `lack` branches of its layout, it was not applied."""

    events: Events
    preparation: Preparation
    lack: Sequence[str] = ()


def take_in(
    table: TableLike, own: Sequence[Preparation], known: Sequence[Preparation], extra: Iterable[str]
) -> Taken:
    """A file or table, through that of its `own` layouts which fits, and never through one twice.

    `known` are all the analysis's preparations, and `extra` are further branches to keep.
    """
    if isinstance(table, str | PathLike):
        with open_events(expand_sources(table)[0]) as file:
            names = set(file.branches)
    else:
        names = set((table := as_events(table)).columns)
    if names & {LAYOUT, PREPARED}:
        table = as_events(table)
        for each in (*own, *known) if LAYOUT in names else ():
            if (layout := each.reading.layout) and (table[LAYOUT] == layout.mark).all():
                return Taken(table, each)
        if PREPARED in names:
            return Taken(table, own[0])
    fitting = [each for each in own if (it := each.reading.layout) and it.needs(names) <= names]
    if not fitting:
        lack = [] if LAYOUT in names else _lacking(own, names)
        return Taken(as_events(table), own[0], lack)
    layout = fitting[0].reading.layout
    if any(each.reading.layout != layout for each in fitting):
        raise InputError(
            "several of the analysis's layouts fit these events; "
            "choose one, with topstat.read(file, layout=...)"
        )
    if LAYOUT in names and layout and not layout.pass_through:
        raise InputError(
            "these events were read through another layout than the analysis's, which would "
            f"convert them again; give the raw file or, if this is it, drop its column {LAYOUT!r}"
        )
    wanted = {*extra, *(name for each in fitting for name in each.reading.branches)}
    return Taken(Reading(layout=layout, branches=sorted(wanted & names)).apply(table), fitting[0])


def _lacking(own: Sequence[Preparation], names: set[str]) -> list[str]:
    """The branches that the nearest layout misses. A file with most of them is not ready-made."""
    layouts = [each.reading.layout for each in own if each.reading.layout]
    if len(layouts) < len(own):
        return []
    layout = min(layouts, key=lambda each: len(each.needs(names) - names))
    lack = sorted(layout.needs(names) - names)
    if not layout.pass_through and len(lack) < len(layout.needs(names)) / 2:
        raise InputError(
            f"the analysis's layout needs the missing branches {', '.join(lack)}; "
            "add them, or read the file through a layout that fits it"
        )
    return lack
