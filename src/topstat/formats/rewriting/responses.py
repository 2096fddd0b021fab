"""A systematic's response and a morph's spline, as the text of formulas or as numbers."""

import math
from collections.abc import Iterable

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.interpolation import (
    LOG_NORMAL_WIDTH,
    HistosysCode,
    NormsysCode,
    normsys_polynomial,
)
from topstat.model.binned.morphing import Basis
from topstat.model.binned.specification import Declaration
from topstat.model.formulas.parsing import quoted


def as_seen(name: str, own: Declaration) -> str:
    """What factors, rates and shapes see of a parameter."""
    if not own.is_rescaled:
        return quoted(name)
    return f"(({quoted(name)} - {_number(own.origin)}) / {_number(own.unit)})"


def even_response(alpha: str, code: HistosysCode, width: float = 1.0) -> str:
    """φ(α), which multiplies a shape's even part."""
    t = _clipped(alpha if width == 1 else f"{alpha} / {_number(width)}")
    if code == "code0":
        return f"abs({alpha})"
    if code == "code2":
        return f"{t} * (2 * {alpha} - {t})"
    return f"{alpha} * {t} * (1.875 + {t} * {t} * (0.375 * {t} * {t} - 1.25))"


def rate_response(alpha: str, high: float, low: float, code: NormsysCode) -> str:
    """The factor of a rate systematic."""
    logs = np.log([[high], [low]])
    odd, even = (_number((logs[0, 0] + sign * logs[1, 0]) / 2) for sign in (-1, 1))
    if code == "code4":
        t, terms = _clipped(alpha), [1.0, *normsys_polynomial(*logs)[:, 0]]
        return f"{_polynomial(t, terms)} * exp(({alpha} - {t}) * ({odd} + {even} * {t}))"
    modulus = even_response(alpha, "code0" if code == "code1" else "code4p", LOG_NORMAL_WIDTH)
    return f"exp({odd} * {alpha} + {even} * {modulus})"


def even_at(alpha: Floats, code: HistosysCode, width: float = 1.0) -> Floats:
    """The values of `even_response`."""
    t = np.clip(alpha / width, -1, 1)
    if code == "code0":
        return np.abs(alpha)
    if code == "code2":
        return t * (2 * alpha - t)
    return alpha * t * (1.875 + t * t * (0.375 * t * t - 1.25))


def rate_at(alpha: Floats, high: float, low: float, code: NormsysCode) -> Floats:
    """The values of `rate_response`."""
    logs, t = np.log([[high], [low]]), np.clip(alpha, -1, 1)
    odd, even = ((logs[0, 0] + sign * logs[1, 0]) / 2 for sign in (-1, 1))
    if code == "code4":
        inside = np.polynomial.polynomial.polyval(t, [1.0, *normsys_polynomial(*logs)[:, 0]])
        return inside * np.exp((alpha - t) * (odd + even * t))
    modulus = even_at(alpha, "code0" if code == "code1" else "code4p", LOG_NORMAL_WIDTH)
    return np.exp(odd * alpha + even * modulus)


def spline_functions(basis: Basis) -> list[str]:
    """Each is its first polynomial, plus a power that sets in at each of its later knots."""
    x, degree = quoted(basis.parameter), basis.degree
    knots = np.array(basis.knots[degree : basis.size + 1])
    taylor = [basis.at(knots[:1], n)[0] / math.factorial(n) for n in range(degree + 1)]
    highest = basis.at((knots[:-1] + knots[1:]) / 2, degree) / math.factorial(degree)
    found = []
    for first, jumps in zip(np.transpose(taylor), np.diff(highest, axis=0).T, strict=True):
        terms = [_polynomial(f"({x} - {_number(knots[0])})", first)] * bool(first.any())
        terms += [
            f"{_number(jump)} * maximum({x} - {_number(knot)}, 0) ** {degree}"
            for knot, jump in zip(knots[1:-1], jumps, strict=True)
            if jump
        ]
        found.append(f"({' + '.join(terms)})")
    return found


def _number(value: float) -> str:
    return f"({float(value)!r})"


def _clipped(x: str) -> str:
    return f"minimum(maximum({x}, -1), 1)"


def _polynomial(x: str, terms: Iterable[float]) -> str:
    *lower, text = map(_number, terms)
    for term in reversed(lower):
        text = f"({term} + {x} * {text})"
    return text
