"""The binned Hessian, H = Σ over bins of (W ∇ν ∇νᵀ + r ∇²ν) + the constraints' diagonal.

Here r and W are the first two derivatives of −2 ln L by ν. Each piece is a product of a few
rows: one for a bin, two for a sample. Local parameters meet only within their bin, so they are
eliminated bin by bin, which leaves a dense matrix over the shared parameters alone.

The stand-in for the Hessian is its expectation: r = 0 and W = 2/ν.
"""

import math

from topstat._jit.compiled import inlined, kernel
from topstat._jit.lanes import (
    WIDTH,
    Lanes,
    add,
    head,
    load,
    spread,
    store,
    total,
    where_less,
)
from topstat._support.arrays import Bools, Floats
from topstat.model import hooks
from topstat.model.binned import matrices, rows
from topstat.model.binned.matrices import add_products
from topstat.model.binned.rates import layer_rate, layer_values, span
from topstat.model.binned.shaping_curvature import drop_corners
from topstat.model.binned.state import BinnedKernel
from topstat.model.binned.terms import add_term_curvature

# A pivot that has lost this much of its diagonal entry is rounding noise.
_PIVOT_NOISE = 1e-13
# One below this comes from a factor of zero.
_LEAST_PIVOT = 1e-40


@hooks.implements(hooks.factorise, BinnedKernel)
def _factorise(model: BinnedKernel, free: Bools, damping: Floats, exact: bool) -> bool:
    work, factor = model.curvature, model.factor
    for i in range(model.terms.first):
        work.free[i] = free[i]
        work.diagonal[i] = model.point.constraint_curvature[i] + damping[i]
    for term in range(model.terms.derived):
        model.terms.free[term] = free[model.terms.first + term]
    if not assemble(model, exact, True):
        return False
    for column in range(factor.size):
        least = _PIVOT_NOISE * abs(factor.matrix[column, column]) + _LEAST_PIVOT
        factor.least_pivot[column] = least if work.free[model.shared[column]] else math.inf
    locals_ = int(model.blocks.layer_row[-1])
    add_products(factor.matrix, work.coupling, work.coupling, work.schur_weight, locals_)
    return matrices.factorise(factor)


@hooks.implements(hooks.hessian, BinnedKernel)
def _hessian(model: BinnedKernel, out: Floats) -> None:
    """The local parameters' entries stay in `local` and `coupling`."""
    work, matrix, first = model.curvature, model.factor.matrix, len(model.tape.result)
    for i in range(model.terms.first):
        work.diagonal[i] = model.point.constraint_curvature[i]
    drop_corners(model)
    assemble(model, True, False)
    for row in range(len(out)):
        for column in range(row, len(out)):
            out[row, column] = out[column, row] = matrix[first + row, first + column]


@kernel
def assemble(model: BinnedKernel, exact: bool, eliminate: bool) -> bool:
    """Fill the shared matrix, `local` and `coupling`. False if an elimination fails."""
    blocks, work, matrix = model.blocks, model.curvature, model.factor.matrix
    for block in range(len(blocks.first_sample)):
        first_bin, bins = span(blocks.first_bin, block)
        first_layer, layers = span(blocks.first_layer, block)
        weight = load(model.point.weight if exact else model.point.information, block)
        _fill_local(model, block, weight, load(model.point.residual, block) * (1.0 * exact))
        if eliminate and not _eliminate(model, block, bins):
            return False
        rows.fill_jacobian(model, block)
        for layer in range(layers):
            row = int(blocks.layer_row[first_layer + layer])
            schur = load(work.coupling_weight, row)
            if layer == 0 and rows.all_carry(model, block):
                rows.scale_coupling(model, block, row)
                if eliminate:
                    weight, schur = _merged(weight, schur, load(work.mixture, 0)), spread(0.0)
            else:
                rows.fill_coupling(model, block, layer, row)
            store(work.schur_weight, row, schur)
        store(work.bin_weight, first_bin, weight)
    for column in range(0, len(matrix), WIDTH):
        for row in range(column + WIDTH):
            store(matrix, (row, column), 0.0)
    if exact:
        rows.start_with_sample_curvature(model)
    for column in range(len(model.shared)):
        matrix[column, column] += work.diagonal[model.shared[column]]
    add_products(matrix, work.jacobian, work.jacobian, work.bin_weight, int(blocks.first_bin[-1]))
    if len(model.terms.tape.result):
        add_term_curvature(model, exact)
    return True


@inlined
def _merged(weight: Lanes, schur: Lanes, share: Lanes) -> Lanes:
    """The bins' weight after eliminating a layer whose rows are `share` × the bins' own."""
    rest = weight + schur * share * share
    return where_less(rest * rest, _PIVOT_NOISE**2 * weight * weight, 0.0, rest)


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
