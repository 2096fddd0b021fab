"""A workspace's templates, packed for the kernels.

A *block* is up to eight neighbouring bins of one channel, held as `Lanes`. A *part* is one
sample's share of one block. *Local* parameters act on a single bin, and a *layer* is the local
parameters that one modifier has in one block. All other parameters are *shared*, and have a
*column* each. Lists of varying length are stored end to end: the entries of item i run from
`first_…[i]` to `first_…[i + 1]`.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from topstat._jit.lanes import WIDTH, groups, zeros
from topstat._support.arrays import Bools, Floats, Ints
from topstat.formats.pyhf.checks import Spec
from topstat.model.binned.interpolation import DEGREE, normsys_polynomial

ODD, EVEN = 0, 1
FIRST_POWER = 2


class Samples(NamedTuple):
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
class Template:
    """One sample of one channel. Modifiers are keyed by their parameter's position."""

    name: str
    nominal: Floats
    factors: list[int]
    normsys: dict[int, tuple[float, float]]
    histosys: dict[int, Floats]
    layers: list[int]

    @cached_property
    def largest_shift(self) -> Floats:
        """The most that one histosys changes each bin."""
        shifts = np.reshape(list(self.histosys.values()), (-1, len(self.nominal)))
        return np.abs(shifts).max(axis=0, initial=0.0)


@dataclass(frozen=True, eq=False)
class Layout:
    """`shared` is each column's parameter. The first `shaped` columns include every histosys."""

    shared: Ints
    shaped: int
    samples: Samples
    blocks: Blocks
    parts: Parts
    templates: list[list[Template]]

    @cached_property
    def in_use(self) -> Bools:
        """[block, lane]: the lanes that hold a bin."""
        return np.arange(WIDTH) < np.diff(self.blocks.first_bin)[:, None]


def lay_out(channels: list[Spec], first: dict[str, int], parameters: int) -> Layout:
    """Pack channels, given in pyhf's order. `first` locates each modifier's parameters."""
    templates = _read_templates(channels, first)
    is_shared = np.ones(parameters, dtype=np.bool_)
    flat = [template for channel in templates for template in channel]
    for template in flat:
        for parameter in template.layers:
            is_shared[parameter : parameter + len(template.nominal)] = False
    column = np.cumsum(is_shared) - 1
    blocks, parts = _pack_blocks(templates, column)
    shaped = int(parts.histosys_column.max()) + 1 if len(parts.histosys_column) else 0
    shared = _indices(np.flatnonzero(is_shared))
    return Layout(shared, shaped, _pack_samples(flat, column), blocks, parts, templates)


def _read_templates(channels: list[Spec], first: dict[str, int]) -> list[list[Template]]:
    shapefactor_uses = Counter(name for c in channels for name in _names(c, "shapefactor"))
    next_parameter, templates = dict(first), []
    for channel in channels:
        found = []
        for sample in channel["samples"]:
            template = _read_template(sample, next_parameter)
            names = (modifier["name"] for modifier in sample["modifiers"])
            linked = [first[name] for name in names if shapefactor_uses[name] > 1]
            found += _split_by_bin(template, linked) if linked else [template]
        templates.append(found)
        # A staterror's name, used again in a later channel, stands for new parameters.
        for name in _names(channel, "staterror"):
            next_parameter[name] += len(found[0].nominal)
    return templates


def _names(channel: Spec, kind: str) -> set[str]:
    return {m["name"] for s in channel["samples"] for m in s["modifiers"] if m["type"] == kind}


def _read_template(sample: Spec, first: dict[str, int]) -> Template:
    template = Template(sample["name"], np.array(sample["data"], dtype=np.float64), [], {}, {}, [])
    for modifier in sample["modifiers"]:
        kind, data, parameter = modifier["type"], modifier["data"], first[modifier["name"]]
        if kind in ("normfactor", "lumi"):
            template.factors.append(parameter)
        elif kind == "normsys":
            if not data["hi"] == data["lo"] == 1:
                template.normsys[parameter] = data["hi"], data["lo"]
        elif kind == "histosys":
            if not data["hi_data"] == data["lo_data"] == sample["data"]:
                high, low = np.array([data["hi_data"], data["lo_data"]]) - template.nominal
                template.histosys[parameter] = np.array([high - low, high + low]) / 2
        else:
            template.layers.append(parameter)
    return template


def _split_by_bin(template: Template, linked: list[int]) -> list[Template]:
    """A shapefactor that links channels is not local: it is a normfactor on each single bin."""
    return [
        replace(
            template,
            nominal=template.nominal * only,
            factors=template.factors + [parameter + i for parameter in linked],
            histosys={parameter: shifts * only for parameter, shifts in template.histosys.items()},
            layers=[parameter for parameter in template.layers if parameter not in linked],
        )
        for i, only in enumerate(np.eye(len(template.nominal)))
    ]


def _pack_samples(templates: list[Template], column: Ints) -> Samples:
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
    return Samples(
        first_factor=_firsts([len(template.factors) for template in templates]),
        factor_column=_indices([column[p] for template in templates for p in template.factors]),
        first_normsys=_firsts([len(entries) for entries in columns]),
        normsys_column=_indices([entry for entries in columns for entry in entries]),
        normsys=normsys,
    )


def _pack_blocks(templates: list[list[Template]], column: Ints) -> tuple[Blocks, Parts]:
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
