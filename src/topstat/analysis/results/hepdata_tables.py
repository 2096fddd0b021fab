"""A HEPData table, and the numbers in its cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from topstat.analysis.results.stored import Part
from topstat.plotting.rounding import Rounding

# Beyond the PDG's rule, so that the parts add up and a combination loses nothing.
_FURTHER_DIGITS = 2
_ERROR_LABELS = {"syst.": "sys", "calib.": "sys,calibration", "statistical": "stat"}

Json = dict[str, Any]


@dataclass(frozen=True)
class DataTable:
    """Each `independent` variable has a word, or a bin's edges, in every row."""

    name: str
    description: str
    independent: Mapping[str, Sequence[str | tuple[float, float]]]
    dependent: Sequence[Json]

    def content(self) -> Json:
        rows = [
            {"header": {"name": name}, "values": [_place(value) for value in values]}
            for name, values in self.independent.items()
        ]
        return {"independent_variables": rows, "dependent_variables": list(self.dependent)}


def value_cell(value: float, errors: Sequence[Part]) -> Json:
    rounding, listed = rounding_of(value, errors), []
    for error in errors:
        below, above = rounded(error.below, rounding), rounded(error.above, rounding)
        sides = {"asymerror": {"plus": above, "minus": rounded(-error.below, rounding)}}
        label = _ERROR_LABELS.get(error.source, error.source.replace(".", ""))
        listed.append(({"symerror": above} if below == above else sides) | {"label": label})
    return {"value": rounded(value, rounding), "errors": listed}


def rounding_of(value: float, errors: Sequence[Part]) -> Rounding:
    sides = (side for error in errors for side in (error.below, error.above))
    return Rounding(Rounding.of(value, *sides).place + _FURTHER_DIGITS)


def rounded(value: float, rounding: Rounding) -> float | str:
    return float(rounding.value(value)) if math.isfinite(value) else "-"


def _place(given: str | tuple[float, float]) -> Json:
    return {"value": given} if isinstance(given, str) else {"low": given[0], "high": given[1]}
