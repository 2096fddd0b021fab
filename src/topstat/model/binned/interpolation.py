"""How histosys and normsys modifiers depend on their parameter α.

Every code is a mixture of an odd and an even part. With S and A half the difference and half
the sum of the two variations, a histosys adds S α + A φ(α), and a normsys multiplies by
exp(S α + A φ(α)), its variations being logarithms. The codes differ in the even function φ,
except that code4 replaces the exponential by a polynomial where |α| < 1.
Combine's code, lnN, keeps the exponential, and rounds φ = |α| where |α| < ½.
"""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from topstat._jit.compiled import inlined
from topstat._jit.lanes import Lanes, where_less
from topstat._support.arrays import Floats
from topstat._support.errors import unknown_name

HistosysCode: TypeAlias = Literal["code0", "code2", "code4p"]
NormsysCode: TypeAlias = Literal["code1", "code4", "lnN"]

DEGREE = 6
LOG_NORMAL_WIDTH = 0.5


class Interpolation(NamedTuple):
    """A choice of codes, in the form that kernels take."""

    linear_histosys: bool
    quadratic_histosys: bool
    polynomial_normsys: bool
    cornered_normsys: bool


def interpolation_of(histosys: HistosysCode, normsys: NormsysCode) -> Interpolation:
    """Check the names of the codes."""
    if histosys not in get_args(HistosysCode):
        raise unknown_name("histosys interpolation", histosys, get_args(HistosysCode))
    if normsys not in get_args(NormsysCode):
        raise unknown_name("normsys interpolation", normsys, get_args(NormsysCode))
    return Interpolation(
        histosys == "code0", histosys == "code2", normsys == "code4", normsys == "code1"
    )


def to_parabola(unit: float) -> Floats:
    """A column of factors on S and A, after which a code4p histosys of x/`unit` adds Sx + Ax².

    The unit must be large, so that x/`unit` stays near zero.
    """
    return np.array([[unit], [8 / 15 * unit**2]])


def normsys_polynomial(log_high: Floats, log_low: Floats) -> Floats:
    """code4's coefficients of α¹ to α⁶, a row each.

    They match the exponentials' values and first two derivatives at α = ±1.
    """
    powers = np.arange(1, DEGREE + 1)
    conditions, targets = [], []
    for side, log in ((1.0, log_high), (-1.0, log_low)):
        value = side**powers
        conditions += [value, powers * value, powers * (powers - 1) * value]
        targets += [np.expm1(log), log * np.exp(log), log**2 * np.exp(log)]
    return np.linalg.inv(conditions) @ np.array(targets)


@inlined
def rounded_modulus(alpha: Lanes, width: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """φ, φ′ and φ″ for φ = |α|, or w (15 t² − 10 t⁴ + 3 t⁶)/8 where t = α/w lies within ±1."""
    sign = where_less(alpha, 0.0, -1.0, 1.0)
    t = where_less(sign * alpha, width, alpha * (1.0 / width), sign)
    t2 = t * t
    inner = width * t2 * (1.875 + t2 * (0.375 * t2 - 1.25))
    return (
        where_less(t2, 1.0, inner, sign * alpha),
        t * (3.75 + t2 * (2.25 * t2 - 5.0)),
        (3.75 + t2 * (11.25 * t2 - 15.0)) * (1.0 / width),
    )


@inlined
def extended_square(alpha: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """φ, φ′ and φ″ for φ = α², continued along its tangents beyond ±1."""
    t = where_less(alpha, -1.0, -1.0, where_less(alpha, 1.0, alpha, 1.0))
    return t * (2.0 * alpha - t), 2.0 * t, where_less(t * t, 1.0, 2.0, 0.0)
