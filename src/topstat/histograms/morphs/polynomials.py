"""Vertical morphing: a polynomial in each bin."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.nodes import Monomials, Nodes
from topstat.histograms.smoothing import smoothed


@dataclass(frozen=True, eq=False)
class Polynomials:
    """`points` are the generated values. Slopes and curvatures are smoothed against `smooth_on`."""

    points: Floats
    monomials: Monomials
    nodes: Mapping[str, Nodes]
    smooth_on: Mapping[str, Histogram] | None = None

    def rows(self, points: Floats, count: int) -> dict[str, Floats]:
        """At each point, the contents and then their spread: `count` rows in all."""
        terms = self.monomials.at(points)
        return {
            c: np.tensordot(terms, each[:, :count], 1) for c, each in self._coefficients.items()
        }

    @property
    def sizes(self) -> Floats:
        """Each sample's effective events."""
        return np.sum([n.per_event * np.abs(n.values).sum(axis=1) for n in self.nodes.values()], 0)

    @cached_property
    def _coefficients(self) -> dict[str, Floats]:
        """Least squares with one weight per sample: a bin's own variance would bias it low."""
        roots = np.sqrt(self.sizes)
        weights = np.linalg.pinv(self.monomials.at(self.points) * roots[:, None]) * roots
        found = {c: np.tensordot(weights, each.rows, 1) for c, each in self.nodes.items()}
        for channel, nominal in (self.smooth_on or {}).items():
            found[channel][1:] = [smoothed(rows, nominal) for rows in found[channel][1:]]
        return found
