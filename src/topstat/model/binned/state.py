"""The binned kernel: a model's arrays, a batch of datasets, and one thread's scratch space.

Arrays that are read as `Lanes` from any position have eight spare entries at the end.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from topstat._jit.lanes import WIDTH, groups, zeros
from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.binned.configuration import Configuration, Constraints
from topstat.model.binned.interpolation import Interpolation
from topstat.model.binned.layout import Blocks, PackedModel, Parts, SampleFactors
from topstat.model.binned.matrices import Factor, new_factor
from topstat.model.formulas.graph import Graph
from topstat.model.formulas.tape import Operation, Tape
from topstat.model.parameters import Parameters

_MOST_OTHER_STARTS = 6


class Limits(NamedTuple):
    """What follows from the parameters' bounds."""

    lower: Floats  # by parameter
    upper: Floats  # by parameter
    movable: Floats  # by parameter: 1 for the local ones that `relaxation` may move
    sink: Floats  # [block, lane]: the size, up to 1, of what can make the rate negative
    per_sink: Floats  # [block, lane]: its inverse, or zero


class CurrentDataset(NamedTuple):
    """The current dataset."""

    counts: Floats  # [block, lane]
    knee: Floats  # [block, lane]: see `barriers`
    padding: Floats  # one entry: what small `counts` are raised to, or zero
    unpadded: Floats  # [block, lane]
    has_barriers: Bools  # one entry
    centre: Floats  # by parameter: the θ at which its constraint peaks
    saturated: Floats  # one entry


class Evaluation(NamedTuple):
    """What `evaluate` leaves for the derivatives. L stands for −2 ln L, and ν for a bin's rate."""

    theta: Floats  # by parameter
    steps: Floats  # the tape's
    derived_gradient: Floats  # by derived coefficient
    gradient: Floats  # by parameter
    constraint_curvature: Floats  # by parameter
    alpha: Floats  # by column
    even: Floats  # [derivative, curve]: the histosys φ
    scale: Floats  # by sample: the product F of its factors
    log_slope: Floats  # [sample, column]: F′/F
    bend: Floats  # [sample, column]: F″/F
    multiplier: Floats  # [part, lane]: the slope of its rate along its shifts
    part_rate: Floats  # [part, lane]
    rate: Floats  # [block, lane]
    cushioned: Floats  # [block, lane]: 1 where `relaxation` has dealt with the barrier
    residual: Floats  # [block, lane]: ∂L/∂ν
    weight: Floats  # [block, lane]: ∂²L/∂ν²
    information: Floats  # [block, lane]: the expectation of `weight`
    shape_slope: Floats  # [block, column, lane]: ∂ν/∂α through histosys shifts
    scale_slope: Floats  # [sample, lane]: Σ ∂L/∂ν × its rate
    by_column: Floats  # [column or curve, lane]: sums in the making


class Shapes(NamedTuple):
    """What `shaping` leaves, in its notation."""

    content: Floats  # [part, lane]: g
    is_bent: Bools  # by part: whether g differs from u. If not, the next two are stale
    slope: Floats  # [part, lane]: g′
    bend: Floats  # [part, lane]: g″
    total: Floats  # by sample: G, or zero where N is 1
    shrink: Floats  # [sample, column]: ∇N/N


class Curvature(NamedTuple):
    """The Hessian's pieces. After elimination, the local ones hold its factors."""

    diagonal: Floats  # by parameter: constraints and damping
    free: Floats  # by parameter, as 0 or 1
    vector: Floats  # by parameter
    shared_vector: Floats  # by column
    local: Floats  # [layer, earlier or same layer of its block, lane]
    local_vector: Floats  # [layer, lane]
    mixture: Floats  # [layer of a block, part of a block, lane]
    amount: Floats  # [part of a block, lane]
    jacobian: Floats  # [bin, column]
    bin_weight: Floats  # by bin
    coupling: Floats  # [local parameter, column]
    coupling_weight: Floats  # by local parameter
    schur_weight: Floats  # the same, or zero where `bin_weight` includes it
    cross: Floats  # [sample, column]
    even_slope: Floats  # by column: ∂L/∂φ of its histosys
    even_bend: Floats  # by column: φ″ times that
    pairs: Floats  # [sample, how many samples later]: see `pooled_errors`
    rows: Floats  # [lane, column]
    row_weight: Floats  # by lane or sample
    ones: Floats  # by sample
    twos: Floats  # by sample


