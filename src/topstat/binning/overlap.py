"""How far apart two binned distributions are."""

import numpy as np

from topstat._support.arrays import Floats


def widths_apart(overlap: Floats | float) -> Floats:
    """Gaussians that lie d widths apart have an overlap, Σ√(pq), of exp(−d²/8)."""
    return np.sqrt(-8 * np.log(np.clip(overlap, 1e-300, 1)))
