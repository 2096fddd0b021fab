"""The kinds of value that an analysis file holds."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat

from topstat.errors import InputError
from topstat.events.expressions import columns_in


def _well_formed(expression: str) -> str:
    columns_in(expression)
    return expression


def as_list(given: Any) -> Any:
    """One text stands for a list of one."""
    return [given] if isinstance(given, str) else given


def _by_value(given: Any) -> Any:
    return given if isinstance(given, dict) else {None: given}


def _in_a_tree(place: str) -> str:
    if not all(place.rpartition("/")):
        raise InputError('give a number, or "TREE/BRANCH" as in "Runs/genEventSumw"')
    return place


Expression = Annotated[str, AfterValidator(_well_formed)]
Names = Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]
# Files by their generated value; under None, those that have a column for it or need none.
Files = Annotated[dict[float | None, Names], BeforeValidator(_by_value), Field(min_length=1)]
# One number, or a table of them by generated value.
ByValue = PositiveFloat | dict[float, PositiveFloat]
TreeAndBranch = Annotated[str, AfterValidator(_in_a_tree)]
