"""numpy's and HDF5's files, as arrays by name. Nothing in them is ever unpickled."""

import pickletools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat._support.extras import require_extra
from topstat.events.columns import named_arrays


def numpy_arrays(path: Path, names: Sequence[str] | None, stack: ExitStack) -> dict[str, Any]:
    """An .npy file's fields, mapped into memory, or an .npz file's arrays."""
    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
            return named_arrays(array if array.dtype.names else np.array(array), names)
        arrays = dict(np.load(stack.enter_context(path.open("rb"))))
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(
            "holds Python objects, which could run code when loaded; save arrays of numbers"
        ) from error
    if len(arrays) == 1:
        ((name, array),) = arrays.items()
        if array.dtype.names or name == "arr_0":
            return named_arrays(array, names)
    return {name: array for name, array in arrays.items() if array.ndim}


@dataclass(frozen=True)
class _Part:
    """One column of an HDF5 dataset: a `field` of its records, and a `place` along its rows."""

    dataset: Any
    field: str | None = None
    place: int | None = None

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = (self.dataset.fields(self.field) if self.field else self.dataset)[rows]
        values = values if self.place is None else values[:, self.place]
        is_text = values.dtype.kind == "S" or (values.size and isinstance(values.flat[0], bytes))
        return np.char.decode(values.astype("S"), "utf-8") if is_text else values


def hdf5_arrays(path: Path, name: str | None, stack: ExitStack) -> dict[str, Any]:
    """A table in an HDF5 file: a group's datasets, a dataset's fields, or a data frame."""
    require_extra("hdf5", "h5py")
    import h5py

    file = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
    tables: dict[str, dict[str, _Part]] = {}

    def visit(key: str, node: Any) -> None:
        if any(key.startswith(f"{frame}/") for frame in frames):
            return
        if "pandas_type" in node.attrs:
            frames.append(key)
            tables[key] = _data_frame(node)
        elif isinstance(node, h5py.Dataset) and node.shape:
            if node.dtype.names:
                tables[key] = {field: _Part(node, field) for field in node.dtype.names}
            else:
                group, _, column = key.rpartition("/")
                tables.setdefault(group or "/", {})[column] = _Part(node)

    frames: list[str] = []
    file.visititems(visit)
    if not tables:
        raise InputError("holds no table")
    if not name and len(tables) > 1:
        first = next(iter(tables))
        raise InputError(f"holds the tables {', '.join(tables)}; name one, as in {path}:{first}")
    key = (name.strip("/") or "/") if name else next(iter(tables))
    if key not in tables:
        raise unknown_name("table", key, tables)
    return tables[key]


def _data_frame(group: Any) -> dict[str, _Part]:
    """What `DataFrame.to_hdf` wrote. pandas' own reader unpickles whatever the file holds."""
    columns = {}
    if "table" in group:
        table = group["table"]
        for field in (field for field in table.dtype.names if field != "index"):
            words = (word for _, word, _ in pickletools.genops(bytes(table.attrs[f"{field}_kind"])))
            for place, name in enumerate(word for word in words if isinstance(word, str)):
                columns[name] = _Part(table, field, place if table.dtype[field].shape else None)
        # A categorical column holds only its codes.
        return {n: part for n, part in columns.items() if f"meta/{part.field}" not in group}
    for block in range(group.attrs.get("nblocks", 0)):
        # A block of another shape is a pickle, of text or objects.
        if (values := group[f"block{block}_values"]).ndim == 2:
            for place, name in enumerate(_Part(group[f"block{block}_items"])[:]):
                columns[str(name)] = _Part(values, place=place)
    return columns
