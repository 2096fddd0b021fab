"""Formulas that are linear in their parameters, as modifiers of those parameters themselves.

A combination has them where an input sees a parameter in its own units, or a mixture of several.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat.formats.pyhf.shifted import without_shifted_poi
from topstat.formats.pyhf.widths import with_widths_of
from topstat.formats.rewriting.changes import Changes
from topstat.formats.rewriting.responses import even_at, rate_at
from topstat.formats.rewriting.scalars import Scalar, scalars_of
from topstat.model.binned.configuration import configure
from topstat.model.binned.morphing import HIGHEST_DEGREE, Basis, Morphing, grid_of
from topstat.model.binned.powers import in_sides, power_formula, power_name, steps_in, sums_in
from topstat.model.binned.specification import PerBin, Specification, Template
from topstat.model.formulas.parsing import quoted

_NUMBER = r"\((-?[\d.]+(?:e[-+]\d+)?)\)"
_TERM = re.compile(rf""" \+ {_NUMBER} \* ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_PIECE = re.compile(r"_\d+(?=$|_move_\d+_(up|down)$)")
# By the number of parameters, a morph's intervals along each.
_INTERVALS, _POINTS_PER_FUNCTION = {1: 4}, 2


class Line(NamedTuple):
    """`offset` + Σ coefficient × parameter."""

    offset: float
    terms: Mapping[str, float]

    @property
    def formula(self) -> str:
        terms = "".join(f" + ({float(c)!r}) * {quoted(name)}" for name, c in self.terms.items())
        return f"({float(self.offset)!r}){terms}"


def lines_in(source: Specification) -> dict[str, Line]:
    """The formulas that a `Line` wrote, in terms of parameters even if they read each other."""
    found = dict[str, Line]()
    for name in source.parsed.inputs:
        text = source.formulas[name]
        terms = {ast.literal_eval(each): float(size) for size, each in _TERM.findall(text)}
        if not (terms and (first := re.match(_NUMBER, text))):
            continue
        reads = terms.keys() & source.formulas.keys()
        if (line := Line(float(first[1]), terms)).formula == text and reads <= found.keys():
            offset = line.offset + sum(terms[each] * found[each].offset for each in reads)
            found[name] = Line(offset, _expanded(terms, found))
    return found


def without_linear_formulas(source: Specification, changes: Changes) -> Specification:
    """Those of systematics are shared out among them, and those of a free parameter are morphs."""
    if not lines_in(source):
        return source
    source = without_shifted_poi(source)
    setup, lines = configure(source), lines_in(source)
    scalars = scalars_of(source, setup)
    pulls = {n: x for n, x in lines.items() if all(scalars[p].is_unit_gaussian for p in x.terms)}
    single = {n: x for n, x in lines.items() if n not in pulls and len(x.terms) == 1}
    channels = []
    for channel in source.channels:
        templates = [_with_plain_factors(each, single, scalars) for each in channel.templates]
        templates = [_shared_out(each, pulls, source, changes) for each in templates]
        channels.append(replace(channel, templates=_as_morphs(templates, single, scalars, source)))
    formulas, steps = dict(source.formulas), steps_in(source)
    for name, terms in sums_in(source).items():
        own = {power: power_name(name, power) for power in (2, 3)}
        expanded = _expanded(terms, {n: x for n, x in pulls.items() if not x.offset})
        formulas |= {
            n: in_sides(power_formula(expanded, p), steps) for p, n in own.items() if n in formulas
        }
    written = replace(source, channels=channels, formulas=formulas)
    read = {n for t in written.templates() for n in (*t.factors, *t.rates, *t.shapes)}
    kept = {*written.parsed.needed_by(read), *(formulas.keys() - lines.keys())}
    formulas = {name: formulas[name] for name in written.parsed.needed_by(kept)}
    return with_widths_of(replace(written, formulas=formulas), setup)


def _expanded(terms: Mapping[str, float], lines: Mapping[str, Line]) -> dict[str, float]:
    found = defaultdict[str, float](float)
    for name, size in terms.items():
        for each, inner in lines.get(name, Line(0, {name: 1})).terms.items():
            found[each] += size * inner
    return dict(found)


def _with_plain_factors(
    template: Template, lines: Mapping[str, Line], scalars: Mapping[str, Scalar]
) -> Template:
    """A multiple of a free factor is that factor, on a scaled sample."""
    for name in [each for each in template.factors if each in lines]:
        ((parameter, size),) = lines[name].terms.items()
        is_free = not scalars[parameter].is_constrained
        if is_free and not lines[name].offset and parameter not in template.factors:
            factors = [parameter if each == name else each for each in template.factors]
            template = replace(template.scaled(size), factors=factors)
    return template


