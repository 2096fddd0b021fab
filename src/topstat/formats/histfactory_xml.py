"""HistFactory's XML as a specification. Its meaning is ROOT's, and its names are pyhf's.

pyhf reads the histograms. Its reading of the tags is not used: it has other defaults than ROOT,
and passes over constraint types, thresholds and functions.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from topstat._support.errors import InputError, check_unique, located, unknown_name
from topstat._support.storage.files import AnyPath
from topstat.formats.asimov import with_asimov_data
from topstat.formats.pyhf import names
from topstat.formats.roofit.bin_factors import check_width, with_bin_factors
from topstat.formats.roofit.expressions import from_root
from topstat.formats.roofit.templates import with_floors
from topstat.formats.roofit.xml_channels import LUMI, SYSTEMATIC_PREFIX, ChannelReader
from topstat.formats.roofit.xml_inputs import find_inputs
from topstat.formats.roofit.xml_tags import Tag, number_in
from topstat.model.binned.configuration import configure
from topstat.model.binned.specification import Channel, Declaration, Specification

_LUMI_ERROR, _LUMI_REACH = 0.1, 10
_DEPENDENT = re.compile(r"([A-Za-z_]\w*+)(?:\[([^\[\]]*+)\])?(?:,|$)")


def files(path: AnyPath) -> list[Path]:
    """The other files that the model reads: its channels, and their histograms."""
    return find_inputs(Path(path)).files


def read(path: AnyPath, measurement: str | None = None) -> Specification:
    """The model of one <Measurement>; by default, the first."""
    inputs = find_inputs(Path(path))
    with located(path):
        chosen = _chosen(inputs.top.all("Measurement"), measurement)
    with located(chosen.place):
        lumi, error = chosen.number("Lumi", 1.0), chosen.number("LumiRelErr", _LUMI_ERROR)
        if lumi <= 0 or error < 0:
            raise InputError("Lumi must be above zero, and LumiRelErr cannot be negative")
        check_width(error * lumi or 1.0)
    reader = ChannelReader(inputs.folder, lumi)
    for channel in inputs.channels:
        reader.add(channel)
    own = Declaration(lumi, (0, _LUMI_REACH * lumi), fixed=error == 0, group="luminosity")
    parameters = {LUMI: replace(own, measured=lumi, error=error * lumi) if error else own}
    templates = [template for channel in reader.channels for template in channel.templates]
    systematics = dict.fromkeys(name for t in templates for name in (*t.rates, *t.shapes))
    parameters |= dict.fromkeys(systematics, Declaration())
    functions = _declare_factors(inputs.top.all("Function"), reader.normfactors, parameters)
    _apply_settings(chosen, reader, parameters, systematics)
    renamed = _own_names([*parameters, *functions], systematics, reader)
    formulas = {}
    for name, (tag, arguments) in functions.items():
        with located(tag.place):
            text = tag.text("Expression")
            formulas[name] = from_root(text, lambda n: renamed.get(n, n), arguments)
    with located(path):
        channels, per_bin = with_bin_factors(reader.channels, reader.factors.values())
        source = Specification(
            [with_floors(_with_names(channel, renamed)) for channel in channels],
            {renamed[name]: each for name, each in parameters.items()} | per_bin,
            formulas,
        )
        setup = configure(source)
        renamed |= {name: f"{factor.name}[{i}]" for name, (factor, i) in reader.bins.items()}
        pois = [renamed.get(n, n) for tag in chosen.all("POI") for n in tag.content.split()]
        source = replace(
            source,
            parameters={n: each for n, each in source.parameters.items() if n in setup.places},
            pois=tuple(name for name in dict.fromkeys(pois) if name in setup.parameters.names),
        )
        return _with_asimov(source, reader.without_data) if reader.without_data else source


def _chosen(measurements: list[Tag], name: str | None) -> Tag:
    if not measurements:
        raise InputError("has no <Measurement>; add one, with its <POI>")
    known = [tag.attributes.get("Name", "") for tag in measurements]
    check_unique("measurement", known)
    if name and name not in known:
        raise unknown_name("measurement", name, known)
    return measurements[known.index(name) if name else 0]


def _declare_factors(
    functions: list[Tag], normfactors: list[Tag], parameters: dict[str, Declaration]
) -> dict[str, tuple[Tag, list[str]]]:
    """Add the free parameters, and return the functions with their arguments.

    As in ROOT, the first range that a name is given counts.
    """
    found, taken = dict[str, tuple[Tag, list[str]]](), set(parameters)
    for tag in functions:
        with located(tag.place):
            name, text = tag.text("Name"), "".join(tag.text("Dependents").split())
            if name in parameters or name in found:
                raise InputError(f"{name!r} is already a parameter or a function; rename one")
            end, dependents = 0, list[str]()
            while match := _DEPENDENT.match(text, end):
                end = match.end()
                dependents.append(match[1])
                if match[2] is not None and match[1] in taken:
                    raise InputError(f"{match[1]!r} is HistFactory's own; give it no range here")
                if match[2] is not None and match[1] not in found:
                    parameters.setdefault(match[1], _dependent(match[1], match[2]))
            if end < len(text):
                raise InputError('write Dependents as "a[start,low,high],b[low,high],c[value]"')
            found[name] = tag, dependents
    for tag in normfactors:
        with located(tag.place):
            if (name := tag.text("Name")) not in found:
                bounds = tag.number("Low"), tag.number("High")
                parameters.setdefault(name, Declaration(tag.number("Val"), bounds))
    return found


def _dependent(name: str, text: str) -> Declaration:
    match [number_in(each, f"the range of {name}") for each in text.split(",")]:
        case [value]:
            return Declaration(value, fixed=True)
        case [low, high]:
            return Declaration((low + high) / 2, (low, high))
        case [start, low, high]:
            return Declaration(start, (low, high))
    raise InputError(f"{name} takes one, two or three numbers")


def _apply_settings(
    measurement: Tag,
    reader: ChannelReader,
    parameters: dict[str, Declaration],
    systematics: Collection[str],
) -> None:
    """ROOT passes over names that the model lacks, and Const="False" frees nothing."""
    for tag in measurement.all("ParamSetting"):
        with located(tag.place):
            fixed, start = tag.flag("Const"), tag.number("Val") if "Val" in tag.attributes else None
            for name in tag.content.split():
                meant = LUMI if name == names.LUMI else SYSTEMATIC_PREFIX + name
                if name in parameters:
                    own = parameters[name]
                    own = own if start is None else replace(own, start=start)
                    parameters[name] = replace(own, fixed=fixed or own.fixed)
                elif name in reader.bins:
                    factor, i = reader.bins[name]
                    factor.held[i] |= fixed
                    factor.start[i] = factor.start[i] if start is None else start
                elif meant in parameters:
                    raise InputError(f"ROOT would pass over {name!r}; write {meant!r}")
    for tag in measurement.all("ConstraintTerm"):
        with located(tag.place):
            if (kind := tag.text("Type")) != "Uniform":
                raise InputError(
                    f"topstat cannot read a ConstraintTerm of the type {kind!r:.40}; remove it, "
                    "or choose another measurement"
                )
            for name in (SYSTEMATIC_PREFIX + each for each in tag.content.split()):
                if name in systematics:
                    parameters[name] = replace(parameters[name], flat=True, bounds=(-5, 5))
    for tag in reader.normfactors:
        with located(tag.place):
            name = tag.text("Name")
            if tag.flag("Const") and name in parameters and not parameters[name].fixed:
                raise InputError(
                    "ROOT does not obey a NormFactor's Const, and pyhf does; remove it, or add "
                    f'<ParamSetting Const="True">{name}</ParamSetting> to the <Measurement>'
                )


def _own_names(
    scalars: list[str], systematics: Collection[str], reader: ChannelReader
) -> dict[str, str]:
    """pyhf's name for each of ROOT's, unless that is taken. Renames the per-bin factors too."""
    renamed, taken = {name: name for name in scalars}, set(scalars)
    shorter = {name: name.removeprefix(SYSTEMATIC_PREFIX) for name in systematics}
    for name, short in (shorter | {LUMI: names.LUMI}).items():
        renamed[name] = name if short in taken else short
        taken.add(short)
    for stem, factor in reader.factors.items():
        factor.name = stem if factor.name in taken else factor.name
        if factor.name in taken:
            raise InputError(f"{stem!r} is also the name of ROOT's factors for bins; rename it")
        taken.add(factor.name)
    return renamed


def _with_names(channel: Channel, renamed: dict[str, str]) -> Channel:
    templates = [
        replace(
            template,
            factors=[renamed[name] for name in template.factors],
            rates={renamed[name]: each for name, each in template.rates.items()},
            shapes={renamed[name]: each for name, each in template.shapes.items()},
        )
        for template in channel.templates
    ]
    return replace(channel, templates=templates)


def _with_asimov(source: Specification, without_data: list[str]) -> Specification:
    if len(without_data) < len(source.channels):
        raise InputError(
            f"the channel {without_data[0]!r} has no <Data>; give data to every channel, or to none"
        )
    return with_asimov_data(source)
