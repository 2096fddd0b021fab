"""The <Channel> files of a HistFactory model, with ROOT's defaults and ROOT's names."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, check_unique, located, unknown_name
from topstat.formats.pyhf.names import staterror_name
from topstat.formats.roofit.bin_factors import CONSTRAINTS, BinFactor, Constraint, pooled_widths
from topstat.formats.roofit.templates import check_counts, check_rates, shape_of
from topstat.formats.roofit.xml_inputs import Histograms, Source
from topstat.formats.roofit.xml_tags import Tag
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.specification import Channel, Template

LUMI, SYSTEMATIC_PREFIX = "Lumi", "alpha_"

_THRESHOLD = 0.05
# ROOT compares with the threshold in a histogram's own precision, which is often single.
_ROUNDING = 1e-7


@dataclass
class ChannelReader:
    """Collects `channels`, their per-bin `factors` by ROOT's stem, and their <NormFactor> tags.

    `bins` gives the factor and the bin for each of ROOT's names of a single bin's parameter.
    """

    folder: Path
    lumi: float
    channels: list[Channel] = field(default_factory=list)
    without_data: list[str] = field(default_factory=list)
    factors: dict[str, BinFactor] = field(default_factory=dict)
    bins: dict[str, tuple[BinFactor, int]] = field(default_factory=dict)
    normfactors: list[Tag] = field(default_factory=list)
    _numbers: int = 0

    def add(self, tag: Tag) -> None:
        """Read one channel."""
        with located(tag.place):
            name, default = tag.text("Name"), Source().within(tag)
            if not tag.all("Sample"):
                raise InputError("the channel has no <Sample>")
            check_unique("channel", [name, *(channel.name for channel in self.channels)])
            check_unique("sample", (each.attributes.get("Name", "") for each in tag.all("Sample")))
        with ExitStack() as stack:
            histograms, errors = Histograms(self.folder, stack, self._numbers), dict[str, Floats]()
            templates = [
                self._sample(each, name, default.within(each), histograms, errors)
                for each in tag.all("Sample")
            ]
            observed, data = np.zeros_like(templates[0].nominal), tag.all("Data")[:1]
            # ROOT writes an empty <Data> for a channel that has none.
            if data and data[0].attributes.get("HistoName") != "":
                with located(data[0].place):
                    check_counts(observed := histograms.read(default.within(data[0]))[0])
            else:
                self.without_data.append(name)
        self._numbers = histograms.numbers
        config = [Tag("StatErrorConfig", {}, tag.place), *tag.all("StatErrorConfig")][-1]
        with located(config.place):
            if errors:
                self._add_staterror(config, name, templates, errors, histograms)
            edges = {f"obs_{x}_{name}": e for x, e in zip("xyz", histograms.edges, strict=False)}
            self.channels.append(Channel(name, templates, observed, binning=ChannelBinning(edges)))

    def _sample(
        self,
        tag: Tag,
        channel: str,
        source: Source,
        histograms: Histograms,
        errors: dict[str, Floats],
    ) -> Template:
        with located(tag.place):
            name, (nominal, own_errors) = tag.text("Name"), histograms.read(source)
            follows_lumi = tag.flag("NormalizeByTheory", True)
            check_unique("tag", (f"{c.kind} {c.attributes.get('Name', '')}" for c in tag.children))
        scale, factors = (1.0, [LUMI]) if follows_lumi else (self.lumi, [])
        rates, shapes = {}, {}
        for child in tag.children:
            with located(child.place):
                if child.kind == "StatError":
                    if child.flag("Activate"):
                        if (relative := source.within(child)).name:
                            own_errors = np.abs(histograms.read(relative)[0] * nominal)
                        errors[name] = scale * own_errors
                elif child.kind == "NormFactor":
                    factors.append(child.text("Name"))
                    self.normfactors.append(child)
                elif child.kind == "OverallSys":
                    sides = child.number("High"), child.number("Low")
                    rates[SYSTEMATIC_PREFIX + child.text("Name")] = sides
                elif child.kind == "HistoSys":
                    varied = (histograms.read(source.within(child, s))[0] for s in ("High", "Low"))
                    shapes[SYSTEMATIC_PREFIX + child.text("Name")] = shape_of(nominal, *varied)
                else:
                    self._add_shape(child, (channel, name), source, histograms, len(nominal))
        template = Template(name, nominal, factors, rates, shapes)
        with located(tag.place):
            check_rates(template)
        return template.scaled(scale)

    def _add_shape(
        self, tag: Tag, carrier: tuple[str, str], source: Source, histograms: Histograms, bins: int
    ) -> None:
        name, constraint, widths = tag.text("Name"), None, np.zeros(bins)
        held = np.full(bins, tag.flag("Const"))
        if tag.kind == "ShapeSys":
            constraint = _constraint(tag, "Gaussian")
            widths = np.maximum(histograms.read(source.within(tag))[0], 0)
            held = widths == 0
        factor = BinFactor(name, constraint, widths, held, np.ones(bins))
        self._register(f"gamma_{name}", factor, histograms).carriers[carrier] = None

    def _add_staterror(
        self,
        config: Tag,
        channel: str,
        templates: list[Template],
        errors: dict[str, Floats],
        histograms: Histograms,
    ) -> None:
        widths = pooled_widths((t.nominal for t in templates if t.name in errors), errors.values())
        threshold = config.number("RelErrorThreshold", _THRESHOLD)
        held = (widths == 0) | (widths < threshold * (1 - _ROUNDING))
        constraint, start = _constraint(config, "Poisson"), np.ones(len(widths))
        factor = BinFactor(staterror_name(channel), constraint, widths, held, start)
        if (stem := f"gamma_stat_{channel}") in self.factors:
            raise InputError(f"ROOT keeps the name 'stat_{channel}' for StatError; rename it")
        factor.carriers = {(channel, sample): each for sample, each in errors.items()}
        self._register(stem, factor, histograms)

    def _register(self, stem: str, factor: BinFactor, histograms: Histograms) -> BinFactor:
        """The factor of that name: this one, or an earlier one with the same parameters."""
        first = self.factors.setdefault(stem, factor)
        cells = np.ndindex(*(len(edges) - 1 for edges in histograms.edges))
        names = [f"{stem}_bin_{'_'.join(map(str, cell))}" for cell in cells]
        if first is factor:
            self.bins |= {name: (factor, i) for i, name in enumerate(names)}
        elif (
            first.constraint != factor.constraint
            or not np.array_equal([first.widths, first.held], [factor.widths, factor.held])
            or names[-1] not in self.bins
            or any(errors is not None for errors in first.carriers.values())
        ):
            raise InputError(
                f"{factor.name!r} is on another sample too, with other bins, errors or "
                "constraints; make them the same, or give each its own name"
            )
        return first


def _constraint(tag: Tag, default: str) -> Constraint:
    if (name := tag.attributes.get("ConstraintType", default)) not in CONSTRAINTS:
        raise unknown_name("ConstraintType", name, ("Gaussian", "Poisson"))
    return CONSTRAINTS[name]
