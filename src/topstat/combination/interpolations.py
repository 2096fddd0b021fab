"""One interpolation code for inputs that have several, with each input's likelihood kept."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from topstat._support.errors import InputError
from topstat.combination.part import Part
from topstat.formats.rewriting.pieces import Pieces
from topstat.formats.rewriting.responses import rate_at
from topstat.model.binned.interpolation import NormsysCode

# Of a sample's yield. The codes differ only within ±1σ.
_SAME, _POINTS = 1e-5, np.linspace(-1, 1, 21)


def with_one_code(parts: Sequence[Part]) -> tuple[list[Part], list[str]]:
    """Rates that the common code would change become formulas. Remarks on that come second."""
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
    code = min(stretched or codes, key=lambda c: sum(len(_changed(part, c)) for part in parts))
    found, remarks = [], []
    for part in parts:
        source = part.source
        if names := _changed(part, code):
            pieces = Pieces(source, [name for each in parts for name in each.names])
            channels = [
                replace(c, templates=[pieces.with_formulas(each, names) for each in c.templates])
                for c in source.channels
            ]
            # Where they are no longer rates, they need the constraint that rates have unasked.
            stated = {
                name: replace(given, measured=own.centre, error=own.above, start=own.start)
                for name in names
                if (own := part.scalars.get(name)) and own.is_constrained
                if not (given := source.declared(name)).is_rescaled
            }
            parameters = {**source.parameters, **stated}
            source = replace(
                source, channels=channels, formulas=pieces.formulas, parameters=parameters
            )
            remarks.append(
                f"{part.label} interpolates rates with {source.normsys}, and the combination with "
                f"{code}, so {len(names)} of its systematics keep their own as formulas."
            )
        found.append(part.changed(replace(source, histosys=histosys, normsys=code)))
    return found, remarks


def _changed(part: Part, code: NormsysCode) -> set[str]:
    own = part.source.normsys

    @cache
    def differs(high: float, low: float) -> bool:
        before, after = (rate_at(_POINTS, high, low, each) for each in (own, code))
        return not np.allclose(before, after, _SAME, 0)

    templates = part.source.templates() if own != code else ()
    return {name for each in templates for name, pair in each.rates.items() if differs(*pair)}
