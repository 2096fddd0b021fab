"""One assignment's integrand under one hypothesis, for a block of points and every jet scale.

The lepton and the jets' directions are exact. The variables are the four squared masses and
y = ½ ln(p₁/p₂), where pⱼ is the pT of the W's quarks (1, 2), the hadronic b (3) or the leptonic
b (4), and nⱼ its direction:

    p₁p₂ = M₁²/(2 n₁·n₂),      p₃ = (m₁² − M₁²)/(2 W·n₃),

    integrand = Σ_roots p₁p₂p₃p₄ Π Tⱼ · F_had F_lep · Σ L·P/(x₁x₂)² / (W·n₃ · j)

Factors that are the same at every point are left to the caller.
"""

import math
from typing import NamedTuple

from topstat._jit.compiled import inlined
from topstat._jit.lanes import (
    SINGLE_WIDTH,
    Lanes,
    add,
    any_positive,
    at_least,
    at_most,
    exp2,
    floor,
    load,
    sqrt,
    store,
    where_less,
)
from topstat._support.arrays import Floats
from topstat.top.matrix_element import points
from topstat.top.matrix_element.amplitudes import decay, gluon_production, quark_production
from topstat.top.matrix_element.neutrino import Direction, leptonic_top, root_of, solution

# The luminosities are tabulated in this many steps of x^¼. Points fall in many cells, so
# using each cell's centre leaves no bias that matters.
LUMINOSITY_STEPS = 512
_GAUSSIAN_IN_BASE_2 = math.sqrt(0.5 / math.log(2))


class Jet(NamedTuple):
    """A jet's direction in the lepton's frame; its energy, and E/pT, in the laboratory."""

    n: Direction
    energy: float
    stretch: float


class Assignment(NamedTuple):
    """An event with its jets in their roles.

    `forward` and `backward` turn E ± pz into x₁ and x₂. The pair of tops has the pT `pair_x`,
    `pair_y`. The points' y, in base 2, is spread by `sharing_width` around `sharing`.
    """

    lepton_pt: float
    forward: float
    backward: float
    pair_x: float
    pair_y: float
    leptonic_b: Jet
    hadronic_b: Jet
    first: Jet
    second: Jet
    sharing: float
    sharing_width: float


class Hypothesis(NamedTuple):
    """The top's and the W's mass and width, and the longitudinal fraction."""

    top_mass: float
    top_width: float
    w_mass: float
    w_width: float
    f0: float


class Physics(NamedTuple):
    """The responses' lines, 1/k for each jet scale, and the table of qq̄ and gg luminosities."""

    light: Floats
    b: Floats
    inverse_scales: Floats
    luminosities: Floats


class IntegrandScratch(NamedTuple):
    """Rows of 32: the sums and the hadronic side for each jet scale, and the table's answers."""

    sums: Floats
    hadronic: Floats
    looked_up: Floats


class _Response(NamedTuple):
    """A transfer function at the partons' energies. Its area is √(2π)·`area`."""

    core: Lanes
    core_sharpness: Lanes
    height: Lanes
    tail: Lanes
    tail_sharpness: Lanes
    area: Lanes


@inlined
def dot(a: Direction, b: Direction) -> float:
    """The Minkowski product."""
    return a.t * b.t - a.x * b.x - a.y * b.y - a.z * b.z


@inlined
def add_block(
    block: Floats, event: Assignment, truth: Hypothesis, physics: Physics, scratch: IntegrandScratch
) -> None:
    """Add the integrand at a block's points to `scratch.sums`."""
    n1, n2, n3, n4 = event.first.n, event.second.n, event.hadronic_b.n, event.leptonic_b.n
    w_had, top_had, allowed = _masses(block, points.HADRONIC_W, points.HADRONIC_TOP, truth)
    w_lep, top_lep, also_allowed = _masses(block, points.LEPTONIC_W, points.LEPTONIC_TOP, truth)
    y = event.sharing + event.sharing_width * load(block, points.SHARING)
    product = w_had * (0.5 / dot(n1, n2))
    p1 = sqrt(product) * exp2(at_most(at_least(y, -10.0), 10.0))
    p2 = product / p1
    along_1, along_2 = p1 * dot(n1, n3), p2 * dot(n2, n3)
    per_w_dot_b = 1.0 / (along_1 + along_2)
    p3, cosine = 0.5 * (top_had - w_had) * per_w_dot_b, (along_2 - along_1) * per_w_dot_b

    weight = load(block, points.WEIGHT) * allowed * also_allowed * product * p3 * per_w_dot_b
    weight *= decay(top_had, w_had, cosine * cosine, 0.0, truth.f0)
    _set_hadronic(weight, p1, p2, p3, event, physics, scratch)

    kx = (event.pair_x - event.lepton_pt) - (p1 * n1.x + p2 * n2.x + p3 * n3.x)
    ky = event.pair_y - (p1 * n1.y + p2 * n2.y + p3 * n3.y)
    plus = p1 * (n1.t + n1.z) + p2 * (n2.t + n2.z) + p3 * (n3.t + n3.z)
    minus = p1 * (n1.t - n1.z) + p2 * (n2.t - n2.z) + p3 * (n3.t - n3.z)
    top = leptonic_top(event.lepton_pt, n4, kx, ky, w_lep, top_lep)
    for number in range(4):
        v = root_of(top, number)
        if not any_positive(v * weight):
            continue
        found = solution(top, n4, v, truth.w_mass)
        energy = event.lepton_pt + found.energy + found.b_pt * n4.t
        pz = found.pz + found.b_pt * n4.z
        tops = (plus, minus, top_had), (energy + pz, energy - pz, top_lep)
        cosine = 1.0 - (2.0 * event.lepton_pt * (n4.t - n4.x)) * found.b_pt / top.d
        rest = found.weight * found.b_pt * decay(top_lep, w_lep, cosine * cosine, cosine, truth.f0)
        rest *= _production(tops[0], tops[1], event, physics, scratch)
        _add_root(where_less(0.0, rest, rest, 0.0), found.b_pt, event.leptonic_b, physics, scratch)


