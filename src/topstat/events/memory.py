"""Tables in memory, opened as files are."""

from collections.abc import Iterator, Mapping
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa

from topstat.errors import InputError
from topstat.events.formats import EventFile, from_arrow
from topstat.events.table import Events


def open_table(table: Any, names: list[str] | None = None) -> EventFile:
    """A dict of arrays, a numpy or awkward array, a data frame or an Arrow table.

    `names` are the names of a plain array's columns.
    """
    try:
        if hasattr(table, "__arrow_c_stream__") and not isinstance(table, ak.Array):
            return from_arrow(pa.table(table)).with_aliases()
        events = table if isinstance(table, Events) else Events(_columns(table, names))
    except InputError:
        raise
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(f"the {type(table).__name__} is not a table of events: {error}") from error

    def read(names: list[str], start: int, stop: int, size: int) -> Iterator[Mapping[str, Any]]:
        for first in range(start, stop or 1, size):
            yield {name: events[name][first : first + size] for name in names}

    return EventFile(events.columns, len(events), read).with_aliases()


def _columns(table: Any, names: list[str] | None) -> dict[str, Any]:
    if isinstance(table, Mapping):
        return {name: _column(values) for name, values in table.items()}
    fields = table.fields if isinstance(table, ak.Array) else np.asarray(table).dtype.names
    if fields:
        return {name: _column(table[name]) for name in fields}
    array = np.asarray(_column(table))
    if array.ndim not in (1, 2):
        raise TypeError("give a file's name, a dict of arrays, an array or a data frame")
    columns = list(array.T) if array.ndim == 2 else [array]
    if names is None or len(names) != len(columns):
        raise InputError(
            f"an array of {len(columns)} unnamed column(s) needs as many names: "
            "pass it through topstat.read(array, columns=[...])"
        )
    return dict(zip(names, columns, strict=True))


def _column(values: Any) -> Any:
    """A missing value becomes NaN, so that what lies under a mask is never used."""
    if isinstance(values, list | tuple):
        values = ak.Array(values) if values and np.ndim(values[0]) else np.asarray(values)
    if isinstance(values, ak.Array) and values.ndim == 1:
        values = ak.to_numpy(values)
    if np.ma.is_masked(values):
        return values.astype(np.float64).filled(np.nan)
    return values
