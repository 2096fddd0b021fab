"""Morphs and systematics as sums of plain templates, none negative, with formulas as factors."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import accumulate, count, product

import numpy as np

from topstat._support.arrays import Floats
from topstat.formats.rewriting import responses
from topstat.formats.rewriting.changes import Changes
from topstat.model.binned.morphing import Basis, Morphing, row_products
from topstat.model.binned.specification import PerBin, Specification, Template

# Other tools floor a template at zero. One that must not be stays above it for this many σ of all
# its shapes at once.
_REACH = 5.0
# Fits search the range of each parameter that a formula reads, so more would make them too slow.
_MOST_PARAMETERS, _MOST_FORMULAS = 16, 100


class Pieces:
    """`formulas` are the model's, and those that the pieces need. `taken` are other names."""

    def __init__(self, source: Specification, taken: Collection[str]) -> None:
        self.formulas, self._source, self._taken = dict(source.formulas), source, set(taken)
        self._by_text = dict[str, str]()

    def formula(self, stem: str, text: str) -> str:
        """The name of a formula, which is added if it is new."""
        if text not in self._by_text:
            names = (f"{stem}_{i}" for i in count(1))
            name = next(n for n in names if n not in self.formulas and n not in self._taken)
            self._by_text[text], self.formulas[name] = name, text
        return self._by_text[text]

    def with_formulas(self, template: Template, rates: Collection[str]) -> Template:
        """With formulas for these rates, and for the factors that are in stretched units."""
        factors = [
            self.formula(f"{n}_factor", self._seen(n))
            if self._source.declared(n).is_rescaled
            else n
            for n in template.factors
        ]
        for name in (each for each in template.rates if each in rates):
            high, low = template.rates[name]
            text = responses.rate_response(self._seen(name), high, low, self._source.normsys)
            factors.append(self.formula(f"{name}_rate", text))
        kept = {name: pair for name, pair in template.rates.items() if name not in rates}
        return replace(template, factors=factors, rates=kept)

    def of(self, template: Template, shapes: Collection[str]) -> list[Template]:
        """The template without its morph and these shapes, and then the pieces that add those."""
        kept = {name: shift for name, shift in template.shapes.items() if name not in shapes}
        widths = {name: width for name, width in template.widths.items() if name in kept}
        base = replace(template, shapes=kept, widths=widths, morphing=None, shape_morphings={})
        parts = list(self._morph_parts(template, kept))
        for name in (each for each in template.shapes if each in shapes):
            parts += self._shape_parts(template, name)
        return [base, *(piece_of(base, *part, index=i) for i, part in enumerate(parts, 1))]

    def _seen(self, name: str) -> str:
        return responses.as_seen(name, self._source.declared(name))

    def _morph_parts(
        self, template: Template, shapes: Collection[str]
    ) -> Iterator[tuple[str, Floats, dict[str, Floats]]]:
        """The weights add up to zero, so all parts may be raised by the same amount."""
        moving = {n: each for n, each in template.shape_morphings.items() if n in shapes}
        own, bins = template.morphing, len(template.nominal)
        for bases in dict.fromkeys(each.bases for each in (own, *moving.values()) if each):
            weights = _weights(bases)
            rows = _rows(own) if own and own.bases == bases else np.zeros((len(weights), bins))
            changes = {n: _rows(each) for n, each in moving.items() if each.bases == bases}
            shifts = [
                {name: each[k].reshape(2, -1) for name, each in changes.items()}
                for k in range(len(weights))
            ]
            floor = np.min([lowest(*pair) for pair in zip(rows, shifts, strict=True)], axis=0)
            for weight, row, shift in zip(weights, rows - floor, shifts, strict=True):
                if row.any():
                    yield self.formula(f"{bases[0].parameter}_weight", weight), row, shift

    def _shape_parts(
        self, template: Template, name: str
    ) -> Iterator[tuple[str, Floats, dict[str, Floats]]]:
        alpha, terms = self._seen(name), [("", template.shapes[name].ravel())]
        if morphing := template.shape_morphings.get(name):
            weights = (f" * ({weight})" for weight in _weights(morphing.bases))
            terms += zip(weights, _rows(morphing), strict=True)
        even = responses.even_response(alpha, self._source.histosys, template.widths.get(name, 1))
        for (weight, rows), sign in product(terms, (1, -1)):
            for response, row in zip((alpha, even), rows.reshape(2, -1), strict=True):
                if (part := (sign * row).clip(0)).any():
                    text = f"{'-' * (sign < 0)}({response}){weight}"
                    yield self.formula(f"{name}_weight", text), part, {}


