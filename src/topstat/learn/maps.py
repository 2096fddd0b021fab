"""The efficiency of every pair of cuts on two outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.kinematics import with_variables
from topstat.events.reading import as_events
from topstat.events.table import TableLike

_MOST_CUTS = 5000


@dataclass(frozen=True, eq=False)
class EfficiencyMap:
    """`efficiency[i, j]` is the share with columns[0] ≥ cuts[i] and columns[1] ≥ cuts[j]."""

    columns: tuple[str, str]
    cuts: Floats
    efficiency: Floats
    error: Floats


def efficiency_map(
    events: TableLike, columns: Sequence[str], *, cuts: Sequence[float] | Floats | None = None
) -> EfficiencyMap:
    """The weighted efficiencies for rising `cuts`, by default 0, 0.01, ... 1, with their errors.

    The variance is [(1 − ε)² Σ_pass w² + ε² Σ_fail w²] / (Σw)².
    """
    levels = np.arange(101) / 100 if cuts is None else np.asarray(cuts, dtype=np.float64)
    if isinstance(columns, str) or len(columns) != 2:
        raise InputError(f"a map needs a list of two columns, not {columns!r:.80}")
    if levels.ndim != 1 or not 0 < len(levels) <= _MOST_CUTS or not _rising(levels):
        raise InputError(f"cuts: give a list of at most {_MOST_CUTS:,} rising numbers")
    events = with_variables(as_events(events), columns)
    weights, size = events.weights, len(levels) + 1
    if not (total := weights.sum()) > 0:
        raise InputError(f"the weights of {len(events)} rows have no positive sum; add events")
    first, second = (np.searchsorted(levels, events.numbers(name), "right") for name in columns)
    cells = first * size + second

    def passing(values: Floats) -> Floats:
        sums = np.bincount(cells, values, size**2).reshape(size, size)
        return sums[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)[::-1, ::-1]

    efficiency, squares = passing(weights)[1:, 1:] / total, passing(weights**2)
    passed, failed = squares[1:, 1:], np.maximum(squares[0, 0] - squares[1:, 1:], 0)
    error = np.sqrt((1 - efficiency) ** 2 * passed + efficiency**2 * failed) / total
    return EfficiencyMap((columns[0], columns[1]), levels, efficiency, error)


def _rising(levels: Floats) -> bool:
    return bool(np.all(np.diff(levels) > 0) and not np.isnan(levels[0]))