class OtherStarts(NamedTuple):
    """Further starts for the minimiser, and the scratch arrays that find them."""

    found: Ints  # one entry
    starts: Floats  # [start, parameter]
    landing: Floats  # by column
    counts: Floats  # [block, lane]
    rate: Floats  # [block, lane], at the first minimum
    residual: Floats  # [block, lane], at the first minimum
    minimum: Floats
    leftover: Floats  # the gradient there
    gradient: Floats
    step: Floats
    valley: Floats


class Terms(NamedTuple):
    """The formulas g of the derived quantities and then of the penalties: see `terms`."""

    tape: Tape
    first: int  # the number of independent parameters
    derived: int  # the number of derived quantities
    inputs: Ints  # the parameters that the formulas read
    scale: Floats  # by parameter
    centre: Floats  # by penalty
    precision: Floats  # by penalty
    is_curved: Bools  # by term, as the rest are
    held: Bools
    free: Bools  # in the factorisation
    spread: Floats  # roughly, a quantity's error
    weight: Floats  # a tie's w, or zero
    offset: Floats  # its b
    miss: Floats
    stiffness: Floats  # its second derivative
    pull: Floats  # ∂L/∂g
    bend: Floats  # ∂²L/∂g², without the tie
    slopes: Floats  # the tape's, by entry
    steps: Floats
    nearby: Floats  # the steps at another point


class BinnedKernel(NamedTuple):
    """See `model.hooks`."""

    column: Ints
    shared: Ints
    shaped: int
    samples: SampleFactors
    blocks: Blocks
    parts: Parts
    interpolation: Interpolation
    tape: Tape
    terms: Terms
    constraints: Constraints
    precision: Floats  # by parameter: 1/σ² of its Gaussian constraint, or zero
    precision_below: Floats  # the same, below its centre
    tau: Floats  # by parameter: the factor of its Poisson constraint, or zero
    counted: Ints  # the parameters with a Poisson constraint
    limits: Limits
    softness: Floats  # one entry: how much barriers and corners are rounded, 1 being the least
    datasets: Floats
    dataset: CurrentDataset
    point: Evaluation
    shapes: Shapes
    curvature: Curvature
    factor: Factor
    others: OtherStarts


def new_kernel(
    layout: PackedModel,
    configuration: Configuration,
    interpolation: Interpolation,
    limits: Limits,
    datasets: Floats,
) -> BinnedKernel:
    """A kernel with fresh scratch arrays."""
    constraints, count = configuration.constraints, len(configuration.parameters)
    (above, below, tau), bins = zeros(3, count + WIDTH), limits.sink.shape
    counted = constraints.parameter[constraints.poisson]
    tau[counted] = constraints.factor[constraints.poisson]
    for precision, side in ((above, 1), (below, -1)):
        inverse_width = constraints.factor / (constraints.width * (1 + side * constraints.skew))
        precision[constraints.parameter] = np.where(constraints.poisson, 0.0, inverse_width**2)
    padded = max(len(layout.column), count) + WIDTH
    parameters = configuration.parameters
    return BinnedKernel(
        column=layout.column,
        shared=layout.shared,
        shaped=layout.shaped,
        samples=layout.samples,
        blocks=layout.blocks,
        parts=layout.parts,
        interpolation=interpolation,
        tape=layout.tape,
        terms=_new_terms(parameters) if parameters.quantities else _no_terms(count),
        constraints=constraints,
        precision=above,
        precision_below=below,
        tau=tau,
        counted=counted,
        limits=limits,
        softness=np.ones(1),
        datasets=datasets,
        dataset=CurrentDataset(
            counts=zeros(*bins),
            knee=zeros(*bins),
            padding=np.zeros(1),
            unpadded=zeros(*bins),
            has_barriers=np.zeros(1, np.bool_),
            centre=zeros(count + WIDTH),
            saturated=np.zeros(1),
        ),
        point=_new_point(layout, padded),
        shapes=_new_shapes(layout),
        curvature=_new_curvature(layout, padded),
        factor=new_factor(len(layout.shared)),
        others=OtherStarts(
            np.zeros(1, np.int64),
            np.zeros((_MOST_OTHER_STARTS, count)),
            zeros(groups(len(layout.shared)) * WIDTH),
            *zeros(3, *bins),
            *np.zeros((5, count)),
        ),
    )


