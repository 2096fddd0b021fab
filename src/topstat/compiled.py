"""How topstat's numba kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_ARITHMETIC: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
# Without numba's runtime a kernel cannot allocate, and pays for no reference counting.
KERNEL_OPTIONS: dict[str, Any] = {
    **_ARITHMETIC,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. It cannot allocate arrays."""
    return cast(Function, numba.njit(**KERNEL_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A `kernel` that is small or hot enough to be merged into its callers."""
    return cast(Function, numba.njit(forceinline=True, **KERNEL_OPTIONS)(function))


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
