"""A nuisance parameter that acts as a shift of the parameter of interest.

No data can tell the two apart. So the fitted value stays, and the shift's size adds to the error
in quadrature.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.binned.configuration import Configuration, configure
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.morphing import Basis, Morphing, grid_of
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import Declaration, Specification, Template

# In units of the POI's scale.
_STEP = 1e-4
# Each term of a shape's morphing costs as much as a sample, so its polynomials are low.
_DEGREE_IN_POI, _DEGREE_IN_OTHERS = 3, 2
_POINTS_PER_FUNCTION = 4

_Rates = Mapping[str, tuple[float, float]]


def with_poi_shift(
    source: Specification,
    name: str,
    size: float,
    group: str | None = None,
    *,
    at: Mapping[str, float] | None = None,
) -> Specification:
    """With a unit Gaussian `name`, whose +1σ adds `size` × ∂yields/∂POI, for the first POI.

    A morph's slope is a shape that follows the morph. Any other slope is the shape of an empty
    sample, so that it stays when a signal's strength is 0. That one is taken at the parameters'
    starts, or `at` other values.
    """
    setup = configure(source)
    if not source.pois or source.pois[0] not in setup.places:
        raise InputError(f"{name} shifts the parameter of interest, which must be a single one")
    if name in setup.places or name in source.formulas:
        raise InputError(f"the model already has a parameter {name!r}; choose another name")
    poi, channels = source.pois[0], []
    carriers = _carriers(source, setup, name, size, at or {})
    for channel in source.channels:
        templates = [_with_morph_slope(each, poi, name, size) for each in channel.templates]
        channels.append(replace(channel, templates=templates + carriers[channel.name]))
    parameters = {**source.parameters, name: Declaration(group=group)}
    return replace(source, channels=channels, parameters=parameters)


def _carrier_name(sample: str, shift: str) -> str:
    """The name of the empty sample that carries a sample's slope."""
    return f"{sample}_{shift}"


def _with_morph_slope(template: Template, poi: str, name: str, size: float) -> Template:
    morphing = template.morphing
    if not morphing or poi not in morphing.parameters:
        return template
    bases = [_smaller(basis, basis.parameter == poi) for basis in morphing.bases]
    points = grid_of([np.linspace(*b.span, _POINTS_PER_FUNCTION * b.size) for b in bases])
    steps = np.array([_STEP * np.ptp(b.span) * (b.parameter == poi) for b in bases])

    def shape(at: Floats) -> Floats:
        odd = size * (morphing.shifts_at(at + steps) - morphing.shifts_at(at - steps))
        return np.hstack([odd / (2 * steps.sum()), 0 * odd])

    shapes, own = shape(points), shape(np.array([[basis.reference for basis in bases]]))
    is_constant = np.abs(shapes - own).max() <= 1e-8 * np.abs(own).max()
    moving = {} if is_constant else {name: Morphing.through(bases, points, shapes)}
    return replace(
        template,
        shapes={**template.shapes, name: own.reshape(2, -1)},
        shape_morphings={**template.shape_morphings, **moving},
    )


def _smaller(basis: Basis, is_poi: bool) -> Basis:
    degree = min(basis.size - 1 - is_poi, _DEGREE_IN_POI if is_poi else _DEGREE_IN_OTHERS)
    return Basis.polynomial(basis.parameter, basis.reference, *basis.span, max(degree, 1))


def _carriers(
    source: Specification, setup: Configuration, name: str, size: float, at: Mapping[str, float]
) -> dict[str, list[Template]]:
    """By channel, an empty sample for each whose factors, rates or shapes read the POI."""
    poi, inputs = source.pois[0], source.parsed.inputs
    moving = {poi} | {formula for formula, read in inputs.items() if poi in read}
    # pyhf can multiply a shape only by plain factors, so the others become a part of it.
    plain = {n for n, kind in setup.kinds.items() if kind == "normfactor"}
    plain -= moving.union(*inputs.values())
    morphed = NominalYields(source, setup, {n: np.array([x]) for n, x in at.items()})
    readers = {
        c.name: [t for t in c.templates if moving.intersection([*t.factors, *t.rates, *t.shapes])]
        for c in source.channels
    }
    if not any(readers.values()):
        return readers

    def probe(template: Template) -> Template:
        return Template(
            _carrier_name(template.name, name),
            morphed.of(template, ())[0],
            [each for each in template.factors if each not in plain],
            _only(template.rates, moving),
            template.shapes,
        )

    probed = [
        replace(c, templates=[*c.templates, *map(probe, readers[c.name])]) for c in source.channels
    ]
    model = BinnedModel(replace(source, channels=probed, same_events=()))
    parameters, i = model.parameters, model.parameters.index(poi)
    ends = at.get(poi, parameters.start[i]) + _STEP * parameters.scale[i] * np.array([-1, 1])
    ends = ends.clip(parameters.widened.lower[i], parameters.widened.upper[i])
    below, above = (model.yields(parameters.values({**at, poi: each})) for each in ends)

    def carrier(channel: str, template: Template) -> Template:
        own = _carrier_name(template.name, name)
        odd = size * (above[channel][own] - below[channel][own]) / np.ptp(ends)
        return Template(
            own,
            0 * template.nominal,
            [each for each in template.factors if each in plain],
            _only(template.rates, template.rates.keys() - moving),
            {name: np.array([odd, 0 * odd])},
            {n: each for n, each in template.per_bin.items() if each.kind == "shapefactor"},
            process=template.process or template.name,
        )

    return {channel: [carrier(channel, t) for t in own] for channel, own in readers.items()}


def _only(rates: _Rates, names: Collection[str]) -> _Rates:
    return {name: each for name, each in rates.items() if name in names}
