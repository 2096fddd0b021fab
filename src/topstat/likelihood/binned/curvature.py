"""The binned Hessian, H = Σ over bins of (W ∇ν ∇νᵀ + r ∇²ν) + the constraints' diagonal.

Here r and W are the first two derivatives of −2 ln L by ν. Each piece is a product of a few
rows: one for a bin, two for a sample. Local parameters meet only within their bin, so they are
eliminated bin by bin, which leaves a dense matrix over the shared parameters alone.

The stand-in for the Hessian is its expectation: r = 0 and W = 2/ν.
"""

import math

from topstat.arrays import Bools, Floats
from topstat.compiled import inlined, kernel
from topstat.likelihood import hooks
from topstat.likelihood.binned import matrices
from topstat.likelihood.binned.lanes import (
    WIDTH,
    Lanes,
    add,
    head,
    load,
    number,
    spread,
    store,
    total,
    where_less,
)
from topstat.likelihood.binned.layout import EVEN
from topstat.likelihood.binned.matrices import add_products, add_tile
from topstat.likelihood.binned.rates import layer_rate, layer_values, shift_slope, span
from topstat.likelihood.binned.state import BinnedKernel

# A pivot that has lost this much of its diagonal entry is rounding noise.
_PIVOT_NOISE = 1e-13
# One below this comes from a factor of zero.
_LEAST_PIVOT = 1e-40


@hooks.implements(hooks.factorise, BinnedKernel)
def _factorise(model: BinnedKernel, free: Bools, damping: Floats, exact: bool) -> bool:
    work, factor = model.curvature, model.factor
    for i in range(len(free)):
        work.free[i] = free[i]
        work.diagonal[i] = model.point.constraint_curvature[i] + damping[i] * model.unit[i] ** 2
    if not _assemble(model, exact, True):
        return False
    for column in range(factor.size):
        least = _PIVOT_NOISE * abs(factor.matrix[column, column]) + _LEAST_PIVOT
        factor.least_pivot[column] = least if free[model.shared[column]] else math.inf
    locals_ = int(model.blocks.layer_row[-1])
    add_products(factor.matrix, work.coupling, work.coupling, work.coupling_weight, locals_)
    return matrices.factorise(factor)


@hooks.implements(hooks.hessian, BinnedKernel)
def _hessian(model: BinnedKernel, out: Floats) -> None:
    blocks, work, shared = model.blocks, model.curvature, model.shared
    for i in range(len(out)):
        work.diagonal[i] = model.point.constraint_curvature[i]
        for j in range(len(out)):
            out[i, j] = 0.0
    _assemble(model, True, False)
    for row in range(len(shared)):
        for column in range(row, len(shared)):
            _put(model, out, shared[row], shared[column], model.factor.matrix[row, column])
    for block in range(len(blocks.first_sample)):
        first, layers = span(blocks.first_layer, block)
        for layer in range(first, first + layers):
            first_row, bins = span(blocks.layer_row, layer)
            for lane in range(bins):
                i = blocks.layer_parameter[layer] + lane
                for column in range(len(shared)):
                    _put(model, out, i, shared[column], work.coupling[first_row + lane, column])
                for other in range(first, layer + 1):
                    j = blocks.layer_parameter[other] + lane
                    _put(model, out, i, j, work.local[layer, other - first, lane])


@inlined
def _put(model: BinnedKernel, out: Floats, i: int, j: int, entry: float) -> None:
    out[i, j] = out[j, i] = entry * model.per_unit[i] * model.per_unit[j]


