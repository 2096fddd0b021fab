"""A model's templates, packed for the kernels.

A *block* is up to eight neighbouring bins of one channel, held as `Lanes`. A *part* is one
sample's share of one block. *Local* parameters act on a single bin, and a *layer* is the local
parameters that one modifier has in one block, one for each of its bins. The derived coefficients
and then all the other, *shared*, parameters have a *column* each. A *curve* is the even function φ
of one column, rounded within one width. Lists of varying length are stored end to end: the entries
of item i run from `first_…[i]` to `first_…[i + 1]`.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from topstat._jit.lanes import WIDTH, zeros
from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.binned.coefficients import Numbered
from topstat.model.binned.interpolation import DEGREE, normsys_polynomial
from topstat.model.binned.specification import Shaping
from topstat.model.formulas.tape import Tape
from topstat.model.hessian import Local

ODD, EVEN = 0, 1
FIRST_POWER = 2
LINEAR, FLOORED, RENORMALISED, LOGARITHMIC = range(len(get_args(Shaping)))
# A floor's corner is rounded within this share of the largest shift of its bin.
_CORNER = 1e-3


class SampleFactors(NamedTuple):
    """What multiplies each sample as a whole."""

    first_factor: Ints
    factor_column: Ints
    first_normsys: Ints
    normsys_column: Ints  # the first of eight columns
    normsys: Floats  # [entry, ODD, EVEN or a power of α from FIRST_POWER on, lane]
    shaping: Ints
    twin: Ints  # an earlier sample whose F is the same before any N, or else itself
    integral: Floats  # the sum of the nominal


class Blocks(NamedTuple):
    """A block's parts belong to consecutive samples, from `first_sample` on."""

    first_bin: Ints
    first_sample: Ints
    first_part: Ints
    first_layer: Ints
    layer_parameter: Ints  # the parameter of the layer's first bin
    layer_row: Ints  # how many local parameters earlier layers hold
    pooled: Ints  # the rank of its pooled layer plus one, or zero
    shaped_until: Ints  # the blocks from this one up to that one are shaped together


class Parts(NamedTuple):
    """Each part's nominal yields, and what changes their shape."""

    nominal: Floats
    carries: Bools  # [part, layer of its block]
    first_histosys: Ints
    histosys_column: Ints
    histosys_curve: Ints
    histosys: Floats  # [entry, ODD or EVEN, lane]
    corner: Floats  # [part, lane]: how far from zero a floor is rounded
    has_floors: bool
    curve_column: Ints
    curve_width: Floats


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
            lanes = _bins_of_blocks(channel)[:, None]
            places.append(np.where(lanes < bins, first + bins * rows[:, None] + lanes, -1).ravel())
            first += bins * len(names)
        return np.concatenate(places)


def lay_out(templates: list[list[Numbered]], tape: Tape, parameters: int) -> PackedModel:
    """Pack the channels' templates, given in a dataset's order."""
    is_shared = np.ones(parameters, dtype=np.bool_)
    flat = [template for channel in templates for template in channel]
    for template in flat:
        for parameter, bins in template.layers.items():
            is_shared[parameter : parameter + bins.sum()] = False
    shared = np.append(parameters + np.arange(len(tape.result)), np.flatnonzero(is_shared))
    column = np.zeros(parameters + len(tape.result), np.intp)
    column[shared] = np.arange(len(shared))
    blocks, parts = _pack_blocks(templates, column)
    shaped = int(parts.curve_column.max()) + 1 if len(parts.curve_column) else 0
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
    # The pieces of a template have the very same dictionary.
    firsts = dict[tuple[int, ...], int]()
    keys = ((id(each.normsys), *each.factors) for each in templates)
    return SampleFactors(
        first_factor=_firsts([len(template.factors) for template in templates]),
        factor_column=_indices([column[p] for template in templates for p in template.factors]),
        first_normsys=_firsts([len(entries) for entries in columns]),
        normsys_column=_indices([entry for entries in columns for entry in entries]),
        normsys=normsys,
        shaping=_indices([get_args(Shaping).index(each.shaping) for each in templates]),
        twin=_indices([firsts.setdefault(key, i) for i, key in enumerate(keys)]),
        integral=np.array([each.nominal.sum() for each in templates], np.float64),
    )


