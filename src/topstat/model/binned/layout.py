"""A model's templates, packed for the kernels.

A *block* is up to eight neighbouring bins of one channel, held as `Lanes`. A *part* is one
sample's share of one block. *Local* parameters act on a single bin, and a *layer* is the local
parameters that one modifier has in one block. The derived coefficients and then all the other,
*shared*, parameters have a *column* each. Lists of varying length are stored end to end: the
entries of item i run from `first_…[i]` to `first_…[i + 1]`.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from topstat._jit.lanes import WIDTH, groups, zeros
from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.binned.coefficients import Numbered
from topstat.model.binned.interpolation import DEGREE, normsys_polynomial
from topstat.model.formulas.tape import Tape
from topstat.model.hessian import Local

ODD, EVEN = 0, 1
FIRST_POWER = 2


class SampleFactors(NamedTuple):
    """What multiplies each sample as a whole."""

    first_factor: Ints
    factor_column: Ints
    first_normsys: Ints
    normsys_column: Ints  # the first of eight columns
    normsys: Floats  # [entry, ODD, EVEN or a power of α from FIRST_POWER on, lane]


class Blocks(NamedTuple):
    """A block's parts belong to consecutive samples, from `first_sample` on."""

    first_bin: Ints
    first_sample: Ints
    first_part: Ints
    first_layer: Ints
    layer_parameter: Ints  # the parameter of the layer's first bin
    layer_row: Ints  # how many local parameters earlier layers hold


class Parts(NamedTuple):
    """Each part's nominal yields, and what changes their shape."""

    nominal: Floats
    carries: Bools  # [part, layer of its block]
    first_histosys: Ints
    histosys_column: Ints
    histosys: Floats  # [entry, ODD or EVEN, lane]


@dataclass(frozen=True, eq=False)
class PackedModel:
    """`column` is each coefficient's, and `shared` each column's coefficient.

    The first `shaped` columns include every shape.
    """

    column: Ints
    shared: Ints
    shaped: int
    samples: SampleFactors
    blocks: Blocks
    parts: Parts
    tape: Tape
    templates: list[list[Numbered]]

    @cached_property
    def in_use(self) -> Bools:
        """[block, lane]: the lanes that hold a bin."""
        return np.arange(WIDTH) < np.diff(self.blocks.first_bin)[:, None]

    @property
    def derived(self) -> int:
        """The number of derived coefficients."""
        return len(self.tape.result)

    @cached_property
    def local_lanes(self) -> tuple[Ints, Ints]:
        """Each local parameter's layer and lane."""
        rows = self.blocks.layer_row.astype(np.intp)
        layer = np.repeat(np.arange(len(rows) - 1), np.diff(rows))
        return layer, np.arange(len(layer)) - rows[layer]

    @cached_property
    def local(self) -> Local:
        blocks, (layer, lane) = self.blocks, self.local_lanes
        block = np.repeat(np.arange(len(blocks.first_sample)), np.diff(blocks.first_layer))[layer]
        parameter, first_bin = blocks.layer_parameter[layer], blocks.first_bin[block]
        return Local(parameter + lane, first_bin + lane, layer - blocks.first_layer[block])

    @cached_property
    def yield_places(self) -> Ints:
        """Each lane of each part's place in a list by channel, sample and bin, or −1."""
        places, first = [], 0
        for channel in self.templates:
            bins, names = len(channel[0].nominal), dict[str, int]()
            rows = np.array([names.setdefault(each.name, len(names)) for each in channel])
            lanes = np.arange(groups(bins) * WIDTH).reshape(-1, 1, WIDTH)
            places.append(np.where(lanes < bins, first + bins * rows[:, None] + lanes, -1).ravel())
            first += bins * len(names)
        return np.concatenate(places)


def lay_out(templates: list[list[Numbered]], tape: Tape, parameters: int) -> PackedModel:
    """Pack the channels' templates, given in a dataset's order."""
    is_shared = np.ones(parameters, dtype=np.bool_)
    flat = [template for channel in templates for template in channel]
    for template in flat:
        for parameter in template.layers:
            is_shared[parameter : parameter + len(template.nominal)] = False
    shared = np.append(parameters + np.arange(len(tape.result)), np.flatnonzero(is_shared))
    column = np.zeros(parameters + len(tape.result), np.intp)
    column[shared] = np.arange(len(shared))
    blocks, parts = _pack_blocks(templates, column)
    shaped = int(parts.histosys_column.max()) + 1 if len(parts.histosys_column) else 0
    samples = _pack_samples(flat, column)
    return PackedModel(
        _indices(column), _indices(shared), shaped, samples, blocks, parts, tape, templates
    )


