"""A subsample's densities, integrated over a fine grid of cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.model.quadrature import gauss_rule
from topstat.unbinned import splines
from topstat.unbinned.integration import (
    LARGEST_EXPONENT,
    PRECISION,
    Integration,
    sobol_points,
)
from topstat.unbinned.subsample import Subsample

_MOST_CELLS, _MOST_ALONG_AXIS = 1000, 64
_MOST_POINTS = 2**LARGEST_EXPONENT
_ORDER = 3
_CHUNK = 8192

Edges = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Cells:
    """`table[i, j, ...]` is the integral over one cell of the rows of `Subsample.curves`."""

    edges: dict[str, Floats]
    table: Floats

    @classmethod
    def of(cls, subsample: Subsample, mix: Floats) -> Self:
        """Cells at the quantiles of the density that is a table row times `mix`."""
        if not subsample.ranges:
            raise InputError("this model has no observables to bin")
        size = min(round(_MOST_CELLS ** (1 / len(subsample.ranges))), _MOST_ALONG_AXIS)
        even = {name: np.linspace(*limits, size + 1) for name, limits in subsample.ranges.items()}
        cells = cls._at_quantiles(even, partial(_by_gauss_rules, subsample), mix)
        exact = subsample.integrals()
        # Not the spline coefficients beyond the grid's ends, which need not be densities.
        checked = np.append(
            subsample.inner_coefficients(), np.ones(len(subsample.backgrounds), bool)
        )
        if not np.all((np.abs(cells._totals - exact) <= PRECISION * exact)[checked]):
            # Either the rules have missed a sharp feature, or a density is not normalised.
            integration = Integration.of(subsample)
            integration.check_normalised()
            places = np.linspace(0, 1, size + 1)
            start = {name: np.quantile(each, places) for name, each in integration.edges.items()}
            points = sobol_points(integration.edges, LARGEST_EXPONENT)
            cells = cls._at_quantiles(start, partial(_by_points, subsample, *points), mix)
        return cls(cells.edges, cells.table * (exact / cells._totals))

    @classmethod
    def _at_quantiles(cls, start: Edges, integrals: Callable[[Edges], Floats], mix: Floats) -> Self:
        rates = integrals(start) @ mix
        edges = {
            name: _quantiles(steps, np.moveaxis(rates, axis, 0).reshape(len(rates), -1).sum(axis=1))
            for axis, (name, steps) in enumerate(start.items())
        }
        return cls(edges, integrals(edges))

    @property
    def _totals(self) -> Floats:
        return self.table.reshape(-1, self.table.shape[-1]).sum(axis=0)


def _quantiles(edges: Floats, contents: Floats) -> Floats:
    """As many edges again, at round numbers, with about equal contents between them."""
    below = np.concatenate([[0], np.cumsum(contents)])
    inner = np.interp(np.linspace(0, below[-1], len(edges)), below, edges)
    decimals = -int(np.floor(np.log10(np.diff(inner).min() / 2)))
    return np.concatenate([edges[:1], inner[1:-1].round(decimals), edges[-1:]])


def _by_gauss_rules(subsample: Subsample, edges: Edges) -> Floats:
    shape = [len(axis) - 1 for axis in edges.values()]
    # Wide cells in the tails are cut into pieces, as far as the number of points allows.
    pieces = int(np.clip(_MOST_POINTS ** (1 / len(shape)) / _ORDER - shape[0], 1, shape[0] // 2))
    rules = [
        gauss_rule(axis, np.linspace(axis[0], axis[-1], pieces + 1), _ORDER)
        for axis in edges.values()
    ]
    grids = np.meshgrid(*(points for points, _ in rules), indexing="ij")
    events = Events({name: grid.ravel() for name, grid in zip(edges, grids, strict=True)})
    weights = sparse.csc_array([[1.0]])
    for _, along_axis in rules:
        weights = sparse.kron(weights, sparse.csc_array(along_axis), format="csc")
    return _sums(subsample, events, weights).reshape(*shape, -1)


def _by_points(subsample: Subsample, points: Events, volumes: Floats, edges: Edges) -> Floats:
    shape = [len(axis) - 1 for axis in edges.values()]
    places = [np.digitize(points[name], axis[1:-1]) for name, axis in edges.items()]
    entries = np.ravel_multi_index(places, shape), np.arange(len(points))
    weights = sparse.csc_array((volumes, entries), shape=(np.prod(shape), len(points)))
    return _sums(subsample, points, weights).reshape(*shape, -1)


def _sums(subsample: Subsample, events: Events, weights: sparse.csc_array) -> Floats:
    """The events' table rows, summed with each row of `weights`."""
    # A cell's rate must be positive, even if no point falls in it or all of them underflow.
    table = np.full((weights.shape[0], len(subsample.integrals())), splines.FLOOR)
    for start in range(0, len(events), _CHUNK):
        rows = slice(start, start + _CHUNK)
        curves, log_scale = subsample.curves(events.take(rows))
        table += weights[:, rows] @ (curves * np.exp(log_scale)[:, None])
    return table
