"""The narrow cells in which a morph's samples are filled, to see how they move."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.binning.edges import adaptive_edges
from topstat.events.table import Events
from topstat.histograms.morphs.quadrature import divide
from topstat.model.binned.binning import ChannelBinning

# All the cells of a grid, by the number of observables.
_CELLS, _CELLS_BEYOND = {1: 160, 2: 900}, 2000
# An observable that does not move still gets cells, as if it moved by this share of the fastest.
_LEAST_SPEED = 0.25
_FEWEST_EVENTS = 100
# Up to so many different values, each repeated this often, are a count or a category.
_MOST_CATEGORIES, _REPEATS = 30, 5


def narrow_cells(
    grid: ChannelBinning, free: Collection[str], samples: Sequence[Events]
) -> ChannelBinning:
    """The grid with new edges on its `free` axes. If it has none, its own cells are divided.

    `samples` are some of the signal's events, in the order of their generated values. An
    observable gets the more cells the faster it moves.
    """
    values = {
        name: [_inside(each.numbers(name), grid.limits(name)) for each in samples]
        for name in grid.edges
    }
    joined = {name: np.concatenate([[], *each]) for name, each in values.items()}
    edges = {
        name: _between(np.unique(own), grid.edges[name]) if name in free else grid.edges[name]
        for name, own in joined.items()
        if len(own) and len(np.unique(own)) <= min(_MOST_CATEGORIES, len(own) / _REPEATS)
    }
    # Automatic bins must end on the edges that were given.
    edges |= {name: own for name, own in grid.edges.items() if free and name not in free}
    names = [name for name in grid.edges if name not in edges]
    counts = np.array([1 if name in free else len(grid.edges[name]) - 1 for name in names])
    speeds = np.array([_speed(values[name]) for name in names])
    speeds = np.hypot(speeds, _LEAST_SPEED * speeds.max(initial=1e-9))
    room = _CELLS.get(len(grid.edges), _CELLS_BEYOND) / np.prod(
        [len(e) - 1 for e in edges.values()]
    )
    while len(names) and counts.prod() < room and counts.max() < _CELLS[1]:
        counts[np.argmax(speeds / counts)] += 1
    for name, count in zip(names, counts.tolist(), strict=True):
        given = grid.edges[name]
        edges[name] = (
            _following(joined[name], given[[0, -1]], max(count, 2))
            if name in free
            else divide(given, count)
        )
    return replace(grid, edges={name: edges[name] for name in grid.edges})


def stored_cells(grid: ChannelBinning, stored: ChannelBinning) -> ChannelBinning:
    """A grid of wider bins, with a ready-made histogram's own edges between them."""
    edges = {}
    for (name, given), own in zip(grid.edges.items(), stored.edges.values(), strict=True):
        margin = np.diff(own).min() / 100
        apart = np.abs(own[:, None] - given).min(axis=1) > margin
        edges[name] = np.union1d(given, own[apart & (given[0] < own) & (own < given[-1])])
    return replace(grid, edges=edges)


def _inside(values: Floats, limits: Floats) -> Floats:
    return values[(limits[0] <= values) & (values < limits[-1])]


def _between(values: Floats, edges: Floats) -> Floats:
    middles = (values[1:] + values[:-1]) / 2
    return np.array([edges[0], *middles[(edges[0] < middles) & (middles < edges[-1])], edges[-1]])


def _speed(samples: Sequence[Floats]) -> float:
    """How far the quartiles move from the first sample to the last, in units of their distance."""
    filled = [each for each in samples if len(each) >= _FEWEST_EVENTS]
    if len(filled) < 2:
        return 1.0
    first, last = (np.quantile(each, [0.25, 0.5, 0.75]) for each in (filled[0], filled[-1]))
    return float(np.linalg.norm(last - first) / (np.ptp(first) + np.ptp(last) or np.inf))


def _following(values: Floats, limits: Floats, count: int) -> Floats:
    """Cells that are narrow where the events are, with round numbers as their edges."""
    values = _inside(values, limits)
    if len(values) < _FEWEST_EVENTS:
        return np.linspace(limits[0], limits[1], count + 1)
    edges = np.unique(adaptive_edges(values, limits, count))
    gaps = np.diff(edges)
    places = 1 - np.floor(np.log10(np.minimum(gaps[1:], gaps[:-1]))).astype(int)
    inner = np.unique(
        [round(x, n) for x, n in zip(edges[1:-1].tolist(), places.tolist(), strict=True)]
    )
    # Ties crowd edges together, closer than stored histograms can tell them apart.
    inner = inner[np.diff(inner, prepend=limits[0]) > 1e-5 * np.abs(limits).max()]
    return np.array([limits[0], *inner[inner < limits[1] - 1e-5 * np.abs(limits).max()], limits[1]])
