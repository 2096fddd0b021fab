"""How an average changes with correlations that are only roughly known."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.combination.averaging.blue import Estimates
from topstat.combination.averaging.results_file import ResultsFile, is_possible

_POINTS = 21


@dataclass(frozen=True, eq=False)
class CorrelationScan:
    """The average's `values` and `errors` at each of `points`, without those that are impossible.

    A point is one source's correlation or, if that `is_matrix`, a factor on all of its own.
    """

    is_matrix: bool
    nominal: float
    points: Floats
    values: Floats
    errors: Floats


def scans_of(file: ResultsFile, given: Estimates) -> Iterator[tuple[str, CorrelationScan]]:
    """Over the file's ranges; if it has none, from no correlation to the full one."""
    shared = [s for s in file.correlations if len(file.errors[s]) > 1]
    for source in file.scan or shared:
        typed, row = file.correlations.get(source, 0), list(file.errors).index(source)
        is_matrix = np.ndim(typed) > 0
        nominal = 1.0 if is_matrix else float(typed)
        low, high = sorted(file.scan.get(source, (0.0, -1.0 if nominal < 0 else 1.0)))
        pattern = given.correlations[row] if is_matrix else np.ones_like(given.correlations[row])
        found = [
            (point, each.value, each.error)
            for point in np.linspace(low, high, _POINTS)
            if (each := _with(given, row, point * pattern))
        ]
        with located(f"scan.{source}"):
            if source in file.scan and not (is_matrix or -1 <= low <= high <= 1):
                raise InputError("a correlation lies between −1 and 1, such as 0.5 for 50%")
            if not found:
                raise InputError(f"no correlation from {low:g} to {high:g} is possible")
        yield source, CorrelationScan(is_matrix, nominal, *np.transpose(found))


def _with(given: Estimates, row: int, between: Floats) -> Estimates | None:
    correlations = given.correlations.copy()
    correlations[row] = matrix = np.where(np.eye(len(between)), 1.0, between)
    changed = replace(given, correlations=correlations)
    if np.abs(matrix).max() <= 1 and is_possible(matrix, given.errors[row]) and changed.is_solvable:
        with suppress(InputError):
            return changed.iterated()
    return None
