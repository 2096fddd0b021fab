"""Shapes that a systematic's square drives, beside the systematic's own."""

from collections.abc import Collection
from dataclasses import replace

from topstat.model.binned.specification import Specification


def square_name(systematic: str) -> str:
    """The name of the formula that is a systematic's square."""
    return f"{systematic} squared"


def with_squares(source: Specification, shapes: Collection[str]) -> Specification:
    """With the formulas of those shapes that are named as others' squares."""
    squares = {square_name(n): _formula(n) for n in sorted(shapes) if square_name(n) in shapes}
    return replace(source, formulas={**source.formulas, **squares})


def squared(source: Specification) -> list[str]:
    """The systematics that have such a formula."""
    shapes = dict.fromkeys(name for each in source.templates() for name in each.shapes)
    return [name for name in shapes if source.formulas.get(square_name(name)) == _formula(name)]


def _formula(systematic: str) -> str:
    # A formula's spaces are collapsed, and it cannot hold a #.
    return repr(systematic).replace("  ", r"\x20\x20").replace("#", r"\x23") + " ** 2"
