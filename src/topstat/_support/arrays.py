"""Names for array types, numpy's values as Python's, and set operations on identifiers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def plain(value: Any) -> Any:
    """numpy's numbers as Python's, and its arrays as lists, also as a dict's values."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, by sorting: its hash table is many times slower when most values differ."""
    return np.unique(values, return_counts=True)[0]


def among(values: np.ndarray, others: np.ndarray) -> Bools:
    """`np.isin`, without that hash table."""
    ordered = np.sort(others)
    return np.searchsorted(ordered, values) < np.searchsorted(ordered, values, side="right")
