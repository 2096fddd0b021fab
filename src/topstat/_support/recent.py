"""Remembering a function's last few results, in an object that can be sent to a cluster."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Recent(Generic[Result]):
    """`lru_cache`, which cannot be pickled, in a form that is pickled empty."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function, self._cached = function, lru_cache(maxsize=4)(function)

    def __call__(self, *arguments: Hashable) -> Result:
        return self._cached(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function,)
