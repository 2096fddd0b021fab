"""Morphs and formulas, which pyhf does not have, as modifiers that it has.

A free parameter becomes x = reference + K α, with K so large that α stays near zero and its unit
constraint is negligible. One with a constraint becomes its pull. Each is then bounded to the range
in which the modifiers follow the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.formats.pyhf.approximation import Approximation, Exact
from topstat.formats.pyhf.names import LUMI
from topstat.formats.pyhf.powers import without_powers
from topstat.formats.pyhf.shifted import without_shifted_poi
from topstat.formats.pyhf.sides import Side, Span
from topstat.formats.pyhf.widths import with_widths_of
from topstat.model.binned.configuration import Configuration, configure
from topstat.model.binned.powers import powers_in
from topstat.model.binned.specification import Declaration, Specification, Template
from topstat.model.binned.uses import MEASURED_FACTOR, SYSTEMATIC
from topstat.model.parameters import FARTHEST

# By the number of parameters: the points along each side, and the choices of each side's normsys.
_POINTS = {1: 25, 2: 21, 3: 9, 4: 7}
_FACTORS: dict[int, list[tuple[int, ...]]] = {
    1: [(3,), (5,), (7,)],
    2: [(3, 3), (3, 5), (5, 7)],
    3: [(3, 3, 3)],
    4: [(3, 3, 3, 3)],
}
# Half a side of the box, in errors. More normsys are tried only while it is under `_AMPLE`.
_AMPLE, _LEAST = 8.0, 2.0
_SHRINKING = 0.9 ** np.arange(1, 150)


def with_pyhf_modifiers(
    source: Specification, centres: Mapping[str, float], distance: float
) -> Specification:
    """The model without morphs, formulas or constrained factors, over the widest box it allows.

    The box lies around the parameters' starts, or around their `centres`. Within it the yields are
    right to `distance`, in standard deviations.
    """
    source = without_shifted_poi(source)
    setup = configure(source)
    exact = replace(_exact_samples(source, setup), distance=distance)
    if not exact.parameters:
        return without_powers(source)
    moving = [n for n in setup.places if any(n in own for own in exact.parameters.values())]
    varying = replace(exact, parameters={t: own for t, own in exact.parameters.items() if own})
    found = _widest(varying, [_span(setup, n, centres) for n in moving]) if moving else None
    at_start = exact.at([], np.empty((1, 0)))

    def pieces(template: Template) -> list[Template]:
        if found and template in varying.parameters:
            return found.pieces(template)
        kept = [name for name in template.factors if name not in exact.absorbed]
        nominal = exact.shape(at_start, template)[0]
        factor = at_start.product(set(template.factors) - set(kept))
        shapes = {n: exact.shifts(at_start, template, n).reshape(2, -1) for n in template.shapes}
        still = replace(template.scaled(factor.item()), morphing=None, shape_morphings={})
        return [replace(still, nominal=nominal, factors=kept, shapes=shapes)]

    channels = [
        replace(
            c,
            templates=[
                p for t in c.templates for p in (pieces(t) if t in exact.parameters else [t])
            ],
        )
        for c in source.channels
    ]
    sides = {side.span.name: side for side in found.sides} if found else {}
    ranges = {name: [side.span.low, side.span.high] for name, side in sides.items()}
    written = replace(
        source,
        channels=channels,
        parameters={n: own for n, own in source.parameters.items() if n not in exact.absorbed}
        | {name: _declaration(setup, side) for name, side in sides.items()},
        formulas={name: source.formulas[name] for name in powers_in(source)},
        pois=tuple(name for name in source.pois if name in sides or name not in exact.absorbed),
        notes={**source.notes, **({"valid_range": ranges} if ranges else {})},
    )
    return with_widths_of(without_powers(written), setup)


def _exact_samples(source: Specification, setup: Configuration) -> Exact:
    """Find the samples that need it, and refuse what no modifiers can stand for."""
    powers, parameters = powers_in(source), setup.parameters
    inputs = {name: each for name, each in source.parsed.inputs.items() if name not in powers}
    smooth = {
        n for n, kind in setup.kinds.items() if kind == MEASURED_FACTOR and not _is_lumi(source, n)
    }
    for template in source.templates():
        smooth.update(template.morphing.parameters if template.morphing else ())
        smooth.update(each for name in template.factors for each in inputs.get(name, ()))
        for name in inputs.keys() & {*template.rates, *template.shapes}:
            raise InputError(f"pyhf cannot have the formula {name} drive a systematic")
    for name in (each for each in sorted(smooth) if setup.kinds[each] in SYSTEMATIC):
        raise InputError(f"pyhf cannot have {name} be both a systematic and in a morph or formula")
    absorbed, found = smooth | inputs.keys(), dict[Template, set[str]]()
    for template in source.templates():
        own = {
            each for n in absorbed.intersection(template.factors) for each in inputs.get(n, (n,))
        }
        if template.morphing or absorbed.intersection(template.factors):
            own.update(template.morphing.parameters if template.morphing else ())
            found[template] = {n for n in own if not parameters.fixed[parameters.index(n)]}
    return Exact(source, setup, found, absorbed)


def _is_lumi(source: Specification, name: str) -> bool:
    """pyhf's one constrained factor has this name, and no defaults."""
    own = source.declared(name)
    return name == LUMI and all(each is not None for each in (own.start, own.bounds, own.measured))


