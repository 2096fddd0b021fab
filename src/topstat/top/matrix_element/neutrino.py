"""The leptonic b's pT and the neutrino's pz that give the W and the top their masses.

The frame is turned and boosted along the beam until the lepton runs along x. The b is
p·n, with n = (cosh η, cos φ, sin φ, sinh η), and the neutrino's pT is K − p·nT. With
A = M²/(2 pTℓ) and D = (m² − M²)/2, the two masses require

    Eν = A + νx,      v ≡ n·W = D/p,      νz sinh η = α + βp − v.

A massless neutrino then makes a quartic in v, which Ferrari's method splits into two quadratics.
"""

from typing import NamedTuple

from topstat._jit.compiled import inlined
from topstat._jit.lanes import (
    Lanes,
    absolute,
    at_least,
    at_most,
    cube_root,
    sqrt,
    where_less,
)

# Roots count as merging where the Jacobian is below this share of its usual size, M·v.
_MERGING = 0.1
_TINY = 1e-30


class Direction(NamedTuple):
    """A massless four-momentum over its pT."""

    t: float
    x: float
    y: float
    z: float


class LeptonicTop(NamedTuple):
    """K, A, D, α and β; and the roots v = centre ± apart ± √(gap2 ± skew), first signs alike."""

    kx: Lanes
    ky: Lanes
    a: Lanes
    d: Lanes
    alpha: Lanes
    beta: float
    centre: Lanes
    apart: Lanes
    gap2: Lanes
    skew: Lanes


class Solution(NamedTuple):
    """One root. `weight` is 4 pTℓ/(Eν J), and 0 where the root is not physical."""

    b_pt: Lanes
    b_dot_w: Lanes
    energy: Lanes
    pz: Lanes
    weight: Lanes


@inlined
def leptonic_top(
    lepton_pt: float, b: Direction, kx: Lanes, ky: Lanes, w2: Lanes, top2: Lanes
) -> LeptonicTop:
    """Split (v² − αv − βD)² = sinh²η (r₂v² + r₁v + r₀), in which the bracket is v²νz²."""
    a, d = w2 * (0.5 / lepton_pt), 0.5 * (top2 - w2)
    alpha = b.t * a + (b.t - b.x) * (lepton_pt + kx) - b.y * ky
    beta = 1.0 - b.t * b.x
    # In this unit the sixth powers of the cubic's terms stay within single precision.
    unit = absolute(alpha) + 100.0 * b.t
    per_unit = 1.0 / unit
    half, scaled_d = 0.5 * alpha * per_unit, d * per_unit * per_unit
    r2 = (a * (a + 2.0 * kx) - ky * ky) * per_unit * per_unit
    r1 = 2.0 * (b.y * ky - b.x * a) * per_unit * scaled_d
    r0 = (-b.y * b.y) * scaled_d * scaled_d
    # With w = v − α/2, it is (w² − g)² = q₂w² + q₁w + q₀.
    g, sinh2 = half * half + beta * scaled_d, b.z * b.z
    q2, q1, q0 = sinh2 * r2, sinh2 * (2.0 * r2 * half + r1), sinh2 * ((r2 * half + r1) * half + r0)
    lead = 2.0 * g + 0.5 * q2
    shift = _largest_root(lead + 2.0 * g, q0 + 2.0 * g * lead, lead * q0 - 0.125 * q1 * q1)
    slope = sqrt(at_least(2.0 * (shift + lead), _TINY))
    gap2, skew = 0.25 * q2 - 0.5 * shift, 0.5 * q1 / slope
    area = unit * unit
    return LeptonicTop(
        kx, ky, a, d, alpha, beta, 0.5 * alpha, 0.5 * slope * unit, gap2 * area, skew * area
    )


@inlined
def _largest_root(c2: Lanes, c1: Lanes, c0: Lanes) -> Lanes:
    """Of x³ + c₂x² + c₁x + c₀: a closed form, polished so that a small root keeps its digits."""
    third = c2 * (1 / 3)
    p = third * third - c1 * (1 / 3)
    q = third * (0.5 * c1 - third * third) - 0.5 * c0
    excess = q * q - p * p * p
    radical = cube_root(absolute(q) + sqrt(at_least(excess, _TINY)))
    only = (radical + p / radical) * where_less(q, 0.0, -1.0, 1.0)
    # With three roots it is 2√p cos(θ/3), where cos θ = q/p^(3/2): a polynomial in cos(θ/2).
    size = sqrt(at_least(p, 1e-20))
    h = sqrt(at_most(at_least(0.5 + 0.5 * q / (size * size * size), 0.0), 1.0))
    cosine = 0.500009 + h * (0.576877 + h * (-0.106919 + h * (0.039049 - h * 0.009023)))
    root = where_less(excess, 0.0, 2.0 * size * cosine, only) - third
    for _ in range(2):
        slope = (3.0 * root + 2.0 * c2) * root + c1
        step = (((root + c2) * root + c1) * root + c0) / slope
        root -= where_less(absolute(step), 0.01 * (size + absolute(root)), step, 0.0)
    return root


@inlined
def root_of(top: LeptonicTop, number: int) -> Lanes:
    """v at the root with this number, from 0 to 3: NaN or negative if there is none."""
    pair, member = 1.0 - (number & 2), 1.0 - 2 * (number & 1)
    return top.centre + pair * top.apart + member * sqrt(top.gap2 + pair * top.skew)


@inlined
def solution(top: LeptonicTop, b: Direction, v: Lanes, w_mass: float) -> Solution:
    """The momenta at a root, and J = ∂(M², m²)/∂(p, νz) = 4 pTℓ j/Eν.

    Where two roots merge, j vanishes and points are spread as j dj. Below δ, 1/j is therefore
    replaced by (3 − 2j²/δ²)/δ, which has the same integral and no pole.
    """
    pt = top.d / v
    x, y = top.kx - pt * b.x, top.ky - pt * b.y
    energy, z = top.a + x, (top.alpha + top.beta * pt - v) * (1.0 / b.z)
    j = absolute(z * (v + top.beta * pt) + pt * b.z * (b.x * top.a - b.y * y))
    delta = (_MERGING * w_mass) * v
    inverse = 1.0 / at_least(j, delta)
    weight = inverse * (3.0 - 2.0 * (j * inverse) * (j * inverse))
    # Rounding can invent a root, which then has a massive neutrino.
    mass2 = absolute(top.a * (energy + x) - y * y - z * z)
    weight = where_less(mass2, 0.05 * energy * energy, where_less(0.0, v, weight, 0.0), 0.0)
    return Solution(where_less(0.0, weight, pt, 1.0), v, energy, z, weight)
