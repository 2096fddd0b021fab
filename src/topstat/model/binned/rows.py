"""The rows, over the shared parameters, whose products make up the Hessian: see `curvature`."""

from topstat._jit.compiled import inlined
from topstat._jit.lanes import WIDTH, add, load, number, put, store, total
from topstat._support.arrays import Floats
from topstat.model.binned.derived import fold_matrix, fold_rows
from topstat.model.binned.layout import EVEN
from topstat.model.binned.matrices import add_products, add_tile
from topstat.model.binned.pooled_errors import add_pooled_curvature
from topstat.model.binned.rates import span
from topstat.model.binned.shaping import shift_slope
from topstat.model.binned.shaping_curvature import add_shaping_curvature
from topstat.model.binned.state import BinnedKernel


@inlined
def fill_jacobian(model: BinnedKernel, block: int) -> None:
    """A block's rows of ∇ν."""
    point, blocks = model.point, model.blocks
    out, row = model.curvature.jacobian, int(blocks.first_bin[block])
    amounts = point.part_rate[blocks.first_part[block] :]
    _fill_rows(model, block, amounts, point.shape_slope[block], out, row)


@inlined
def fill_coupling(model: BinnedKernel, block: int, layer: int, row: int) -> None:
    """A layer's rows: the parts' gradients, weighted by `mixture`."""
    parts, point, work = model.parts, model.point, model.curvature
    first_part, count = span(model.blocks.first_part, block)
    for column in range(model.shaped):
        store(point.by_column, column, 0.0)
    for i in range(count):
        part, share = first_part + i, load(work.mixture, (layer, i))
        store(work.amount, i, share * load(point.part_rate, part))
        reach = share * load(point.multiplier, part)
        for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
            add(point.by_column, parts.histosys_column[entry], reach * shift_slope(model, entry))
    _fill_rows(model, block, work.amount, point.by_column, work.coupling, row)


@inlined
def all_carry(model: BinnedKernel, block: int) -> bool:
    """Whether a block's first layer acts on all its parts, as one staterror usually does."""
    carried = True
    for part in range(model.blocks.first_part[block], model.blocks.first_part[block + 1]):
        carried &= model.parts.carries[part, 0]
    return carried


@inlined
def scale_coupling(model: BinnedKernel, block: int, row: int) -> None:
    """Such a layer weights the parts equally, so its rows are multiples of the bins' own."""
    work = model.curvature
    first_bin, bins = span(model.blocks.first_bin, block)
    for column in range(0, work.coupling.shape[1], WIDTH):
        for lane in range(bins):
            line = load(work.jacobian, (first_bin + lane, column))
            store(work.coupling, (row + lane, column), line * number(work.mixture, (0, 0, lane)))


@inlined
def _fill_rows(
    model: BinnedKernel, block: int, amounts: Floats, shapes: Floats, out: Floats, row: int
) -> None:
    """Eight rows from `row` on: Σ over parts of amount × ∇F/F, plus `shapes` transposed."""
    _, count = span(model.blocks.first_part, block)
    _, bins = span(model.blocks.first_bin, block)
    sample, ones = int(model.blocks.first_sample[block]), model.curvature.ones
    for column in range(0, out.shape[1], WIDTH):
        for lane in range(WIDTH):
            store(out, (row + lane, column), 0.0)
    for column in range(model.shaped):
        for lane in range(bins):
            put(out, (row + lane, column), number(shapes, (column, lane)))
    for column in range(0, out.shape[1], WIDTH):
        add_tile(out, (row, column), amounts, (0, 0), model.point.log_slope, sample, ones, count)
    fold_rows(model, out, row, bins)


@inlined
def start_with_sample_curvature(model: BinnedKernel) -> None:
    """Set the matrix to Σ r ∇²ν.

    Off the diagonal a sample gives u cᵀ + c uᵀ, with u = ∇F/F and
    c = Σ r (u × its rate/2 + its histosys slopes).
    """
    point, work, matrix = model.point, model.curvature, model.factor.matrix
    diagonal, samples = work.shared_vector, len(point.scale)
    sum_over_shifts(model, True)
    if work.pairs.shape[1]:
        add_pooled_curvature(model)
    for column in range(0, len(diagonal), WIDTH):
        store(diagonal, column, 0.0)
    for sample in range(samples):
        scale_slope = total(load(point.scale_slope, sample))
        for column in range(0, len(diagonal), WIDTH):
            place = sample, column
            slope, shape = load(point.log_slope, place), load(work.cross, place)
            add(diagonal, column, scale_slope * load(point.bend, place) + 2.0 * slope * shape)
            store(work.cross, place, shape + 0.5 * scale_slope * slope)
    if model.shaped:
        add_products(matrix, work.cross, point.log_slope, work.ones, samples)
        add_products(matrix, point.log_slope, work.cross, work.ones, samples)
    else:
        add_products(matrix, point.log_slope, work.cross, work.twos, samples)
    for column in range(len(model.shared)):
        matrix[column, column] = diagonal[column] + work.even_bend[column]
    add_shaping_curvature(model)
    if len(model.tape.result):
        fold_matrix(model)


@inlined
def sum_over_shifts(model: BinnedKernel, with_cross: bool) -> None:
    """Σ r × the shifts' even parts into `even_slope` and `even_bend`, and slopes into `cross`."""
    blocks, parts, point, work = model.blocks, model.parts, model.point, model.curvature
    for sample in range(len(work.cross) if with_cross else 0):
        for column in range(0, work.cross.shape[1], WIDTH):
            store(work.cross, (sample, column), 0.0)
    for curve in range(len(parts.curve_column)):
        store(point.by_column, curve, 0.0)
    for block in range(len(blocks.first_sample) if model.shaped else 0):
        first_part, count = span(blocks.first_part, block)
        for i in range(count):
            part, sample = first_part + i, blocks.first_sample[block] + i
            reach = load(point.residual, block) * load(point.multiplier, part)
            for entry in range(parts.first_histosys[part], parts.first_histosys[part + 1]):
                even = load(parts.histosys, (entry, EVEN))
                add(point.by_column, parts.histosys_curve[entry], reach * even)
                if with_cross:
                    place = sample, parts.histosys_column[entry]
                    slope = total(reach * shift_slope(model, entry))
                    put(work.cross, place, number(work.cross, place) + slope)
    for column in range(0, model.shaped, WIDTH):
        store(work.even_slope, column, 0.0)
        store(work.even_bend, column, 0.0)
    for curve in range(len(parts.curve_column)):
        slope = total(load(point.by_column, curve))
        work.even_slope[parts.curve_column[curve]] += slope
        work.even_bend[parts.curve_column[curve]] += slope * point.even[2, curve]
