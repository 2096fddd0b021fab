"""Each bin's expected count: ν = Σ over samples of F × Π γ × its shaped content.

F is the product of a sample's factors and rates, and γ are local parameters. See `shaping` for the
content, and `pooled_errors` for the samples that stand for those.
"""

import math

from topstat._jit.compiled import inlined
from topstat._jit.lanes import (
    WIDTH,
    Lanes,
    head,
    load,
    number,
    product,
    spread,
    store,
    total,
    where_less,
)
from topstat._support.arrays import Floats, Ints
from topstat.model.binned.derived import derive
from topstat.model.binned.interpolation import LOG_NORMAL_WIDTH, extended_square, rounded_modulus
from topstat.model.binned.layout import EVEN, FIRST_POWER, ODD, RENORMALISED
from topstat.model.binned.pooled_errors import share_pooled_error
from topstat.model.binned.shaping import shape_blocks
from topstat.model.binned.state import BinnedKernel

# Derivatives divide by factors, so this stands in for a factor of zero.
_TINY_FACTOR = 1e-50
# A rate below this is zero, or comes from such a factor.
ZERO_RATE = 1e-35
# Below this a bin may be near a barrier: see `barriers`.
FEW_EVENTS = 1e-2
# code0 and code1 have a corner at α = 0, which is rounded within this distance.
_CORNER = 1e-5


@inlined
def set_point(model: BinnedKernel, x: Floats) -> None:
    """Take new parameter values, and compute what does not depend on the bin."""
    point = model.point
    for i in range(len(x)):
        point.theta[i] = x[i]
    if len(model.tape.result):
        derive(model)
    for column in range(len(model.tape.result), len(model.shared)):
        point.alpha[column] = point.theta[model.shared[column]]
    curves = model.parts.curve_column
    for curve in range(len(curves)):
        point.even[0, curve] = point.alpha[curves[curve]]
    narrowing = _corner(model) if model.interpolation.linear_histosys else 1.0
    for curve in range(0, len(curves), WIDTH):
        alpha, width = load(point.even, (0, curve)), load(model.parts.curve_width, curve)
        if model.interpolation.quadratic_histosys:
            even, slope, bend = extended_square(alpha)
        else:
            even, slope, bend = rounded_modulus(alpha, narrowing * width)
        store(point.even, (0, curve), even)
        store(point.even, (1, curve), slope)
        store(point.even, (2, curve), bend)
    for sample in range(len(point.scale)):
        point.scale[sample] = _scale(model, sample)


@inlined
def _corner(model: BinnedKernel) -> float:
    return _CORNER * math.sqrt(model.softness[0])


@inlined
def _scale(model: BinnedKernel, sample: int) -> float:
    """A sample's F. Fills its rows of `log_slope` and `bend`."""
    samples, point = model.samples, model.point
    scale, twin = 1.0, samples.twin[sample]
    if twin != sample:
        for column in range(0, len(point.alpha), WIDTH):
            store(point.log_slope, (sample, column), load(point.log_slope, (twin, column)))
            store(point.bend, (sample, column), load(point.bend, (twin, column)))
        return point.scale[twin]
    if samples.shaping[sample] >= RENORMALISED:
        for column in range(0, len(point.alpha), WIDTH):
            store(point.log_slope, (sample, column), 0.0)
            store(point.bend, (sample, column), 0.0)
    first, last = samples.first_normsys[sample], samples.first_normsys[sample + 1]
    if first < last:
        factors, exponents = spread(1.0), spread(0.0)
        for entry in range(first, last):
            column = samples.normsys_column[entry]
            factor, power, slope, bend = _normsys(model, entry, load(point.alpha, column))
            factors *= factor
            exponents += power
            store(point.log_slope, (sample, column), slope)
            store(point.bend, (sample, column), bend)
        exponent = total(exponents)
        scale = product(factors) * (math.exp(exponent) if exponent else 1.0)
    for entry in range(samples.first_factor[sample], samples.first_factor[sample + 1]):
        column = samples.factor_column[entry]
        value = _TINY_FACTOR if abs(point.alpha[column]) <= _TINY_FACTOR else point.alpha[column]
        scale *= value
        point.log_slope[sample, column] = 1.0 / value
    return scale


