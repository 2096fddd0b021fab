"""Compiled kernels on disk.

numba's own cache notices edits only to a function's own file, is tied to the place of the
installation, and lists all signatures in one index, which two processes can mix up.
"""

import ast
import hashlib
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult

UNUSED_DAYS = 30
_DIGITS = 16
_ROOT, _JIT = Path(__file__).parents[1], "_jit"


class KernelCache(NullCache):
    """One entry point's machine code. Each signature has its own files, written atomically."""

    def __init__(self, function: Callable[..., Any], packages: tuple[str, ...]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._fingerprint = _fingerprint(packages)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The stored code, or None if it is missing or damaged, which makes numba compile."""
        target_context.refresh()
        try:
            stored = self._file(sig, target_context.codegen()).load(sig)
        except Exception:
            stored = None
        if stored is None:
            _say_once("compiling for this machine, which can take a minute and is done once")
            return None
        with suppress(OSError):
            os.utime(self._folder())
        return CompileResult._rebuild(target_context, *stored)

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store code. A cache that cannot be written costs only time, so the run goes on."""
        folder, file = self._folder(), self._file(sig, cres.codegen)
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{self._name} holds an address, such as a large global array's")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Saving reads the index first, and that may be what was damaged.
            file.flush()
            file.save(sig, cres._reduce())
        except OSError:
            _say_once(
                f"{folder.parent} cannot be written, so every run will compile again; "
                "set NUMBA_CACHE_DIR to a writable folder"
            )
        _drop_unused(folder.parent)

    def _folder(self) -> Path:
        root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("topstat")
        return Path(root, "topstat-kernels", self._fingerprint)

    def _file(self, signature: Any, codegen: Any) -> Any:
        versions = numba.__version__, sys.implementation.cache_tag
        name = f"{self._name}-{_digest(repr((signature, codegen.magic_tuple(), versions)))}"
        return IndexDataCacheFile(self._folder(), name, source_stamp=None)


def kernel_sources(packages: tuple[str, ...], root: Path = _ROOT) -> dict[str, str]:
    """By module: the packages' kernels, what they import there, and how they are compiled."""
    folders = [root.joinpath(*package.split(".")) for package in (_JIT, *packages)]
    sources = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): path.read_text("utf-8")
        for folder in folders
        for path in sorted(folder.rglob("*.py"))
    }
    used = [name for name, source in sources.items() if _JIT in name or _JIT in source]
    for user in used:
        used += sorted((_imported(user, sources[user]) & sources.keys()).difference(used))
    return {name: sources[name] for name in sorted(used)}


@cache
def _imported(module: str, source: str) -> set[str]:
    """Every name that a module's own imports may stand for, however they are spelled."""
    names = set()
    statements: list[ast.AST] = [ast.parse(source)]
    for node in statements:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        # A kernel sees only its module's globals.
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            statements += ast.iter_child_nodes(node)
    return names | {f"{name}.__init__" for name in names}


@cache
def _fingerprint(packages: tuple[str, ...]) -> str:
    return _digest(repr(kernel_sources(packages)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


@cache
def _say_once(message: str) -> None:
    # Unless the program has set up logging, this goes to standard error.
    logging.getLogger("topstat").warning("topstat: %s", message)


def _drop_unused(root: Path) -> None:
    with suppress(OSError):
        for folder in root.glob("[0-9a-f]" * _DIGITS):
            if time.time() - folder.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
                shutil.rmtree(folder, ignore_errors=True)
