"""An analysis's intermediate results in the user's cache, as named arrays."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import awkward as ak
import numpy as np

from topstat._support.storage.cache import key_of, recall, remember
from topstat.events.table import Events

# Arrays, event tables, and values that JSON holds exactly, by name.
Record: TypeAlias = dict[str, Any]

_INDEX = "index"


@dataclass(frozen=True)
class Cache:
    """Records under keys made of their `inputs` and of the code. It is empty unless `enabled`."""

    enabled: bool = True

    def key(self, *inputs: Any) -> str:
        """The key of a record that depends on these and on nothing else."""
        return key_of(*inputs) if self.enabled else ""

    def find(self, key: str) -> Record | None:
        """The record under a key, if there is one."""
        return recall(key, _read) if self.enabled else None

    def keep(self, key: str, record: Record) -> None:
        """Store a record."""
        if self.enabled:
            remember(key, record, _write)

    def get(self, key: str, compute: Callable[[], Record]) -> Record:
        """The record under a key, which is computed and stored if there is none."""
        if (record := self.find(key)) is None:
            self.keep(key, record := compute())
        return record


def _write(record: Record, path: Path) -> None:
    arrays: dict[str, Any] = {}

    def described(value: Any) -> list[Any]:
        if isinstance(value, Events):
            return ["events", {name: described(value[name]) for name in value.columns}]
        if isinstance(value, ak.Array):
            form, length, buffers = ak.to_buffers(ak.to_packed(value))
            return ["lists", form.to_json(), length, {n: described(b) for n, b in buffers.items()}]
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return ["array", name]
        return ["plain", value]

    index = json.dumps({name: described(value) for name, value in record.items()})
    arrays[_INDEX] = np.frombuffer(index.encode(), dtype=np.uint8)
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read(path: Path) -> Record:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:

        def restored(entries: Mapping[str, list[Any]]) -> Record:
            return {name: one(*entry) for name, entry in entries.items()}

        def one(kind: str, content: Any, length: int = 0, buffers: Any = None) -> Any:
            if kind == "events":
                return Events(restored(content))
            if kind == "lists":
                return ak.from_buffers(content, length, restored(buffers))
            return arrays[content] if kind == "array" else content

        return restored(json.loads(arrays[_INDEX].tobytes()))