def _span(setup: Configuration, name: str, centres: Mapping[str, float]) -> Span:
    parameters, terms = setup.parameters, setup.constraints
    i, prior = parameters.index(name), None
    origin, low, high = (
        float(each[i]) for each in (parameters.start, parameters.lower, parameters.upper)
    )
    if max(-low, high) >= FARTHEST:
        raise InputError(
            f"a workspace can follow {name} only within a range; give it finite bounds"
        )
    centre = centres.get(name, origin)
    for term in np.flatnonzero(terms.parameter == i):
        if name == parameters.poi:
            raise InputError(
                f"pyhf cannot hold the constraint of the POI, {name}; remove it, or share the "
                "model itself, with `save`"
            )
        origin, prior = float(setup.auxiliary[term]), float(terms.width[term])
    return Span(name, origin, centre, low, high, prior)


def _declaration(setup: Configuration, side: Side) -> Declaration:
    span = side.span
    return Declaration(
        np.clip(span.origin, span.low, span.high),
        (span.low, span.high),
        origin=span.origin,
        unit=side.unit,
        placeholder=not span.prior,
        confined=True,
    )


def _widest(exact: Exact, spans: Sequence[Span]) -> Approximation:
    """The one with the fewest samples that holds widely, over the widest box it can."""
    names = " and ".join(span.name for span in spans)
    if len(spans) not in _POINTS:
        raise InputError(f"a workspace can follow {len(_POINTS)} parameters, not {names}; fix some")
    for sides in _candidates(exact, spans, exact.errors(spans)):
        if (found := Approximation(exact, sides)).holds:
            return found
    raise InputError(
        f"pyhf's modifiers cannot follow the signal in {names} over {_LEAST:g} errors to either "
        f"side of the start and the best fit; fix {spans[-1].name}, change its start, prior or "
        "bounds, or fit the model itself"
    )


def _candidates(exact: Exact, spans: Sequence[Span], errors: Floats) -> Iterator[list[Side]]:
    points, pairs = _POINTS[len(spans)], list(zip(spans, errors.tolist(), strict=True))
    plain = [Side(span, span.wide_unit(error), 1, points) for span, error in pairs]
    still = not any(map(exact.moving, exact.parameters))
    if still and Approximation(exact, plain).are_parabolas:
        for more in (1, 10, 100):
            yield [replace(s, unit=s.span.prior or more * s.unit) for s in plain]
    whole = max(max(s.high - s.centre, s.centre - s.low) / error for s, error in pairs)
    reaches, choices = [whole, *(whole * _SHRINKING)], _FACTORS[len(spans)]
    if len(spans) == 1 and not spans[0].prior:
        ((span, error),) = pairs
        for (count,) in () if still else choices[:-1]:
            yield [Side(span, span.narrow_unit(error), count, points)]
        for part in (span.within(reach * error) for reach in reaches):
            unit = part.wide_unit(error) if still else part.narrow_unit(error)
            yield [Side(part, unit, 2 if still else choices[-1][0], points)]
        return
    for factors in choices:
        least = _LEAST if factors == choices[-1] else _AMPLE
        for reach in [whole, *(each for each in reaches[2::2] if each > least), least]:
            box = [(span.within(reach * error), error) for span, error in pairs]
            yield [
                Side(s, s.narrow_unit(e), n, points) for (s, e), n in zip(box, factors, strict=True)
            ]
