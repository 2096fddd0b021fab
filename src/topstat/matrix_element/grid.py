"""The hypotheses at which probabilities are wanted."""

from dataclasses import dataclass

import numpy as np

from topstat.arrays import Floats
from topstat.errors import InputError
from topstat.likelihood.unbinned.density import Axis
from topstat.matrix_element.amplitudes import STANDARD_F0, W_MASS

# Hypotheses are computed in this order. The jet scale comes last because it shares its points.
PARAMETERS = ("mtop", "mw", "f0", "jes")


@dataclass(frozen=True)
class Grid:
    """Every combination of the top mass, the W mass, F0 and the jet energy scale.

    Each is an `Axis` or one value. With no `f0`, the W's helicity is the Standard Model's.
    Tables have a dimension for each axis, in this order.
    """

    mtop: Axis | float = 175.0
    mw: Axis | float = W_MASS
    f0: Axis | float | None = None
    jes: Axis | float = 1.0

    def __post_init__(self) -> None:
        mtop, mw, f0, jes = self.values
        if not (mw.min() > 0 and mtop.min() > 1.1 * mw.max()):
            raise InputError(
                f"the top mass, from {mtop.min():g} GeV, must be well above the W's, "
                f"{mw.max():g} GeV; check the grid and its units"
            )
        if not jes.min() > 0 or not (self.f0 is None or 0 <= f0.min() <= f0.max() <= 1):
            raise InputError("the jet energy scale must be positive, and F0 from 0 to 1")

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The parameters that vary."""
        each = (getattr(self, name) for name in PARAMETERS)
        return tuple(axis for axis in each if isinstance(axis, Axis))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes on each axis."""
        return tuple(axis.size for axis in self.axes)

    @property
    def values(self) -> list[Floats]:
        """The values of each of the four parameters."""
        each = (self.mtop, self.mw, STANDARD_F0 if self.f0 is None else self.f0, self.jes)
        return [v.nodes if isinstance(v, Axis) else np.array([float(v)]) for v in each]
