"""Putting an input's parameters into the names and units that the combination has."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError, located, unknown_name
from topstat.combination.part import Part, holders_of
from topstat.combination.renaming import renamed, with_drivers, with_inputs
from topstat.combination.rules import ModelRules
from topstat.formats.pyhf.names import unstretched
from topstat.formats.rewriting.linear import Line
from topstat.formats.rewriting.scalars import Scalar
from topstat.model.binned.morphing import Morphing
from topstat.model.binned.specification import Declaration, Template
from topstat.model.binned.uses import SYSTEMATIC

# How far a bound moves out if it gave way, and the other one does not.
_ROOM = 100
ROOT_PREFIX = "alpha_"


def with_physical_names(part: Part) -> Part:
    """A workspace's bins file names only one stretched parameter, and may have been left behind."""
    source = part.source
    for name, own in part.scalars.items():
        given, found = source.declared(name), unstretched(name)
        if not (found and given.placeholder) or given.is_rescaled or found[0] in part.names:
            continue
        physical, origin, unit = found
        start, bounds = origin + unit * own.start, origin + unit * np.array(own.bounds)
        given = replace(given, start=start, bounds=bounds, origin=origin, unit=unit, confined=True)
        source = replace(source, parameters={**source.parameters, name: given})
        source = renamed(source, {name: physical})
    return part.changed(source)


def without_root_prefixes(parts: Sequence[Part]) -> list[Part]:
    """ROOT calls the systematic x alpha_x. It is x again if another input has that systematic."""
    systematics = [{n for n, kind in p.setup.kinds.items() if kind in SYSTEMATIC} for p in parts]
    known, found = set[str]().union(*systematics), []
    for part, own in zip(parts, systematics, strict=True):
        plain = {name: name.removeprefix(ROOT_PREFIX) for name in own}
        names = {old: new for old, new in plain.items() if new in known and new not in part.names}
        found.append(part.changed(renamed(part.source, names)) if names else part)
    return found


def with_rules(part: Part, rules: ModelRules) -> Part:
    """Both tables name the parameters as the input does."""
    for name, factor in rules.scale.items():
        with located(f"models.{part.label}.scale"):
            if name not in part.scalars:
                raise unknown_name("parameter", name, part.scalars)
            part = _scaled(in_plain_units(part, [name]), name, factor)
    with located(f"models.{part.label}.rename"):
        for name in (each for each in rules.rename if each not in part.names):
            raise unknown_name("parameter", name, part.names)
        after = [rules.rename.get(name, name) for name in part.names]
        for name in (each for each in rules.rename.values() if after.count(each) > 1):
            raise InputError(f"two of its parameters would be called {name!r}; rename both")
    return part.changed(renamed(part.source, rules.rename))


def in_plain_units(part: Part, names: Collection[str]) -> Part:
    """With formulas in place of these parameters' stretch, and no placeholder constraint.

    Those that were stretched together stay together, since one sample's pieces follow them all.
    """
    source = part.source
    stretched = [n for n in part.scalars if source.declared(n).is_rescaled]
    stretched += [n for n in part.scalars if source.declared(n).placeholder and n not in stretched]
    if not (chosen := [name for name in stretched if name in names]):
        return part
    if any(source.declared(name).confined for name in chosen):
        chosen += [n for n in stretched if source.declared(n).confined and n not in chosen]
    seen, formulas, parameters = {}, dict(source.formulas), dict(source.parameters)
    for name in chosen:
        given, seen[name] = source.declared(name), part.new_name(name)
        formulas[seen[name]] = Line(-given.origin / given.unit, {name: 1 / given.unit}).formula
        parameters[name] = _declaration(part.scalars[name], given)
    source = replace(with_drivers(source, seen), formulas=formulas, parameters=parameters)
    return part.changed(source)


def _scaled(part: Part, name: str, factor: float) -> Part:
    """With a parameter that is `factor` times its own."""

    def morphing(old: Morphing) -> Morphing:
        bases = (
            replace(b, reference=factor * b.reference, knots=tuple(factor * x for x in b.knots))
            if b.parameter == name
            else b
            for b in old.bases
        )
        return replace(old, bases=tuple(bases))

    def template(old: Template) -> Template:
        moving = {n: morphing(each) for n, each in old.shape_morphings.items()}
        return replace(
            old, morphing=old.morphing and morphing(old.morphing), shape_morphings=moving
        )

    seen = {name: part.new_name(name)}
    source = with_inputs(with_drivers(part.source, seen), seen)
    own = _declaration(part.scalars[name], source.declared(name), factor)
    source = replace(
        source,
        channels=[replace(c, templates=[*map(template, c.templates)]) for c in source.channels],
        parameters={**source.parameters, name: own},
        formulas={**source.formulas, seen[name]: Line(0, {name: 1 / factor}).formula},
    )
    return part.changed(source)


def _declaration(own: Scalar, given: Declaration, factor: float = 1.0) -> Declaration:
    """One that states everything, since a parameter that only formulas read has other defaults."""
    if own.tau:
        raise InputError("a parameter with a Poisson constraint is a count, and has no other unit")
    room = [_ROOM if soft and not all(own.soft) else 1 for soft in own.soft]
    return Declaration(
        factor * own.start,
        factor * np.multiply(own.bounds, room),
        fixed=own.fixed,
        measured=factor * own.centre if own.is_constrained else None,
        error=factor * own.above or None,
        error_below=None if own.below == own.above else factor * own.below,
        group=given.group,
        confined=given.confined,
        flat=own.flat,
        soft=all(own.soft),
    )


def in_common_units(parts: Sequence[Part]) -> list[Part]:
    """A stretch stays only if every input has the same one, so that pyhf can hold it as it is."""
    parts = list(parts)
    while True:
        differing = {
            name
            for name, among in holders_of(parts).items()
            if len({_stretch(part, name) for part in among}) > 1
        }
        if not differing:
            return parts
        parts = [in_plain_units(part, differing) for part in parts]


def _stretch(part: Part, name: str) -> tuple[float, float, bool]:
    own = part.source.declared(name)
    return own.origin, own.unit, own.placeholder
