"""Moving local parameters to their optimum for the current shared ones.

That straightens the narrow valley along which they compensate a systematic, so Newton's method
needs fewer steps. With ν = a + b γ the optimum is the larger root of a quadratic,
from p (γ − c) + b (1 − n/ν) = 0 under a Gaussian constraint of precision p
and centre c, and from τ (1 − c/γ) + b (1 − n/ν) = 0 under a Poisson constraint, or none if τ = 0.

In a bin with no events a pooled error also takes up the barrier, which then needs no softening.
"""

from topstat._jit.compiled import inlined
from topstat._jit.lanes import Lanes, at_least, at_most, head, load, sqrt, store, where_less
from topstat.model.binned.barriers import floor_of, full_stiffness
from topstat.model.binned.rates import FEW_EVENTS, layer_rate, layer_values, off_zero, span
from topstat.model.binned.state import BinnedKernel


@inlined
def relax_block(model: BinnedKernel, block: int, rate: Lanes) -> Lanes:
    """Move a block's layers in turn, update its parts, and return its new ν."""
    blocks, point, limits = model.blocks, model.point, model.limits
    count = load(model.dataset.counts, block)
    _, bins = span(blocks.first_bin, block)
    first, layers = span(blocks.first_layer, block)
    for layer in range(layers):
        i, old = blocks.layer_parameter[first + layer], layer_values(model, first + layer, bins)
        carried, inverse = layer_rate(model, block, layer, layer), 1.0 / old
        rest, slope = rate - carried, carried * inverse
        new = _optimum(model, i, rest, slope, count)
        lower, upper = load(limits.lower, i), load(limits.upper, i)
        new = where_less(new, lower, lower, where_less(upper, new, upper, new))
        # Near zero the barriers come in, which the quadratic leaves out. An added error, which may
        # be negative, is near them only if the whole bin is.
        least = where_less(lower, 0.0, rest + slope * new, at_most(carried, slope * new))
        movable = head(load(limits.movable, i), bins, 0.0)
        moves = where_less(FEW_EVENTS, least, movable, 0.0)
        moves = where_less(0.0, at_most(count, slope), where_less(rest, -1e-9, 0.0, moves), 0.0)
        if layer == layers - 1 and blocks.pooled[block] == layers and model.dataset.has_barriers[0]:
            in_empty = _optimum_if_empty(model, block, i, rest, slope)
            fits = where_less(lower, in_empty, where_less(in_empty, upper, slope, 0.0), 0.0)
            cushioned = where_less(0.0, fits, where_less(0.0, count, 0.0, movable), 0.0)
            store(point.cushioned, block, cushioned)
            new, moves = where_less(0.0, cushioned, in_empty, new), moves + cushioned
        store(point.theta, i, where_less(0.0, moves, new, load(point.theta, i)))
        ratio = where_less(0.0, moves, off_zero(new) * inverse, 1.0)
        for part in range(blocks.first_part[block], blocks.first_part[block + 1]):
            if model.parts.carries[part, layer]:
                store(point.multiplier, part, load(point.multiplier, part) * ratio)
                store(point.part_rate, part, load(point.part_rate, part) * ratio)
        rate = rest + carried * ratio
    store(point.rate, block, rate)
    return rate


@inlined
def _optimum_if_empty(model: BinnedKernel, block: int, i: int, a: Lanes, b: Lanes) -> Lanes:
    p, c = load(model.precision, i), load(model.dataset.centre, i)
    free, push = c - b / p, full_stiffness(model, block) * b
    return free + push * at_least(floor_of(model, block) - a - b * free, 0.0) / (p + push * b)


@inlined
def _optimum(model: BinnedKernel, i: int, a: Lanes, b: Lanes, n: Lanes) -> Lanes:
    p, tau, c = load(model.precision, i), load(model.tau, i), load(model.dataset.centre, i)
    square = b * where_less(0.0, p, p, tau + b)
    linear = (p + tau) * (a - c * b) + b * where_less(0.0, p, b, a - n)
    constant = where_less(0.0, p, b * (a - n), 0.0) - (p + tau) * c * a
    root = sqrt(linear * linear - 4.0 * square * constant)
    # Of the formula's two forms, the one that does not cancel.
    above = where_less(0.0, linear, -2.0 * constant, root - linear)
    return above / where_less(0.0, linear, linear + root, 2.0 * square)
