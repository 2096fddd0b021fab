"""Adding derived quantities to a specification, and taking them and its penalties out."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat.model.binned.specification import Declaration, Specification
from topstat.model.binned.uses import uses_of
from topstat.model.formulas.parsing import PI
from topstat.model.parameters import FARTHEST

_UNBOUNDED = Declaration(bounds=(-FARTHEST, FARTHEST))


def with_derived(
    source: Specification, formulas: Mapping[str, str], names: Collection[str]
) -> Specification:
    """With new formulas, and with the formulas of these `names` as derived quantities."""
    taken = {*uses_of(source), *source.formulas}
    for name in formulas:
        if name in taken:
            raise InputError(f"the model has a {name} already; give the formula another name")
    if formulas and PI in {*taken, *formulas}:
        raise InputError(f"formulas read {PI} as 3.14159; give {PI!r} another name")
    own = {name: each for name, each in source.parameters.items() if name not in formulas}
    source = replace(source, formulas={**source.formulas, **formulas}, parameters=own)
    for name in names:
        if name not in source.formulas:
            raise unknown_name("formula", name, source.formulas)
        if name in source.penalties:
            raise InputError(f"{name} is a penalty; give the quantity a formula of its own")
    added = {name: _UNBOUNDED for name in names if name not in source.derived}
    return replace(source, parameters={**own, **added})


def is_binding(own: Declaration) -> bool:
    """Whether a derived quantity changes the fit: it is measured, fixed or bounded."""
    bounded = own.bounds is not None and np.abs(np.array(own.bounds, float)).min() < FARTHEST
    return bool(own.error is not None or own.fixed or bounded)


def without_derived(source: Specification, keep: Collection[str] = ()) -> Specification:
    """Without the derived quantities that change no fit, other than those to `keep`.

    If no parameter of interest is left, those that they were derived from take their place.
    """
    gone = {n for n in source.derived if n not in keep and not is_binding(source.declared(n))}
    stripped = without_formulas(source, gone)
    if stripped.pois or not source.pois:
        return stripped
    uses = uses_of(stripped)
    inputs = [n for n in uses if any(n in source.parsed.inputs[poi] for poi in source.pois)]
    free = [name for name in inputs if not uses[name].is_constrained(source.declared(name))]
    return replace(stripped, pois=tuple(free or inputs))


def without_formulas(source: Specification, gone: Collection[str]) -> Specification:
    """Without these derived quantities or penalties, and the formulas that nothing else needs."""
    wanted = {name for name in (*source.derived, *source.penalties) if name not in gone}
    needed = set(source.parsed.needed_by(wanted | source.drivers))
    if not gone and len(needed) == len(source.formulas):
        return source
    return replace(
        source,
        formulas={name: text for name, text in source.formulas.items() if name in needed},
        parameters={name: own for name, own in source.parameters.items() if name not in gone},
        pois=tuple(name for name in source.pois if name not in gone),
    )


def for_other_tools(source: Specification) -> Specification:
    """Without its derived quantities, which other formats lack. Refused if that changes fits."""
    if not (source.derived or source.penalties):
        return source
    source = without_derived(source)
    for name in (*source.penalties, *source.derived):
        own = source.declared(name)
        what = "a measurement of" if own.error is not None else "a bound or a fixed value for"
        raise InputError(
            f"the model has {'a penalty on' if own.penalty else what} the formula {name!r}, which "
            "other tools' files cannot hold; take that out, or save the model in topstat's format"
        )
    return source
