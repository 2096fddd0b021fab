"""Integrating a subsample's densities with points that follow them, however sharp they are.

Each observable's range is cut into intervals that get equally many Sobol points. They start
even, and are narrowed where the densities are large, as in VEGAS.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.unbinned.subsample import Subsample

# A density is refused if its integral is further than this from 1.
WORST_INTEGRAL = 0.02
# An integral that is further than this from 1 is first taken for a fault of the integration.
PRECISION = 0.005
# There are 2 to the power of this many points, at most.
LARGEST_EXPONENT = 18

# Points are added only up to this many times hypotheses. The first points' splines must fit too.
_LARGEST_TABLE, _MOST_COEFFICIENTS = 2**25, 2**27
# A power of two, so that Sobol points share themselves equally among the intervals.
_INTERVALS = 128
_ROUNDS = 4
# So much of the points stays where it was, and as much again is even, to find what was missed.
_RESERVE = 0.1


@dataclass(frozen=True, eq=False)
class Integration:
    """Points, the volume that each stands for, and each process's probability in that volume."""

    edges: dict[str, Floats]
    points: Events
    volumes: Floats
    shares: dict[str, Floats]

    @classmethod
    def of(cls, subsample: Subsample) -> Self:
        """Even points or, until the integrals are 1 or have settled, better placed and more."""
        if not subsample.ranges:
            raise InputError("this model has no observables to sample; give it a source")
        edges: dict[str, Floats] = {
            name: np.linspace(*limits, _INTERVALS + 1) for name, limits in subsample.ranges.items()
        }
        width = math.prod(axis.size + 2 for axis in subsample.signal.axes)
        first = min(
            11 + 2 * len(edges), LARGEST_EXPONENT, int(math.log2(_MOST_COEFFICIENTS / width))
        )
        hypotheses = math.prod(axis.size for axis in subsample.signal.axes)
        last = min(int(math.log2(_LARGEST_TABLE / hypotheses)), LARGEST_EXPONENT)
        found = cls._on(subsample, edges, first)
        for exponent in [first] * _ROUNDS + list(range(first + 1, last + 1)):
            before = found.integrals
            if not (subsample.signal.is_smooth and PRECISION < np.abs(before - 1).max() < np.inf):
                break
            found = cls._on(subsample, found._narrowed(), exponent)
            settled = np.abs(found.integrals - before).max() <= PRECISION
            if settled and np.abs(found.integrals - 1).max() <= WORST_INTEGRAL:
                break
        return found

    @classmethod
    def _on(cls, subsample: Subsample, edges: dict[str, Floats], exponent: int) -> Self:
        points, volumes = sobol_points(edges, exponent)
        densities = subsample.signal, *subsample.backgrounds.values()
        shares = {
            name: (np.exp(density.tabulated(points)).T * volumes).T
            for name, density in zip(subsample.processes, densities, strict=True)
        }
        return cls(edges, points, volumes, shares)

    @property
    def integrals(self) -> Floats:
        """Of every process, under every hypothesis."""
        return np.concatenate([np.ravel(each.sum(axis=0)) for each in self.shares.values()])

    def check_normalised(self) -> None:
        """Refuse a density that does not integrate to 1 under every hypothesis."""
        ranges = {name: (float(each[0]), float(each[-1])) for name, each in self.edges.items()}
        for name, each in self.shares.items():
            integrals = np.ravel(each.sum(axis=0))
            if not abs((worst := integrals[np.abs(integrals - 1).argmax()]) - 1) <= WORST_INTEGRAL:
                raise InputError(
                    f"the density of {name!r} integrates to {worst:.3g} over {ranges}, not to 1; "
                    "normalise it there under every hypothesis"
                )

    def _narrowed(self) -> dict[str, Floats]:
        """Edges at the quantiles of all the densities, which count alike."""
        weights = np.zeros(len(self.points))
        for each in self.shares.values():
            table = each.reshape(len(weights), -1)
            weights += (table / np.maximum(table.sum(axis=0), 1e-300)).mean(axis=1)
        narrowed: dict[str, Floats] = {}
        for name, edges in self.edges.items():
            contents = np.histogram(self.points[name], edges, weights=weights)[0]
            contents *= (1 - 2 * _RESERVE) / len(self.shares)
            contents += _RESERVE * (1 / _INTERVALS + np.diff(edges) / np.ptp(edges))
            below = np.cumsum([0, *contents])
            narrowed[name] = np.interp(np.linspace(0, below[-1], len(edges)), below, edges)
        return narrowed


def sobol_points(edges: Mapping[str, Floats], exponent: int) -> tuple[Events, Floats]:
    """2^`exponent` points, equally many in each interval of each observable, and their volumes."""
    from scipy.stats import qmc

    unit = qmc.Sobol(len(edges), rng=0).random_base2(exponent)
    columns, volumes = {}, np.full(len(unit), 1 / len(unit))
    for (name, steps), places in zip(edges.items(), unit.T, strict=True):
        within, intervals = np.modf(places * (len(steps) - 1))
        lows, widths = (each[intervals.astype(np.int64)] for each in (steps, np.diff(steps)))
        columns[name] = lows + within * widths
        volumes *= widths * (len(steps) - 1)
    return Events(columns), volumes
