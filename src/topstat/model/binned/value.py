"""The binned −2 ln L and its gradient.

It is summed as the saturated model's value plus each term's excess over that, which keeps
differences precise however large the counts. A bin adds 2 (ν − n − n ln(ν/n)).
Near ν = 0 it adds more: see `barriers`.
"""

import math

from topstat._jit.compiled import entry_point, inlined, is_finite, kernel
from topstat._jit.lanes import (
    WIDTH,
    Lanes,
    add,
    head,
    load,
    log,
    spread,
    store,
    total,
    where_less,
)
from topstat._support.arrays import Floats
from topstat.model import hooks
from topstat.model.binned.barriers import floor_of, knee_scale, stiffness_of
from topstat.model.binned.derived import fold_gradient
from topstat.model.binned.rates import (
    FEW_EVENTS,
    ZERO_RATE,
    block_rate,
    layer_rate,
    layer_values,
    set_point,
    span,
)
from topstat.model.binned.relaxation import relax_block
from topstat.model.binned.shaping import shift_slope
from topstat.model.binned.state import BinnedKernel
from topstat.model.binned.terms import add_terms, set_quantities

_STIRLING_FROM = 15.0


@kernel
def _saturated_poisson(count: float) -> float:
    """−2 ln Poisson(n | n), by Stirling's series where the direct form would cancel."""
    if count < _STIRLING_FROM:
        return 2.0 * (count + math.lgamma(count + 1.0) - count * math.log(count)) if count else 0.0
    x = 1.0 / (count * count)
    series = 1 / 6 - x * (1 / 180 - x * (1 / 630 - x / 840))
    return math.log(2.0 * math.pi * count) + series / count


@hooks.implements(hooks.select, BinnedKernel)
def _select(model: BinnedKernel, dataset: int) -> None:
    _take_dataset(model, dataset)


@inlined
def _take_dataset(model: BinnedKernel, dataset: int) -> None:
    data, constraints, current = model.datasets[dataset], model.constraints, model.dataset
    saturated, has_barriers = constraints.normalisation, False
    for block in range(len(current.counts)):
        first, bins = span(model.blocks.first_bin, block)
        for lane in range(bins):
            count = current.counts[block, lane] = data[first + lane]
            saturated += _saturated_poisson(count)
            if model.limits.sink[block, lane]:
                current.knee[block, lane] = math.sqrt(min(count, FEW_EVENTS**2))
                has_barriers |= count < 1.0
    first = len(data) - len(constraints.parameter)
    for i in range(len(constraints.parameter)):
        centre = constraints.origin[i] + data[first + i] / constraints.factor[i]
        current.centre[constraints.parameter[i]] = centre
        if constraints.poisson[i]:
            saturated += _saturated_poisson(data[first + i])
    current.saturated[0], current.has_barriers[0] = saturated, has_barriers


@hooks.implements(hooks.evaluate, BinnedKernel)
def _evaluate(model: BinnedKernel, x: Floats, gradient: Floats, relax: bool) -> float:
    point = model.point
    set_point(model, x)
    for i in range(0, len(x), WIDTH):
        store(point.gradient, i, 0.0)
    for sample in range(len(point.scale_slope)):
        store(point.scale_slope, sample, 0.0)
    for column in range(model.shaped):
        store(point.by_column, column, 0.0)
    terms, bend = spread(0.0), knee_scale(model)
    for block in range(len(point.rate)):
        rate = block_rate(model, block)
        store(point.cushioned, block, 0.0)
        terms += _bin_terms(model, block, relax_block(model, block, rate) if relax else rate, bend)
        _add_block_gradient(model, block)
    has_terms = len(model.terms.tape.result) > 0
    value = math.inf if has_terms and not set_quantities(model) else 0.0
    value += _constraint_terms(model, len(x))
    _add_shared_gradient(model)
    if has_terms:
        value += add_terms(model, x)
    for i in range(len(x)):
        x[i] = point.theta[i] if model.limits.movable[i] else x[i]
        gradient[i] = point.gradient[i]
    value += total(terms) + model.dataset.saturated[0]
    return value if is_finite(value) else math.inf


