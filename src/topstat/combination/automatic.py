"""The parameters that belong to one input, whatever their name: no user chose it."""

import re

from topstat.combination.part import Part
from topstat.formats.pyhf.names import group_of
from topstat.formats.pyhf.same_events import SHIFT
from topstat.model.binned.specification import Channel, Specification, Template
from topstat.model.binned.uses import SIMULATION_ERRORS, SIMULATION_GROUP

STATISTICS = "simulation statistics"
AMOUNT = "named by topstat"

# Other formats hold a bin's error as a single parameter.
_OF_A_BIN = ("staterror_", "prop_bin", "gamma_stat_")


def own_parameters(part: Part) -> dict[str, str]:
    """By name, why it is not shared."""
    source, found = part.source, dict[str, str]()
    for channel in source.channels:
        found |= dict.fromkeys(amounts_in(part, channel), AMOUNT)
    for name, kind in part.setup.kinds.items():
        own = source.declared(name)
        is_noise = group_of(name) or own.group == SIMULATION_GROUP or name.startswith(_OF_A_BIN)
        if kind in SIMULATION_ERRORS or is_noise or name == SHIFT:
            found |= dict.fromkeys([name, *(own.bins or {}).values()], STATISTICS)
    return {name: why for name, why in found.items() if name not in source.pois}


def amounts_in(part: Part, channel: Channel) -> list[str]:
    """The fractions, yields and free factors that topstat gave a channel's processes."""
    source = part.source
    # Only the export of a mixture has this note, and one subsample's names have no prefix.
    is_mixture = "constraints" in source.notes

    def is_amount(name: str, template: Template) -> bool:
        if name.endswith("_norm"):
            is_signal = "hypothesis" in source.notes or _is_signal(source, template)
            return is_signal and name in template.factors
        if name.endswith(("_fraction", "_yield", "_normfactor")):
            return is_mixture or name.startswith(f"{channel.name}_")
        owner, _, ending = name.rpartition("_")
        return ending in ("total", "signal", "background") and _is_subsample(owner, channel.name)

    return [
        name
        for template in channel.templates
        for name in (*template.factors, *template.rates, *template.shapes)
        if name in part.scalars and is_amount(name, template)
    ]


def _is_subsample(name: str, channel: str) -> bool:
    """A subsample may have a channel for each observable, and an earlier combination's label."""
    names = filter(None, [name, name.partition("_")[2]])
    return any(re.match(rf"{re.escape(each)}($|[\W_])", channel) for each in names)


def _is_signal(source: Specification, template: Template) -> bool:
    """Whether its shape follows a parameter of interest, as a mass's templates do."""
    drivers = [*template.shapes, *(template.morphing.parameters if template.morphing else ())]
    # Datacards and HS3 hold a morph as samples with formulas for their weights.
    drivers += [name for name in template.factors if "_weight_" in name]
    read = {each for name in drivers for each in source.parsed.inputs.get(name, (name,))}
    return not read.isdisjoint(source.pois)