def most_lopsided(source: Specification) -> set[str]:
    """The systematics whose rates gain most from a formula, since interpolations differ there."""
    sizes, pairs = defaultdict[str, float](float), defaultdict[str, set[tuple[float, float]]](set)
    for template in source.templates():
        for name, (high, low) in template.rates.items():
            pairs[name].add((high, low))
            sizes[name] += abs(math.log(high * low)) * math.sqrt(np.abs(template.nominal).sum())
    names = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_PARAMETERS]
    counts = accumulate(len(pairs[name]) for name in names)
    return {name for name, n in zip(names, counts, strict=True) if n <= _MOST_FORMULAS}


def piece_of(
    base: Template, weight: str, contents: Floats, shapes: dict[str, Floats], *, index: int
) -> Template:
    """A further piece of a template, with its factors and rates, and no errors of its own."""
    return Template(
        f"{base.name}_part{index}",
        contents,
        [*base.factors, weight],
        base.rates,
        shapes,
        {
            name: PerBin(kind, None if errors is None else 0 * errors)
            for name, (kind, errors) in base.per_bin.items()
            if kind not in ("added", "pooled")
        },
        process=base.process or base.name,
        widths={name: width for name, width in base.widths.items() if name in shapes},
    )


def lowest(nominal: Floats, shapes: dict[str, Floats]) -> Floats:
    """Less than each bin can be brought to by its shapes."""
    falls = (np.abs(odd) - even.clip(max=0) for odd, even in shapes.values())
    return nominal - _REACH * sum(falls, np.zeros(len(nominal)))


def sides_of(template: Template, name: str, alpha: float = 1.0) -> Floats:
    """A shape's templates at +α and at −α, which lies beyond the range where it is rounded."""
    odd, even = alpha * template.shapes[name]
    shifts = np.array([even + odd, even - odd])
    if template.shaping != "logarithmic":
        return template.nominal + shifts
    sides = template.nominal * np.exp(shifts)
    return sides * template.nominal.sum() / sides.sum(axis=1, keepdims=True)


def with_rate_in_shape(template: Template, name: str) -> Template:
    """With a shape that gives what it and the rate of the same name give together at ±1σ."""
    rates = dict(template.rates)
    sides = sides_of(template, name) * np.array(rates.pop(name))[:, None]
    return replace(template, rates=rates, shapes={**template.shapes, name: _shift(template, sides)})


def _shift(template: Template, sides: Floats) -> Floats:
    up, down = sides - template.nominal
    return np.array([up - down, up + down]) / 2


def additive(template: Template, changes: Changes) -> Template:
    """With additive shapes that have the same ±1σ templates as its logarithmic ones."""
    if template.shaping != "logarithmic":
        return template
    changes.note("logarithmic shapes (shapeN) are additive")
    shapes = {name: _shift(template, sides_of(template, name)) for name in template.shapes}
    return replace(template, shapes=shapes, shaping="renormalised")


def _rows(morphing: Morphing) -> Floats:
    return morphing.coefficients.reshape(-1, morphing.coefficients.shape[-1])


def _weights(bases: tuple[Basis, ...]) -> list[str]:
    """Each product of the bases' functions, less its value at the reference."""
    (offsets,) = row_products([basis.at(np.array([basis.reference])) for basis in bases])
    products = product(*map(responses.spline_functions, bases))
    pairs = zip(products, offsets.tolist(), strict=True)
    return [f"{' * '.join(functions)} - ({offset!r})" for functions, offset in pairs]