@inlined
def _normsys(model: BinnedKernel, entry: int, alpha: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Eight factors f = p × exp(e), as p, e, f′/f and f″/f."""
    table = model.samples.normsys
    odd, even = load(table, (entry, ODD)), load(table, (entry, EVEN))
    if not model.interpolation.polynomial_normsys:
        width = _corner(model) if model.interpolation.cornered_normsys else LOG_NORMAL_WIDTH
        phi, slope, bend = rounded_modulus(alpha, width)
        slope = odd + even * slope
        return spread(1.0), odd * alpha + even * phi, slope, slope * slope + even * bend
    value, slope, half_bend = load(table, (entry, FIRST_POWER + 5)), spread(0.0), spread(0.0)
    for power in range(4, -2, -1):
        half_bend = half_bend * alpha + slope
        slope = slope * alpha + value
        value = value * alpha + (
            load(table, (entry, FIRST_POWER + power)) if power >= 0 else spread(1.0)
        )
    square, outer_slope = alpha * alpha, where_less(alpha, 0.0, odd - even, odd + even)
    inverse = 1.0 / value
    return (
        where_less(square, 1.0, value, 1.0),
        where_less(square, 1.0, 0.0, outer_slope * alpha),
        where_less(square, 1.0, slope * inverse, outer_slope),
        where_less(square, 1.0, 2.0 * half_bend * inverse, outer_slope * outer_slope),
    )


@inlined
def span(firsts: Ints, item: int) -> tuple[int, int]:
    """Where an item's entries start in a packed list, and how many it has."""
    return int(firsts[item]), int(firsts[item + 1]) - int(firsts[item])


@inlined
def layer_values(model: BinnedKernel, layer: int, bins: int) -> Lanes:
    """A layer's γ, with 1 in unused lanes."""
    return off_zero(head(load(model.point.theta, model.blocks.layer_parameter[layer]), bins, 1.0))


@inlined
def off_zero(values: Lanes) -> Lanes:
    """Factors that can be divided by."""
    return where_less(values * values, _TINY_FACTOR**2, _TINY_FACTOR, values)


@inlined
def block_rate(model: BinnedKernel, block: int) -> Lanes:
    """A block's ν. Fills its parts' `multiplier` and `part_rate`. Blocks must come in order."""
    blocks, parts, point = model.blocks, model.parts, model.point
    _, bins = span(blocks.first_bin, block)
    first_layer, layers = span(blocks.first_layer, block)
    first_part, count = span(blocks.first_part, block)
    shape_blocks(model, block)
    if blocks.pooled[block]:
        share_pooled_error(model, block)
    rate = spread(0.0)
    for i in range(count):
        part = first_part + i
        multiplier = spread(number(point.scale, blocks.first_sample[block] + i))
        for layer in range(layers):
            if parts.carries[part, layer]:
                multiplier *= layer_values(model, first_layer + layer, bins)
        part_rate = multiplier * load(model.shapes.content, part)
        if model.shapes.is_bent[part]:
            multiplier *= load(model.shapes.slope, part)
        store(point.multiplier, part, multiplier)
        store(point.part_rate, part, part_rate)
        rate += part_rate
    store(point.rate, block, rate)
    return rate


@inlined
def layer_rate(model: BinnedKernel, block: int, layer: int, other: int) -> Lanes:
    """The rate of those parts of a block that carry both of these two of its layers."""
    carries, rate = model.parts.carries, spread(0.0)
    for part in range(model.blocks.first_part[block], model.blocks.first_part[block + 1]):
        if carries[part, layer] and carries[part, other]:
            rate += load(model.point.part_rate, part)
    return rate
