"""The HistFactory model that is nearest to one with Combine's features, for pyhf or for HS3."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from topstat.formats.pyhf.names import is_correction
from topstat.formats.rewriting import bin_errors, constrained
from topstat.formats.rewriting.changes import Changes, Counterpart
from topstat.formats.rewriting.linear import without_linear_formulas
from topstat.formats.rewriting.pieces import Pieces, additive, lowest, most_lopsided, piece_of
from topstat.formats.rewriting.scalars import scalars_of
from topstat.model.binned.configuration import configure
from topstat.model.binned.interpolation import to_parabola
from topstat.model.binned.specification import Declaration, Specification, Template
from topstat.model.binned.uses import SYSTEMATIC

# A Gaussian of this width stands for a flat prior.
_WIDE = 100.0
# The largest logarithm of a factor that code4's polynomial still follows to about 1%.
_STEEPEST = 1.5


def for_pyhf(source: Specification, changes: Changes, *, faithful: bool = False) -> Specification:
    """What `formats.pyhf.writing` takes. It deals with morphs and formulas itself.

    A `faithful` model has more samples, with which its errors are added as Combine's are.
    """
    source = _with_plain_shapes(_without_corrections(source, changes), changes, floors=False)
    source = without_linear_formulas(source, changes)
    source = bin_errors.as_factors(source, changes, apart=faithful)
    source = bin_errors.without_poisson_staterrors(source, changes)
    source = constrained.as_systematics(source, changes, lambda _: True)
    source = _with_unit_widths(_with_stretched_flat_priors(source, changes), changes)
    hard = {name: replace(own, soft=False) for name, own in source.parameters.items()}
    return _with_usual_codes(replace(source, parameters=hard), changes)


def for_hs3(source: Specification, changes: Changes, *, faithful: bool = False) -> Specification:
    """What `formats.hs3.writing` takes. If `faithful`, a few asymmetric lnNs are formulas too."""
    source = _with_plain_shapes(source, changes, floors=True)
    source = bin_errors.as_factors(source, changes, apart=faithful)
    source = constrained.as_systematics(source, changes, lambda own: own.below != own.above)
    source = _in_pieces(source, changes, exact_rates=faithful)
    parameters, kinds = dict(source.parameters), configure(source).kinds
    for name, own in source.parameters.items():
        if own.flat and kinds.get(name) in SYSTEMATIC:
            changes.note("each flat prior is a very wide Gaussian")
            parameters[name] = replace(
                own, flat=False, error=_WIDE * np.ptp(np.asarray(own.bounds))
            )
    source = replace(source, parameters=parameters)
    is_held = source.normsys == "code1" or (source.normsys == "lnN" and not _lopsided(source))
    usual = _with_usual_codes(replace(source, normsys="code4") if is_held else source, changes)
    return replace(usual, normsys=source.normsys) if is_held else usual


def _each(source: Specification, change: Callable[[Template], list[Template]]) -> Specification:
    channels = [
        replace(c, templates=[new for old in c.templates for new in change(old)])
        for c in source.channels
    ]
    return replace(source, channels=channels)


def _without_corrections(source: Specification, changes: Changes) -> Specification:
    """Those by which a combination keeps each input's interpolation."""
    if not (gone := set(filter(is_correction, source.formulas))):
        return source
    changes.note("all rates have one interpolation, which differs from their own within ±1σ")
    source = _each(source, lambda t: [replace(t, factors=[n for n in t.factors if n not in gone])])
    return replace(source, formulas={n: x for n, x in source.formulas.items() if n not in gone})


def _with_plain_shapes(source: Specification, changes: Changes, *, floors: bool) -> Specification:
    """With `floors`, a sample that has shapes may keep its floor, as in ROOT."""

    def plain(template: Template) -> list[Template]:
        template = additive(template, changes)
        if template.widths:
            changes.note("scaled shapes are interpolated within ±1σ like the others")
        if template.shaping == "linear":
            return [replace(template, widths={})]
        nominal, total = template.nominal, template.nominal.sum()
        keeps = floors and bool(template.shapes)
        is_reached = template.shapes and lowest(nominal, dict(template.shapes)).min() < 0
        if is_reached and not (keeps and template.shaping == "floored"):
            lost = "is not renormalised" if keeps else "is gone"
            changes.note(f"the floor that keeps a sample's bins above zero {lost}")
        if keeps:
            return [replace(template, shaping="floored", widths={})]
        # A bin that starts below the floor stays there, for small shifts.
        shapes = {name: shift * (nominal >= 0) for name, shift in template.shapes.items()}
        template = replace(template, nominal=nominal.clip(0), shapes=shapes, widths={})
        if template.shaping == "renormalised":
            template = template.scaled(total / template.nominal.sum())
        return [replace(template, shaping="linear")]

    return _each(source, plain)


def _lopsided(source: Specification) -> set[str]:
    pairs = (pair for template in source.templates() for pair in template.rates.items())
    return {name for name, (high, low) in pairs if abs(high * low - 1) > 1e-12}


