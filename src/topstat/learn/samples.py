"""Users' tables, as the samples that classifiers and cuts work on."""

from collections.abc import Mapping
from os import PathLike

from topstat._support.errors import InputError, located
from topstat.events.memory import open_table
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike, is_table


def identified(table: TableLike) -> Events:
    """The events, if they have identifiers. A file's rows can serve, since they do not move."""
    if is_table(table) and not isinstance(table, str | PathLike):
        names = table.columns if isinstance(table, Events) else open_table(table).branches
        if "event_id" not in names:
            raise InputError(
                "the events have no event_id column, which keeps a network from scoring the "
                "events that trained it; add one, or call topstat.read(table), before any cut"
            )
    return as_events(table)


def by_name(option: str, samples: Mapping[str, TableLike]) -> Mapping[str, TableLike]:
    """The samples, unless there are none or they are one table."""
    if not (
        isinstance(samples, Mapping)
        and samples
        and all(isinstance(name, str) and _is_sample(each) for name, each in samples.items())
    ):
        raise InputError(f"{option}: give at least one table by name, as in {{'wjj': events}}")
    return samples


def read_samples(signal: TableLike, backgrounds: Mapping[str, TableLike]) -> dict[str, Events]:
    """The signal and then the backgrounds, by the names that messages give them."""
    named = {f"the background {n}": each for n, each in by_name("backgrounds", backgrounds).items()}
    samples = {}
    for name, table in {"the signal": signal, **named}.items():
        with located(name):
            samples[name] = as_events(table)
    return samples


def _is_sample(table: TableLike) -> bool:
    return is_table(table) or (isinstance(table, list | tuple) and all(map(is_table, table)))
