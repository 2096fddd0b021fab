"""Merging a grid of cells into bins that are boxes, by cutting one box in two at a time.

A rule says where a box is best cut. `rules` has one that shares the events evenly, and one that
keeps the most information.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.model.binned.binning import ChannelBinning, cell_sizes, shares_of


@dataclass(frozen=True)
class Box:
    """A range of cells along each axis, which may still be cut into `bins` bins."""

    extents: tuple[slice, ...]
    bins: int

    def sides(self, cells: Floats, axis: int) -> tuple[Floats, Floats]:
        """The sums of `cells` below and above a cut after each of its cells along an axis."""
        others = tuple(other for other in range(len(self.extents)) if other != axis)
        below = np.cumsum(cells[self.extents].sum(axis=others), axis=0)
        return below, below[-1] - below

    def halves(self, cut: "Cut") -> list["Box"]:
        """The boxes on each side of a cut."""
        extent, before, after = self.extents[cut.axis], slice(cut.axis), slice(cut.axis + 1, None)
        middle = extent.start + cut.last + 1
        sides = slice(extent.start, middle), slice(middle, extent.stop)
        return [
            Box((*self.extents[before], side, *self.extents[after]), bins)
            for side, bins in zip(sides, cut.bins, strict=True)
        ]


class Cut(NamedTuple):
    """A cut after a box's cell `last` along `axis`, and the bins that each side may have."""

    gain: float
    axis: int
    last: int
    bins: tuple[int, int]


Rule: TypeAlias = Callable[[Box], Cut | None]


def merge_cells(shape: tuple[int, ...], rule: Rule, most: int) -> Ints:
    """Each cell's bin, of `most` or fewer. The cut that gains the most is always made next."""
    boxes = [Box(tuple(slice(0, size) for size in shape), most)]
    cuts = [rule(boxes[0])]
    while len(boxes) < most:
        place = int(np.argmax([cut.gain if cut else -np.inf for cut in cuts]))
        if (best := cuts[place]) is None:
            break
        halves = boxes[place].halves(best)
        boxes[place : place + 1], cuts[place : place + 1] = halves, map(rule, halves)
    bins = np.empty(shape, dtype=np.int64)
    for index, box in enumerate(boxes):
        bins[box.extents] = index
    return bins


def binning_of_boxes(
    edges: Mapping[str, Floats], boxes: Ints, cut: str | None, contents: Floats | None = None
) -> ChannelBinning:
    """The binning that puts each cell in its box, with only the edges that it needs.

    `contents`, the cells' expected events in C order, give its `shares`.
    """
    needed = {}
    if contents is not None:
        contents = np.reshape(contents, boxes.shape)
    for axis, (name, all_edges) in enumerate(edges.items()):
        used = np.sort(np.unique(boxes, axis=axis, return_index=True)[1])
        boxes = boxes.take(used, axis=axis)
        needed[name] = np.append(all_edges[used], all_edges[-1])
        if contents is not None:
            contents = np.add.reduceat(contents, used, axis=axis)
    binning = ChannelBinning(needed, cut, boxes)
    if contents is None:
        return binning
    # Negative weights can leave a cell below zero, and a box that expects nothing goes by size.
    cells = boxes.ravel()
    shares = shares_of(np.maximum(contents.ravel(), 0), cells)
    empty = np.bincount(cells + 1, shares)[cells + 1] == 0
    by_size = shares_of(cell_sizes(binning.edges), cells)
    return replace(binning, shares=np.where(empty, by_size, shares))
