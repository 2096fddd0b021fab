"""The integral's points: scrambled Sobol sequences, shaped like the integrand's peaks."""

from functools import lru_cache

import numpy as np

from topstat._jit.lanes import SINGLE_WIDTH, zeros
from topstat._support.arrays import Floats

# A block's rows. The masses are t in s = M² + MΓt, and the W's two quarks share its
# momentum according to SHARING.
SHARING, HADRONIC_W, LEPTONIC_W, LEPTONIC_TOP, HADRONIC_TOP, WEIGHT = range(6)
# Lane i of a block belongs to scramble i % _SCRAMBLES.
_SCRAMBLES = 4
# Events use different sets of points, so that their errors do not add up.
_SETS = 16
# Above 1, a Breit-Wigner's tails get more than their share of points: a badly measured event
# lies there.
_REACH = {HADRONIC_W: 1.5, LEPTONIC_W: 1.2, LEPTONIC_TOP: 1.25, HADRONIC_TOP: 1.25}
_WIDE_REACH = 2.3
_FARTHEST = 1e5


def breit_wigner(uniform: Floats, reach: float) -> tuple[Floats, Floats]:
    """Values of t, and weights that make them follow 1/[π(1 + t²)].

    With t = sinh v that density is 1/(π cosh v), and v is drawn `reach` times as wide.
    """
    narrow = np.arcsinh(np.tan(np.pi * (uniform - 0.5)))
    t = np.clip(np.sinh(reach * narrow), -_FARTHEST, _FARTHEST)
    return t, reach * np.cosh(narrow) / np.cosh(reach * narrow)


def sobol(dimensions: int, size: int, seed: int) -> Floats:
    """`size` points strictly inside the unit cube, with a row for each dimension."""
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, bits=30, rng=seed).random(size).T + 2.0**-31


@lru_cache(maxsize=4)
def point_sets(points: int, seed: int, *, wide: bool = False) -> Floats:
    """An array of (set, block, row, lane). The first 2ⁿ blocks of a set are evenly spread.

    So is each lane of those blocks, whose 32 estimates therefore give the error. The spread of
    the four scrambles alone would not: its pulls follow Student's t, with a variance of 3.
    """
    from scipy.stats import qmc

    # One more coordinate deals out a scramble's points. By their order, a lane would be a slab.
    further = qmc.Sobol(WEIGHT + 1, scramble=False).random(points // _SCRAMBLES)[:, -1]
    dealt = further.reshape(1, -1, SINGLE_WIDTH // _SCRAMBLES).argsort()
    sets = zeros(_SETS, points // SINGLE_WIDTH, WEIGHT + 1, SINGLE_WIDTH, dtype=np.float32)
    for number in range(_SETS * _SCRAMBLES):
        rows = sobol(WEIGHT, points // _SCRAMBLES, seed * _SETS * _SCRAMBLES + number)
        # Student's t with two degrees of freedom, whose tails outlast any transfer function's.
        uniform = rows[SHARING]
        rows[SHARING] = (2 * uniform - 1) / np.sqrt(2 * uniform * (1 - uniform))
        weight = (2 + rows[SHARING] ** 2) ** 1.5
        for row, reach in _REACH.items():
            rows[row], factor = breit_wigner(rows[row], _WIDE_REACH if wide else reach)
            weight *= factor
        blocks = np.vstack([rows, weight]).reshape(WEIGHT + 1, -1, SINGLE_WIDTH // _SCRAMBLES)
        blocks = np.take_along_axis(blocks, dealt, axis=2)
        sets[number // _SCRAMBLES, :, :, number % _SCRAMBLES :: _SCRAMBLES] = blocks.swapaxes(0, 1)
    return sets