@kernel
def _assemble(model: BinnedKernel, exact: bool, eliminate: bool) -> bool:
    """Fill the shared matrix, `local` and `coupling`. False if an elimination fails."""
    blocks, work, matrix = model.blocks, model.curvature, model.factor.matrix
    for block in range(len(blocks.first_sample)):
        first_bin, bins = span(blocks.first_bin, block)
        first_layer, layers = span(blocks.first_layer, block)
        weight = load(model.point.weight if exact else model.point.information, block)
        _fill_local(model, block, weight, load(model.point.residual, block) * (1.0 * exact))
        if eliminate and not _eliminate(model, block, bins):
            return False
        store(work.bin_weight, first_bin, weight)
        _fill_rows(model, block, -1, work.jacobian, first_bin)
        for layer in range(layers):
            row = int(blocks.layer_row[first_layer + layer])
            if layer == 0 and _all_carry(model, block):
                _scale_rows(model, first_bin, row, bins)
            else:
                _fill_rows(model, block, layer, work.coupling, row)
    for column in range(0, len(matrix), WIDTH):
        for row in range(column + WIDTH):
            store(matrix, (row, column), 0.0)
    if exact:
        _start_with_sample_curvature(model)
    for column in range(len(model.shared)):
        matrix[column, column] += work.diagonal[model.shared[column]]
    add_products(matrix, work.jacobian, work.jacobian, work.bin_weight, int(blocks.first_bin[-1]))
    return True


@inlined
def _fill_local(model: BinnedKernel, block: int, weight: Lanes, residual: Lanes) -> None:
    """A block's local Hessian, and each part's weight in the layers' rows of the Hessian.

    ∂²L/∂γ∂α = Σ over parts of (W ∂ν/∂γ + r/γ if the part carries γ) × ∂(its rate)/∂α.
    """
    blocks, work = model.blocks, model.curvature
    first, layers = span(blocks.first_layer, block)
    first_part, parts = span(blocks.first_part, block)
    _, bins = span(blocks.first_bin, block)
    for layer in range(layers):
        inverse = 1.0 / layer_values(model, first + layer, bins)
        slope = layer_rate(model, block, layer, layer) * inverse
        store(work.local_vector, first + layer, slope)
        for other in range(layer):
            bend = layer_rate(model, block, layer, other) / layer_values(model, first + other, bins)
            entry = weight * slope * load(work.local_vector, first + other)
            store(work.local, (first + layer, other), entry + residual * bend * inverse)
        diagonal = load(work.diagonal, blocks.layer_parameter[first + layer])
        store(work.local, (first + layer, layer), weight * slope * slope + diagonal)
        for i in range(parts):
            carried = 1.0 if model.parts.carries[first_part + i, layer] else 0.0
            store(work.mixture, (layer, i), weight * slope + residual * inverse * carried)


@inlined
def _eliminate(model: BinnedKernel, block: int, bins: int) -> bool:
    """Factorise a block's local Hessian as L D Lᵀ, and apply L⁻¹ to `mixture`.

    `local` then holds L below the diagonal and 1/D on it, or zero for what is not free.
    """
    blocks, work = model.blocks, model.curvature
    first, layers = span(blocks.first_layer, block)
    _, parts = span(blocks.first_part, block)
    for layer in range(layers):
        row = first + layer
        pivot = diagonal = load(work.local, (row, layer))
        for other in range(layer):
            entry = load(work.local, (row, other))
            ratio = entry * load(work.local, (first + other, other))
            for later in range(other + 1, layer):
                add(
                    work.local,
                    (row, later),
                    entry * load(work.local, (first + later, other)) * -1.0,
                )
            for i in range(parts):
                add(work.mixture, (layer, i), ratio * load(work.mixture, (other, i)) * -1.0)
            pivot -= ratio * entry
            store(work.local, (row, other), ratio)
        free = head(load(work.free, blocks.layer_parameter[row]), bins, 0.0)
        if total(where_less(_PIVOT_NOISE * diagonal + _LEAST_PIVOT, pivot, 0.0, free)) > 0.0:
            return False
        inverse = where_less(0.0, free, 1.0 / pivot, 0.0)
        store(work.local, (row, layer), inverse)
        store(work.coupling_weight, blocks.layer_row[row], inverse * -1.0)
    return True


@inlined
def _all_carry(model: BinnedKernel, block: int) -> bool:
    """Whether a block's first layer acts on all its parts, as one staterror usually does."""
    carried = True
    for part in range(model.blocks.first_part[block], model.blocks.first_part[block + 1]):
        carried &= model.parts.carries[part, 0]
    return carried


