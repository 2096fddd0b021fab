"""Kernels that do different things for different classes of NamedTuple, as methods would.

The choice is made while compiling, from the class of the first argument.
"""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from topstat._jit.compiled import INLINED_OPTIONS, Function, inlined, kernel, stay_separate

_implementations: dict[tuple[Callable[..., Any], type], Callable[..., Any]] = {}


def hook(default: Function) -> Function:
    """In kernels, call what the model's class has registered, or else the function's own body."""

    def choose(model: Any, *_: Any) -> Any:
        return _implementations.get((default, model.instance_class), default)

    overload(default, jit_options=INLINED_OPTIONS, strict=False)(choose)
    return default


def implements(hook: Callable[..., Any], kernel_class: type) -> Callable[[Function], Function]:
    """Register the decorated function as `hook` for one class of kernel."""

    def register(function: Function) -> Function:
        compiled = inlined(function)

        def call(model: Any, *arguments: Any) -> Any:
            stay_separate()
            return compiled(model, *arguments)

        # Compiled functions are linked by name, also with those that another run has cached.
        call.__qualname__ = f"{kernel_class.__name__}.{hook.__name__}"
        separate = kernel(call)
        # numba compiles an overload anew for each kind of caller, so that is only a call.
        _implementations[hook, kernel_class] = lambda model, *rest: separate(model, *rest)
        return function

    return register
