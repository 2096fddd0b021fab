"""Factors that one constrained parameter drives, as HistFactory's systematics."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.formats.pyhf.names import LUMI
from topstat.formats.rewriting.changes import Changes, Counterpart
from topstat.formats.rewriting.scalars import Scalar, scalars_of
from topstat.model.binned.configuration import Configuration, configure
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import Declaration, PerBin, Specification, Template
from topstat.model.binned.uses import MEASURED_FACTOR, SMOOTH, SYSTEMATIC


def as_systematics(
    source: Specification, changes: Changes, is_wanted: Callable[[Scalar], bool]
) -> Specification:
    """Each such parameter becomes its pull. Its factors keep their values at 0 and at ±1σ."""
    setup = configure(source)
    scalars = scalars_of(source, setup)
    for name in _candidates(source, setup, scalars):
        own = scalars[name]
        if is_wanted(own):
            source = _as_shapesys(source, name, own, changes) or _as_pull(
                source, name, own, changes
            )
    used = source.parsed.needed_by({n for t in source.templates() for n in _drivers(t)})
    return replace(source, formulas={name: source.formulas[name] for name in used})


def _drivers(template: Template) -> list[str]:
    return [*template.factors, *template.rates, *template.shapes]


def _candidates(
    source: Specification, setup: Configuration, scalars: dict[str, Scalar]
) -> Iterator[str]:
    """The constrained parameters that share no formula with one that floats, and morph nothing."""
    inputs, excluded = source.parsed.inputs, set[str]()
    for template in source.templates():
        excluded.update(template.morphing.parameters if template.morphing else ())
        for name in _drivers(template):
            floating = [each for each in inputs.get(name, ()) if not scalars[each].fixed]
            excluded.update(floating if len(floating) > 1 or name not in template.factors else ())
    read = {name for each in inputs.values() for name in each}
    for name, kind in setup.kinds.items():
        own = scalars.get(name)
        if not (own and own.is_constrained) or name in excluded:
            continue
        given = source.declared(name)
        is_lumi = name == LUMI and own.below == own.above > 0 and given.measured is not None
        if kind in SYSTEMATIC:
            is_chosen = name in read and own.is_unit_gaussian
        else:
            is_chosen = kind in (SMOOTH, MEASURED_FACTOR) and not (is_lumi and name not in read)
        if (
            is_chosen
            and not given.is_rescaled
            and (name not in source.pois or own.is_unit_gaussian)
        ):
            yield name


def _as_shapesys(
    source: Specification, name: str, own: Scalar, changes: Changes
) -> Specification | None:
    """Exactly, if it is a count that scales one bin of one sample."""
    carriers = [t for t in source.templates() if name in t.factors]
    is_read = any(name in each for each in source.parsed.inputs.values())
    if not own.tau or is_read or len(carriers) != 1 or len(carriers[0].nominal) != 1:
        return None
    (old,) = carriers
    per_bin = {**old.per_bin, name: PerBin("shapesys", old.nominal / own.tau**0.5)}
    new = replace(old, factors=[each for each in old.factors if each != name], per_bin=per_bin)
    changes.counterparts[name] = Counterpart(f"{name}[0]")
    given = replace(source.declared(name), start=own.start, measured=own.centre * own.tau)
    return _with(source, {old: new}, name, given)


def _as_pull(source: Specification, name: str, own: Scalar, changes: Changes) -> Specification:
    if own.tau and not own.centre and not own.fixed:
        raise InputError(
            f"{name} rests on a count of zero and scales several bins, which no HistFactory "
            "modifier is like; fix it, or use topstat's own format"
        )
    setup, inputs = configure(source), source.parsed.inputs
    values = np.array([own.start] * 3 if own.fixed else [own.centre, *own.one_sigma[::-1]])
    # The last shows whether a factor is a straight line.
    values = np.append(values, (values[0] + 2 * values[1]) / 3)
    yields, changed = NominalYields(source, setup, {name: values}), {}
    is_gaussian = own.below == own.above > 0
    for template in source.templates():
        if factors := [n for n in template.factors if name in inputs.get(n, (n,))]:
            kept = replace(template, factors=[n for n in template.factors if n not in factors])
            sizes = yields.product(factors)[:, 0]
            if own.fixed:
                changed[template] = kept.scaled(sizes[0])
            elif is_gaussian and (linear := _as_histosys(kept, name, sizes)):
                changed[template] = linear
            elif (sizes * sizes[0] > 0).all():
                changed[template] = _as_normsys(kept, name, sizes)
            else:
                return source
    if not own.fixed and any(name in each.rates for each in changed.values()):
        changes.note("each constrained factor is a normsys with the same values at 0 and ±1σ")
    if own.fixed or setup.kinds[name] in SYSTEMATIC:
        return _with(source, changed, name, source.declared(name))
    width = (values[1] - values[2]) / 2
    changes.counterparts[name] = Counterpart(name, own.centre, width)
    low, high = np.subtract(own.bounds, own.centre) / width
    bounds = (min(low, 0), max(high, 0)) if is_gaussian and not any(own.soft) else None
    return _with(
        source, changed, name, Declaration(None, bounds, group=source.declared(name).group)
    )


def _as_histosys(template: Template, name: str, sizes: Floats) -> Template | None:
    """Exactly, if the factor is a straight line, and nothing is added to the sample."""
    centre, up, down, between = sizes.tolist()
    is_line = np.allclose([down, between], [2 * centre - up, (centre + 2 * up) / 3], 1e-12, 0)
    if not is_line or template.shapes or template.morphing or name in template.rates:
        return None
    shift = np.outer([up - centre, 0.0], template.nominal)
    return replace(template.scaled(centre), shapes={name: shift})


def _as_normsys(template: Template, name: str, sizes: Floats) -> Template:
    high, low = sizes[1:3] / sizes[0] * template.rates.get(name, (1.0, 1.0))
    return replace(template.scaled(sizes[0]), rates={**template.rates, name: (high, low)})


def _with(
    source: Specification, changed: dict[Template, Template], name: str, own: Declaration
) -> Specification:
    channels = [
        replace(c, templates=[changed.get(t, t) for t in c.templates]) for c in source.channels
    ]
    return replace(source, channels=channels, parameters={**source.parameters, name: own})
