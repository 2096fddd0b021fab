"""Shapes that a systematic's square and cube drive, beside the systematic's own."""

from collections.abc import Collection
from dataclasses import replace

from topstat.model.binned.specification import Specification

_WORDS = {2: "squared", 3: "cubed"}


def power_name(systematic: str, power: int) -> str:
    """The name of the formula that is a systematic's square or cube."""
    return f"{systematic} {_WORDS[power]}"


def with_powers(source: Specification, shapes: Collection[str]) -> Specification:
    """With the formulas of those shapes that are named as others' powers."""
    found = {name: text for name, (_, text) in _possible(shapes).items() if name in shapes}
    return replace(source, formulas={**source.formulas, **found})


def powers_in(source: Specification) -> dict[str, str]:
    """Each such formula's systematic."""
    shapes = {name for each in source.templates() for name in each.shapes if source.formulas}
    return {
        n: own for n, (own, text) in _possible(shapes).items() if source.formulas.get(n) == text
    }


def _possible(systematics: Collection[str]) -> dict[str, tuple[str, str]]:
    found = dict[str, tuple[str, str]]()
    for name in sorted(systematics):
        # A formula's spaces are collapsed, and it cannot hold a #.
        quoted = repr(name).replace("  ", r"\x20\x20").replace("#", r"\x23")
        found |= {power_name(name, n): (name, f"{quoted} ** {n}") for n in _WORDS}
    return found
