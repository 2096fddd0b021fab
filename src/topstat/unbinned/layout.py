"""The arrays that the unbinned kernel works on."""

from typing import NamedTuple

from topstat._support.arrays import Bools, Floats, Ints

# Events are summed in chunks that stay in the first-level cache.
CHUNK = 256


class SplineGrid(NamedTuple):
    """The hypothesis axes, whose parameters come first. A table row starts with `width`
    spline coefficients, and the backgrounds' densities follow.

    An axis has `size` + 2 coefficients, which lie `stride` apart in the row.
    """

    low: Floats
    spacing: Floats
    size: Ints
    stride: Ints
    width: int


class Terms(NamedTuple):
    """An event's rate, (base + Σ slope·x) S + Σ x B, summed over its subsample's terms.

    A background's fraction has slope −1 and its yield has 0. The signal's yield has slope 1,
    and its B is a column of zeros.
    """

    first: Ints
    parameter: Ints
    column: Ints
    slope: Floats
    extended: Bools
    has_total: Bools


class Tilts(NamedTuple):
    """Each `responses.Term`, in the order of their parameters, which come last.

    `moves` has a row for each other parameter: the shifts of the first, and the changes of the
    others' logarithms. The responses were `learned_at` some values of those. Away from there,
    the shifts change with the slopes in `growth` and with a `bend`, and the tilts by their
    `fading`. Those two hold within a `span`. If any has a `doubt` beside its `side`, the last
    is the variations' noise. `crossed` has each shift's slopes by all the parameters, about their
    `usual` values.
    """

    parameter: Ints
    power: Ints
    origin: Floats
    unit: Floats
    moves: Floats
    growth: Floats
    bend: Floats
    fading: Floats
    span: Floats
    side: Floats
    doubt: Floats
    learned_at: Floats
    crossed: Floats
    usual: Floats


class Batch(NamedTuple):
    """The datasets. The table ends with one row per subsample, of its densities' integrals.

    The events' `responses` have a column for each tilt. For each subsample, their `means` are
    spline coefficients along the first axis.
    """

    table: Floats
    responses: Floats
    means: Floats
    covariances: Floats
    subsample: Ints
    rows: Ints
    offsets: Ints
    weights: Floats
    centres: Floats


class Current(NamedTuple):
    """The selected dataset, sorted by subsample, each followed by its row of integrals.

    The table's columns are copied into `columns` as the fit comes to need them.
    """

    rows: Ints
    weights: Floats
    begin: Ints
    end: Ints
    total_weight: Floats
    centres: Floats
    columns: Floats
    copied: Bools


class Scratch(NamedTuple):
    """Per-event values of one chunk, and the last point with its Hessian.

    `signal` has the signal's density and its derivatives: see `splines.slope_row`. `partial`
    has the same, for each of four coefficients of each axis that is still to be interpolated.
    """

    signal: Floats
    partial: Floats
    fractions: Floats
    features: Floats
    by_rate: Floats
    by_rate_squared: Floats
    point: Floats
    hessian: Floats
    factor: Floats


class Inner(NamedTuple):
    """The point at which events are summed, with the derivatives there, and the tilts' scratch.

    With no tilts, `point` and `hessian` are those of `Scratch`. `factors` and `moves` are the
    point's slopes by the parameters and by the tilts' `amounts`. `shifts`, `sums` and
    `covariance` are the dataset's: those with their bends, Σg − Nμ and NΣ.
    """

    point: Floats
    gradient: Floats
    hessian: Floats
    amounts: Floats
    slopes: Floats
    factors: Floats
    moves: Floats
    shifts: Floats
    sums: Floats
    covariance: Floats
    mean: Floats
    pairs: Floats
    none_fixed: Bools
    all_free: Bools


class GridScan(NamedTuple):
    """−2 ln L at each coefficient's node, its local minima from the lowest, and the starts.

    `minima` ends with −1, and `starts` with a row that begins with NaN.
    """

    values: Floats
    product: Floats
    minima: Ints
    starts: Floats
    variances: Floats


class UnbinnedKernel(NamedTuple):
    """Everything that the minimiser's hooks need. `precision` is 1/σ² of each constraint."""

    grid: SplineGrid
    terms: Terms
    precision: Floats
    batch: Batch
    current: Current
    scratch: Scratch
    scan: GridScan
    tilts: Tilts
    inner: Inner