def _pack_samples(templates: list[Numbered], column: Ints) -> SampleFactors:
    columns = []
    factors: list[Floats] = []
    for template in templates:
        by_group: dict[int, Floats] = defaultdict(lambda: np.ones((2, WIDTH)))
        for parameter, pair in template.normsys.items():
            group, lane = divmod(int(column[parameter]), WIDTH)
            by_group[group * WIDTH][:, lane] = pair
        columns.append(list(by_group))
        factors += by_group.values()
    high, low = np.log(factors).reshape(-1, 2, WIDTH).swapaxes(0, 1)
    normsys = zeros(len(factors), FIRST_POWER + DEGREE, WIDTH)
    normsys[:, ODD], normsys[:, EVEN] = (high - low) / 2, (high + low) / 2
    polynomial = normsys_polynomial(high.ravel(), low.ravel())
    normsys[:, FIRST_POWER:] = polynomial.reshape(DEGREE, -1, WIDTH).swapaxes(0, 1)
    return SampleFactors(
        first_factor=_firsts([len(template.factors) for template in templates]),
        factor_column=_indices([column[p] for template in templates for p in template.factors]),
        first_normsys=_firsts([len(entries) for entries in columns]),
        normsys_column=_indices([entry for entries in columns for entry in entries]),
        normsys=normsys,
    )


def _pack_blocks(templates: list[list[Numbered]], column: Ints) -> tuple[Blocks, Parts]:
    sizes, first_sample, part_counts, layers = [], [], [], []
    nominal, carried, columns, histosys = [], [], [], []
    for channel, sample in zip(templates, _firsts([len(c) for c in templates]), strict=False):
        bins = len(channel[0].nominal)
        channel_layers = sorted({parameter for t in channel for parameter in t.layers})
        yields = _in_blocks([t.nominal for t in channel], bins)
        shifts = [_in_blocks(list(t.histosys.values()), 2, bins) for t in channel]
        shifted = [column[list(t.histosys)] for t in channel]
        for block in range(groups(bins)):
            sizes.append(min(WIDTH, bins - block * WIDTH))
            first_sample.append(sample)
            part_counts.append(len(channel))
            layers.append([parameter + block * WIDTH for parameter in channel_layers])
            nominal.append(yields[block])
            for template, shift, its_columns in zip(channel, shifts, shifted, strict=True):
                acts = shift[block].any(axis=(1, 2))
                columns.append(its_columns[acts])
                histosys.append(shift[block][acts])
                carried.append([channel_layers.index(parameter) for parameter in template.layers])
    layer_counts = [len(entries) for entries in layers]
    carries = np.zeros((len(carried), max(layer_counts)), dtype=np.bool_)
    for part, entries in enumerate(carried):
        carries[part, entries] = True
    blocks = Blocks(
        first_bin=_firsts(sizes),
        first_sample=_indices(first_sample),
        first_part=_firsts(part_counts),
        first_layer=_firsts(layer_counts),
        layer_parameter=_indices([parameter for entries in layers for parameter in entries]),
        layer_row=_firsts(np.repeat(sizes, layer_counts)),
    )
    parts = Parts(
        nominal=_aligned(nominal),
        carries=carries,
        first_histosys=_firsts([len(entries) for entries in columns]),
        histosys_column=_indices(np.concatenate(columns)),
        histosys=_aligned(histosys),
    )
    return blocks, parts


def _in_blocks(rows: list[Floats], *shape: int) -> Floats:
    """Arrays of one shape, whose last axis is the bins, as [block, row, ..., lane]."""
    *inner, bins = shape
    padded = np.zeros((len(rows), *inner, groups(bins) * WIDTH))
    padded[..., :bins] = np.reshape(rows, (len(rows), *shape))
    return np.moveaxis(padded.reshape(len(rows), *inner, groups(bins), WIDTH), -2, 0)


def _aligned(pieces: list[Floats]) -> Floats:
    return np.concatenate(pieces, out=zeros(sum(map(len, pieces)), *pieces[0].shape[1:]))


def _indices(values: Any) -> Ints:
    # Unsigned, so that kernels skip the test for negative indices.
    return np.array(values, dtype=np.uint32)


def _firsts(lengths: Any) -> Ints:
    return _indices(np.cumsum([0, *lengths]))
