"""Merging cells into the few bins that keep most of their information."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.model.binned.binning import ChannelBinning

_TINY = 1e-100

Box = tuple[slice, ...]


@dataclass(frozen=True)
class _Split:
    gain: float
    halves: tuple[Box, ...]


def informative_boxes(rates: Floats, slopes: Floats, *, most: int, fewest_events: float) -> Ints:
    """Each cell's bin. Bins are boxes, split one at a time where that gains the most.

    The last axis of `rates` and `slopes` runs over the measurements that matter, each with
    the information Σ slope²/rate. Every bin keeps `fewest_events` at the first one's rates.
    """
    whole = tuple(slice(0, size) for size in rates.shape[:-1])
    boxes = [(whole, _best_split(whole, rates, slopes, fewest_events))]
    while len(boxes) < most:
        best = max(range(len(boxes)), key=lambda i: boxes[i][1].gain)
        if not (halves := boxes[best][1].halves):
            break
        boxes[best : best + 1] = [
            (half, _best_split(half, rates, slopes, fewest_events)) for half in halves
        ]
    bins = np.empty(rates.shape[:-1], dtype=np.int64)
    for index, (box, _) in enumerate(boxes):
        bins[box] = index
    return bins


def binning_of_boxes(edges: Mapping[str, Floats], boxes: Ints, cut: str | None) -> ChannelBinning:
    """The binning that puts each cell in its box, with only the edges that it needs."""
    needed = {}
    for axis, (name, all_edges) in enumerate(edges.items()):
        used = np.sort(np.unique(boxes, axis=axis, return_index=True)[1])
        boxes = boxes.take(used, axis=axis)
        needed[name] = np.append(all_edges[used], all_edges[-1])
    return ChannelBinning(needed, cut, boxes)


def closed(edges: Floats) -> Floats:
    """These edges, with the last bin holding its upper edge too."""
    return np.append(edges[:-1], np.nextafter(edges[-1], np.inf))


def _best_split(box: Box, rates: Floats, slopes: Floats, fewest_events: float) -> _Split:
    best = _Split(0.0, ())
    for axis, extent in enumerate(box):
        others = tuple(other for other in range(len(box)) if other != axis)
        rate, slope = (np.cumsum(each[box].sum(axis=others), axis=0) for each in (rates, slopes))
        gains = (
            _information(rate, slope)
            + _information(rate[-1] - rate, slope[-1] - slope)
            - _information(rate[-1], slope[-1])
        )
        gains[np.minimum(rate[:, 0], rate[-1, 0] - rate[:, 0]) < fewest_events] = 0
        if gains.max() > best.gain:
            cut = extent.start + int(gains.argmax()) + 1
            sides = slice(extent.start, cut), slice(cut, extent.stop)
            best = _Split(gains.max(), tuple((*box[:axis], s, *box[axis + 1 :]) for s in sides))
    return best


def _information(rates: Floats, slopes: Floats) -> Floats:
    return np.sum(slopes**2 / np.maximum(rates, _TINY), axis=-1)
