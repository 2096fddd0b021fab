"""Integrating each event's cells: one for every assignment and hypothesis.

A coarse pass sizes them up. Those that matter are integrated afresh, with other points, in
numbers that follow their share of the event's probability. All the hypotheses use the same
points, which keeps an event's curve smooth.
"""

import math
from typing import NamedTuple

import numpy as np

from topstat._jit.compiled import entry_point, inlined, kernel, stay_separate
from topstat._jit.lanes import SINGLE_WIDTH
from topstat._support.arrays import Floats, Ints
from topstat.top.matrix_element.integrand import (
    Assignment,
    Hypothesis,
    IntegrandScratch,
    Jet,
    Physics,
    add_block,
    dot,
)
from topstat.top.matrix_element.neutrino import Direction
from topstat.top.reconstruction.assignments import ASSIGNMENTS

# The coarse pass has this share of the points, so that it too converges; and 64 at least.
_COARSE_SHARE, _FEWEST_BLOCKS = 1 / 32, 2
# Below this share of its peak, a curve needs less relative precision.
_WINGS = 0.1
# The leptonic b is kept this far from the lepton in η, where the quartic's roots would coincide.
_LEAST_SINH = 2e-3
# Jets that overlap exactly would divide by zero.
_LEAST_SEPARATION = 1e-6


class EventArrays(NamedTuple):
    """Events, with the lepton at η = φ = 0 in `directions` (event, jet, component).

    `quark` holds the mean and variance of each jet's ln pT as a light quark. `weights` are the
    assignments' tag probabilities, and `sets` each event's set of points.
    """

    lepton_pt: Floats
    to_x: Floats
    pair_pt: Floats
    directions: Floats
    energies: Floats
    stretches: Floats
    quark: Floats
    weights: Floats
    sets: Ints


class IntegrationPlan(NamedTuple):
    """A row of `Hypothesis` fields for each hypothesis; its factor at each jet scale; the points.

    Without `prune`, every cell gets all the points.
    """

    hypotheses: Floats
    factors: Floats
    points: Floats
    prune: bool


@entry_point("top.matrix_element")
def integrate(
    batch: EventArrays,
    plan: IntegrationPlan,
    physics: Physics,
    scratch: IntegrandScratch,
    cells: Floats,
    errors: Floats,
) -> None:
    """Fill `cells` (event, assignment, hypothesis, jet scale), and the `errors` of their sums.

    Those are summed over the assignments lane by lane, since they share their points.
    """
    most = plan.points.shape[1]
    _, assignments, hypotheses, scales = cells.shape
    lanes = np.zeros((assignments, hypotheses, scales, SINGLE_WIDTH))
    for event in range(len(cells)):
        number = batch.sets[event]
        blocks = np.full((assignments, hypotheses), max(int(_COARSE_SHARE * most), _FEWEST_BLOCKS))
        if plan.prune:
            coarse = plan.points[(number + 1) % len(plan.points)]
            _fill(cells[event], lanes, blocks, coarse, batch, event, plan, physics, scratch)
            _allot(blocks, cells[event], np.zeros((hypotheses, scales)), most)
        else:
            blocks.fill(most)
        _fill(
            cells[event], lanes, blocks, plan.points[number], batch, event, plan, physics, scratch
        )
        _fill_errors(errors[event], lanes, np.empty(SINGLE_WIDTH))


@kernel
def _fill_errors(errors: Floats, lanes: Floats, sums: Floats) -> None:
    """The standard error of the lanes' mean."""
    assignments, hypotheses, scales, _ = lanes.shape
    for h in range(hypotheses):
        for k in range(scales):
            mean = squares = 0.0
            for lane in range(SINGLE_WIDTH):
                sums[lane] = 0.0
            for a in range(assignments):
                for lane in range(SINGLE_WIDTH):
                    sums[lane] += lanes[a, h, k, lane]
            for lane in range(SINGLE_WIDTH):
                mean += sums[lane] / SINGLE_WIDTH
            for lane in range(SINGLE_WIDTH):
                squares += (sums[lane] - mean) ** 2
            errors[h, k] = math.sqrt(squares / (SINGLE_WIDTH * (SINGLE_WIDTH - 1)))


