"""How events fall into a channel's bins."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import sparse

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.checks import nothing_passes
from topstat.events.expressions import columns_in, passes
from topstat.events.table import Events
from topstat.model.binned.sizes import MOST_BINS

_MOST_BEYOND = 0.9
# Shares in a file may have been rounded.
_SHARES_TOLERANCE = 1e-3

# Whether an axis's first bin holds its underflow, and its last bin its overflow.
Ends = tuple[bool, bool]
CLOSED: Ends = (False, False)
# An observable's edges, and the matrix from a channel's bins to its intervals.
Projection = tuple[Floats, sparse.csr_array]


@dataclass(frozen=True, eq=False)
class ChannelBinning:
    """One channel's bins: the cells of a grid, in C order, for events that pass `cut`.

    `edges` gives each observable's edges; a cell includes its lower edge only. `cells`, if
    given, is each cell's bin, or −1 to leave the cell out. With `overflow`, values beyond
    the edges count in the outermost cells. `open_ends` says so for single ends of single axes.
    An edge that is given as ±inf opens its end, and becomes finite, so that the bin can be drawn.

    `shares` gives each cell's expected share of its bin's events, and serves only `projections`.
    Without `cells` every cell is a whole bin, so they are dropped.
    """

    edges: Mapping[str, Floats]
    cut: str | None = None
    cells: Ints | None = None
    overflow: bool = False
    open_ends: Mapping[str, Ends] = field(default_factory=dict)
    shares: Floats | None = None

    def __post_init__(self) -> None:
        edges, ends = {}, {}
        for name, given in self.edges.items():
            values = np.asarray(given, dtype=np.float64)
            if values.ndim != 1 or values.size < 2 or not (values[1:] > values[:-1]).all():
                raise InputError(f"the edges of {name!r} must be two or more rising numbers")
            low, high = np.isinf(values[[0, -1]]) | self.open_ends.get(name, CLOSED)
            edges[name], ends[name] = _finite(values), (bool(low), bool(high))
        object.__setattr__(self, "edges", edges)
        object.__setattr__(self, "open_ends", {n: e for n, e in ends.items() if any(e)})
        if self.cells is not None:
            cells = np.asarray(self.cells, dtype=np.int64).ravel()
            if len(cells) != math.prod(self.shape) or cells.min() < -1:
                raise InputError(
                    f"cells must give a bin, or -1, for each of the {math.prod(self.shape)} cells"
                )
            object.__setattr__(self, "cells", cells)
        object.__setattr__(self, "shares", _checked_shares(self.shares, self.cells))

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid's cells along each observable."""
        return tuple(len(edges) - 1 for edges in self.edges.values())

    @property
    def bins(self) -> int:
        """The number of bins."""
        return math.prod(self.shape) if self.cells is None else int(self.cells.max()) + 1

    def limits(self, name: str) -> Floats:
        """An observable's edges, with ±inf at each open end."""
        limits = self.edges[name].copy()
        opened = self.open_ends.get(name, CLOSED)
        limits[[0, -1]] = np.where(opened, [-np.inf, np.inf], limits[[0, -1]])
        return limits

    def beyond(self, events: Events) -> tuple[int, int]:
        """How many events pass the cut, and how many of those lie beyond the edges."""
        chosen = passes(self.cut or "true", events)
        inside = chosen.copy()
        for name in self.edges:
            edges = self.limits(name)
            inside &= (edges[0] <= events.numbers(name)) & (events.numbers(name) <= edges[-1])
        return int(chosen.sum()), int(chosen.sum() - inside.sum())

    def bin_of(self, events: Events) -> Ints:
        """Each event's bin, or −1 if it fails the cut or lies outside the bins."""
        inside = np.ones(len(events), dtype=np.bool_)
        if self.cut is not None:
            inside &= passes(self.cut, events)
        cell = np.zeros(len(events), dtype=np.int64)
        for name, size in zip(self.edges, self.shape, strict=True):
            place = np.searchsorted(self.limits(name), events.numbers(name), side="right") - 1
            if not self.overflow:
                inside &= (place >= 0) & (place < size)
            cell = cell * size + np.clip(place, 0, size - 1)
        return np.where(inside, cell if self.cells is None else self.cells[cell], -1)

    def projections(self) -> dict[str, Projection]:
        """For each observable, its edges and a sparse matrix of shape (intervals, bins).

        `matrix @ counts` is the histogram of that observable. It is exact on a grid. A bin that
        spans several intervals is shared among them by `shares`, or else by its cells' sizes.
        An observable with one interval shows nothing, and is left out unless there is no other.

        >>> boxes = ChannelBinning({"x": [0, 1, 4], "y": [0, 1, 2]}, cells=[0, 1, 0, 2])
        >>> edges, matrix = boxes.projections()["x"]
        >>> matrix @ np.array([8, 1, 3])
        array([3., 9.])
        """
        bins = np.arange(self.bins) if self.cells is None else self.cells
        weights = cell_sizes(self.edges) if self.shares is None else self.shares
        shares, kept = shares_of(weights, bins), np.flatnonzero(bins >= 0)
        shown = [axis for axis, size in enumerate(self.shape) if size > 1] or [0]
        found = {}
        for axis, (name, edges) in enumerate(self.edges.items()):
            if axis in shown:
                places = np.unravel_index(kept, self.shape)[axis], bins[kept]
                matrix = sparse.csr_array((shares[kept], places), (len(edges) - 1, self.bins))
                found[name] = edges, matrix
        return found

    def to_dict(self) -> dict[str, Any]:
        """The form that `StoredBinning` reads."""
        # A list, since the order matters and tools reorder a JSON object's keys.
        axes = [
            {"name": name, "edges": edges.tolist()}
            | ({"open": list(self.open_ends[name])} if name in self.open_ends else {})
            for name, edges in self.edges.items()
        ]
        cells = None if self.cells is None else self.cells.tolist()
        shares = {} if self.shares is None else {"shares": self.shares.tolist()}
        return {"axes": axes, "cut": self.cut, "cells": cells, "overflow": self.overflow} | shares


