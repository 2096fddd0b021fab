"""The histfactory_dist nodes of an HS3 file, with their data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, check_unique, located, unknown_name
from topstat.formats.hs3 import nodes
from topstat.formats.hs3.bin_modifiers import KINDS, BinModifiers, Carrier, per_bin
from topstat.formats.hs3.interpolation import USUAL, code_of
from topstat.formats.hs3.variables import Term, Variables
from topstat.formats.roofit.bin_factors import CONSTRAINTS
from topstat.formats.roofit.templates import check_counts, check_rates, shape_of
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.specification import Channel, Template

_FACTORS = ("normfactor", "custom")


class ChannelReader:
    """Collects what the channels use, by the file's names.

    `uses` is "normfactor" or "systematic" for each parameter, and `codes` are the interpolations.
    """

    def __init__(self, variables: Variables, bins: BinModifiers, rename: Mapping[str, str]) -> None:
        self.uses: dict[str, str] = {}
        self.functions: dict[str, None] = {}
        self.terms: dict[str, Term] = {}
        self.constraints: set[str] = set()
        self.codes: dict[str, Any] = {}
        self._variables, self._bins, self._rename = variables, bins, rename

    def read(self, node: nodes.HistFactory, data: nodes.BinnedData | nodes.UnbinnedData) -> Channel:
        """One channel, as yet without its per-bin factors."""
        name = self._own(node.name.removeprefix(nodes.CHANNEL_PREFIX) or node.name)
        if isinstance(data, nodes.UnbinnedData):
            data = _binned(data, node)
        binning = _binning(node.axes, data.axes)
        shape = binning.shape if binning else (max(len(data.contents), 1),)
        observed = per_bin('the "contents" of its data', data.contents, math.prod(shape))
        check_counts(observed)
        templates, staterrors = [], []
        for i, sample in enumerate(node.samples):
            own = self._own(sample.name or f"sample_{i}")
            with located(f"sample {own!r}"):
                templates.append(self._template(own, sample, len(observed), node))
                for each in (each for each in sample.modifiers if each.type in KINDS):
                    carrier = Carrier(name, shape, own, sample, each)
                    if each.type == "staterror":
                        staterrors.append(carrier)
                        continue
                    with located(f"{each.type} {each.name or each.parameter or ''!r}"):
                        self._bins.add_shape(carrier)
        check_unique("sample", (template.name for template in templates))
        if staterrors:
            self._bins.add_staterror(staterrors, node.staterror)
        return Channel(name, templates, observed, binning=binning)

    def constrain(self, name: str, term: Term) -> None:
        """Give a parameter its one constraint."""
        if self.terms.setdefault(name, term) != term:
            raise InputError(f"{name!r} has two different constraints; keep one")

    def _own(self, name: str) -> str:
        return self._rename.get(name, name)

    def _template(
        self, name: str, sample: nodes.Sample, bins: int, channel: nodes.HistFactory
    ) -> Template:
        nominal = per_bin('"contents"', sample.data.contents, bins)
        factors, rates, shapes, met = [], {}, {}, []
        for modifier in (each for each in sample.modifiers if each.type not in KINDS):
            kind, data = modifier.type, modifier.data or nodes.ModifierData()
            if kind not in (*_FACTORS, *USUAL):
                raise unknown_name("type of modifier", kind, (*_FACTORS, *USUAL, *KINDS))
            with located(f"{kind} {modifier.name or modifier.parameter or ''!r}"):
                met.append(f"{kind} {(own := self._own(self._parameter(modifier)))}")
                if kind in _FACTORS:
                    factors.append(own)
                    continue
                stated = modifier.interpolation
                self._add_code(kind, channel.default_interpolation if stated is None else stated)
                if kind == "histosys":
                    shapes[own] = shape_of(nominal, _varied(data.hi, bins), _varied(data.lo, bins))
                elif isinstance(data.hi, float) and isinstance(data.lo, float):
                    rates[own] = data.hi, data.lo
                else:
                    raise InputError('its "data" must be {"hi": number, "lo": number}')
        check_unique("modifier", met)
        check_rates(template := Template(name, nominal, factors, rates, shapes))
        return template

    def _parameter(self, modifier: nodes.Modifier) -> str:
        """The name of what drives a modifier, whose use and constraint are noted."""
        is_factor, variables = modifier.type in _FACTORS, self._variables
        if not (modifier.parameter or modifier.name) or modifier.parameters or modifier.constraints:
            raise InputError('it needs one "parameter", or a "name"')
        name = modifier.parameter or ("" if is_factor else "alpha_") + str(modifier.name)
        stated = modifier.stated_constraint
        if name in variables.functions or modifier.type == "custom":
            if stated or not is_factor:
                raise InputError(f"the function {name!r} can only be a factor with no constraint")
            self.functions[name] = None
            return name
        use = "normfactor" if is_factor else "systematic"
        if self.uses.setdefault(name, use) != use:
            raise InputError(f"{name!r} is both a normfactor and a systematic; rename one")
        if stated in variables.distributions:
            self.constrain(name, variables.term(str(stated), [name])[1])
            self.constraints.add(str(stated))
        elif stated and CONSTRAINTS.get(stated) != "Gauss":
            raise InputError(
                f'the constraint {stated!r:.80} is neither "Gauss" nor a distribution in the file; '
                "use one of those"
            )
        elif stated or not is_factor:
            centre = variables.value(nodes.NOMINAL_PREFIX + name, float(is_factor))
            self.constrain(name, Term(centre, error=1.0))
        if not is_factor and self.terms[name].tau:
            raise InputError("a systematic needs a Gaussian constraint, not a poisson_dist")
        return name

    def _add_code(self, kind: str, stated: Any) -> None:
        if self.codes.setdefault(kind, code := code_of(kind, stated)) != code:
            raise InputError(
                f"its interpolation is not that of an earlier {kind}; topstat needs the same in all"
            )


def _varied(side: nodes.Contents | float | None, bins: int) -> Floats:
    contents = side.contents if isinstance(side, nodes.Contents) else None
    return per_bin('the "contents" of "hi" and of "lo"', contents, bins)


def _binning(
    own: list[nodes.Axis] | None, of_data: list[nodes.Axis] | None
) -> ChannelBinning | None:
    if not (axes := own or of_data):
        return None
    check_unique("axis", (axis.name for axis in axes))
    for axis, other in zip(axes, of_data or (), strict=False):
        edges, others = axis.to_edges(), other.to_edges()
        if (
            len(axes) != len(of_data or ())
            or (len(axes) > 1 and axis.name != other.name)
            or len(edges) != len(others)
            or not np.allclose(edges, others, 1e-6, 1e-4 * abs(np.diff(edges).min()))
        ):
            raise InputError(f"its axis {axis.name!r} is not that of its data; give both the same")
    return ChannelBinning({axis.name: axis.to_edges() for axis in axes})


def _binned(data: nodes.UnbinnedData, node: nodes.HistFactory) -> nodes.BinnedData:
    """ROOT writes data with several axes as one weighted entry in each bin."""
    names, binning = [axis.name for axis in data.axes], _binning(node.axes, None)
    if not binning or sorted(names) != sorted(binning.edges):
        raise InputError("its axes are not those of its data; give both the same")
    per_bin('"contents"', node.samples[0].data.contents, binning.bins)
    weights = [1.0] * len(data.entries) if data.weights is None else data.weights
    if len(weights) != len(data.entries) or any(len(each) != len(names) for each in data.entries):
        raise InputError("each entry of its data needs one number for each axis, and one weight")
    points = np.reshape(data.entries, (-1, len(names)))[:, [names.index(n) for n in binning.edges]]
    edges = list(binning.edges.values())
    entries = np.histogramdd(points, edges)[0]
    if entries.sum() < len(points):
        raise InputError("its data have entries outside its axes; remove them")
    if entries.max() > 1 and set(weights) != {1.0}:
        raise InputError("its data are weighted events; give binned data")
    counts = np.histogramdd(points, edges, weights=weights)[0]
    return nodes.BinnedData.from_dict({"contents": counts.ravel().tolist()})