@inlined
def _scale_rows(model: BinnedKernel, first_bin: int, row: int, bins: int) -> None:
    """Such a layer mixes the parts equally, so its rows are multiples of the bins' own."""
    work = model.curvature
    for lane in range(bins):
        share = number(work.mixture, (0, 0, lane))
        for column in range(0, work.coupling.shape[1], WIDTH):
            line = load(work.jacobian, (first_bin + lane, column))
            store(work.coupling, (row + lane, column), line * share)


@inlined
def _fill_rows(model: BinnedKernel, block: int, layer: int, out: Floats, row: int) -> None:
    """Eight rows from `row` on: the parts' gradients, mixed for a layer or summed if it is −1."""
    parts, point, work = model.parts, model.point, model.curvature
    first_part, count = span(model.blocks.first_part, block)
    _, bins = span(model.blocks.first_bin, block)
    for column in range(model.shaped):
        store(point.by_column, column, 0.0)
    for i in range(count):
        part = first_part + i
        share = load(work.mixture, (layer, i)) if layer >= 0 else spread(1.0)
        store(work.amount, i, share * load(point.part_rate, part))
        reach = share * load(point.multiplier, part)
        for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
            add(point.by_column, parts.histosys_column[entry], reach * shift_slope(model, entry))
    sample = int(model.blocks.first_sample[block])
    for column in range(0, out.shape[1], WIDTH):
        for lane in range(WIDTH):
            store(out, (row + lane, column), 0.0)
        add_tile(out, (row, column), work.amount, (0, 0), point.log_slope, sample, work.ones, count)
    for lane in range(bins):
        line = out[row + lane]
        for column in range(model.shaped):
            line[column] += number(point.by_column, (column, lane))


@inlined
def _start_with_sample_curvature(model: BinnedKernel) -> None:
    """Set the matrix to Σ r ∇²ν.

    Off the diagonal a sample gives u cᵀ + c uᵀ, with u = ∇F/F and
    c = Σ r (u × its rate/2 + its histosys slopes).
    """
    point, work, matrix = model.point, model.curvature, model.factor.matrix
    diagonal, samples = work.shared_vector, len(point.scale)
    _fill_shape_terms(model)
    for column in range(0, len(diagonal), WIDTH):
        store(diagonal, column, 0.0)
    for sample in range(samples):
        pull = total(load(point.pull, sample))
        for column in range(0, len(diagonal), WIDTH):
            place = sample, column
            slope, shape = load(point.log_slope, place), load(work.cross, place)
            add(diagonal, column, pull * load(point.bend, place) + 2.0 * slope * shape)
            store(work.cross, place, shape + 0.5 * pull * slope)
    if model.shaped:
        add_products(matrix, work.cross, point.log_slope, work.ones, samples)
        add_products(matrix, point.log_slope, work.cross, work.ones, samples)
    else:
        add_products(matrix, point.log_slope, work.cross, work.twos, samples)
    for column in range(len(model.shared)):
        entry = diagonal[column]
        if column < model.shaped:
            work.even_pull[column] = total(load(point.by_column, column))
            entry += point.even[2, column] * work.even_pull[column]
        matrix[column, column] = entry


@inlined
def _fill_shape_terms(model: BinnedKernel) -> None:
    """Σ r × the histosys slopes into `cross`, and Σ r × their even parts into `by_column`."""
    blocks, parts, point, cross = model.blocks, model.parts, model.point, model.curvature.cross
    for sample in range(len(cross)):
        for column in range(0, cross.shape[1], WIDTH):
            store(cross, (sample, column), 0.0)
    for column in range(model.shaped):
        store(point.by_column, column, 0.0)
    for block in range(len(blocks.first_sample) if model.shaped else 0):
        first_part, count = span(blocks.first_part, block)
        for i in range(count):
            part, line = first_part + i, cross[blocks.first_sample[block] + i]
            reach = load(point.residual, block) * load(point.multiplier, part)
            for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
                column = parts.histosys_column[entry]
                line[column] += total(reach * shift_slope(model, entry))
                add(point.by_column, column, reach * load(parts.histosys, (entry, EVEN)))
