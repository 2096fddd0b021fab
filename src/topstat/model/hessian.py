"""A Hessian in which the parameters of different bins do not meet."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats, Ints


class Local(NamedTuple):
    """For each parameter that acts on a single bin: its position, that bin, and its rank there."""

    parameter: Ints
    bin: Ints
    rank: Ints


@dataclass(frozen=True, eq=False)
class Hessian:
    """`matrix` is among the `shared` parameters. `own` and `coupling` have a row per local one.

    A row of `own` has the entries with those of its bin, up to its own rank. A row of `coupling`
    has those with the shared parameters.
    """

    shared: Ints
    matrix: Floats
    local: Local
    own: Floats
    coupling: Floats

    @property
    def by_bin(self) -> tuple[Ints, Floats]:
        """The local parameters' rows as [bin, rank], with −1 for none, and each bin's matrix."""
        ranks = self.own.shape[1]
        used, place = np.unique(self.local.bin, return_inverse=True)
        rows, lower = np.full((len(used), ranks), -1), np.zeros((len(used), ranks, ranks))
        rows[place, self.local.rank] = np.arange(len(place))
        lower[place, self.local.rank] = self.own
        return rows, np.tril(lower) + np.tril(lower, -1).swapaxes(1, 2)

    def dense(self) -> Floats:
        """The whole matrix."""
        shared, local = self.shared, self.local.parameter
        whole = np.zeros((len(shared) + len(local),) * 2)
        whole[np.ix_(shared, shared)] = self.matrix
        whole[np.ix_(local, shared)], whole[np.ix_(shared, local)] = self.coupling, self.coupling.T
        rows, blocks = self.by_bin
        bins, first, second = np.nonzero((rows >= 0)[:, :, None] & (rows >= 0)[:, None, :])
        whole[local[rows[bins, first]], local[rows[bins, second]]] = blocks[bins, first, second]
        return whole
