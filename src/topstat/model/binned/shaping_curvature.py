"""What `shaping` adds to the Hessian. With n = ∇N/N and R = Σ r × its rate, a sample adds

    R n nᵀ − (R/G) Σ (∂G/∂u) ∇²u + Σ (r F Πγ − R/G) g″ ∇u ∇uᵀ,

where the sums run over its bins, and the terms in R are there only if it is renormalised.
"""

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._jit.lanes import WIDTH, Lanes, any_positive, load, store, total, where_less
from topstat.model import hooks
from topstat.model.binned.layout import EVEN, LOGARITHMIC
from topstat.model.binned.matrices import add_products
from topstat.model.binned.shaping import shift_slope, total_slope
from topstat.model.binned.state import BinnedKernel
from topstat.model.binned.terms import firm_ties


@kernel
def add_shaping_curvature(model: BinnedKernel) -> None:
    """Add those terms to the matrix."""
    stay_separate()
    blocks, shapes, work = model.blocks, model.shapes, model.curvature
    for block in range(len(blocks.first_sample)):
        for part in range(blocks.first_part[block], blocks.first_part[block + 1]):
            if shapes.is_bent[part]:
                sample = blocks.first_sample[block] + part - blocks.first_part[block]
                _add_part(model, block, part, sample)
    for sample in range(len(shapes.total)):
        work.row_weight[sample] = _drag(model, sample) * shapes.total[sample]
    samples = len(shapes.total)
    add_products(model.factor.matrix, shapes.shrink, shapes.shrink, work.row_weight, samples)


@inlined
def _drag(model: BinnedKernel, sample: int) -> float:
    """R/G."""
    whole = model.shapes.total[sample]
    return total(load(model.point.scale_slope, sample)) / whole if whole else 0.0


@inlined
def _add_part(model: BinnedKernel, block: int, part: int, sample: int) -> None:
    parts, point, matrix = model.parts, model.point, model.factor.matrix
    drag, bend = _drag(model, sample), load(model.shapes.bend, part)
    if drag:
        reach = drag * total_slope(model, part, sample)
        for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
            column, curve = parts.histosys_column[entry], parts.histosys_curve[entry]
            even = total(reach * load(parts.histosys, (entry, EVEN)))
            matrix[column, column] -= even * point.even[2, curve]
    if any_positive(bend):
        own = load(point.residual, block) * load(point.multiplier, part)
        weight = bend * (own / load(model.shapes.slope, part) - drag)
        _add_slope_products(model, part, where_less(0.0, bend, weight, 0.0))


@inlined
def _add_slope_products(model: BinnedKernel, part: int, weight: Lanes) -> None:
    """Σ over a part's bins of weight × ∇u ∇uᵀ."""
    parts, work = model.parts, model.curvature
    for lane in range(WIDTH):
        for column in range(0, model.shaped, WIDTH):
            store(work.rows, (lane, column), 0.0)
    for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
        store(work.row_weight, 0, shift_slope(model, entry))
        for lane in range(WIDTH):
            work.rows[lane, parts.histosys_column[entry]] = work.row_weight[lane]
    store(work.row_weight, 0, weight)
    add_products(model.factor.matrix, work.rows, work.rows, work.row_weight, WIDTH)


@hooks.implements(hooks.has_corners, BinnedKernel)
def _has_corners(model: BinnedKernel) -> bool:
    return model.parts.has_floors


@hooks.implements(hooks.release_corners, BinnedKernel)
def _release_corners(model: BinnedKernel) -> bool:
    return drop_corners(model) | firm_ties(model)


@kernel
def drop_corners(model: BinnedKernel) -> bool:
    """Set the floors' g″ to zero, and return whether any was not."""
    stay_separate()
    blocks, shapes, found = model.blocks, model.shapes, False
    for block in range(len(blocks.first_sample)):
        for part in range(blocks.first_part[block], blocks.first_part[block + 1]):
            sample = blocks.first_sample[block] + part - blocks.first_part[block]
            if shapes.is_bent[part] and model.samples.shaping[sample] != LOGARITHMIC:
                found |= any_positive(load(shapes.bend, part))
                store(shapes.bend, part, 0.0)
    return found
