"""A free, quartic dependence on a parameter, made of pyhf's own modifiers.

As in the export's cubic, the parameter is stretched so that a histosys adds S α + A φ(α), with
φ ≈ 15α²/8. A normsys whose sides are equal multiplies by g(α) ≈ 1 + kα². So two samples give

    [T + S α + A φ]  +  [C α + Q φ] g(α).
"""

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.interpolation import normsys_polynomial
from topstat.unbinned.export import channels
from topstat.unbinned.export.morphing import Morphing, rounded_square
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.subsample import SIGNAL

# g(±1): large, so that g differs from 1 although α stays small.
_NORMSYS = 1000.0


class Quartic(Morphing):
    """Its coefficients are T, S, A, C and Q."""

    def signal(self, templates: Templates, poi: str) -> list[channels.Spec]:
        """The signal's two samples. The second is empty at the reference."""
        nominal, odd, even, cubic, quartic = self.coefficients(templates)
        empty, factor = np.zeros_like(nominal), channels.normsys(poi, _NORMSYS, _NORMSYS)
        return [
            channels.sample(f"{SIGNAL}_1", nominal, channels.histosys(poi, nominal, odd, even)),
            channels.sample(
                f"{SIGNAL}_2", empty, channels.histosys(poi, empty, cubic, quartic), factor
            ),
        ]

    def _terms(self, values: Floats) -> Floats:
        alpha, log = self.alpha(values), np.log([_NORMSYS])
        factor = np.polynomial.Polynomial([1, *normsys_polynomial(log, log)[:, 0]])(alpha)
        square = rounded_square(alpha)
        return np.column_stack(
            [np.ones(len(alpha)), alpha, square, alpha * factor, square * factor]
        )
