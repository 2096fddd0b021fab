"""What every result of inference shares."""

import json
import math
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from pydantic_core import to_json

from topstat.errors import InputError
from topstat.plotting.tables import MISSING, ShownAsTables, with_error


class Result(ShownAsTables):
    """A dataclass that prints as tables. Its fields with `repr=False` serve only its plot."""

    def to_dict(self: Any) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""
        shown = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        return json.loads(to_json(shown, inf_nan_mode="null", fallback=lambda a: a.tolist()))

    def plot(self) -> list[Any]:
        """Draw the result, and return the artists."""
        raise NotImplementedError


def number(value: float, error: float = math.nan) -> str:
    """A value rounded to its error or, if it has none, to four digits."""
    if not math.isfinite(value):
        return MISSING
    return with_error(value, error) if error > 0 else f"{value:z.4g}"


def sentences(parts: Iterable[str | bool | int | None]) -> str:
    """A table's note, from those of its sentences that apply."""
    return " ".join(part for part in parts if isinstance(part, str) and part)


def check_level(cl: float) -> None:
    """Refuse a confidence level that is no probability."""
    if not 0 < cl < 1:
        raise InputError(f"the confidence level must lie between 0 and 1, such as 0.95, not {cl:g}")
