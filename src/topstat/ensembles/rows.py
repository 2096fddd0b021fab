"""Toys as a table, with one row for every toy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from topstat._support.storage.pieces import Piece
from topstat.ensembles.toys import Toys

# Columns are read together up to this many values, which bounds a summary's memory.
_VALUES_AT_ONCE = 2**22
# The columns that each parameter of interest has.
POI_COLUMNS = ("at_bound", "truth", "value", "error", "pull", "lower", "upper", "statistic")
JOINT_COLUMN = "joint_statistic"


def column_name(kind: str, poi: str, first: str | None) -> str:
    """The first POI's columns have plain names, and any other's are such as "pull:NAME"."""
    return kind if poi == first or kind not in POI_COLUMNS else f"{kind}:{poi}"


@dataclass(frozen=True, eq=False)
class Rows:
    """One point's rows, as consecutive parts in memory or in files."""

    parts: Sequence[pa.Table | Piece]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def tables(self, wanted: Sequence[str] | None = None, optional: str = "") -> Iterator[pa.Table]:
        """Each part, with all columns or some, and with the `optional` one if it has that."""
        for part in self.parts:
            names = (
                [*(wanted or ()), optional]
                if optional and optional in part.column_names
                else wanted
            )
            if isinstance(part, Piece):
                yield part.read(names)
            else:
                yield part if names is None else part.select(names)

    def column(self, name: str) -> np.ndarray:
        """One column of numbers."""
        return next(self.columns([name]))

    def columns(self, names: Sequence[str]) -> Iterator[np.ndarray]:
        """Each named column of numbers in turn."""
        together = max(1, _VALUES_AT_ONCE // len(self))
        for start in range(0, len(names), together):
            group, first = names[start : start + together], 0
            found: dict[str, np.ndarray] = {}
            for table in self.tables(group):
                for name in group:
                    values = table[name].to_numpy()
                    if name not in found:
                        found[name] = np.empty(len(self), values.dtype)
                    found[name][first : first + len(table)] = values
                first += len(table)
            yield from map(found.pop, group)

    def fitted_values(self, column: str = "value") -> np.ndarray:
        """A fitted POI, by default the first, and NaN where the fit failed."""
        valid, values = self.columns(["valid", column])
        values[~valid] = np.nan
        return values

    def row(self, toy: int) -> dict[str, Any]:
        """One toy's row."""
        for part in self.parts:
            if toy < len(part):
                return next(Rows([part]).tables()).slice(toy, 1).to_pylist()[0]
            toy -= len(part)
        raise IndexError(toy)


def toy_table(toys: Toys, point: int | str, first: int) -> pa.Table:
    """The rows of a point's toys from `first` on."""
    fits, parameters = toys.fits, toys.parameters
    own = _poi_columns(toys)
    columns: dict[str, Any] = {
        "point": pa.repeat(point, len(toys)),
        "toy": np.arange(first, first + len(toys)),
        "valid": fits.valid,
        "reason": _reasons(toys),
        "retried": fits.retried,
        "at_bound": own.pop("at_bound"),
        "twice_nll": fits.twice_nll,
        **own,
    }
    for place, name in enumerate(parameters.pois[1:], start=1):
        own = _poi_columns(toys.of_poi(place))
        columns |= {column_name(kind, name, parameters.poi): each for kind, each in own.items()}
    if toys.tested_jointly:
        columns[JOINT_COLUMN] = fits.joint
    for index, name in enumerate(parameters.names):
        if name not in parameters.pois:
            columns[f"value:{name}"] = fits.values[:, index]
            columns[f"error:{name}"] = fits.errors[:, index]
    columns |= {f"truth:{name}": values for name, values in toys.drawn.items()}
    if toys.data is not None:
        offsets = np.arange(len(toys) + 1) * toys.data.shape[1]
        columns["data"] = pa.LargeListArray.from_arrays(offsets, toys.data.ravel())
    return pa.table(columns)


def _poi_columns(toys: Toys) -> dict[str, np.ndarray]:
    fits = toys.fits
    return {
        "at_bound": fits.at_bound[:, toys.poi],
        "truth": np.full(len(toys), toys.true_value),
        "value": fits.values[:, toys.poi],
        "error": toys.errors,
        "pull": toys.pulls,
        "lower": fits.lower,
        "upper": fits.upper,
        "statistic": fits.statistic,
    }


def _reasons(toys: Toys) -> pa.Array:
    failed = np.flatnonzero(~toys.fits.valid)
    texts = ["", *(toys.fits.reason(row, toys.parameters.names) for row in failed.tolist())]
    entries = np.zeros(len(toys), dtype=np.int32)
    entries[failed] = 1 + np.arange(len(failed))
    return pa.array(texts).take(entries)
