"""Points that fill a channel's cells, at which a density is added up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from topstat._support.arrays import Floats, Ints
from topstat.events.table import Events
from topstat.model.binned.binning import CLOSED, ChannelBinning
from topstat.model.binned.morphing import grid_of

# The points along each axis, by the number of axes, unless it has more cells than that.
_POINTS, _POINTS_BEYOND = {1: 200, 2: 28, 3: 8}, 4
# A bin that reaches infinity is followed for this share of the range, in so many points.
_TAIL, _TAIL_POINTS = 0.5, 8


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A grid that divides the binning's cells. `edges` are its own, by axis."""

    binning: ChannelBinning
    edges: Sequence[Floats]

    @classmethod
    def of(cls, binning: ChannelBinning, moves: Sequence[bool]) -> Self:
        """Only the axes along which the density `moves` are divided."""
        points, found = _POINTS.get(len(moves), _POINTS_BEYOND), []
        for (name, edges), divided in zip(binning.edges.items(), moves, strict=True):
            if divided:
                low, high = binning.open_ends.get(name, CLOSED)
                tail = np.ptp(edges) * _TAIL * np.linspace(0, 1, _TAIL_POINTS + 1)[1:] ** 2
                edges = np.concatenate(
                    [
                        edges[0] - tail[::-1][: low * len(tail)],
                        divide(edges, points),
                        edges[-1] + tail[: high * len(tail)],
                    ]
                )
            found.append(edges)
        return cls(binning, found)

    @cached_property
    def centres(self) -> list[Floats]:
        return [(edges[1:] + edges[:-1]) / 2 for edges in self.edges]

    @cached_property
    def indices(self) -> Ints:
        """Each point's place along each axis, a row for each axis."""
        return np.indices([len(each) for each in self.centres]).reshape(len(self.edges), -1)

    @cached_property
    def volumes(self) -> Floats:
        return np.prod(grid_of([np.diff(edges) / np.ptp(edges) for edges in self.edges]), axis=1)

    def sums(self, bins: ChannelBinning, axes: Sequence[int] | None = None) -> csr_array:
        """The matrix that adds the points up in bins, which have these `axes`, or all in turn."""
        places = grid_of(self.centres).T
        columns = dict(zip(bins.edges, places[list(axes)] if axes else places, strict=True))
        bare = ChannelBinning(bins.edges, None, bins.cells, bins.overflow, bins.open_ends)
        place = bare.bin_of(Events(columns))
        inside = np.flatnonzero(place >= 0)
        return csr_array((np.ones(len(inside)), (place[inside], inside)), (bins.bins, len(place)))

    @property
    def bin_moments(self) -> tuple[Floats, Floats]:
        """Each bin's centre and its extent, with a column for each axis."""
        sums = self.sums(self.binning) * self.volumes
        places, steps = grid_of(self.centres), grid_of([np.diff(each) for each in self.edges])
        centres, squares = (
            sums @ each / sums.sum(axis=1)[:, None] for each in (places, 12 * places**2 + steps**2)
        )
        return centres, np.sqrt((squares - 12 * centres**2).clip(0))

    def marginals(self, contents: Floats) -> list[Floats]:
        """For each axis, rows of contents spread evenly over their bins and projected onto it."""
        sums = self.sums(self.binning)
        spread = (contents / (sums @ self.volumes)) @ sums * self.volumes
        grid, axes = spread.reshape(len(contents), *map(len, self.centres)), len(self.edges)
        return [grid.sum(tuple(1 + b for b in range(axes) if b != a)) for a in range(axes)]


def divide(edges: Floats, cells: int) -> Floats:
    """These edges and more between them, for about so many cells if they are fewer."""
    widths = np.diff(edges)
    shares = (widths / widths.sum() + 1 / len(widths)) / 2
    counts = np.maximum(np.round(cells * shares), 1).astype(int)
    inner = [
        np.linspace(a, b, n, endpoint=False)
        for a, b, n in zip(edges, edges[1:], counts, strict=False)
    ]
    return np.concatenate([*inner, edges[-1:]])