def _with_usual_codes(source: Specification, changes: Changes) -> Specification:
    if source.normsys != "code4" and any(each.rates for each in source.templates()):
        changes.note("each log-normal rate is a normsys, which differs from it within ±1σ")
    if source.histosys != "code4p" and any(each.shapes for each in source.templates()):
        changes.note("lopsided shapes have HistFactory's usual interpolation")
    return replace(source, histosys="code4p", normsys="code4")


def _rescaled(source: Specification, name: str, unit: float, *, far: bool) -> Specification:
    """With modifiers for a systematic over `unit`. If that is `far`, they stay near zero."""
    rows = to_parabola(unit) * [[1], [1.5]] if far else np.full((2, 1), unit)

    def rescaled(template: Template) -> list[Template]:
        shapes, rates = dict(template.shapes), dict(template.rates)
        if name in shapes:
            shapes[name] = rows * shapes[name]
        if name in rates:
            high, low = rates[name]
            if far:
                high, low = (high / low) ** 0.5, (low / high) ** 0.5
            rates[name] = high**unit, low**unit
        return [replace(template, shapes=shapes, rates=rates)]

    return _each(source, rescaled)


def _with_stretched_flat_priors(source: Specification, changes: Changes) -> Specification:
    """All pyhf's systematics have a unit Gaussian, which is negligible in large enough units."""
    kinds = configure(source).kinds
    for name, own in source.parameters.items():
        if not own.flat:
            continue
        own = replace(own, flat=False)
        if kinds.get(name) in SYSTEMATIC:
            changes.note("each flat prior is a very wide Gaussian")
            logs = [np.log(t.rates[name]) for t in source.templates() if name in t.rates]
            steepest = max([_STEEPEST / _WIDE, *(abs(high - low) / 2 for high, low in logs)])
            unit = max(round(_STEEPEST / steepest), 2)
            source = _rescaled(source, name, unit, far=True)
            own = replace(own, unit=float(unit), placeholder=True)
        source = replace(source, parameters={**source.parameters, name: own})
    return source


def _with_unit_widths(source: Specification, changes: Changes) -> Specification:
    setup = configure(source)
    for name, own in scalars_of(source, setup).items():
        given = source.declared(name)
        if own.below != own.above:
            changes.note("a Gaussian with two widths has their mean")
            given = replace(given, error=(own.below + own.above) / 2, error_below=None)
        width = (own.below + own.above) / 2
        if setup.kinds.get(name) in SYSTEMATIC and width not in (0, 1) and not given.is_rescaled:
            changes.note("a systematic whose error is not 1 is rescaled")
            changes.counterparts[name] = Counterpart(name, 0.0, width)
            source = _rescaled(source, name, width, far=False)
            numbers = own.start / width, np.divide(own.bounds, width)
            given = Declaration(*numbers, fixed=own.fixed, measured=own.centre / width)
        if name in source.parameters:
            source = replace(source, parameters={**source.parameters, name: given})
    return source


def _in_pieces(source: Specification, changes: Changes, *, exact_rates: bool) -> Specification:
    """With formulas for morphs, and for systematics that are stretched or are formulas."""
    setup = configure(source)
    scalars, pieces = scalars_of(source, setup), Pieces(source, setup.parameters.names)
    odd = {n for n, own in source.parameters.items() if own.is_rescaled or own.placeholder}
    shapes = odd | source.formulas.keys()
    rates = shapes | (
        _lopsided(source) & most_lopsided(source)
        if exact_rates and source.normsys == "lnN"
        else set()
    )
    spread = set[str]()

    def split(template: Template) -> list[Template]:
        base, *others = pieces.of(pieces.with_formulas(template, rates), shapes)
        # ROOT floors a sample that has shapes, so such a sample is raised and another subtracted.
        if base.shapes and base.shaping == "linear" and base.nominal.min() < 0:
            lift = -lowest(base.nominal, dict(base.shapes)).clip(max=0)
            minus = pieces.formula("minus_one", "-1.0")
            others.append(piece_of(base, minus, lift, {}, index=len(others) + 1))
            base = replace(base, nominal=base.nominal + lift)
        spread.update(base.per_bin if others else ())
        return [base, *others]

    written = bin_errors.with_stated_widths(_each(source, split), source, spread)
    parameters = dict(written.parameters)
    morphed = {name for t in source.templates() if t.morphing for name in t.morphing.parameters}
    for name in sorted((rates | morphed).intersection(scalars)):
        own, given = scalars[name], source.declared(name)
        if given.placeholder:
            changes.note("the negligible constraint of a free parameter is gone")
        keeps = bool(own.above) and not given.placeholder
        parameters[name] = Declaration(
            own.start,
            own.bounds,
            fixed=own.fixed,
            measured=own.centre if keeps else None,
            error=own.above if keeps else None,
            group=given.group,
            confined=given.confined,
            soft=all(own.soft),
        )
    return replace(written, parameters=parameters, formulas=pieces.formulas)
