"""The arrays that the unbinned kernel works on."""

from typing import NamedTuple

from topstat._support.arrays import Bools, Floats, Ints

# Events are summed in chunks that stay in the first-level cache.
CHUNK = 256


class Grid(NamedTuple):
    """The hypothesis axes, whose parameters come first. A table row starts with `width`
    spline coefficients, and the backgrounds' densities follow."""

    low: Floats
    spacing: Floats
    size: Ints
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


class Batch(NamedTuple):
    """The datasets. The table ends with one row per subsample, of its densities' integrals."""

    table: Floats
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
    """Per-event values of one chunk, the last point's Hessian, and the scan over the grid."""

    signal: Floats
    partial: Floats
    features: Floats
    by_rate: Floats
    by_rate_squared: Floats
    hessian: Floats
    factor: Floats
    product: Floats
    scan: Floats


class UnbinnedKernel(NamedTuple):
    """Everything that the minimiser's hooks need. `precision` is 1/σ² of each constraint."""

    grid: Grid
    terms: Terms
    precision: Floats
    batch: Batch
    current: Current
    scratch: Scratch
