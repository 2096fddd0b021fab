"""Products with the inverse of the Hessian that `curvature` has factorised."""

from topstat.arrays import Floats
from topstat.compiled import inlined
from topstat.likelihood import hooks
from topstat.likelihood.binned import matrices
from topstat.likelihood.binned.lanes import WIDTH, add, head, load, number, spread, store, total
from topstat.likelihood.binned.rates import span
from topstat.likelihood.binned.state import BinnedKernel


@hooks.implements(hooks.solve, BinnedKernel)
def _solve(model: BinnedKernel, vector: Floats) -> None:
    work = model.curvature
    for i in range(len(vector)):
        work.vector[i] = vector[i] * model.unit[i]
    for column in range(len(model.shared)):
        work.shared_vector[column] = work.vector[model.shared[column]]
    for block in range(len(model.blocks.first_sample)):
        _eliminate_locals(model, block)
    matrices.solve(model.factor, work.shared_vector)
    for column in range(len(model.shared)):
        i = model.shared[column]
        vector[i] = work.shared_vector[column] * model.unit[i]
    for block in range(len(model.blocks.first_sample)):
        _restore_locals(model, block, vector)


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
            i = blocks.layer_parameter[layer] + lane
            out[i] = entry * model.unit[i]
