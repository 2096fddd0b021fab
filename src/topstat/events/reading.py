"""Reading and writing event tables."""

from collections.abc import Iterable

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from topstat.errors import InputError
from topstat.events.checks import check_kinematics
from topstat.events.conversion import convert
from topstat.events.formats import EventFile, open_events
from topstat.events.layouts import Layout, load_layout, recognise
from topstat.events.table import Events
from topstat.storage.files import AnyPath, atomic_file

_CANONICAL = (
    *("event_id", "weight", "met", "met_phi"),
    *(f"lepton_{name}" for name in ("pt", "eta", "phi", "charge", "flavour", "count")),
    *(f"jet_{name}" for name in ("pt", "eta", "phi", "mass", "btag")),
)


def read(
    source: AnyPath,
    *,
    layout: AnyPath | Layout | None = None,
    columns: Iterable[str] | None = None,
) -> Events:
    """Read "file.root:tree" (TTree or RNTuple), a Parquet file or a CSV file.

    With no layout the table is read as it is: all of it, or `columns` with `event_id` and
    `weight`. A layout, by name or as a file, gives topstat's lepton, jet and missing-ET
    columns in GeV, and `columns` names branches to read besides. Events without an
    `event_id` get their row numbers.
    """
    rules = None if layout is None else load_layout(layout)
    wanted = None if columns is None else list(dict.fromkeys(columns))
    with open_events(source) as file:
        events = _read_table(file, wanted) if rules is None else _read_through(file, rules, wanted)
        for name in ("weight", *(wanted or ())):
            if name in events and events[name].ndim == 1 and events[name].dtype.kind == "f":
                events.numbers(name)
        return events.with_columns({"event_id": _identifiers(events)})


def layout_of(source: AnyPath) -> str:
    """The name of the built-in layout that fits a file."""
    with open_events(source) as file:
        return recognise(set(file.branches))


def write_parquet(events: Events, path: AnyPath) -> None:
    """Write a table as Parquet, whole or not at all."""
    table = pa.table({name: _to_arrow(events[name]) for name in events.columns})
    with atomic_file(path) as draft:
        pyarrow.parquet.write_table(table, draft, compression="zstd")


def _read_table(file: EventFile, wanted: list[str] | None) -> Events:
    if wanted is None:
        return _load(file, file.branches)
    implied = [name for name in ("event_id", "weight") if name in file.branches]
    return _load(file, [*implied, *(name for name in wanted if name != "event_id")])


def _read_through(file: EventFile, layout: Layout, wanted: list[str] | None) -> Events:
    made = {*_CANONICAL, *layout.extra, *(f"jet_{name}" for name in layout.jets.extra)}
    keep = [name for name in wanted or () if name not in made]
    if layout.pass_through:
        carried = file.branches if wanted is None else ("event_id", "lepton_count")
        keep += [name for name in carried if name in file.branches]
    branches = _load(file, [*sorted(layout.needs(set(file.branches))), *keep])
    events = convert(branches, layout, keep=keep)
    check_kinematics(events)
    return events


def _load(file: EventFile, names: Iterable[str]) -> Events:
    columns = {name: file.load(name) for name in dict.fromkeys(names)}
    return Events(columns or {"event_id": np.arange(file.length)})


def _identifiers(events: Events) -> np.ndarray:
    identifiers = events.identifiers
    exact = isinstance(identifiers, np.ndarray) and identifiers.dtype.kind in "iu"
    if not exact and np.any(events.numbers("event_id") % 1):
        raise InputError("column 'event_id' must hold whole numbers")
    return identifiers.astype(np.int64)


def _to_arrow(column: np.ndarray | ak.Array) -> pa.Array:
    return pa.array(column) if column.ndim == 1 else ak.to_arrow(column, extensionarray=False)
