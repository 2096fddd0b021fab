"""The file of results to average, checked and turned into arrays."""

import re
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings
from topstat.combination.averaging.blue import SINGULAR, Estimates
from topstat.combination.averaging.errors import Error, parsed
from topstat.plotting.text import LabelText

MOST_MEASUREMENTS, MOST_SOURCES = 100, 500

_STATISTICAL = re.compile(r"(data[ _-]?)?stat(s|istics|istical)?\.?", re.IGNORECASE)
# What rounding to two decimals does to a correlation, at most.
_ROUNDING = 0.005
# Its square is still a number.
_SMALLEST_ERROR = 1e-100

_Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER, strict=True)]


class Measurement(Settings):
    value: _Number
    errors: Annotated[dict[str, Any], Field(min_length=1)]


class ResultsFile(Settings):
    """`average` describes the keys."""

    parameter: LabelText = "value"
    relative: list[str] = []
    measurements: Annotated[
        dict[str, Measurement], Field(min_length=1, max_length=MOST_MEASUREMENTS)
    ]
    correlations: dict[str, Any] = {}
    scan: dict[str, tuple[_Number, _Number]] = {}

    @cached_property
    def errors(self) -> dict[str, dict[str, Error]]:
        """By source, and then by measurement."""
        found, spelt = dict[str, dict[str, Error]](), dict[str, str]()
        for name, measurement in self.measurements.items():
            for source, typed in measurement.errors.items():
                with located(f"measurements.{name}.errors.{source}"):
                    other = spelt.setdefault(re.sub(r"[\s_-]", "", source.casefold()), source)
                    if other != source:
                        raise InputError(f"it is also spelt {other!r}; give a source one name")
                    found.setdefault(source, {})[name] = parsed(typed)
        if len(found) > MOST_SOURCES:
            raise InputError(f"there are {len(found)} sources, and the limit is {MOST_SOURCES}")
        return found

    def estimates(self) -> Estimates:
        """The arrays, with every error symmetric and absolute."""
        for key in ("correlations", "scan", "relative"):
            for source in (each for each in getattr(self, key) if each not in self.errors):
                with located(key):
                    raise unknown_name("source", source, self.errors)
        names, values = list(self.measurements), [m.value for m in self.measurements.values()]
        errors = np.zeros((len(self.errors), len(names)))
        relative, matrices = np.zeros(errors.shape, np.bool_), []
        for row, (source, own) in enumerate(self.errors.items()):
            for name, error in own.items():
                i, is_listed = names.index(name), source in self.relative
                if (error.relative or is_listed) and not values[i]:
                    raise InputError(f"{name} has the value 0, so its {source} cannot be relative")
                errors[row, i] = error.size * (values[i] if error.relative else 1)
                # A statistical error is seldom proportional to the value, however it is written.
                relative[row, i] = is_listed or (error.relative and not is_statistical(source))
            with located(f"correlations.{source}"):
                matrices.append(matrix_of(self.correlations.get(source, 0), names))
                check_possible(matrices[-1], errors[row])
        found = Estimates(np.array(values), errors, np.array(matrices), relative)
        for i in np.flatnonzero(found.totals < _SMALLEST_ERROR).tolist():
            raise InputError(f"all the errors of {names[i]} are zero; give it one")
        if not found.is_solvable:
            raise _singular(found, names)
        return found


def is_statistical(source: str) -> bool:
    """Whether a source's name is that of the data's statistics."""
    return bool(_STATISTICAL.fullmatch(source))


def matrix_of(typed: Any, names: list[str]) -> Floats:
    """One number is the correlation of every pair."""
    size, entries = len(names), np.array(typed, dtype=object)
    is_numeric = all(
        isinstance(x, int | float | np.number) and not isinstance(x, bool) for x in entries.flat
    )
    if not is_numeric or entries.shape not in ((), (size, size)):
        raise InputError(
            f"give one number without quotes, or {size} rows of {size} numbers, in the order "
            + ", ".join(names)
        )
    for entry in (each for each in entries.flat if not abs(each) <= 1):
        raise InputError(f"a correlation lies between −1 and 1, such as 0.5 for 50%, not {entry}")
    matrix = entries.astype(np.float64)
    if not matrix.shape:
        return np.where(np.eye(size), 1.0, matrix)
    for i in np.flatnonzero(np.abs(np.diag(matrix) - 1) > SINGULAR):
        raise InputError(f"its diagonal must be 1, but is {matrix[i, i]:g} for {names[i]}")
    for i, j in np.argwhere(np.abs(matrix - matrix.T) > SINGULAR):
        raise InputError(
            f"it must be symmetric, but {names[i]} with {names[j]} is {matrix[i, j]:g} in one "
            f"place and {matrix[j, i]:g} in the other"
        )
    return matrix


def is_possible(matrix: Floats, errors: Floats) -> bool:
    """Whether it is positive semidefinite, to rounding, among the measurements with an error."""
    present = np.flatnonzero(errors)
    lowest = np.linalg.eigvalsh(matrix[np.ix_(present, present)]).min(initial=0.0)
    return bool(lowest >= -_ROUNDING * np.sqrt(len(present)))


def check_possible(matrix: Floats, errors: Floats) -> None:
    """Refuse correlations that no errors can have."""
    if not is_possible(matrix, errors):
        raise InputError(
            "no errors can be correlated like this: the matrix is not positive semidefinite. If "
            "A moves with B, and B with C, then A moves with C. Mend the entries, or split the "
            "source in two; for an error that acts the other way, give the error a minus sign"
        )


def _singular(found: Estimates, names: list[str]) -> InputError:
    direction = np.abs(np.linalg.eigh(found.correlation).eigenvectors[:, 0])
    involved = [name for name, share in zip(names, direction, strict=True) if share > 0.01]
    return InputError(
        f"the errors of {' and '.join(involved)} are fully correlated, so some mixture of them "
        "would have no error at all; is a statistical error correlated, or a result given twice?"
    )