@inlined
def _masses(
    block: Floats, w_row: int, top_row: int, truth: Hypothesis
) -> tuple[Lanes, Lanes, Lanes]:
    """M² and m² of one top, and 1 where 0 < M² < m². Elsewhere they are harmless stand-ins."""
    w2 = truth.w_mass * (truth.w_mass + truth.w_width * load(block, w_row))
    top2 = truth.top_mass * (truth.top_mass + truth.top_width * load(block, top_row))
    allowed = where_less(1.0, w2, where_less(w2 + 1.0, top2, 1.0, 0.0), 0.0)
    w2 = where_less(0.0, allowed, w2, truth.w_mass**2)
    return w2, where_less(0.0, allowed, top2, truth.top_mass**2), allowed


@inlined
def _response(lines: Floats, energy: Lanes) -> _Response:
    width, tail_width = lines[1, 0] + lines[1, 1] * energy, lines[4, 0] + lines[4, 1] * energy
    height, per_both = (
        lines[2, 0] + lines[2, 1] * energy,
        _GAUSSIAN_IN_BASE_2 / (width * tail_width),
    )
    return _Response(
        energy + lines[0, 0] + lines[0, 1] * energy,
        per_both * tail_width,
        height,
        energy + lines[3, 0] + lines[3, 1] * energy,
        per_both * width,
        width + height * tail_width,
    )


@inlined
def _at(response: _Response, energy: float) -> Lanes:
    core = (energy - response.core) * response.core_sharpness
    tail = (energy - response.tail) * response.tail_sharpness
    return exp2(0.0 - core * core) + response.height * exp2(0.0 - tail * tail)


@inlined
def _set_hadronic(
    weight: Lanes,
    p1: Lanes,
    p2: Lanes,
    p3: Lanes,
    event: Assignment,
    physics: Physics,
    scratch: IntegrandScratch,
) -> None:
    """The weight times the three hadronic jets' transfer functions, at each jet scale."""
    first = _response(physics.light, p1 * event.first.stretch)
    second = _response(physics.light, p2 * event.second.stretch)
    third = _response(physics.b, p3 * event.hadronic_b.stretch)
    weight /= first.area * second.area * third.area
    for place in range(len(physics.inverse_scales)):
        factor = physics.inverse_scales[place]
        value = weight * _at(first, factor * event.first.energy)
        value *= _at(second, factor * event.second.energy)
        store(scratch.hadronic, place, value * _at(third, factor * event.hadronic_b.energy))


@inlined
def _add_root(
    weight: Lanes, pt: Lanes, jet: Jet, physics: Physics, scratch: IntegrandScratch
) -> None:
    response = _response(physics.b, where_less(0.0, weight, pt, 1.0) * jet.stretch)
    weight /= response.area
    for place in range(len(physics.inverse_scales)):
        value = weight * _at(response, physics.inverse_scales[place] * jet.energy)
        add(scratch.sums, place, value * load(scratch.hadronic, place))


@inlined
def _production(
    one: tuple[Lanes, Lanes, Lanes],
    other: tuple[Lanes, Lanes, Lanes],
    event: Assignment,
    physics: Physics,
    scratch: IntegrandScratch,
) -> Lanes:
    """Σ L·P/(x₁x₂)², from each top's E + pz, E − pz and m². θ is the Collins-Soper angle."""
    plus, minus = one[0] + other[0], one[1] + other[1]
    transverse2 = plus * minus
    s = transverse2 - (event.pair_x**2 + event.pair_y**2)
    per_both = 1.0 / (s * transverse2)
    per_s, along = per_both * transverse2, one[0] * other[1] - one[1] * other[0]
    difference = (one[2] - other[2]) * per_s
    speed2 = 1.0 - 2.0 * (one[2] + other[2]) * per_s + difference * difference
    along2 = at_most(along * along * per_both, speed2)

    x1, x2 = plus * event.forward, minus * event.backward
    rows = scratch.looked_up
    store(rows, 0, _step(x1) * (LUMINOSITY_STEPS + 1) + _step(x2))
    for lane in range(SINGLE_WIDTH):
        cell = physics.luminosities[int(rows[0, lane])]
        rows[1, lane], rows[2, lane] = cell[0], cell[1]
    rate = load(rows, 1) * quark_production(speed2, along2)
    rate += load(rows, 2) * gluon_production(speed2, along2)
    inverse = per_both * s * (1.0 / (event.forward * event.backward))
    return rate * inverse * inverse


@inlined
def _step(x: Lanes) -> Lanes:
    """The table's row or column. The last holds zeros, for x ≥ 1 and for NaN."""
    return floor(at_most(sqrt(sqrt(x)), 1.0) * LUMINOSITY_STEPS)
