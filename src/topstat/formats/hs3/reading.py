"""An HS3 file's HistFactory likelihood as a specification."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from topstat._support.errors import InputError, check_unique, located, unknown_name
from topstat.formats.hs3 import nodes
from topstat.formats.hs3.bin_modifiers import BinModifiers
from topstat.formats.hs3.channels import ChannelReader
from topstat.formats.hs3.variables import Term, Variables
from topstat.formats.roofit.bin_factors import with_bin_factors
from topstat.formats.roofit.templates import can_go_negative, with_floors
from topstat.model.binned.configuration import configure
from topstat.model.binned.specification import Channel, Declaration, Specification, Template

_LUMI = "Lumi"
_DATA: dict[str, type[nodes.BinnedData | nodes.UnbinnedData]] = {
    "binned": nodes.BinnedData,
    "unbinned": nodes.UnbinnedData,
}
# ROOT's range for a normfactor that the file does not list.
_UNLISTED = (-3.0, 5.0)


def read(content: Mapping[str, Any], measurement: str | None = None) -> Specification:
    """The model of the analysis with that name; by default, of the first with real data."""
    analysis, likelihood = _chosen(content, measurement)
    variables, notes = Variables(content, analysis), _own_notes(content)
    bins = BinModifiers(variables, writers := _writers(content))
    reader = ChannelReader(variables, bins, notes.names)
    channels = _channels(content, likelihood, variables, reader)
    formulas, inputs = variables.formulas(reader.functions, notes.names)
    uses = dict.fromkeys(inputs, "input") | reader.uses
    for name in uses.keys() - reader.uses.keys() - variables.values.keys():
        raise InputError(f'a function reads {name!r}, which has no value in "parameter_points"')
    extra = [*(likelihood.aux_distributions or ()), *(analysis.aux_likelihood_terms or ())]
    for name in dict.fromkeys(extra):
        if name not in reader.constraints | bins.constraints:
            _add_constraint(name, uses, variables, reader)
    renamed = {name: notes.names.get(name, name) for name in uses}
    check_unique("name", [*renamed.values(), *formulas])
    parameters = {
        renamed[name]: _declaration(name, use, reader.terms.get(name), variables)
        for name, use in uses.items()
    }
    renamed |= bins.name_all(notes.names, {*parameters, *formulas})
    channels, per_bin = with_bin_factors(channels, bins.factors.values())
    source = Specification(
        [with_floors(c, partial(_is_floored, c.name, writers, notes)) for c in channels],
        parameters | per_bin,
        formulas,
        tuple(renamed[name] for name in dict.fromkeys(analysis.pois) if name in renamed),
        asimov=notes.asimov or ("the file's Asimov data" if _is_asimov(likelihood) else None),
        **reader.codes,
    )
    return _with_notes(source, notes)


def _chosen(
    content: Mapping[str, Any], name: str | None
) -> tuple[nodes.Analysis, nodes.Likelihood]:
    likelihoods = nodes.Section(content, "likelihoods", "likelihood")
    if not likelihoods:
        distributions = nodes.Section(content, "distributions", "distribution")
        functions = nodes.Section(content, "functions", "function")
        types = {
            str(node.get("type"))[:80] for node in [*distributions.values(), *functions.values()]
        }
        if nodes.HISTFACTORY not in types:
            raise InputError(
                f"topstat reads HS3's {nodes.HISTFACTORY}, and this file has none; its nodes are "
                f"{', '.join(sorted(types)[:12]) or 'missing'}"
            )
        raise InputError('has no "likelihoods"; add one that pairs the distributions with data')
    analyses: Mapping[str, Any] = nodes.Section(content, "analyses", "analysis")
    analyses = analyses or {each: {"likelihood": each} for each in likelihoods}
    if name and name not in analyses:
        raise unknown_name("analysis", name, analyses)
    found = []
    for each in [name] if name else analyses:
        with located(f"analysis {each!r}"):
            analysis = nodes.Analysis.from_dict(analyses[each])
            found.append((analysis, nodes.Likelihood.from_dict(likelihoods[analysis.likelihood])))
        # ROOT lists its Asimov data before the real ones.
        if not _is_asimov(found[-1][1]):
            return found[-1]
    return found[0]


def _is_asimov(likelihood: nodes.Likelihood) -> bool:
    return all(isinstance(name, str) and "asimov" in name.lower() for name in likelihood.data)


def _own_notes(content: Mapping[str, Any]) -> nodes.OwnNotes:
    misc = content.get("misc")
    with located(f"misc.{nodes.OWN}"):
        return nodes.OwnNotes.from_dict(misc.get(nodes.OWN, {}) if isinstance(misc, dict) else {})


def _writers(content: Mapping[str, Any]) -> set[str]:
    match content.get("metadata"):
        case {"packages": list(packages)}:
            return {str(each.get("name")).lower() for each in packages if isinstance(each, dict)}
        case {"packages": dict(packages)}:
            return {name.lower() for name in packages}
    return set()


def _channels(
    content: Mapping[str, Any],
    likelihood: nodes.Likelihood,
    variables: Variables,
    reader: ChannelReader,
) -> list[Channel]:
    names, datasets = likelihood.distributions, nodes.Section(content, "data", "dataset")
    found = [variables.distributions.of_type(name, nodes.HISTFACTORY) for name in names]
    check_unique("distribution", names)
    if len(likelihood.data) != len(names):
        raise InputError(f"the likelihood must name {len(names)} data, one for each distribution")
    channels = []
    for node, data in zip(found, likelihood.data, strict=True):
        stored = datasets.of_type(data, *_DATA) if isinstance(data, str) else {"contents": data}
        with located(f"dataset {data!r:.200}"):
            counts = _DATA[str(stored.get("type", "binned"))].from_dict(stored)
        with located(f"distribution {node['name']!r}"):
            channels.append(reader.read(nodes.HistFactory.from_dict(node), counts))
    check_unique("channel", (channel.name for channel in channels))
    return channels


def _is_floored(channel: str, writers: set[str], notes: nodes.OwnNotes, sample: Template) -> bool:
    """The floor is ROOT's, and no part of the standard."""
    is_noted = sample.name in notes.floored.get(channel, ())
    return is_noted or ("root" in writers and can_go_negative(sample))


