"""The simulation's errors in each bin, as HistFactory's staterror and shapesys."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.formats.rewriting.changes import Changes, Counterpart
from topstat.formats.rewriting.scalars import bin_parameters, scalars_of
from topstat.model.binned.configuration import configure
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import (
    Channel,
    Declaration,
    PerBin,
    PerBinKind,
    Specification,
    Template,
)
from topstat.model.binned.uses import ADDED_ERRORS, uses_of

# The pieces that carry an added error hold this many σ, so that their factor stays above zero.
_SIGMAS = 10.0


def as_factors(source: Specification, changes: Changes, *, apart: bool) -> Specification:
    """With staterrors for the added errors, and shapesys on all of a channel's bins.

    A staterror scales its samples' shapes too, and weighs the samples by their yields. If `apart`,
    it scales a piece of each sample instead, and a second piece takes the first away again.
    """
    setup = configure(source)
    scalars, start = scalars_of(source, setup), NominalYields(source, setup)
    parameters, channels = dict(source.parameters), {c.name: c for c in source.channels}
    for name, use in uses_of(source).items():
        is_added = use.kind in ADDED_ERRORS
        if not (is_added or (source.declared(name).bins and use.kind == "shapesys")):
            continue
        ((channel, carriers),) = use.carriers.items()
        names = bin_parameters(source, setup, name, channel.name)
        names = {i: each for i, each in names.items() if not scalars[each].fixed}
        nominals = np.array([each.nominal for each in carriers])
        errors = np.abs(np.array([each.per_bin[name].errors for each in carriers], np.float64))
        errors *= np.isin(np.arange(channel.bins), list(names))
        scales = np.abs([start.product(each.factors)[0] for each in carriers])
        scales = scales if scales.any() else np.ones_like(scales)
        sigmas = np.hypot.reduce(scales * errors)
        if is_added and apart:
            nominals = _SIGMAS * _ratio(scales * errors**2, sigmas)
        widths = _ratio(sigmas, (scales * nominals).sum(axis=0))
        for i, each in names.items():
            widths[i] = widths[i] if is_added else scalars[each].tau ** -0.5
            if widths[i]:
                origin, unit = (-1 / widths[i], 1 / widths[i]) if is_added else (0.0, 1.0)
                changes.counterparts[each] = Counterpart(f"{name}[{i}]", origin, unit)
        # The samples keep their shares of the error, whose sum then gives that width.
        errors *= _ratio(widths * nominals.sum(axis=0), np.hypot.reduce(errors))
        new = {each.name: pair for each, *pair in zip(carriers, nominals, errors, strict=True)}
        templates = []
        for old in channels[channel.name].templates:
            if old.name not in new:
                templates.append(old)
                continue
            contents, own = new[old.name]
            factor = {name: PerBin("staterror" if is_added else "shapesys", own)}
            others = {n: each for n, each in old.per_bin.items() if n != name}
            if is_added and apart:
                piece = Template(f"{old.name} in {name}", contents, old.factors, old.rates)
                less = replace(piece, name=f"{old.name} less {name}", nominal=-contents)
                templates += [replace(old, per_bin=others), replace(piece, per_bin=factor), less]
            else:
                templates.append(replace(old, per_bin=others | factor))
        if is_added:
            how = "on further pieces of the samples" if apart else "which multiply the samples"
            changes.note(f"the simulation's added errors (autoMCStats) are staterrors, {how}")
        channels[channel.name] = replace(channel, templates=templates)
        parameters.pop(name, None)
    kept = {*changes.counterparts, *setup.places}
    groups = {
        group: [changes.counterpart(name).name for name in members if name in kept]
        for group, members in source.groups.items()
    }
    return replace(source, channels=list(channels.values()), parameters=parameters, groups=groups)


def without_poisson_staterrors(source: Specification, changes: Changes) -> Specification:
    """One that is on a single sample is a shapesys, exactly. The others become Gaussian."""
    parameters, channels = dict(source.parameters), source.channels
    for name, use in uses_of(source).items():
        if use.kind != "staterror" or (given := source.declared(name)).tau is None:
            continue
        if sum(map(len, use.carriers.values())) == 1:
            channels = [_with_kind(channel, name, "shapesys") for channel in channels]
            measured = given.tau if given.measured is None else given.measured
            parameters[name] = replace(given, measured=measured)
            continue
        changes.note("each Poisson staterror is Gaussian")
        tau = np.asarray(given.tau, np.float64)
        centres = None if given.measured is None else np.asarray(given.measured) / tau
        parameters[name] = replace(given, tau=None, error=tau**-0.5, measured=centres)
    return replace(source, channels=channels, parameters=parameters)


def with_stated_widths(
    written: Specification, original: Specification, names: Collection[str]
) -> Specification:
    """With the `original` constraints of some per-bin factors, which are now on several pieces."""
    setup, parameters, channels = configure(original), dict(written.parameters), written.channels
    terms = setup.constraints
    for name in (each for each in names if setup.kinds[each] != "shapefactor"):
        place = setup.places[name]
        own = slice(*np.searchsorted(terms.parameter, [place.start, place.stop]))
        given = replace(parameters.get(name, Declaration()), measured=setup.auxiliary[own])
        if terms.poisson[own].any():
            parameters[name] = replace(given, tau=terms.factor[own])
        else:
            parameters[name] = replace(given, error=terms.width[own])
        channels = [_with_kind(channel, name, "staterror") for channel in channels]
    return replace(written, channels=channels, parameters=parameters)


def _with_kind(channel: Channel, name: str, kind: PerBinKind) -> Channel:
    templates = [
        replace(t, per_bin={**t.per_bin, name: t.per_bin[name]._replace(kind=kind)})
        if name in t.per_bin
        else t
        for t in channel.templates
    ]
    return replace(channel, templates=templates)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
