"""A pooled error adds x σ to its bin, where σ² = Σ (F e)² over the samples.

Each sample's errors e are a piece of their own, with the rate a = x F e × (F e/σ). These add up to
x σ, and have its first derivatives even if the last factor is taken as constant. The second
derivatives then lack Σ over pairs of pieces of (a a′/xσ) d dᵀ, where d is the difference of their
∇F/F.
"""

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._jit.lanes import WIDTH, add, load, number, spread, sqrt, store, total, where_less
from topstat.model.binned.state import BinnedKernel


@inlined
def share_pooled_error(model: BinnedKernel, block: int) -> None:
    """Set the contents of a block's pooled pieces to e × (F e/σ)."""
    blocks, parts, content = model.blocks, model.parts, model.shapes.content
    first, last, layer = (
        blocks.first_part[block],
        blocks.first_part[block + 1],
        _layer(model, block),
    )
    variance = spread(0.0)
    for part in range(first, last):
        if parts.carries[part, layer]:
            scale = number(model.point.scale, blocks.first_sample[block] + part - first)
            error = scale * load(parts.nominal, part)
            variance += error * error
            store(content, part, error * load(parts.nominal, part))
    inverse = where_less(0.0, variance, 1.0 / sqrt(variance), 0.0)
    for part in range(first, last):
        if parts.carries[part, layer]:
            store(content, part, load(content, part) * inverse)


@kernel
def add_pooled_curvature(model: BinnedKernel) -> None:
    """Add what is lacking to `cross`, whose rows c give the matrix u cᵀ + c uᵀ with u = ∇F/F."""
    stay_separate()
    slopes, work = model.point.log_slope, model.curvature
    for block in range(len(model.blocks.pooled)):
        if model.blocks.pooled[block]:
            _add_pairs(model, block)
    for sample in range(len(work.pairs)):
        for later in range(1, work.pairs.shape[1]):
            half, other = 0.5 * work.pairs[sample, later], sample + later
            work.pairs[sample, later] = 0.0
            for column in range(0, slopes.shape[1] if half else 0, WIDTH):
                change = half * (load(slopes, (sample, column)) - load(slopes, (other, column)))
                add(work.cross, (sample, column), change)
                add(work.cross, (other, column), change * -1.0)


@inlined
def _add_pairs(model: BinnedKernel, block: int) -> None:
    """Add a block's Σ r a a′/xσ to `pairs`."""
    blocks, carries, rates = model.blocks, model.parts.carries, model.point.part_rate
    first, last = int(blocks.first_part[block]), int(blocks.first_part[block + 1])
    added, layer = spread(0.0), _layer(model, block)
    for part in range(first, last):
        if carries[part, layer]:
            added += load(rates, part)
    reach = where_less(0.0, added * added, load(model.point.residual, block) / added, 0.0)
    for part in range(first, last):
        sample, own = blocks.first_sample[block] + part - first, reach * load(rates, part)
        for other in range(part + 1, last if carries[part, layer] else 0):
            if carries[other, layer]:
                model.curvature.pairs[sample, other - part] += total(own * load(rates, other))


@inlined
def _layer(model: BinnedKernel, block: int) -> int:
    return int(model.blocks.pooled[block]) - 1
