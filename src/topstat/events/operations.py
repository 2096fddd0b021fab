"""The operators and functions that expressions may use."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from topstat._support.errors import InputError
from topstat.events.jagged import Jagged, elementwise

# Just under 2⁶³, since it is compared with a rounded result.
_LARGEST_INTEGER = 2.0**63 - 2.0**14


def condition(value: Any) -> Any:
    """`value`, which must be true or false: a number is never taken for a condition."""
    if np.asarray(value.values if isinstance(value, Jagged) else value).dtype != bool:
        raise InputError("a number stands where a condition is needed; compare it, as in 'x > 0'")
    return value


def subscript(value: Any, key: Any) -> Any:
    """Index, slice or mask the jet axis."""
    lists = _lists(value)
    if isinstance(key, Jagged):
        return lists.keep(elementwise(lambda _, mask: mask, lists, condition(key)).values)
    if not isinstance(key, slice):
        return lists.at(_whole_number(key))
    if key.step is not None:
        raise InputError("a slice cannot have a step")

    def bound(index: Any) -> Any:
        place = _whole_number(index)
        return place if place >= 0 else np.repeat(lists.counts, lists.counts) + place

    mask = lists.positions >= bound(0 if key.start is None else key.start)
    return lists.keep(mask if key.stop is None else mask & (lists.positions < bound(key.stop)))


def _whole_number(value: Any) -> int:
    if np.ndim(value) or not float(value).is_integer():
        raise InputError("an index must be one whole number, a slice or a per-jet condition")
    return int(value)


def _lists(value: Any) -> Jagged:
    if not isinstance(value, Jagged):
        raise InputError("only a per-jet value can be indexed, counted or reduced")
    return value


def _numeric(function: Callable[..., Any], arity: int = 1) -> Callable[..., Any]:
    """In double precision, so that small integers cannot overflow and conditions add up."""

    def on_floats(*arrays: Any) -> Any:
        # A numpy function would take one argument more as the array to overwrite.
        if len(arrays) != arity:
            raise InputError(f"{function.__name__} takes {arity} argument(s), not {len(arrays)}")
        return function(*(np.asarray(array, dtype=np.float64) for array in arrays))

    return partial(elementwise, on_floats)


def _exact(function: np.ufunc) -> Callable[..., Any]:
    """In 64-bit integers where arguments and result are such, so that event numbers stay exact."""

    def on_numbers(*values: Any) -> Any:
        if any(np.asarray(value).dtype.kind in "SU" for value in values):
            raise InputError("+ - * ** % and // need numbers")
        rounded = function(*(np.asarray(value, dtype=np.float64) for value in values))
        arrays = [np.asarray(value) for value in values]
        if any(array.dtype.kind not in "biu" for array in arrays):
            return rounded
        is_fraction = function is np.power and np.any(arrays[1] < 0)
        if is_fraction or not np.all(np.abs(rounded) < _LARGEST_INTEGER):
            return rounded
        # numpy would take signed with unsigned integers as floats. A negative difference of
        # unsigned ones wraps around, and the last conversion undoes that.
        kind = np.int64 if any(np.any(array < 0) for array in arrays) else np.uint64
        return function(*(array.astype(kind) for array in arrays)).astype(np.int64)

    return partial(elementwise, on_numbers)


def _logical(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: elementwise(function, *map(condition, values))


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def compare(left: Any, right: Any) -> Any:
        if len({np.asarray(side).dtype.kind in "OU" for side in (left, right)}) > 1:
            raise InputError("it compares text with a number")
        return function(left, right)

    return partial(elementwise, compare)


def _differs(left: Any, right: Any) -> Any:
    """Unlike !=, false for a jet that is not there, as every other comparison is."""
    return (left < right) | (left > right)


def _count(value: Any) -> Any:
    lists = _lists(value)
    if lists.values.dtype != bool:
        raise InputError("count needs a condition, as in 'count(jet_pt > 0)'")
    return lists.count(lists.values)


def delta_phi(first: Any, second: Any) -> Any:
    """The difference of two azimuths, from −π to π."""
    return (first - second + np.pi) % (2 * np.pi) - np.pi


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _exact(np.add),
    ast.Sub: _exact(np.subtract),
    ast.Mult: _exact(np.multiply),
    ast.Div: _numeric(np.divide, 2),
    ast.Pow: _exact(np.power),
    ast.Mod: _exact(np.mod),
    ast.FloorDiv: _exact(np.floor_divide),
    ast.USub: _exact(np.negative),
    ast.UAdd: _exact(np.positive),
    ast.Not: _logical(np.logical_not),
    ast.Invert: _logical(np.logical_not),
    ast.And: _logical(np.logical_and),
    ast.Or: _logical(np.logical_or),
    ast.Eq: _comparison(operator.eq),
    ast.NotEq: _comparison(_differs),
    ast.Lt: _comparison(operator.lt),
    ast.LtE: _comparison(operator.le),
    ast.Gt: _comparison(operator.gt),
    ast.GtE: _comparison(operator.ge),
}

_OF_ONE_NUMBER = (
    *("abs", "sqrt", "exp", "log", "log10", "sign", "floor", "isfinite"),
    *("cos", "sin", "tan", "arccos", "arcsin", "arctan", "cosh", "sinh", "tanh", "arcsinh"),
)
_OF_TWO_NUMBERS = ("minimum", "maximum", "hypot", "arctan2")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _numeric(getattr(np, name)) for name in _OF_ONE_NUMBER},
    **{name: _numeric(getattr(np, name), 2) for name in _OF_TWO_NUMBERS},
    "delta_phi": _numeric(delta_phi, 2),
    "where": lambda test, yes, no: elementwise(np.where, condition(test), yes, no),
    "count": _count,
    "sum": lambda value: _lists(value).sum(),
    "min": lambda value: _lists(value).reduce(np.fmin),
    "max": lambda value: _lists(value).reduce(np.fmax),
    "any": lambda value: _count(condition(value)) > 0,
    "all": lambda value: _count(condition(value)) == value.counts,
}
