"""One interpolation code for inputs that have several, with each input's likelihood kept."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from topstat._support.errors import InputError
from topstat.combination.part import Part
from topstat.formats.pyhf.names import correction_name
from topstat.formats.rewriting.pieces import Pieces
from topstat.formats.rewriting.responses import as_seen, rate_at, rate_response
from topstat.model.binned.interpolation import NormsysCode
from topstat.model.binned.specification import Specification, Template

# Of a sample's yield. The codes differ only within ±1σ.
_SAME, _POINTS = 1e-5, np.linspace(-1, 1, 21)


def with_one_code(parts: Sequence[Part]) -> tuple[list[Part], list[str]]:
    """Formulas undo what the common code would change. Remarks on that come second."""
    lopsided = [
        part
        for part in parts
        if any(rows[1].any() for t in part.source.templates() for rows in t.shapes.values())
    ] or [parts[0]]
    histosys = lopsided[0].source.histosys
    for other in (each for each in lopsided if each.source.histosys != histosys):
        raise InputError(
            f"{lopsided[0].label} interpolates shapes with {histosys}, and {other.label} with "
            f"{other.source.histosys}; a model has one code, so convert one of them to pyhf first"
        )
    codes = list(dict.fromkeys(part.source.normsys for part in parts))
    # The pieces of a stretched sample cancel only under their own code.
    stretched = [
        part.source.normsys
        for part in parts
        if any(own.confined or own.placeholder for own in part.source.parameters.values())
    ]
    code = min(
        stretched or codes, key=lambda c: sum(len(_changed(part.source, c)) for part in parts)
    )
    taken = [name for part in parts for name in part.names]
    found = [
        p.changed(replace(_corrected(p.source, code, taken), histosys=histosys, normsys=code))
        for p in parts
    ]
    return found, [
        f"{part.label} interpolates rates with {part.source.normsys}, and the combination with "
        f"{code}, so {len(names)} of its systematics keep their own curves as formulas."
        for part in parts
        if (names := _changed(part.source, code))
    ]


def _corrected(source: Specification, code: NormsysCode, taken: Collection[str]) -> Specification:
    """With a factor beside each rate that differs: its own response over that of `code`."""
    pieces = Pieces(source, taken)

    def correction(name: str, high: float, low: float) -> str:
        seen = as_seen(name, source.declared(name))
        own, common = (rate_response(seen, high, low, each) for each in (source.normsys, code))
        return pieces.formula(correction_name(name), f"({own}) / ({common})")

    def template(old: Template) -> Template:
        rates = (each for each in old.rates.items() if _differs(*each[1], source.normsys, code))
        return replace(old, factors=[*old.factors, *(correction(n, *pair) for n, pair in rates)])

    channels = [replace(c, templates=[*map(template, c.templates)]) for c in source.channels]
    return replace(source, channels=channels, formulas=pieces.formulas)


def _changed(source: Specification, code: NormsysCode) -> set[str]:
    rates = (pair for each in source.templates() for pair in each.rates.items())
    return {name for name, pair in rates if _differs(*pair, source.normsys, code)}


@lru_cache(maxsize=2**14)
def _differs(high: float, low: float, own: NormsysCode, code: NormsysCode) -> bool:
    before, after = (rate_at(_POINTS, high, low, each) for each in (own, code))
    return own != code and not np.allclose(before, after, rtol=_SAME, atol=0)
