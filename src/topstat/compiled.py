"""How topstat's numba kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# numba fills its tables on first use, without a lock, so that must not be left to threads.
cpu_target.target_context.refresh()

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
}


@intrinsic
def stay_separate(typing_context: Any) -> Any:
    """Stop LLVM from copying the calling kernel into each of its callers.

    It would copy even large kernels that take many arrays, and then compile for minutes.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def reference(typing_context: Any, value: Any) -> Any:
    """A pointer to a copy of `value`, valid until the caller returns. Read it with `[0]`.

    Passing a tuple of arrays by value copies seven words or more for each array.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once(builder, context.get_data_type(value))
        context.pack_value(builder, value, arguments[0], slot)
        return slot

    return types.CPointer(value)(value), generate


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. It cannot allocate arrays."""
    return cast(Function, numba.njit(**KERNEL_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A `kernel` that is small or hot enough to be merged into its callers."""
    return cast(Function, numba.njit(**{**KERNEL_OPTIONS, "forceinline": True})(function))


def entry_point(*packages: str) -> Callable[[Function], Function]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    numba notices edits only to the function's own file, so the cache folder is named
    after the kernels' source in `packages`: list every package whose kernels it calls.
    """

    def decorate(function: Function) -> Function:
        users_folder = numba.config.CACHE_DIR
        root = users_folder or platformdirs.user_cache_dir("topstat")
        numba.config.CACHE_DIR = os.fspath(Path(root, "kernels", _fingerprint(packages)))
        try:
            jit = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_ARITHMETIC)
            return cast(Function, jit(function))
        finally:
            numba.config.CACHE_DIR = users_folder

    return decorate


@cache
def _fingerprint(packages: tuple[str, ...]) -> str:
    this_file = Path(__file__)
    digest = hashlib.sha256(this_file.read_bytes())
    for package in packages:
        for path in sorted((this_file.parent / package).rglob("*.py")):
            source = path.read_bytes()
            if __name__.encode() in source:
                digest.update(source)
    return digest.hexdigest()[:16]