def _pack_blocks(templates: list[list[Numbered]], column: Ints) -> tuple[Blocks, Parts]:
    sizes, first_sample, part_counts, layers, pooled, until = list[int](), [], [], [], [], []
    nominal, corner, carried, curves, histosys = [], [], [], [], []
    known = dict[tuple[int, float], int]()
    for channel, sample in zip(templates, _firsts([len(c) for c in templates]), strict=False):
        bins, lanes = len(channel[0].nominal), _bins_of_blocks(channel)
        masks = dict(sorted({p: mask for t in channel for p, mask in t.layers.items()}.items()))
        pool = next((p for t in channel if t.errors == "pooled" for p in t.layers), None)
        nominal += list(_in_blocks([t.nominal for t in channel], lanes, bins))
        corner += list(_in_blocks([_corner(t) for t in channel], lanes, bins))
        shifts = [_in_blocks(list(t.histosys.values()), lanes, 2, bins) for t in channel]
        bent = [[(column[i], t.widths.get(i, 1.0)) for i in t.histosys] for t in channel]
        shifted = [_indices([known.setdefault(key, len(known)) for key in own]) for own in bent]
        ends = len(sizes) + 1 + np.arange(len(lanes))
        if any(t.shaping in get_args(Shaping)[RENORMALISED:] for t in channel):
            ends[0], ends[1:] = ends[-1], 0
        until += ends.tolist()
        for block, first in enumerate(lanes[:, 0]):
            present = [parameter for parameter, mask in masks.items() if mask[first]]
            sizes.append(int(np.sum(lanes[block] < bins)))
            first_sample.append(sample)
            part_counts.append(len(channel))
            layers.append([p + np.count_nonzero(masks[p][:first]) for p in present])
            pooled.append(present.index(pool) + 1 if pool in present else 0)
            for template, shift, its_curves in zip(channel, shifts, shifted, strict=True):
                acts = shift[block].any(axis=(1, 2))
                curves.append(its_curves[acts])
                histosys.append(shift[block][acts])
                carried.append([present.index(p) for p in template.layers if p in present])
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
        pooled=_indices(pooled),
        shaped_until=_indices(until),
    )
    curve_column, entry_curve = _indices([key[0] for key in known]), np.concatenate(curves)
    parts = Parts(
        nominal=_aligned(nominal),
        carries=carries,
        first_histosys=_firsts([len(entries) for entries in curves]),
        histosys_column=curve_column[entry_curve],
        histosys_curve=entry_curve,
        histosys=_aligned(histosys),
        corner=_aligned(corner),
        has_floors=any(t.shaping in ("floored", "renormalised") for c in templates for t in c),
        curve_column=curve_column,
        curve_width=np.array([key[1] for key in known] + [1.0] * WIDTH),
    )
    return blocks, parts


def _corner(template: Numbered) -> Floats:
    is_floored = template.shaping != "linear"
    return _CORNER * template.largest_shift if is_floored else 0.0 * template.nominal


def _bins_of_blocks(channel: list[Numbered]) -> Ints:
    """[block, lane], with the number of bins in unused lanes. A block ends where a layer does."""
    bins = len(channel[0].nominal)
    masks = np.reshape([mask for each in channel for mask in each.layers.values()], (-1, bins))
    ends = [*np.flatnonzero(np.diff(masks).any(axis=0)) + 1, bins]
    runs = zip([0, *ends], ends, strict=False)
    firsts, lasts = np.transpose(
        [(i, end) for start, end in runs for i in range(start, end, WIDTH)]
    )
    lanes = firsts[:, None] + np.arange(WIDTH)
    return np.where(lanes < lasts[:, None], lanes, bins)


def _in_blocks(rows: list[Floats], lanes: Ints, *shape: int) -> Floats:
    """Arrays of one shape, whose last axis is the bins, as [block, row, ..., lane]."""
    *inner, bins = shape
    padded = np.zeros((len(rows), *inner, bins + 1))
    padded[..., :bins] = np.reshape(rows, (len(rows), *shape))
    return np.moveaxis(padded.take(lanes, axis=-1), -2, 0)


def _aligned(pieces: list[Floats]) -> Floats:
    return np.concatenate(pieces, out=zeros(sum(map(len, pieces)), *pieces[0].shape[1:]))


def _indices(values: Any) -> Ints:
    # Unsigned, so that kernels skip the test for negative indices.
    return np.array(values, dtype=np.uint32)


def _firsts(lengths: Any) -> Ints:
    return _indices(np.cumsum([0, *lengths]))
