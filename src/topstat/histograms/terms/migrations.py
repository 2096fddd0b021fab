"""Which truth bin each reconstructed event comes from."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError, unknown_name
from topstat.events.table import Events
from topstat.histograms.histogram import Histogram, describe
from topstat.model.binned.binning import ChannelBinning

TruthAxes = Literal["first", "last"]

# Of a histogram's events: what its migrations may exceed it by, through negative weights.
_EXCESS = 0.02


def with_migrations(
    reconstructed: Histogram, matrix: Histogram, truth: ChannelBinning, axes: TruthAxes | None
) -> Histogram:
    """With each truth bin's events as a part. The matrix may have narrower bins than either."""
    if axes is not None and axes not in get_args(TruthAxes):
        raise unknown_name("choice of truth_axes", axes, get_args(TruthAxes))
    found, failures = [], []
    for choice in [axes] if axes else get_args(TruthAxes):
        try:
            found.append(_as_parts(matrix, truth, reconstructed.binning, choice))
        except InputError as error:
            failures.append(error)
    if not found:
        raise InputError(f"its migrations lack the truth's or the channel's bins: {failures[0]}")
    if len(found) > 1:
        raise InputError(
            "the edges of its migrations do not tell the truth from the reconstruction; set "
            'truth_axes to "first" (x) or "last" (y)'
        )
    (parts,) = found
    excess = np.maximum(parts.sum(axis=0) - reconstructed.values, 0).sum()
    if excess > _EXCESS * abs(reconstructed.total):
        raise InputError(
            "its migrations hold more events than the reconstructed histogram does; check "
            "truth_axes, and that both are counts with the same weights"
        )
    return reconstructed.with_parts(parts[:, None])


def _as_parts(
    matrix: Histogram, truth: ChannelBinning, own: ChannelBinning, axes: TruthAxes
) -> Floats:
    sides = (truth, own) if axes == "first" else (own, truth)
    limits = [each.limits(name) for each in sides for name in each.edges]
    if len(limits) != len(matrix.axes):
        raise InputError(f"they need {len(limits)} axes, and have {len(matrix.axes)}")
    # By position: the axes' names may be the same for both, or say nothing.
    edges = dict(zip(matrix.binning.edges, limits, strict=True))
    values = replace(matrix, axes=()).rebinned(edges).values.reshape(np.prod(sides[0].shape), -1)
    cells = values if axes == "first" else values.T
    if own.cells is None:
        return cells
    return cells @ np.equal.outer(own.cells, np.arange(own.bins))


def diagonal(reconstructed: Histogram, truth: ChannelBinning) -> Histogram:
    """With each bin as a part of the truth bin that holds its range."""
    if (places := _holding(reconstructed.binning, truth)) is None:
        raise InputError(
            f"with no migrations, its bins must have the truth's edges, {describe(truth)}"
        )
    parts = np.equal.outer(np.arange(truth.bins), places) * reconstructed.values
    return reconstructed.with_parts(parts[:, None])


def purity_and_stability(channels: Iterable[Histogram], truth: ChannelBinning) -> Floats:
    """Both, from the channels whose bins lie within the truth's."""
    counts = np.zeros((truth.bins, truth.bins + 1))
    for each in channels:
        if (places := _holding(each.binning, truth)) is not None:
            counts += each.part_values @ np.equal.outer(places, [*range(truth.bins), -1])
    totals = np.array([counts.sum(axis=0)[:-1], counts.sum(axis=1)])
    return np.diag(counts) / np.where(totals > 0, totals, np.nan)


def _holding(own: ChannelBinning, truth: ChannelBinning) -> Ints | None:
    """The truth bin in which each bin lies, or −1; None unless the truth's edges are among its."""
    if own.cells is not None or len(own.edges) != len(truth.edges):
        return None
    centres = []
    for edges, wanted in zip(own.edges.values(), truth.edges.values(), strict=True):
        if not np.isclose(edges[:, None], wanted, atol=1e-4 * np.diff(edges).min()).any(0).all():
            return None
        centres.append((edges[1:] + edges[:-1]) / 2)
    grid = (each.ravel() for each in np.meshgrid(*centres, indexing="ij"))
    return truth.bin_of(Events(dict(zip(truth.edges, grid, strict=True))))
