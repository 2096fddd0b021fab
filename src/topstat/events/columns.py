"""Arrays of any library as the columns of an event table."""

from collections.abc import Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa

from topstat._support.errors import InputError
from topstat.events.jagged import Jagged


def named_arrays(table: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """The parts of a dict, or of a structured or awkward array. `names` are a plain array's."""
    if isinstance(table, Mapping):
        return dict(table)
    if names is None and isinstance(name := getattr(table, "name", None), str):
        return {name: table}
    fields = table.fields if isinstance(table, ak.Array) else np.asarray(table).dtype.names
    if fields:
        return {name: table[name] for name in fields}
    array = np.asarray(as_column(table))
    if array.ndim not in (1, 2):
        raise TypeError("give a file's name, a dict of arrays, an array or a data frame")
    columns = list(array.T) if array.ndim == 2 else [array]
    if names is None or len(names) != len(columns):
        raise InputError(
            f"an array of {len(columns)} unnamed column(s) needs as many names: "
            "give it named fields, or pass it through topstat.read(array, columns=[...])"
        )
    return dict(zip(names, columns, strict=True))


def user_column(name: str, values: Any) -> Any:
    """`as_column`, for arrays that may have the shape (N, 1), as a network's output does."""
    column = as_column(values)
    is_single = isinstance(column, np.ndarray) and column.shape[1:] == (1,)
    return column[:, 0] if is_single and not str(name).startswith("jet_") else column


def as_column(values: Any) -> Any:
    """A numpy array, or an awkward array of lists. A missing or masked value becomes NaN."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_arrow_column(values)
    if isinstance(values, ak.Array):
        if values.ndim > 1:
            return values
        values = ak.to_numpy(values)
    if np.ma.is_masked(values):
        return values.astype(np.float64).filled(np.nan)
    if isinstance(values, list | tuple) and values and np.ndim(values[0]):
        return ak.Array(values)
    array = np.asarray(values)
    if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
        return from_arrow_column(pa.array(array))
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def from_arrow_column(column: pa.Array | pa.ChunkedArray) -> Any:
    """Without awkward's optional types, which are slow: a missing list is an empty one."""
    array = _storage(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if pa.types.is_fixed_size_list(array.type):
        values = _storage(array.flatten()).to_numpy(zero_copy_only=False)
        return values.reshape(len(array), array.type.list_size)
    if hasattr(array, "value_lengths"):
        content = _storage(array.flatten())
        # Lists that are all empty have no type.
        content = content.cast(pa.float64()) if pa.types.is_null(content.type) else content
        values = content.to_numpy(zero_copy_only=False)
        if values.dtype == object:
            return ak.from_arrow(array)
        return Jagged(values, array.value_lengths().fill_null(0).to_numpy()).to_awkward()
    return array.to_numpy(zero_copy_only=False)


def _storage(array: pa.Array) -> pa.Array:
    """awkward, for one, wraps its columns in types of its own."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array
