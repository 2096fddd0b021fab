"""A shape that a systematic's square drives, as modifiers that pyhf has.

An empty sample whose histosys is α/k, times a normsys of exp(kα), less the same histosys on the
sample itself, is α² for a small k.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from topstat.model.binned.specification import PerBin, Specification, Template
from topstat.model.binned.squares import square_name, squared

_K = 0.05


def without_squares(source: Specification) -> Specification:
    """A model without morphs, with an empty sample in place of each such shape."""
    if not (names := squared(source)):
        return source
    channels = [
        replace(c, templates=[piece for t in c.templates for piece in _pieces(t, names)])
        for c in source.channels
    ]
    dropped = set(map(square_name, names))
    formulas = {name: text for name, text in source.formulas.items() if name not in dropped}
    return replace(source, channels=channels, formulas=formulas)


def _pieces(template: Template, systematics: Collection[str]) -> list[Template]:
    shapes, found = dict(template.shapes), []
    per_bin = {
        name: PerBin(kind, None if errors is None else 0 * errors)
        for name, (kind, errors) in template.per_bin.items()
    }
    for name in (each for each in systematics if square_name(each) in shapes):
        shape = shapes.pop(square_name(name)) / _K
        shapes[name] = shapes.get(name, 0.0) - shape
        high, low = template.rates.get(name, (1.0, 1.0))
        piece = replace(
            template,
            name=f"{template.name}_{name}_squared".replace("/", "|"),
            nominal=np.zeros_like(template.nominal),
            rates={**template.rates, name: (high * math.exp(_K), low * math.exp(-_K))},
            shapes={name: shape},
            per_bin=per_bin,
        )
        found.append(piece)
    return [replace(template, shapes=shapes), *found]
