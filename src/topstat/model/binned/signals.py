"""Giving samples signal strengths of their own."""

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from topstat._support.errors import InputError, unknown_name
from topstat.model.binned.specification import Channel, Specification, Template
from topstat.model.binned.uses import uses_of, with_channels


def with_signals(source: Specification, strengths: Mapping[str, str]) -> Specification:
    """The samples that match each pattern get that strength, in place of any factor of interest.

    A pattern matches a process, or "channel/process". Of several that match, the last counts.
    The new strengths are the first parameters of interest.
    """
    known, matched = uses_of(source), set[str]()
    for name in strengths.values():
        if name in source.formulas or (name in known and known[name].kind != "normfactor"):
            raise InputError(f"{name} is no free factor of the model; choose another name")
        if not name or name[0].isdigit() or "[" in name:
            raise InputError(f"{name!r} is no name for a strength; set its range with --bounds")

    def changed(channel: Channel, template: Template) -> Template:
        process = template.process or template.name
        names = process, f"{channel.name}/{process}"
        found = [each for each in strengths if any(fnmatchcase(name, each) for name in names)]
        if not found:
            return template
        matched.update(found)
        own = strengths[found[-1]]
        kept = [name for name in template.factors if name not in (*source.pois, own)]
        return replace(template, factors=[own, *kept])

    channels = [replace(c, templates=[changed(c, t) for t in c.templates]) for c in source.channels]
    for pattern in strengths.keys() - matched:
        processes = dict.fromkeys(each.process or each.name for each in source.templates())
        raise unknown_name("process", pattern, processes)
    return with_channels(replace(source, pois=(*strengths.values(), *source.pois)), channels)
