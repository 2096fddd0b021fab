"""Tables of ln Ps, computed once: in parallel, and kept in memory and in the cache."""

import threading
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from topstat._support.arrays import Floats, Ints, among
from topstat._support.storage.blocks import cached_blocks
from topstat._support.storage.cache import key_of
from topstat.top.matrix_element.grid import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import Integrator, MatrixElement

# A block takes a second or two: this is its events, times their hypotheses and points.
_WORK_IN_A_BLOCK = 10**8


class ProbabilityTable:
    """The events that have been integrated so far. An event is known by its measured numbers.

    So it is integrated once, however many pools and variations hold it.
    """

    def __init__(self, model: MatrixElement, grid: Grid) -> None:
        self._integrator = Integrator(model, grid)
        self._key = key_of(model.model_dump_json(), grid, code=("top.matrix_element",))
        hypotheses = np.prod([len(values) for values in grid.values[:-1]])
        self._block = max(int(_WORK_IN_A_BLOCK / (hypotheses * model.points)), 1)
        self._known: Ints = np.zeros(0, dtype=np.uint64)
        self._logs: Floats = np.zeros((0, *grid.shape), dtype=np.float32)
        self._lock = threading.Lock()

    def fill(
        self,
        samples: Iterable[LeptonAndJets],
        *,
        workers: int | None = None,
        label: str | None = None,
    ) -> None:
        """Integrate the events that are new. A sample's blocks do not depend on later samples."""
        with self._lock:
            known, blocks = self._known, []
            for sample in samples:
                prints, rows = np.unique(sample.fingerprints(), return_index=True)
                new = ~among(prints, known)
                rows, known = (
                    rows[new],
                    np.insert(known, known.searchsorted(prints[new]), prints[new]),
                )
                starts = range(0, len(rows), self._block)
                blocks += [sample.take(rows[first : first + self._block]) for first in starts]
            if not blocks:
                return
            keys = [key_of(self._key, *block, code=("top.matrix_element",)) for block in blocks]
            done = cached_blocks(
                _integrate, self._integrator, blocks, keys, workers=workers, label=label
            )
            logs = np.empty((len(known), *self._logs.shape[1:]), dtype=np.float32)
            logs[known.searchsorted(self._known)] = self._logs
            for block, arrays in zip(blocks, done, strict=True):
                logs[known.searchsorted(block.fingerprints())] = arrays["logs"]
            self._known, self._logs = known, logs

    def __call__(self, events: LeptonAndJets) -> Floats:
        """ln Ps, with the shape (events, *grid)."""
        prints = events.fingerprints()
        if not among(prints, self._known).all():
            self.fill([events], label="matrix element")
        with self._lock:
            return self._logs[self._known.searchsorted(prints)].astype(np.float64)


def _integrate(integrator: Integrator, events: LeptonAndJets) -> dict[str, np.ndarray]:
    return {"logs": np.log(integrator(events).values).astype(np.float32)}


def table_of(model: MatrixElement, grid: Grid) -> ProbabilityTable:
    """The table that all of this process's densities with these settings share."""
    return _shared(model.model_dump_json(), grid)


@lru_cache(maxsize=12)
def _shared(settings: str, grid: Grid) -> ProbabilityTable:
    return ProbabilityTable(MatrixElement.model_validate_json(settings), grid)
