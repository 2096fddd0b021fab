"""Weighted points that stand for a subsample's processes, and what the tilts do to bins of them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Floats, Ints
from topstat.events.table import Events
from topstat.unbinned.integration import Integration
from topstat.unbinned.splines import through_nodes
from topstat.unbinned.subsample import SIGNAL, Subsample


class Tilted(NamedTuple):
    """The change of each bin's share for one unit of each term's tilt.

    The `signal`'s is [node, bin, term], and the `backgrounds`' are [process, bin, term].
    """

    signal: Floats
    backgrounds: Floats


@dataclass(frozen=True, eq=False)
class Points:
    """With their `curves` and `responses`, as the subsample gives them.

    Each has a share of the `signal` at every node, which includes the relative acceptance, and a
    share of each of the `backgrounds`.
    """

    subsample: Subsample
    events: Events
    curves: Floats
    responses: Floats
    signal: Floats
    backgrounds: Floats

    @classmethod
    def integrating(cls, subsample: Subsample) -> Self:
        """Those that integrate its own densities."""
        assert subsample.responses
        found = Integration.of(subsample)
        curves, _ = subsample.curves(found.points)
        responses = subsample.responses.of(subsample.signal, found.points, curves)
        others = np.reshape([found.shares[n] for n in subsample.backgrounds], (-1, len(curves)))
        signal = found.shares[SIGNAL] * subsample.relative_acceptance()
        return cls(subsample, found.points, curves, responses, signal, others.T)

    def rates(self, yields: Floats, value: float) -> Floats:
        """Each point's expected events at a hypothesis."""
        signal = self.signal @ through_nodes(self.subsample.signal.axes[0], value)
        return yields[0] * signal.clip(0) + self.backgrounds @ yields[1:]

    def tilted(self, bins: Ints, count: int, yields: Floats, hypothesis: float) -> Tilted:
        """In `count` bins, of which each point has one. The backgrounds' are at the hypothesis."""
        members = membership(bins, count)
        signal = [
            members * shares @ self._own_responses(yields, node)
            for node, shares in zip(self.subsample.signal.axes[0].nodes, self.signal.T, strict=True)
        ]
        central = self._own_responses(yields, hypothesis)
        return Tilted(
            np.array(signal), np.array([members * x @ central for x in self.backgrounds.T])
        )

    def _own_responses(self, yields: Floats, value: float) -> Floats:
        """The shift and the rates stand for all that the other parameters can do."""
        assert self.subsample.responses
        plain = np.column_stack(
            self.subsample.responses.chances(self.subsample.signal, self.curves, value)
        )
        weighted = plain.T * self.rates(yields, value)
        return (
            self.responses - plain @ np.linalg.lstsq(weighted @ plain, weighted @ self.responses)[0]
        )


def membership(bins: Ints, count: int) -> csr_array:
    """A row for each bin, with a 1 for each of its points. Those of bin −1 have none."""
    inside = np.flatnonzero(bins >= 0)
    return csr_array((np.ones(len(inside)), (bins[inside], inside)), shape=(count, len(bins)))
