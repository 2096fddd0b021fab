"""A sample's content in each bin, g(u), where u = nominal + Σ histosys shifts.

g is u itself, or u floored at zero, or nominal × exp(u − nominal). The floor's corner is rounded
to a parabola. A renormalised sample's F also holds N = I/G, where I is the sum of its nominal, and
G = I + Σ (g − u) for a floor, or Σ g for the exponential.
"""

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._jit.lanes import (
    WIDTH,
    Lanes,
    add,
    any_positive,
    at_least,
    exp,
    load,
    number,
    spread,
    store,
    total,
    where_less,
)
from topstat.model.binned.layout import EVEN, LINEAR, LOGARITHMIC, ODD, RENORMALISED
from topstat.model.binned.state import BinnedKernel


@inlined
def shape_blocks(model: BinnedKernel, block: int) -> None:
    """Fill `shapes` for a block, or at its first block for all of a renormalised channel."""
    blocks, totals, until = model.blocks, model.shapes.total, model.blocks.shaped_until[block]
    if not until:
        return
    first, count = (
        blocks.first_sample[block],
        blocks.first_part[block + 1] - blocks.first_part[block],
    )
    for sample in range(first, first + count):
        totals[sample] = 0.0
    for each in range(block, until):
        for i in range(count):
            _shape(model, blocks.first_part[each] + i, first + i)
    for i in range(count):
        if totals[first + i]:
            _renormalise(model, block, i)


@inlined
def _shape(model: BinnedKernel, part: int, sample: int) -> None:
    parts, point, shapes = model.parts, model.point, model.shapes
    odd, even, nominal = spread(0.0), spread(0.0), load(parts.nominal, part)
    for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
        column, curve = parts.histosys_column[entry], parts.histosys_curve[entry]
        odd += load(parts.histosys, (entry, ODD)) * number(point.alpha, column)
        even += load(parts.histosys, (entry, EVEN)) * number(point.even, (0, curve))
    shaping, content = model.samples.shaping[sample], nominal + (odd + even)
    if shaping != LINEAR:
        corner = load(parts.corner, part)
        shapes.is_bent[part] = shaping == LOGARITHMIC or any_positive(corner - content)
        if shapes.is_bent[part]:
            plain = nominal if shaping == LOGARITHMIC else content
            if shaping == LOGARITHMIC:
                content = slope = bend = nominal * exp(odd + even)
            else:
                content, slope, bend = _floored(content, corner)
            store(shapes.slope, part, slope)
            store(shapes.bend, part, bend)
            if shaping >= RENORMALISED:
                so_far = shapes.total[sample] or model.samples.integral[sample]
                shapes.total[sample] = so_far + total(content - plain)
    store(shapes.content, part, content)


@inlined
def _floored(u: Lanes, corner: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """g, g′ and g″."""
    height = at_least(u + corner, 0.0)
    bend = where_less(u, corner, where_less(0.0, height, 0.5 / corner, 0.0), 0.0)
    slope = height * bend
    return where_less(u, corner, 0.5 * height * slope, u), where_less(u, corner, slope, 1.0), bend


@kernel
def _renormalise(model: BinnedKernel, block: int, i: int) -> None:
    """Multiply the F of a channel's i-th sample by N, in its derivatives too."""
    stay_separate()
    blocks, parts, point, shapes = model.blocks, model.parts, model.point, model.shapes
    sample = blocks.first_sample[block] + i
    point.scale[sample] *= model.samples.integral[sample] / shapes.total[sample]
    for column in range(0, model.shaped, WIDTH):
        store(shapes.shrink, (sample, column), 0.0)
    for each in range(block, blocks.shaped_until[block]):
        part = blocks.first_part[each] + i
        if shapes.is_bent[part]:
            reach = total_slope(model, part, sample) * (-1.0 / shapes.total[sample])
            for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
                change = total(reach * shift_slope(model, entry))
                shapes.shrink[sample, parts.histosys_column[entry]] += change
    for column in range(0, model.shaped, WIDTH):
        place = sample, column
        shrink = load(shapes.shrink, place)
        add(point.bend, place, shrink * (shrink + 2.0 * load(point.log_slope, place)))
        add(point.log_slope, place, shrink)


@inlined
def total_slope(model: BinnedKernel, part: int, sample: int) -> Lanes:
    """∂G/∂u in a bent part."""
    return load(model.shapes.slope, part) - 1.0 * (model.samples.shaping[sample] != LOGARITHMIC)


@inlined
def shift_slope(model: BinnedKernel, entry: int) -> Lanes:
    """The derivative of one histosys shift by its α."""
    table, curve = model.parts.histosys, model.parts.histosys_curve[entry]
    slope = number(model.point.even, (1, curve))
    return load(table, (entry, ODD)) + load(table, (entry, EVEN)) * slope
