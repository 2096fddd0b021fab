"""The working memory of many fits that advance together.

Every field's last axis runs over the fits, or lanes, so that loops over it vectorise. The
fields of one record lie at offsets that the compiler knows, so it needs no explicit vectors.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topstat._jit.lanes import zeros

LANES = 64

# The parameters: a factor on each measured four-momentum, then the neutrino's momentum.
HADRONIC_B, QUARK_1, QUARK_2, LEPTONIC_B, LEPTON, NEUTRINO_X, NEUTRINO_Y, NEUTRINO_Z = range(8)
MEASURED, PARAMETERS = 5, 8
E, X, Y, Z = range(4)

# The four resonances, and the range of parameters that makes up each.
HADRONIC_W, HADRONIC_TOP, LEPTONIC_W, LEPTONIC_TOP = range(4)
RESONANCES = 4
FIRST = (QUARK_1, HADRONIC_B, LEPTON, LEPTONIC_B)
END = (LEPTONIC_B, LEPTONIC_B, PARAMETERS, PARAMETERS)

IDLE = -1


class MassConstraints(NamedTuple):
    """MW, 1/σW², and 1/(2σt²), the precision of the two top masses' difference."""

    w_mass: float
    w_precision: float
    top_precision: float


_NUMBERS = {
    # What was measured. The tangent is ∂(E, px, py, pz)/∂parameter.
    "tangent": (PARAMETERS, 4),
    "precision": (PARAMETERS,),
    "unclustered": (4,),
    "unclustered_precision": (),
    # The point being tried.
    "point": (PARAMETERS,),
    "chi2": (),
    "imbalance": (4,),
    "momentum": (RESONANCES, 4),
    "mass": (RESONANCES,),
    "inverse_mass": (RESONANCES,),
    "inverse_neutrino_energy": (),
    # Derivatives there, of the masses and of χ²/2. A force is ∂(χ²/2)/∂mass.
    "slope": (RESONANCES, PARAMETERS),
    "force": (RESONANCES,),
    "expected_force": (RESONANCES,),
    "gradient": (PARAMETERS,),
    "hessian": (PARAMETERS, PARAMETERS),
    # Newton's step from there.
    "inverse_pivot": (PARAMETERS,),
    "lowest_pivot": (),
    "step": (PARAMETERS,),
    "step_length": (),
    "expected_gain": (),
    # The lowest point so far.
    "best_point": (PARAMETERS,),
    "best_chi2": (),
    "best_top_mass": (),
}
_COUNTERS = ("task", "passes", "finished")
_RECORD = np.dtype(
    [(name, np.float64, (*shape, LANES)) for name, shape in _NUMBERS.items()]
    + [(name, np.int64, (LANES,)) for name in _COUNTERS],
    align=True,
)

FitStates: TypeAlias = Any


def new_states() -> np.ndarray:
    """An array of one record of idle lanes, starting on a cache line."""
    lanes = zeros(1, dtype=_RECORD)
    lanes["task"] = IDLE
    return lanes
