"""How topstat's numba kernels are compiled."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable

from topstat._jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# numba fills its tables on first use, without a lock, so that must not be left to threads.
cpu_target.target_context.refresh()


class _LinkOnly(JITCodeLibrary):
    """A kernel's code, left for the entry point that links it to optimise and assemble.

    numba would do both again for every caller on the way up, which triples the compile time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        # Code that was never assembled has no address at which to store its environment.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _KernelCompiler(Compiler):
    def __init__(self, typing_context: Any, target: Any, _library: Any, *others: Any) -> None:
        super().__init__(typing_context, target, _LinkOnly(target.codegen(), "kernel"), *others)


# Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_ARITHMETIC: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
# Without numba's runtime a kernel cannot allocate, and pays for no reference counting.
KERNEL_OPTIONS: dict[str, Any] = {
    **_ARITHMETIC,
    "_nrt": False,
    # Unless this is set, a kernel inherits it from its first caller.
    "forceinline": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": _KernelCompiler,
}
INLINED_OPTIONS = {**KERNEL_OPTIONS, "forceinline": True}

# An intrinsic's first argument is numba's typing context, which callers leave out.
instruction: Callable[[Any], Any] = intrinsic


@instruction
def stay_separate(typing_context: Any) -> Any:
    """Stop LLVM from copying the calling kernel into each of its callers.

    It would copy even large kernels that take many arrays, and then compile for minutes.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. It cannot allocate arrays."""
    return cast(Function, numba.njit(**KERNEL_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A `kernel` that is small or hot enough to be merged into its callers."""
    return cast(Function, numba.njit(**INLINED_OPTIONS)(function))


def inlined_or_plain(function: Function) -> Function:
    """A function that is `inlined` in kernels, and that Python runs as it is, on arrays."""
    return cast(Function, register_jitable(**INLINED_OPTIONS)(function))


def entry_point(*packages: str) -> Callable[[Function], Function]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    The cache is named after the kernels' source in `packages`: list every package whose
    kernels or constants it uses.
    """

    def decorate(function: Function) -> Function:
        dispatcher: Any = numba.njit(nogil=True, no_cfunc_wrapper=True, **_ARITHMETIC)(function)
        dispatcher._cache = KernelCache(function, packages)
        return cast(Function, dispatcher)

    return decorate


@inlined
def is_finite(value: float) -> bool:
    """numba's own tests x − x, which reordering turns into zero wherever x is a sum."""
    return abs(value) < math.inf