def _shared_out(
    template: Template, lines: Mapping[str, Line], source: Specification, changes: Changes
) -> Template:
    """Each systematic gets the variations that it makes alone, at its own ±1σ."""
    factors, rates = list(template.factors), dict(template.rates)
    shapes, moving = dict(template.shapes), dict(template.shape_morphings)
    scale, bins = 1.0, len(template.nominal)

    def multiply(name: str, pair: Floats) -> None:
        high, low = (pair * rates.get(name, (1.0, 1.0))).tolist()
        rates[name] = high, low

    for name in [n for n in (*factors, *rates, *shapes) if n in lines]:
        offset, terms = lines[name]
        if name in factors and len(terms) > 1 and offset > max(map(abs, terms.values())):
            factors.remove(name)
            scale *= offset
            for each, size in terms.items():
                multiply(each, 1 + np.array([size, -size]) / offset)
        elif offset or not (name in rates or name in shapes):
            continue
        changes.note("a partly correlated systematic is several, without their cross terms")
        pair, rows, morphing = rates.pop(name, None), shapes.pop(name, None), moving.pop(name, None)
        for each, size in terms.items():
            if pair:
                multiply(each, rate_at(np.array([size, -size]), *pair, source.normsys))
            parts = np.array([[size], [even_at(np.array(size), source.histosys)]])
            if rows is not None:
                shapes[each] = shapes.get(each, 0.0) + parts * rows
            if morphing:
                own = morphing.scaled(np.repeat(parts, bins))
                before = moving[each].coefficients if each in moving else 0.0
                moving[each] = replace(own, coefficients=own.coefficients + before)
    changed = replace(template, factors=factors, rates=rates, shapes=shapes, shape_morphings=moving)
    return changed if scale == 1 else changed.scaled(scale)


def _as_morphs(
    templates: Sequence[Template],
    lines: Mapping[str, Line],
    scalars: Mapping[str, Scalar],
    source: Specification,
) -> list[Template]:
    """The pieces of a stretched sample cancel each other, so they become one morph."""
    groups, found = defaultdict[object, list[Template]](list), []
    for each in templates:
        if each.morphing or lines.keys().isdisjoint([*each.rates, *each.shapes]):
            found.append(each)
            continue
        rates = frozenset(pair for pair in each.rates.items() if pair[0] not in lines)
        key = _PIECE.sub("", each.name), frozenset(each.factors), rates, frozenset(each.per_bin)
        groups[key].append(each)
    for pieces in groups.values():
        name, taken = _PIECE.sub("", pieces[0].name), {t.name for t in (*templates, *found)}
        morph = _morph(pieces, lines, scalars, source)
        found.append(morph if name in taken else replace(morph, name=name))
    return found


def _morph(
    pieces: Sequence[Template],
    lines: Mapping[str, Line],
    scalars: Mapping[str, Scalar],
    source: Specification,
) -> Template:
    first, bins = pieces[0], len(pieces[0].nominal)
    drivers = sorted({n for each in pieces for n in (*each.rates, *each.shapes) if n in lines})
    names = sorted({parameter for name in drivers for parameter in lines[name].terms})
    bases = [_basis(name, scalars[name], _INTERVALS.get(len(names), 1)) for name in names]
    points = grid_of([np.linspace(*b.span, _POINTS_PER_FUNCTION * b.size) for b in bases])
    points = np.vstack([points, [basis.reference for basis in bases]])
    seen = {
        name: lines[name].offset + points @ [lines[name].terms.get(each, 0.0) for each in names]
        for name in drivers
    }
    yields, shapes = np.zeros((len(points), bins)), dict[str, Floats]()
    for each in pieces:
        factor = np.ones((len(points), 1))
        for name in seen.keys() & each.rates.keys():
            factor *= rate_at(seen[name], *each.rates[name], source.normsys)[:, None]
        yields += factor * each.nominal
        for name, rows in each.shapes.items():
            if name in seen:
                responses = np.column_stack([seen[name], even_at(seen[name], source.histosys)])
                yields += factor * (responses @ rows)
            else:
                shapes[name] = shapes.get(name, 0.0) + factor * rows.ravel()
    per_bin = {
        name: PerBin(kind, errors if errors is None else _joint_errors(pieces, name))
        for name, (kind, errors) in first.per_bin.items()
    }
    return replace(
        first,
        nominal=yields[-1],
        rates={name: pair for name, pair in first.rates.items() if name not in seen},
        shapes={name: rows[-1].reshape(2, -1) for name, rows in shapes.items()},
        per_bin=per_bin,
        morphing=Morphing.through(bases, points, yields),
        shape_morphings={
            name: Morphing.through(bases, points, rows)
            for name, rows in shapes.items()
            if np.ptp(rows, axis=0).any()
        },
    )


def _joint_errors(pieces: Sequence[Template], name: str) -> Floats:
    return np.linalg.norm([np.asarray(each.per_bin[name].errors) for each in pieces], axis=0)


def _basis(name: str, own: Scalar, intervals: int) -> Basis:
    knots = np.pad(np.linspace(*own.bounds, intervals + 1), HIGHEST_DEGREE, "edge")
    return Basis(name, own.start, tuple(knots.tolist()), HIGHEST_DEGREE)
