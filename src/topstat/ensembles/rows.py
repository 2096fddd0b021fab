"""Toys as a table, with one row for every toy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from topstat.ensembles.toys import Toys


def toy_table(points: Sequence[Toys], *, labels: Sequence[str] | None = None) -> pa.Table:
    """Every point's toys. `labels` name the points, which are otherwise numbered."""
    return pa.concat_tables(
        _rows(toys, labels[index] if labels else index) for index, toys in enumerate(points)
    )


def _rows(toys: Toys, point: int | str) -> pa.Table:
    fits, parameters = toys.fits, toys.parameters
    poi = parameters.poi_index
    columns: dict[str, Any] = {
        "point": pa.repeat(point, len(toys)),
        "toy": np.arange(len(toys)),
        "valid": fits.valid,
        "reason": _reasons(toys),
        "retried": fits.retried,
        "at_bound": fits.at_bound[:, poi],
        "twice_nll": fits.twice_nll,
        "truth": np.full(len(toys), toys.true_value),
        "value": fits.values[:, poi],
        "error": toys.errors,
        "pull": toys.pulls,
        "lower": fits.lower,
        "upper": fits.upper,
        "statistic": fits.statistic,
    }
    for index, name in enumerate(parameters.names):
        if index != poi:
            columns[f"value:{name}"] = fits.values[:, index]
            columns[f"error:{name}"] = fits.errors[:, index]
    if toys.data is not None:
        offsets = np.arange(len(toys) + 1) * toys.data.shape[1]
        columns["data"] = pa.LargeListArray.from_arrays(offsets, toys.data.ravel())
    return pa.table(columns)


def _reasons(toys: Toys) -> pa.Array:
    failed = np.flatnonzero(~toys.fits.valid)
    texts = ["", *(toys.fits.reason(row, toys.parameters.names) for row in failed.tolist())]
    entries = np.zeros(len(toys), dtype=np.int32)
    entries[failed] = 1 + np.arange(len(failed))
    return pa.array(texts).take(entries)
