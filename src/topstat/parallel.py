"""Map a function over blocks of work, on threads, with progress."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import ThreadpoolController

from topstat.errors import InputError

Block = TypeVar("Block")
Result = TypeVar("Result")

_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


def available_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def progress_bars() -> Iterator[None]:
    """Within this context, labelled work shows a bar on standard error."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        token = _progress.set(progress)
        try:
            yield
        finally:
            _progress.reset(token)


def map_blocks(
    function: Callable[[Block], Result],
    blocks: Sequence[Block],
    *,
    workers: int | None = None,
    label: str | None = None,
) -> list[Result]:
    """Apply `function` to every block, and return the results in the blocks' order.

    BLAS is held to one thread, so results do not depend on the number of workers.
    """
    if workers is not None and workers < 1:
        raise InputError(f"the number of workers must be at least 1, not {workers}")
    progress = _progress.get() if label else None
    task = progress.add_task(label or "", total=len(blocks)) if progress else None
    results = []
    pool = ThreadPoolExecutor(workers or available_cores())
    try:
        with _thread_pools().limit(limits=1):
            for result in pool.map(function, blocks):
                results.append(result)
                if progress and task is not None:
                    progress.advance(task)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


@cache
def _thread_pools() -> ThreadpoolController:
    # numba and scikit-learn call scipy's own BLAS, which must be loaded to be found.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()
