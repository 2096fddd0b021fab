"""A subsample's densities, integrated over a fine grid of cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from topstat.arrays import Floats
from topstat.errors import InputError
from topstat.events.table import Events
from topstat.likelihood.quadrature import gauss_rule
from topstat.likelihood.unbinned.lattice import WORST_INTEGRAL
from topstat.likelihood.unbinned.subsample import Subsample

_MOST_CELLS, _MOST_ALONG_AXIS = 1000, 64
_MOST_POINTS = 2**18
_ORDER = 3
_CHUNK = 8192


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
        rates = _integrals(subsample, even) @ mix
        edges = {
            name: _quantiles(steps, np.moveaxis(rates, axis, 0).reshape(size, -1).sum(axis=1))
            for axis, (name, steps) in enumerate(even.items())
        }
        table = _integrals(subsample, edges)
        totals, exact = table.reshape(-1, len(mix)).sum(axis=0), subsample.integrals()
        # Not the spline coefficients beyond the grid's ends, which need not be densities.
        checked = np.append(
            subsample.inner_coefficients(), np.ones(len(subsample.backgrounds), bool)
        )
        if np.any((np.abs(totals - exact) > WORST_INTEGRAL * exact)[checked]):
            raise InputError(
                f"the densities do not integrate to 1 over {subsample.ranges}, so they cannot "
                "be binned; normalise them, or narrow the ranges if they are sharply peaked"
            )
        return cls(edges, table * (exact / totals))


def _quantiles(edges: Floats, contents: Floats) -> Floats:
    """As many edges again, at round numbers, with about equal contents between them."""
    below = np.concatenate([[0], np.cumsum(contents)])
    inner = np.interp(np.linspace(0, below[-1], len(edges)), below, edges)
    decimals = -int(np.floor(np.log10(np.diff(inner).min() / 2)))
    return np.concatenate([edges[:1], inner[1:-1].round(decimals), edges[-1:]])


def _integrals(subsample: Subsample, edges: Mapping[str, Floats]) -> Floats:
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
    table = np.zeros((weights.shape[0], len(subsample.integrals())))
    for start in range(0, len(events), _CHUNK):
        rows = slice(start, start + _CHUNK)
        curves, log_scale = subsample.curves(events.take(rows))
        table += weights[:, rows] @ (curves * np.exp(log_scale)[:, None])
    return table.reshape(*shape, -1)
