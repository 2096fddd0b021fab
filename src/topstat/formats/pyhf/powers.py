"""Shapes that the square and the cube of a sum u of systematics drive, as pyhf's modifiers.

Two empty samples have histosys that add up to u, times normsys that multiply to exp(±ku). For a
small k, their difference is 2ku², and their sum is 2u + k²u³.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from topstat.model.binned.powers import Sum, power_name, powers_in, steps_in, sums_in
from topstat.model.binned.specification import PerBin, Specification, Template

# A smaller one would be more exact, but the samples would cancel to more digits.
_K = 0.15


def without_powers(source: Specification) -> Specification:
    """A model without morphs, with empty samples in place of such shapes."""
    if not (sums := sums_in(source)):
        return source
    units = {name: source.declared(name).unit for terms in sums.values() for name in terms}
    units |= {name: units[name] / step for name, (_, step) in steps_in(source).items()}
    channels = [
        replace(c, templates=[piece for t in c.templates for piece in _pieces(t, sums, units)])
        for c in source.channels
    ]
    powers = powers_in(source)
    formulas = {name: text for name, text in source.formulas.items() if name not in powers}
    return replace(source, channels=channels, formulas=formulas)


def _pieces(
    template: Template, sums: Mapping[str, Sum], units: Mapping[str, float]
) -> list[Template]:
    """Modifiers see each systematic over its unit."""
    shapes, found, nothing = dict(template.shapes), [], np.zeros((2, len(template.nominal)))
    per_bin = {
        name: PerBin(kind, None if errors is None else 0 * errors)
        for name, (kind, errors) in template.per_bin.items()
    }
    for index, (name, given) in enumerate(sums.items(), start=1):
        square, cube = (shapes.pop(power_name(name, n), nothing) for n in (2, 3))
        if not (square.any() or cube.any()):
            continue
        terms = {n: c * units[n] for n, c in given.items()}
        small = _K / max(units[n] for n in terms)
        shapes |= {n: shapes.get(n, nothing) - 2 * c * cube / small**2 for n, c in terms.items()}
        for side, k in (("up", small), ("down", -small)):
            rates = dict(template.rates)
            for each, size in terms.items():
                high, low = rates.get(each, (1.0, 1.0))
                rates[each] = high * math.exp(k * size), low * math.exp(-k * size)
            piece = replace(
                template,
                name=f"{template.name}_move_{index}_{side}",
                nominal=nothing[0],
                rates=rates,
                shapes={n: c * (square / (2 * k) + cube / k**2) for n, c in terms.items()},
                per_bin=per_bin,
            )
            found.append(piece)
    return [replace(template, shapes=shapes), *found]
