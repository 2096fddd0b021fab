"""Fits that are meant to stop before they converge."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sklearn.exceptions import ConvergenceWarning


class _LimitedIterations:
    """Silences the warning that a fit stopped at its iteration limit, which is intended.

    Warning filters are global, so the first thread in sets them and the last one out
    restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._filters = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._threads:
                self._filters.enter_context(
                    warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
                )
            self._threads += 1
        try:
            yield
        finally:
            with self._lock:
                self._threads -= 1
                if not self._threads:
                    self._filters.close()


limited_iterations = _LimitedIterations()
