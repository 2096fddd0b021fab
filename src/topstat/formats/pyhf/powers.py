"""Shapes that a systematic's square and cube drive, as modifiers that pyhf has.

Two empty samples have a histosys α, times a normsys of exp(±kα). For a small k, their difference is
2kα², and their sum is 2α + k²α³.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from topstat.model.binned.powers import power_name, powers_in
from topstat.model.binned.specification import PerBin, Specification, Template

# A smaller one would be more exact, but the samples would cancel to more digits.
_K = 0.15


def without_powers(source: Specification) -> Specification:
    """A model without morphs, with empty samples in place of such shapes."""
    if not (powers := powers_in(source)):
        return source
    names = dict.fromkeys(powers.values())
    channels = [
        replace(c, templates=[piece for t in c.templates for piece in _pieces(t, names)])
        for c in source.channels
    ]
    formulas = {name: text for name, text in source.formulas.items() if name not in powers}
    return replace(source, channels=channels, formulas=formulas)


def _pieces(template: Template, systematics: Iterable[str]) -> list[Template]:
    shapes, found, nothing = dict(template.shapes), [], np.zeros((2, len(template.nominal)))
    per_bin = {
        name: PerBin(kind, None if errors is None else 0 * errors)
        for name, (kind, errors) in template.per_bin.items()
    }
    for name in systematics:
        square, cube = (shapes.pop(power_name(name, n), nothing) for n in (2, 3))
        if not (square.any() or cube.any()):
            continue
        shapes[name] = shapes.get(name, nothing) - 2 * cube / _K**2
        high, low = template.rates.get(name, (1.0, 1.0))
        for side, k in (("up", _K), ("down", -_K)):
            piece = replace(
                template,
                name=f"{template.name}_{name}_{side}".replace("/", "|"),
                nominal=nothing[0],
                rates={**template.rates, name: (high * math.exp(k), low * math.exp(-k))},
                shapes={name: square / (2 * k) + cube / k**2},
                per_bin=per_bin,
            )
            found.append(piece)
    return [replace(template, shapes=shapes), *found]