def cell_sizes(edges: Mapping[str, Floats]) -> Floats:
    """The fraction of a grid's volume that each cell takes, in C order."""
    sizes = np.ones(1)
    for each in edges.values():
        sizes = np.outer(sizes, np.diff(each) / np.ptp(each)).ravel()
    return sizes


def shares_of(weights: Floats, cells: Ints) -> Floats:
    """Each cell's part of its bin's sum of `weights`: zero if it has no bin, or the sum is zero."""
    sums = np.bincount(cells + 1, weights)[cells + 1]
    return np.divide(weights, sums, out=np.zeros(len(cells)), where=(cells >= 0) & (sums > 0))


def _checked_shares(given: Floats | None, cells: Ints | None) -> Floats | None:
    if given is None or cells is None:
        return None
    shares = np.asarray(given, dtype=np.float64).ravel()
    if len(shares) != len(cells):
        raise InputError(
            f"shares must have a number for each of {len(cells)} cells, not {len(shares)}"
        )
    if not (np.isfinite(shares) & (shares >= 0)).all():
        raise InputError("shares must be finite, and not negative")
    sums = np.bincount(cells + 1, shares)[cells + 1]
    if len(wrong := np.flatnonzero((cells >= 0) & (np.abs(sums - 1) > _SHARES_TOLERANCE))):
        raise InputError(
            f"the shares of a bin's cells must add up to 1, but those of bin {cells[wrong[0]]} "
            f"add up to {sums[wrong[0]]:g}"
        )
    return shares


def _finite(edges: Floats) -> Floats:
    """An infinite bin is drawn as wide as its neighbour."""
    inner = edges[np.isfinite(edges)]
    if not len(inner):
        return np.array([0.0, 1.0])
    widths = np.diff(inner) if len(inner) > 1 else np.maximum(np.abs(inner), 1)
    return np.nan_to_num(edges, neginf=inner[0] - widths[0], posinf=inner[-1] + widths[-1])


def check_within(channels: Iterable[ChannelBinning], events: Events) -> None:
    """Refuse data that the bins all but miss, as they do in another unit.

    Bins may well cover only a part of the data: their range then acts as a cut.
    """
    known = [
        channel
        for channel in channels
        if all(name in events for name in (*channel.edges, *columns_in(channel.cut or "true")))
    ]
    chosen, beyond = np.sum([(0, 0), *(channel.beyond(events) for channel in known)], axis=0)
    if not len(events) or (known and not chosen):
        raise nothing_passes(events, [channel.cut for channel in known if channel.cut])
    if beyond > _MOST_BEYOND * chosen:
        ranges = ", ".join(f"{name} {e[0]:g} to {e[-1]:g}" for name, e in known[0].edges.items())
        raise InputError(
            f"{beyond} of {chosen} events lie outside the model's ranges, {ranges}; "
            "check the units, or cut those events first"
        )


class _StoredAxis(Settings):
    name: str
    edges: list[float]
    open: Ends = CLOSED


class StoredBinning(Settings):
    """A `ChannelBinning` in a file."""

    axes: list[_StoredAxis]
    cut: str | None = None
    cells: list[Annotated[int, Field(ge=-1, lt=MOST_BINS)]] | None = None
    overflow: bool = False
    shares: list[float] | None = None

    def build(self) -> ChannelBinning:
        edges = {axis.name: np.array(axis.edges) for axis in self.axes}
        cells = None if self.cells is None else np.array(self.cells)
        ends = {axis.name: axis.open for axis in self.axes}
        shares = None if self.shares is None else np.array(self.shares)
        return ChannelBinning(edges, self.cut, cells, self.overflow, ends, shares)
