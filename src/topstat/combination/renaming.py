"""A specification with other names for its parameters, formulas or channels."""

import ast
import keyword
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from topstat.formats.pyhf.names import FREE, INTERPOLATED
from topstat.model.binned.morphing import Morphing
from topstat.model.binned.specification import Specification, Template
from topstat.model.formulas.parsing import PI, quoted
from topstat.model.parameters import stem

Names = Mapping[str, str]
_Entry = TypeVar("_Entry")

# Notes that are tables by parameter.
_BY_PARAMETER = ("valid_range", "constraints", "hypothesis")


def renamed(source: Specification, names: Names) -> Specification:
    """Everywhere. A per-bin factor's name stands for its bins, unless they have their own."""
    if not names:
        return source

    def new(name: str) -> str:
        return names.get(name) or names.get(stem(name), stem(name)) + name[len(stem(name)) :]

    def template(old: Template) -> Template:
        own = _driven_by(old, names)
        return replace(
            own,
            per_bin=_keys(own.per_bin, names),
            morphing=own.morphing and _morphing(own.morphing, names),
            shape_morphings={n: _morphing(x, names) for n, x in own.shape_morphings.items()},
        )

    notes: dict[str, Any] = dict(source.notes)
    notes |= {k: _keys(notes[k], names) for k in _BY_PARAMETER if isinstance(notes.get(k), dict)}
    for key in (each for each in (FREE, INTERPOLATED) if isinstance(notes.get(each), list)):
        notes[key] = [new(str(name)) for name in notes[key]]
    return replace(
        source,
        channels=[
            replace(c, templates=[*map(template, c.templates)], amounts=_keys(c.amounts, names))
            for c in source.channels
        ],
        parameters={
            new(name): replace(own, bins=own.bins and {i: new(n) for i, n in own.bins.items()})
            for name, own in source.parameters.items()
        },
        formulas=_keys(with_inputs(source, names).formulas, names),
        pois=tuple(map(new, source.pois)),
        groups={group: [*map(new, members)] for group, members in source.groups.items()},
        notes=notes,
    )


def with_drivers(source: Specification, names: Names) -> Specification:
    """With factors, rates and shapes that follow other names. Morphs and formulas stay."""
    channels = [
        replace(c, templates=[_driven_by(each, names) for each in c.templates])
        for c in source.channels
    ]
    return replace(source, channels=channels)


def with_inputs(source: Specification, names: Names) -> Specification:
    """With formulas that read other names."""
    return replace(source, formulas={n: in_formula(x, names) for n, x in source.formulas.items()})


def with_channel_names(source: Specification, names: Names) -> Specification:
    """In its channels, and in the records of the events that they share."""
    channels = [replace(c, name=names.get(c.name, c.name)) for c in source.channels]
    same_events = tuple(
        replace(each, channels=tuple(names.get(name, name) for name in each.channels))
        for each in source.overlapping
    )
    return replace(source, channels=channels, same_events=same_events)


def in_formula(text: str, names: Names) -> str:
    """Only the names change, since writers know some formulas by their very text."""
    raw = " ".join(text.split()).encode()
    nodes = list(ast.walk(ast.parse(raw, mode="eval")))
    functions = {each.func for each in nodes if isinstance(each, ast.Call)}
    leaves = [x for x in nodes if isinstance(x, ast.Name | ast.Constant) and x not in functions]
    for leaf in sorted(leaves, key=lambda each: -each.col_offset):
        start, end, is_bare = leaf.col_offset, leaf.end_col_offset, isinstance(leaf, ast.Name)
        old = leaf.value if isinstance(leaf, ast.Constant) else raw[start:end].decode()
        if isinstance(old, str) and old in names and not (is_bare and old == PI):
            new = names[old]
            is_word = is_bare and new.isidentifier() and new != PI and not keyword.iskeyword(new)
            raw = raw[:start] + (new if is_word else quoted(new)).encode() + raw[end:]
    return raw.decode()


def _driven_by(template: Template, names: Names) -> Template:
    return replace(
        template,
        factors=[names.get(name, name) for name in template.factors],
        rates=_keys(template.rates, names),
        shapes=_keys(template.shapes, names),
        shape_morphings=_keys(template.shape_morphings, names),
        widths=_keys(template.widths, names),
    )


def _morphing(morphing: Morphing, names: Names) -> Morphing:
    bases = (replace(b, parameter=names.get(b.parameter, b.parameter)) for b in morphing.bases)
    return replace(morphing, bases=tuple(bases))


def _keys(table: Mapping[str, _Entry], names: Names) -> dict[str, _Entry]:
    return {names.get(name, name): entry for name, entry in table.items()}
