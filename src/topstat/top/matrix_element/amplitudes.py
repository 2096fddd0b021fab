"""The leading-order amplitudes, without spin correlation: |M|² = gs⁴ · P · F_lep · F_had.

The same functions serve numpy arrays and kernels alike. Masses that end in 2 are squared.
"""

import math
from typing import Any

from topstat._jit.compiled import inlined_or_plain

FERMI_CONSTANT = 1.1663788e-5
PICOBARN_GEV2 = 3.893794e8
W_MASS = 80.4
# Electrons and muons of either charge, times two quark doublets of three colours.
LEPTON_JETS_CHANNELS = 24
ALL_CHANNELS = 81
# In place of F0, this asks for the Standard Model's value at each top's and W's own mass.
STANDARD_F0 = -1.0


def top_width(top_mass: Any, w_mass: Any) -> Any:
    """Γt = GF Mt³ (1 − y)²(1 + 2y)/(8π√2), with y = MW²/Mt²."""
    y = (w_mass / top_mass) ** 2
    return FERMI_CONSTANT * top_mass**3 * (1 - y) ** 2 * (1 + 2 * y) / (8 * math.pi * math.sqrt(2))


def w_width(w_mass: Any) -> Any:
    """ΓW = 9 GF MW³/(6π√2), so that the nine decays add up to one."""
    return 9 * FERMI_CONSTANT * w_mass**3 / (6 * math.pi * math.sqrt(2))


def couplings(top_mass: Any, w_mass: Any, alpha_s: float) -> Any:
    """gs⁴ (gW⁴/8)², times the integrals π/(MΓ) of the four Breit-Wigners."""
    weak = (4 * math.sqrt(2) * FERMI_CONSTANT * w_mass**2) ** 2 / 8
    peaks = math.pi**2 / (top_mass * top_width(top_mass, w_mass) * w_mass * w_width(w_mass))
    return (4 * math.pi * alpha_s * weak * peaks) ** 2


@inlined_or_plain
def quark_production(speed2: Any, along2: Any) -> Any:
    """P for qq̄, from the top's β² and β² cos²θ in the partons' frame: (2/9)(2 − β² sin²θ)."""
    return (2 / 9) * (2.0 - speed2 + along2)


@inlined_or_plain
def gluon_production(speed2: Any, along2: Any) -> Any:
    """P for gg: [1/(6τ₁τ₂) − 3/8] [τ₁² + τ₂² + r − r²/(4τ₁τ₂)].

    Here τ = (1 ∓ β cos θ)/2 and r = 1 − β².
    """
    r, inverse = 1.0 - speed2, 1.0 / (1.0 - along2)
    return ((2 / 3) * inverse - 3 / 8) * (0.5 + 0.5 * along2 + r - r * r * inverse)


@inlined_or_plain
def decay(top2: Any, w2: Any, cosine2: Any, cosine: Any, f0: float) -> Any:
    """F without its couplings and propagators: (m² − M²) [m²(1 − c²) + M²(1 + c)²].

    c is the cosine between the charged lepton and the b in the W's frame. Giving c² with c = 0
    averages over ±c. An `f0` shares the same total between the longitudinal and left-handed terms.
    """
    longitudinal, left = top2, w2
    if f0 != STANDARD_F0:
        total = top2 + 2.0 * w2
        longitudinal, left = f0 * total, 0.5 * (1.0 - f0) * total
    return (top2 - w2) * (longitudinal * (1.0 - cosine2) + left * (1.0 + 2.0 * cosine + cosine2))
