"""A checked workspace as a specification. No pyhf model is built, so it costs what it holds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat.formats.pyhf import names, provenance
from topstat.formats.pyhf.bins_file import Binning, PhysicalParameter
from topstat.formats.pyhf.checks import Spec, check_settings
from topstat.model.binned.specification import (
    SIGNAL,
    Channel,
    Declaration,
    PerBin,
    Specification,
    Template,
)

_PER_BIN = ("shapefactor", "shapesys", "staterror")
_GAUSSIAN = ("histosys", "lumi", "normsys")


def read_channels(spec: Spec, binning: Binning) -> Specification:
    """A workspace's channels, without any measurement's settings."""
    observations = spec["observations"]
    counts = {entry["name"]: np.array(entry["data"], np.float64) for entry in observations}
    squares = provenance.squared_weights(observations, binning.provenance)
    renamed = {each.parameter: each.name for each in _in_own_units(binning)}
    channels = []
    for channel in spec["channels"]:
        name, templates = channel["name"], [_template(s, renamed) for s in channel["samples"]]
        known = squares.get(name), binning.channels.get(name), _amounts(name, templates)
        channels.append(Channel(name, templates, counts[name], *known))
    is_asimov = provenance.are_asimov(observations, binning.provenance)
    return Specification(
        channels,
        asimov=str(binning.provenance.get("observations")) if is_asimov else None,
        notes={key: each for key, each in binning.provenance.items() if key not in provenance.KEYS},
    )


def read_measurement(spec: Spec, binning: Binning, config: Spec) -> Specification:
    """One measurement. Settings or a POI that no sample uses are ignored."""
    check_settings(spec["channels"], config["parameters"])
    samples = [sample for channel in spec["channels"] for sample in channel["samples"]]
    kinds = {each["name"]: each["type"] for sample in samples for each in sample["modifiers"]}
    settings, physical = {each["name"]: each for each in config["parameters"]}, binning.poi
    ranges = binning.provenance.get("valid_range") if physical else None
    parameters = {}
    for name, kind in kinds.items():
        own, is_physical = (
            _declaration(name, settings.get(name, {})),
            physical and name == physical.parameter,
        )
        if is_physical or names.is_stretched(name):
            own = replace(own, placeholder=kind in _GAUSSIAN, confined=ranges is not None)
        elif isinstance(ranges, dict) and name in ranges:
            own = replace(own, confined=True)
        parameters[name] = own
    source = read_channels(spec, binning)
    pois = _pois(source, kinds, config["poi"])
    for each in _in_own_units(binning):
        if each.parameter not in kinds:
            continue
        if each.name in kinds and each.name != each.parameter:
            raise InputError(f"the physical name {each.name!r} is already a parameter")
        if kinds[each.parameter] in _PER_BIN:
            raise InputError(f"its binning's {each.parameter!r} has a value per bin")
        parameters[each.name] = _unstretched(parameters.pop(each.parameter), each)
        pois = tuple(each.name if name == each.parameter else name for name in pois)
    return replace(source, parameters=parameters, pois=pois)


def _in_own_units(binning: Binning) -> list[PhysicalParameter]:
    """The POI, if it is stretched, and the free systematics."""
    free, unit = binning.provenance.get(names.FREE), names.FREE_UNIT
    found = [
        PhysicalParameter(names.stretched_name(name, 0, unit), name, 0, unit)
        for name in map(str, free if isinstance(free, list) else ())
    ]
    return [*found, *filter(None, [binning.poi])]


def _template(sample: Spec, renamed: Mapping[str, str]) -> Template:
    nominal = np.array(sample["data"], dtype=np.float64)
    factors, rates, shapes, per_bin = [], {}, {}, {}
    for modifier in sample["modifiers"]:
        kind, data = modifier["type"], modifier["data"]
        name = renamed.get(modifier["name"], modifier["name"])
        if kind in _PER_BIN:
            per_bin[name] = PerBin(kind, None if data is None else np.array(data, np.float64))
        elif kind == "normsys":
            rates[name] = data["hi"], data["lo"]
        elif kind == "histosys":
            high, low = np.array([data["hi_data"], data["lo_data"]], np.float64) - nominal
            shapes[name] = np.array([high - low, high + low]) / 2
        else:
            factors.append(name)
    process = names.process_of(sample["name"])
    return Template(sample["name"], nominal, factors, rates, shapes, per_bin, process=process)


def _amounts(channel: str, templates: list[Template]) -> dict[str, str | None]:
    processes = (SIGNAL, *(template.name for template in templates))
    known: dict[str, str | None] = {names.normfactor_name(channel, p): p for p in processes}
    known[names.total_name(channel)] = None
    return {name: known[name] for each in templates for name in each.factors if name in known}


def _declaration(name: str, setting: Spec) -> Declaration:
    return Declaration(
        setting.get("inits"),
        setting.get("bounds"),
        fixed=setting.get("fixed"),
        measured=setting.get("auxdata"),
        error=setting.get("sigmas"),
        tau=setting.get("factors"),
        group="luminosity" if name == names.LUMI and "sigmas" in setting else names.group_of(name),
    )


def _unstretched(own: Declaration, physical: PhysicalParameter) -> Declaration:
    start, bounds = (
        None if each is None else physical.reference + physical.unit * np.array(each, np.float64)
        for each in (own.start, own.bounds)
    )
    return replace(own, start=start, bounds=bounds, origin=physical.reference, unit=physical.unit)


def _pois(source: Specification, kinds: Mapping[str, str], poi: str) -> tuple[str, ...]:
    if poi in kinds and kinds[poi] not in _PER_BIN:
        return (poi,)
    name = poi if poi in kinds else poi.rpartition("[")[0]
    sizes = [c.bins for c in source.channels if any(name in t.per_bin for t in c.templates)]
    size = sum(sizes[: 1 if kinds.get(name) == "shapefactor" else None])
    if poi in kinds and size > 1:
        raise InputError(f"the POI {poi!r} has a value per bin; name one, such as '{poi}[0]'")
    poi = f"{poi}[0]" if poi in kinds else poi
    return (poi,) if poi in (f"{name}[{i}]" for i in range(size)) else ()
