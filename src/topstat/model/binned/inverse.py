"""Products with the inverse of the Hessian that `curvature` has factorised."""

from topstat._jit.compiled import inlined
from topstat._jit.lanes import (
    WIDTH,
    Lanes,
    add,
    head,
    load,
    number,
    spread,
    store,
    total,
)
from topstat._support.arrays import Floats
from topstat.model import hooks
from topstat.model.binned import matrices
from topstat.model.binned.rates import span
from topstat.model.binned.state import BinnedKernel
from topstat.model.binned.terms import fold_quantities, follow_inputs, quantity_variances


@hooks.implements(hooks.solve, BinnedKernel)
def _solve(model: BinnedKernel, vector: Floats) -> None:
    work = model.curvature
    for i in range(model.terms.first):
        work.vector[i] = vector[i]
    for column in range(len(model.shared)):
        work.shared_vector[column] = work.vector[model.shared[column]]
    if model.terms.derived:
        fold_quantities(model, vector)
    for block in range(len(model.blocks.first_sample)):
        _eliminate_locals(model, block)
    matrices.solve(model.factor, work.shared_vector)
    for column in range(len(model.tape.result), len(model.shared)):
        vector[model.shared[column]] = work.shared_vector[column]
    for block in range(len(model.blocks.first_sample)):
        _restore_locals(model, block, vector)
    if model.terms.derived:
        follow_inputs(model, vector)


@inlined
def _eliminate_locals(model: BinnedKernel, block: int) -> None:
    """Keep y = L⁻¹ v for a block's layers, and take Cᵀ D⁻¹ y from the shared entries."""
    blocks, work = model.blocks, model.curvature
    first, layers = span(blocks.first_layer, block)
    for layer in range(first, first + layers):
        row, bins = span(blocks.layer_row, layer)
        entry = head(load(work.vector, blocks.layer_parameter[layer]), bins, 0.0)
        for other in range(first, layer):
            entry -= load(work.local, (layer, other - first)) * load(work.local_vector, other)
        store(work.local_vector, layer, entry)
        for column in range(0, len(work.shared_vector), WIDTH):
            change = spread(0.0)
            for lane in range(bins):
                weight = number(work.coupling_weight, row + lane)
                amount = weight * number(work.local_vector, (layer, lane))
                change += load(work.coupling, (row + lane, column)) * amount
            add(work.shared_vector, column, change)


@inlined
def _restore_locals(model: BinnedKernel, block: int, out: Floats) -> None:
    """Write a block's local entries, L⁻ᵀ D⁻¹ (y − C z), given the shared ones z."""
    blocks, work = model.blocks, model.curvature
    first, layers = span(blocks.first_layer, block)
    for layer in range(first + layers - 1, first - 1, -1):
        row, bins = span(blocks.layer_row, layer)
        for lane in range(bins):
            coupled = spread(0.0)
            for column in range(0, len(work.shared_vector), WIDTH):
                coupled += load(work.coupling, (row + lane, column)) * load(
                    work.shared_vector, column
                )
            entry = total(coupled) - number(work.local_vector, (layer, lane))
            entry *= number(work.coupling_weight, row + lane)
            for later in range(layer + 1, first + layers):
                ratio = number(work.local, (later, layer - first, lane))
                entry -= ratio * number(work.local_vector, (later, lane))
            work.local_vector[layer, lane] = entry
            out[blocks.layer_parameter[layer] + lane] = entry


@hooks.implements(hooks.variances, BinnedKernel)
def _variances(model: BinnedKernel, out: Floats) -> None:
    blocks, vectors, forms = model.blocks, model.point.by_column, model.curvature.vector
    for first in range(0, len(model.shared), WIDTH):
        for column in range(first, len(vectors)):
            store(vectors, column, 0.0)
        for lane in range(WIDTH):
            vectors[first + lane, lane] = 1.0
        store(forms, 0, matrices.inverse_forms(model.factor, vectors, first))
        last = min(first + WIDTH, len(model.shared))
        for column in range(max(first, len(model.tape.result)), last):
            out[model.shared[column]] = forms[column - first]
    for block in range(len(blocks.first_sample)):
        _, bins = span(blocks.first_bin, block)
        for layer in range(blocks.first_layer[block], blocks.first_layer[block + 1]):
            store(forms, 0, _local_variances(model, block, layer))
            for lane in range(bins):
                out[blocks.layer_parameter[layer] + lane] = forms[lane]
    if model.terms.derived:
        quantity_variances(model, out)


@inlined
def _local_variances(model: BinnedKernel, block: int, layer: int) -> Lanes:
    """yᵀ D⁻¹ y + zᵀ S⁻¹ z, with y = L⁻¹ e, z = Cᵀ D⁻¹ y and S the shared matrix."""
    blocks, work, vectors = model.blocks, model.curvature, model.point.by_column
    first, layers = span(blocks.first_layer, block)
    for column in range(len(vectors)):
        store(vectors, column, 0.0)
    own = spread(0.0)
    for later in range(layer, first + layers):
        entry = spread(1.0 if later == layer else 0.0)
        for other in range(layer, later):
            entry -= load(work.local, (later, other - first)) * load(work.local_vector, other)
        store(work.local_vector, later, entry)
        own += entry * entry * load(work.local, (later, later - first))
        row, bins = span(blocks.layer_row, later)
        for lane in range(bins):
            amount = number(work.coupling_weight, row + lane) * work.local_vector[later, lane]
            for column in range(len(model.shared)):
                vectors[column, lane] += amount * number(work.coupling, (row + lane, column))
    return own + matrices.inverse_forms(model.factor, vectors, 0)