@inlined
def _constraint_terms(model: BinnedKernel, parameters: int) -> float:
    """The constraints' excess. Adds to the gradient and fills `constraint_curvature`."""
    point, centres = model.point, model.dataset.centre
    squares = spread(0.0)
    for i in range(0, parameters, WIDTH):
        miss = load(point.theta, i) - load(centres, i)
        precision = where_less(miss, 0.0, load(model.precision_below, i), load(model.precision, i))
        squares += precision * miss * miss
        add(point.gradient, i, 2.0 * precision * miss)
        store(point.constraint_curvature, i, 2.0 * precision)
    value = total(squares)
    for i in model.counted:
        twice = 2.0 * model.tau[i]
        theta, centre = point.theta[i], centres[i]
        value += twice * (theta - centre) if theta >= 0.0 else math.inf
        point.gradient[i] += twice
        if centre > 0.0:
            ratio = centre / theta
            value += twice * centre * math.log(ratio)
            point.gradient[i] -= twice * ratio
            point.constraint_curvature[i] = twice * ratio / theta
    return value


@inlined
def _bin_terms(model: BinnedKernel, block: int, rate: Lanes, bend: float) -> Lanes:
    """A block's excess. Fills its `residual`, `weight` and `information`."""
    count, point = load(model.dataset.counts, block), model.point
    knee = load(model.dataset.knee, block) * bend
    place = where_less(0.0, knee, where_less(rate, knee, knee, rate), rate)
    inverse = where_less(0.0, count, 1.0 / place, 0.0)
    ratio = count * inverse
    seen = where_less(0.0, count, where_less(ZERO_RATE, place, count * log(ratio), math.inf), 0.0)
    depth = where_less(0.0, count, place, floor_of(model, block)) - rate
    barrier = where_less(0.0, depth, stiffness_of(model, block), 0.0)
    steepness = where_less(0.0, count, ratio * inverse, barrier)
    store(point.residual, block, 2.0 * (1.0 - ratio - steepness * depth))
    store(point.weight, block, 2.0 * steepness)
    store(point.information, block, 2.0 * where_less(FEW_EVENTS, rate, 1.0 / rate, steepness))
    return 2.0 * (rate - count + seen) + depth * (2.0 * ratio + steepness * depth)


@inlined
def _add_block_gradient(model: BinnedKernel, block: int) -> None:
    blocks, parts, point = model.blocks, model.parts, model.point
    residual = load(point.residual, block)
    first_part, count = span(blocks.first_part, block)
    for column in range(model.shaped):
        store(point.shape_slope, (block, column), 0.0)
    for i in range(count):
        part = first_part + i
        add(
            point.scale_slope,
            blocks.first_sample[block] + i,
            residual * load(point.part_rate, part),
        )
        multiplier = load(point.multiplier, part)
        for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
            place = block, parts.histosys_column[entry]
            add(point.shape_slope, place, multiplier * shift_slope(model, entry))
    for column in range(model.shaped):
        add(point.by_column, column, residual * load(point.shape_slope, (block, column)))
    _, bins = span(blocks.first_bin, block)
    first_layer, layers = span(blocks.first_layer, block)
    for layer in range(layers):
        slope = layer_rate(model, block, layer, layer) / layer_values(
            model, first_layer + layer, bins
        )
        parameter = blocks.layer_parameter[first_layer + layer]
        add(point.gradient, parameter, head(residual * slope, bins, 0.0))


@inlined
def _add_shared_gradient(model: BinnedKernel) -> None:
    point, sums = model.point, model.curvature.shared_vector
    for column in range(0, len(sums), WIDTH):
        store(sums, column, 0.0)
    for sample in range(len(point.scale_slope)):
        scale_slope = total(load(point.scale_slope, sample))
        for column in range(0, len(sums), WIDTH):
            add(sums, column, load(point.log_slope, (sample, column)) * scale_slope)
    for column in range(len(model.shared)):
        shape = total(load(point.by_column, column)) if column < model.shaped else 0.0
        if column < len(model.tape.result):
            point.derived_gradient[column] = sums[column] + shape
        else:
            point.gradient[model.shared[column]] += sums[column] + shape
    if len(model.tape.result):
        fold_gradient(model)


@entry_point("model")
def fill_rates(model: BinnedKernel, x: Floats) -> None:
    """Compute `point.rate` and `point.part_rate`."""
    set_point(model, x)
    for block in range(len(model.point.rate)):
        block_rate(model, block)


@entry_point("model")
def fill_saturated(model: BinnedKernel, out: Floats) -> None:
    """Write each dataset's saturated −2 ln L."""
    for dataset in range(len(out)):
        _take_dataset(model, dataset)
        out[dataset] = model.dataset.saturated[0]