def _add_constraint(
    distribution: str, uses: Mapping[str, str], variables: Variables, reader: ChannelReader
) -> None:
    name, term = variables.term(distribution, uses)
    if name in reader.terms or (term.tau and uses[name] != "normfactor"):
        raise InputError(
            f"topstat cannot add the constraint {distribution!r} to {name!r}; a parameter may "
            "have one, and only a normfactor's may be Poisson"
        )
    reader.constrain(name, term)


def _declaration(name: str, use: str, term: Term | None, variables: Variables) -> Declaration:
    value, bounds = variables.values.get(name), variables.bounds.get(name)
    own = Declaration(value.value if value else None, bounds)
    if value and value.const:
        # A constant may lie outside its range, or have none.
        low, high = bounds or (-5.0, 5.0)
        own = replace(own, bounds=(min(low, value.value), max(high, value.value)), fixed=True)
    elif use == "normfactor" and not bounds and not (term and term.tau):
        own = replace(own, bounds=(-math.inf, math.inf) if value else _UNLISTED)
    if term and (use != "systematic" or term != Term(0.0, error=1.0)):
        own = replace(own, measured=term.measured, error=term.error, tau=term.tau)
    return replace(own, group="luminosity") if name == _LUMI and term else own


def _with_notes(source: Specification, notes: nodes.OwnNotes) -> Specification:
    """With the groups that topstat noted, and without the bounds that were only its defaults."""
    stated, parameters, usual = configure(source), dict(source.parameters), {}
    for name, note in notes.parameters.items():
        if own := parameters.get(name):
            own = replace(own, group=note.group, confined=note.confined, soft=note.bounds == "soft")
            parameters[name] = own
            if note.bounds == "usual":
                usual[name] = replace(own, bounds=None)
    # Bounds that have been edited since then stay.
    with suppress(InputError):
        trial = configure(replace(source, parameters=parameters | usual)).parameters
        now, then = ((p.lower, p.upper) for p in (trial, stated.parameters))
        same = np.isclose(now, then, rtol=1e-12, atol=0)
        parameters |= {
            name: own for name, own in usual.items() if same[:, stated.places[name]].all()
        }
    return replace(source, parameters=parameters, groups=notes.groups)
