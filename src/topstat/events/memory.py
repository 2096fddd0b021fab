"""Tables in memory, opened as files are."""

from typing import Any

import awkward as ak
import pyarrow as pa

from topstat._support.errors import InputError
from topstat.events.columns import named_arrays, user_column
from topstat.events.formats import EventFile, from_arrays, from_arrow
from topstat.events.table import Events, is_table


def open_table(table: Any, names: list[str] | None = None) -> EventFile:
    """A dict of arrays, a numpy or awkward array, a data frame or an Arrow table.

    `names` are the names of a plain array's columns.
    """
    try:
        if isinstance(table, Events):
            file = from_arrays({name: table[name] for name in table.columns})
        elif _is_arrow(table):
            file = from_arrow(pa.table(table))
        else:
            arrays = named_arrays(table, names)
            file = from_arrays({name: user_column(name, each) for name, each in arrays.items()})
    except InputError:
        raise
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(f"the {type(table).__name__} is not a table of events: {error}") from error
    return file.with_aliases()


def _is_arrow(table: Any) -> bool:
    is_stream = hasattr(table, "__arrow_c_stream__") and not isinstance(table, ak.Array)
    return is_stream and is_table(table)
