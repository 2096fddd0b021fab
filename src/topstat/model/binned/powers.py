"""Shapes that the square and the cube of a sum of systematics drive, beside their own."""

import ast
import re
from collections.abc import Mapping
from itertools import product
from typing import TypeAlias

from topstat.model.binned.specification import Specification
from topstat.model.formulas.parsing import quoted

# Each systematic's coefficient.
Sum: TypeAlias = Mapping[str, float]

_WORDS = {2: "squared", 3: "cubed"}
_NAME = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_TERM = re.compile(rf"\((-?\d\.\d{{4}})\) \* {_NAME}")
_IN_SIDES = re.compile(rf"\(\({_NAME} - \(([-+.e\d]+)\)\) / ([-+.e\d]+)\)")


def power_name(name: str, power: int) -> str:
    """The name of the formula that is a sum's square or cube."""
    return f"{name} {_WORDS[power]}"


def power_formula(terms: Sum, power: int) -> str:
    """Its text. The coefficients have four decimals."""
    parts = (f"({size:.4f}) * {quoted(name)}" for name, size in terms.items())
    return f"({' + '.join(parts)}) ** {power}"


def in_sides(text: str, steps: Mapping[str, tuple[float, float]]) -> str:
    """A power's formula, if these systematics have a unit of their own: an origin, and a side."""
    for name, (origin, step) in steps.items():
        text = text.replace(quoted(name), f"(({quoted(name)} - ({origin!r})) / {step!r})")
    return text


def steps_in(source: Specification) -> dict[str, tuple[float, float]]:
    """Those that its powers' formulas were given by `in_sides`."""
    found = (
        each for name in powers_in(source) for each in _IN_SIDES.findall(source.formulas[name])
    )
    return {ast.literal_eval(name): (float(origin), float(step)) for name, origin, step in found}


def sums_in(source: Specification) -> dict[str, Sum]:
    """By the name that its powers extend, each sum that has such formulas."""
    found = dict[str, Sum]()
    for name, (power, word) in product(source.parsed.inputs, _WORDS.items()):
        if name.endswith(f" {word}"):
            text = _IN_SIDES.sub(r"\1", source.formulas[name])
            terms = {ast.literal_eval(quoted): float(size) for size, quoted in _TERM.findall(text)}
            if terms and text == power_formula(terms, power):
                found[name.removesuffix(f" {word}")] = terms
    return found


def powers_in(source: Specification) -> list[str]:
    """The names of those formulas."""
    names = (power_name(name, power) for name in sums_in(source) for power in _WORDS)
    return [name for name in names if name in source.formulas]