@kernel
def _allot(blocks: Ints, cells: Floats, totals: Floats, most: int) -> None:
    """Replace each cell's coarse `blocks` by a power of two, or by 0 if those will do."""
    assignments, hypotheses, scales = cells.shape
    peak = 0.0
    for h in range(hypotheses):
        for k in range(scales):
            for a in range(assignments):
                totals[h, k] += cells[a, h, k]
            peak = max(peak, totals[h, k])
    for a in range(assignments):
        for h in range(hypotheses):
            share = 0.0
            # Its neighbours vouch for a cell that the few coarse points underrated.
            for near in range(max(h - 1, 0), min(h + 2, hypotheses)):
                for k in range(scales):
                    level = totals[near, k] + _WINGS * peak
                    share = max(share, cells[a, near, k] / level if peak > 0 else 1.0)
            wanted, count = 1.5 * most * share**0.7, most
            while count > max(wanted, 1.0):
                count //= 2
            blocks[a, h] = count if count >= blocks[a, h] else 0


@kernel
def _fill(
    cells: Floats,
    lanes: Floats,
    blocks: Ints,
    points: Floats,
    batch: EventArrays,
    event: int,
    plan: IntegrationPlan,
    physics: Physics,
    scratch: IntegrandScratch,
) -> None:
    stay_separate()
    for a in range(len(ASSIGNMENTS)):
        for h in range(len(plan.hypotheses)):
            if blocks[a, h] == 0:
                continue
            row = plan.hypotheses[h]
            truth = Hypothesis(row[0], row[1], row[2], row[3], row[4])
            assignment = _assignment(batch, event, ASSIGNMENTS[a], truth.w_mass)
            for k in range(len(scratch.sums)):
                for lane in range(SINGLE_WIDTH):
                    scratch.sums[k, lane] = 0.0
            for block in range(blocks[a, h]):
                add_block(points[block], assignment, truth, physics, scratch)
            factor = batch.weights[event, a] * assignment.sharing_width
            factor /= dot(assignment.first.n, assignment.second.n) * blocks[a, h]
            for k in range(len(scratch.sums)):
                total, scale = 0.0, factor * plan.factors[h, k]
                for lane in range(SINGLE_WIDTH):
                    lanes[a, h, k, lane] = estimate = scale * scratch.sums[k, lane]
                    total += estimate
                cells[a, h, k] = total / SINGLE_WIDTH


@inlined
def _jet(batch: EventArrays, event: int, jet: int, least_sinh: float, extra_energy: float) -> Jet:
    n = batch.directions[event, jet]
    z = math.copysign(max(abs(n[3]), least_sinh), n[3])
    direction = Direction(math.sqrt(1 + z * z) + extra_energy, n[1], n[2], z)
    return Jet(direction, batch.energies[event, jet], batch.stretches[event, jet])


@inlined
def _assignment(batch: EventArrays, event: int, roles: Ints, w_mass: float) -> Assignment:
    """The points' y is centred where two log-normal quarks would meet the W's mass."""
    first = _jet(batch, event, roles[2], 0.0, _LEAST_SEPARATION)
    second = _jet(batch, event, roles[3], 0.0, 0.0)
    one, other = batch.quark[event, roles[2]], batch.quark[event, roles[3]]
    missing = math.log(w_mass**2 / (2 * dot(first.n, second.n))) - one[0] - other[0]
    variance = one[1] + other[1]
    centre = 0.5 * (one[0] - other[0] + missing * (one[1] - other[1]) / variance)
    # If the jets miss the mass, either of them may be the one at fault.
    width = 0.65 * math.sqrt(one[1] * other[1] / variance + (0.25 * missing) ** 2)
    return Assignment(
        batch.lepton_pt[event],
        batch.to_x[event, 0],
        batch.to_x[event, 1],
        batch.pair_pt[event, 0],
        batch.pair_pt[event, 1],
        _jet(batch, event, roles[0], _LEAST_SINH, 0.0),
        _jet(batch, event, roles[1], 0.0, 0.0),
        first,
        second,
        centre / math.log(2),
        width / math.log(2),
    )
