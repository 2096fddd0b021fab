"""How a saved model reads the raw files of its analysis."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import NamedTuple

from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.formats import open_events
from topstat.events.layouts import Layout
from topstat.events.reading import as_events, read
from topstat.events.sources import expand_sources
from topstat.events.table import LAYOUT, PREPARED, Events, TableLike
from topstat.top.reconstruction.settings import FitSettings


class Intake(Settings):
    """What belongs to a sample's files, or the data's. `branches` are read beside its layout's."""

    layout: Layout | None = None
    branches: list[str] = []
    reconstruction: FitSettings | None
    variables: list[str]


class Taken(NamedTuple):
    """Events, and whose they are. If they `lack` branches of its layout, it was not applied."""

    events: Events
    intake: Intake
    lack: Sequence[str] = ()


def take_in(
    table: TableLike, own: Sequence[Intake], known: Sequence[Intake], extra: Iterable[str]
) -> Taken:
    """A file or table, through that of its `own` layouts which fits, and never through one twice.

    `known` are all the analysis's intakes, and `extra` are further branches to keep.
    """
    if isinstance(table, str | PathLike):
        with open_events(expand_sources(table)[0]) as file:
            names = set(file.branches)
    else:
        names = set((table := as_events(table)).columns)
    if names & {LAYOUT, PREPARED}:
        table = as_events(table)
        for intake in (*own, *known) if LAYOUT in names else ():
            if intake.layout and (table[LAYOUT] == intake.layout.mark).all():
                return Taken(table, intake)
        if PREPARED in names:
            return Taken(table, own[0])
    fitting = [each for each in own if each.layout and each.layout.needs(names) <= names]
    if not fitting:
        lack = [] if LAYOUT in names else _lacking(own, names)
        return Taken(as_events(table), own[0], lack)
    intake, layout = fitting[0], fitting[0].layout
    if any(each.layout != layout for each in fitting):
        raise InputError(
            "several of the analysis's layouts fit these events; "
            "choose one, with topstat.read(file, layout=...)"
        )
    if LAYOUT in names and layout and not layout.pass_through:
        raise InputError(
            "these events were read through another layout than the analysis's, which would "
            f"convert them again; give the raw file or, if this is it, drop its column {LAYOUT!r}"
        )
    wanted = {*extra, *(name for each in fitting for name in each.branches)}
    return Taken(read(table, layout=layout, columns=sorted(wanted & names)), intake)


def _lacking(own: Sequence[Intake], names: set[str]) -> list[str]:
    """The branches that the nearest layout misses. A file with most of them is not ready-made."""
    layouts = [each.layout for each in own if each.layout]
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
