"""Systematics with no prior, in a form that stock pyhf fits exactly as topstat does.

The modifiers see the parameter over a large unit. So their constraint is negligible, and they stay
near zero, where a histosys is a parabola.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from topstat.events.variations import FARTHEST_SIDE, check_measured
from topstat.fitting.responses import Responses
from topstat.formats.pyhf.names import FREE, FREE_UNIT
from topstat.model.binned.interpolation import to_parabola
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.powers import in_sides, powers_in
from topstat.model.binned.specification import Specification, Template


def with_free(source: Specification, names: Collection[str]) -> Specification:
    """With these shape systematics freed. They are still ±1 at their sides."""
    if not names:
        return source
    channels = [
        replace(c, templates=[_stretched(t, names) for t in c.templates]) for c in source.channels
    ]
    parameters = dict(source.parameters)
    for name in names:
        own = source.declared(name)
        bounds = (-FARTHEST_SIDE, FARTHEST_SIDE) if own.bounds is None else own.bounds
        parameters[name] = replace(own, bounds=bounds, unit=FREE_UNIT, placeholder=True)
    notes = {**source.notes, FREE: list(names)}
    return replace(source, channels=channels, parameters=parameters, notes=notes)


def in_own_unit(
    source: Specification, name: str, origin: float, step: float, bounds: tuple[float, float]
) -> Specification:
    """With a free one at `origin` ± `step` at its sides."""
    own = source.declared(name)
    own = replace(own, start=origin, bounds=bounds, origin=origin, unit=own.unit * step)
    notes = {**source.notes, FREE: [each for each in source.notes[FREE] if each != name]}
    formulas = dict(source.formulas)
    formulas |= {n: in_sides(formulas[n], {name: (origin, step)}) for n in powers_in(source)}
    parameters = {**source.parameters, name: own}
    return replace(source, parameters=parameters, formulas=formulas, notes=notes)


def check_free(source: Specification, names: Collection[str]) -> None:
    """Refuse those that the expected data do not measure."""
    if not names:
        return
    model = BinnedModel(source)
    parameters = model.parameters
    fit = Responses.of_bins(model, model.asimov(parameters.start), parameters.start, model.bins)
    for name in names:
        if name not in parameters.names:
            check_measured(name, np.inf)
        elif not parameters.fixed[index := parameters.index(name)]:
            check_measured(name, np.sqrt(abs(fit.covariances(index)[index])))


def _stretched(template: Template, names: Collection[str]) -> Template:
    factors = np.repeat(to_parabola(FREE_UNIT), len(template.nominal), axis=1)
    shapes = {n: rows * factors for n, rows in template.shapes.items() if n in names}
    moving = {
        n: m.scaled(factors.ravel()) for n, m in template.shape_morphings.items() if n in names
    }
    return replace(
        template,
        shapes={**template.shapes, **shapes},
        shape_morphings={**template.shape_morphings, **moving},
    )