def _new_terms(parameters: Parameters) -> Terms:
    quantities = parameters.quantities
    assert quantities
    centres, widths = np.reshape([*quantities.penalties.values()], (-1, 2)).T.copy()
    return _terms(quantities.tape, quantities.first, parameters.scale, centres, widths)


@cache
def _no_terms(parameters: int) -> Terms:
    """Nothing is ever written to them, so threads can share them."""
    return _terms(Graph().tape([]), parameters, *np.zeros((3, 0)))


def _terms(tape: Tape, first: int, scale: Floats, centres: Floats, widths: Floats) -> Terms:
    terms, varying = len(tape.result), tape.operation[tape.slope_step] != Operation.CONSTANT
    owners = np.repeat(np.arange(terms), np.diff(tape.first_slope))
    return Terms._make(
        [
            *(tape, first, terms - len(centres), np.unique(tape.slope_input), scale.copy()),
            *(centres, widths**-2.0, np.isin(np.arange(terms), owners[varying])),
            *np.zeros((2, terms), np.bool_),
            *np.zeros((7, terms)),
            np.zeros(len(tape.slope_step)),
            *np.zeros((2, tape.slope_steps)),
        ]
    )


def _new_point(layout: PackedModel, parameters: int) -> Evaluation:
    columns = groups(len(layout.shared)) * WIDTH
    samples, blocks = len(layout.samples.first_factor) - 1, len(layout.blocks.first_sample)
    curves = groups(len(layout.parts.curve_column)) * WIDTH
    return Evaluation(
        theta=zeros(parameters),
        steps=np.zeros(len(layout.tape.operation)),
        derived_gradient=np.zeros(layout.derived),
        gradient=zeros(parameters),
        constraint_curvature=zeros(parameters),
        alpha=zeros(columns),
        even=zeros(3, curves),
        scale=zeros(samples),
        log_slope=zeros(samples, columns),
        bend=zeros(samples, columns),
        multiplier=zeros(*layout.parts.nominal.shape),
        part_rate=zeros(*layout.parts.nominal.shape),
        rate=zeros(blocks, WIDTH),
        cushioned=zeros(blocks, WIDTH),
        residual=zeros(blocks, WIDTH),
        weight=zeros(blocks, WIDTH),
        information=zeros(blocks, WIDTH),
        shape_slope=zeros(blocks, layout.shaped, WIDTH),
        scale_slope=zeros(samples, WIDTH),
        by_column=zeros(max(columns, curves), WIDTH),
    )


def _new_shapes(layout: PackedModel) -> Shapes:
    content, slope, bend = zeros(3, *layout.parts.nominal.shape)
    samples, columns = len(layout.samples.shaping), groups(len(layout.shared)) * WIDTH
    is_bent = np.zeros(len(content), np.bool_)
    return Shapes(content, is_bent, slope, bend, zeros(samples), zeros(samples, columns))


def _new_curvature(layout: PackedModel, parameters: int) -> Curvature:
    blocks, columns = layout.blocks, groups(len(layout.shared)) * WIDTH
    samples, layers = len(layout.samples.first_factor) - 1, len(blocks.layer_parameter)
    bins, locals_ = int(blocks.first_bin[-1]) + WIDTH, int(blocks.layer_row[-1]) + WIDTH
    most_parts, most_layers = int(np.diff(blocks.first_part).max()), layout.parts.carries.shape[1]
    return Curvature(
        diagonal=zeros(parameters),
        free=zeros(parameters),
        vector=zeros(parameters),
        shared_vector=zeros(columns),
        local=zeros(layers, most_layers, WIDTH),
        local_vector=zeros(layers, WIDTH),
        mixture=zeros(most_layers, most_parts, WIDTH),
        amount=zeros(most_parts, WIDTH),
        jacobian=zeros(bins, columns),
        bin_weight=zeros(bins),
        coupling=zeros(locals_, columns),
        coupling_weight=zeros(locals_),
        schur_weight=zeros(locals_),
        cross=zeros(samples, columns),
        even_slope=zeros(columns),
        even_bend=zeros(columns),
        pairs=zeros(samples, most_parts * bool(blocks.pooled.any())),
        rows=zeros(WIDTH, columns),
        row_weight=zeros(samples + WIDTH),
        ones=np.ones(samples),
        twos=np.full(samples, 2.0),
    )
