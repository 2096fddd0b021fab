"""What the terms of `responses` add to the unbinned kernel.

Events are summed at an *inner* point, where the terms have shifted the first axis and scaled the
fractions and yields. The tilts add −2 c·(Σg − Nμ) + N cᵀΣc for each subsample of N events. So after
a dataset is selected, their cost does not depend on its size.
"""

import math

from topstat._jit.compiled import inlined, inlined_or_plain, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.unbinned.layout import Tilts, UnbinnedKernel


@kernel
def to_inner_point(model: UnbinnedKernel, x: Floats) -> None:
    """Write each term's amount, and the inner point, with their slopes."""
    stay_separate()
    tilts, inner, size = model.tilts, model.inner, len(model.tilts.power)
    away = x[0] - tilts.learned_at[0]
    for term in range(size):
        t = (x[tilts.parameter[term]] - tilts.origin[term]) / tilts.unit[term]
        inner.amounts[term] = t if tilts.power[term] == 1 else t * t
        inner.slopes[term] = (1.0 if tilts.power[term] == 1 else 2.0 * t) / tilts.unit[term]
        inner.moves[0, term] = inner.shifts[term] + tilts.growth[term] * away
    inner.factors[0] = 1.0 + dot(tilts.growth, inner.amounts, size)
    inner.point[0] = x[0] + dot(inner.moves[0], inner.amounts, size)
    for i in range(1, len(inner.point)):
        inner.factors[i] = math.exp(dot(tilts.moves[i], inner.amounts, size))
        inner.point[i] = x[i] * inner.factors[i]
        for term in range(size):
            inner.moves[i, term] = tilts.moves[i, term] * inner.point[i]


@kernel
def add_tilts(model: UnbinnedKernel, gradient: Floats) -> float:
    """Return the tilts' part of −2 ln L, and take all derivatives from the inner point to x."""
    stay_separate()
    inner, size = model.inner, len(model.tilts.power)
    for i in range(len(gradient)):
        own = i < len(inner.point)
        gradient[i] = inner.gradient[i] * inner.factors[i] if own else 0.0
        for j in range(i + 1):
            entry = inner.hessian[i, j] * inner.factors[i] * inner.factors[j] if own else 0.0
            model.scratch.hessian[i, j] = entry
    value = 0.0
    for term in range(size):
        miss = dot(inner.covariance[term], inner.amounts, size) - inner.sums[term]
        value += inner.amounts[term] * (miss - inner.sums[term])
        _add_term(model, term, 2.0 * miss, gradient)
    return value


@inlined
def _add_term(model: UnbinnedKernel, term: int, slope: float, gradient: Floats) -> None:
    """One term's share of its parameter's derivatives. `slope` is that at a fixed inner point."""
    tilts, inner, place = model.tilts, model.inner, model.tilts.parameter[term]
    row, pairs, own = model.scratch.hessian[place], inner.pairs, inner.slopes[term]
    for other in range(term + 1):
        pairs[other] = 2.0 * inner.covariance[term, other]
    for i in range(len(inner.point)):
        slope += inner.gradient[i] * inner.moves[i, term]
        bend = inner.gradient[i] * tilts.moves[i, term] if i else 0.0
        for j in range(len(inner.point)):
            bend += inner.hessian[max(i, j), min(i, j)] * inner.moves[j, term]
        row[i] += own * bend * inner.factors[i]
        for other in range(term + 1):
            pairs[other] += bend * inner.moves[i, other]
    gradient[place] += own * slope
    row[0] += own * inner.gradient[0] * tilts.growth[term]
    row[place] += 2.0 * (tilts.power[term] - 1) * slope / tilts.unit[term] ** 2
    for other in range(term + 1):
        twice = 2.0 if tilts.parameter[other] == place and other < term else 1.0
        row[tilts.parameter[other]] += twice * own * inner.slopes[other] * pairs[other]


@inlined_or_plain
def shift_and_strength(tilts: Tilts, term: int, best: float) -> tuple[float, float]:
    """A term's shift, and the factor on its tilt, for data with this best hypothesis."""
    distance = min(max(best - tilts.learned_at[0], tilts.span[term, 0]), tilts.span[term, 1])
    shift, fading = tilts.moves[0, term], tilts.fading[term]
    exponent = fading[0] + distance * (fading[1] + distance * fading[2])
    bent = shift + tilts.bend[term] * (distance * distance - shift * shift)
    return bent, math.exp(min(max(exponent, -1.0), 1.0))


@inlined_or_plain
def noise_shift(tilts: Tilts, x: Floats) -> float:
    """That of the last term, with the doubts of single sides at these values of the parameters."""
    variance = tilts.moves[0, -1] ** 2
    for term in range(len(tilts.power)):
        t = (x[tilts.parameter[term]] - tilts.origin[term]) / tilts.unit[term]
        variance += (tilts.doubt[term] * t * (t - tilts.side[term])) ** 2
    return math.sqrt(variance)


@inlined
def dot(a: Floats, b: Floats, count: int) -> float:
    """Σ a b."""
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total
