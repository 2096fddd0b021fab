"""Samples whose modifiers see the POI plus the shifts v of some systematics.

pyhf has no such sum. So the samples become one morph h of the POI, with the shapes h′v, h″v²/2 and
h‴v³/6. Those follow the POI, as a morphed sample's systematics do.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.interpolation import DEGREE, normsys_polynomial, to_parabola
from topstat.model.binned.morphing import HIGHEST_DEGREE, Basis, Morphing
from topstat.model.binned.powers import power_formula, power_name
from topstat.model.binned.specification import Specification, Template
from topstat.model.formulas.parsing import LONGEST_FORMULA

SHIFTED = "shifted signal"

_TERM = re.compile(r" \+ \((\S+) \+ (\S+) \* \(\w+ - \S+\)\) \* (\w+)")
_FORMULA = re.compile(rf"\((\w+)((?:{_TERM.pattern})*) - (\S+)\) / (\S+)")
_INTERVALS, _POINTS = 4, 60


@dataclass(frozen=True)
class ShiftedPoi:
    """(`poi` + Σ shift × systematic − `origin`)/`unit`. From the origin on, a shift may grow."""

    poi: str
    shifts: Mapping[str, float]
    origin: float
    unit: float
    growths: Mapping[str, float]
    name: str = SHIFTED

    @classmethod
    def of(cls, source: Specification, name: str = SHIFTED) -> Self | None:
        """The one that a model's formula of this name is, if any."""
        found = _FORMULA.fullmatch(source.formulas.get(name, ""))
        if not (found and name.endswith(SHIFTED)):
            return None
        poi, text, *_, origin, unit = found.groups()
        terms = _TERM.findall(text)
        shifts, growths = ({term[2]: float(term[i]) for term in terms} for i in (0, 1))
        return cls(poi, shifts, float(origin), float(unit), growths, name)

    @property
    def formula(self) -> str:
        away = f"({self.poi} - {self.origin!r})"
        terms = "".join(
            f" + ({size!r} + {self.growths.get(name, 0.0)!r} * {away}) * {name}"
            for name, size in self.shifts.items()
        )
        return f"({self.poi}{terms} - {self.origin!r}) / {self.unit!r}"

    def yields(self, piece: Template, values: Floats) -> Floats:
        """A row for each value, which is less than a unit from the origin."""
        alpha = (values[:, None] - self.origin) / self.unit
        odd, even = piece.shapes[self.name]
        shape = (
            piece.nominal + odd * alpha + even * alpha**2 * (15 - 10 * alpha**2 + 3 * alpha**4) / 8
        )
        logs = np.log(piece.rates.get(self.name, (1.0, 1.0)))[:, None]
        return shape * (1 + alpha ** np.arange(1, DEGREE + 1) @ normsys_polynomial(*logs))


def without_shifted_poi(source: Specification) -> Specification:
    """With a morph in place of the pieces of each such process. A combination may have several."""
    for name in source.formulas:
        if shifted := ShiftedPoi.of(source, name):
            source = _without(source, shifted)
    return source


def _without(source: Specification, shifted: ShiftedPoi) -> Specification:
    size = math.hypot(*shifted.shifts.values())
    terms = {name: round(shift / size, 4) for name, shift in shifted.shifts.items()}
    # The smallest shifts come last, and their higher orders matter least.
    while len(power_formula(terms, 2)) > LONGEST_FORMULA:
        terms.popitem()
    channels = []
    for channel in source.channels:
        pieces = defaultdict[str, list[Template]](list)
        for each in (t for t in channel.templates if shifted.name in t.shapes):
            pieces[each.process or each.name].append(each)
        morphs = [_morph(source, shifted, size, *each) for each in pieces.items()]
        others = [t for t in channel.templates if shifted.name not in t.shapes]
        channels.append(replace(channel, templates=morphs + others))
    formulas = {name: text for name, text in source.formulas.items() if name != shifted.name}
    formulas |= {power_name(shifted.name, power): power_formula(terms, power) for power in (2, 3)}
    return replace(source, channels=channels, formulas=formulas)


def _morph(
    source: Specification, shifted: ShiftedPoi, size: float, name: str, pieces: Sequence[Template]
) -> Template:
    """The first piece has the yields and the other shapes. The powers are those of v/`size`."""
    first, (low, high) = pieces[0], np.ravel(np.asarray(source.declared(shifted.poi).bounds))
    low, high = min(low, shifted.origin), max(high, shifted.origin)
    knots = np.pad(np.linspace(low, high, _INTERVALS + 1), HIGHEST_DEGREE, "edge")
    basis = Basis(shifted.poi, shifted.origin, tuple(knots.tolist()), HIGHEST_DEGREE)
    values = np.append(np.linspace(low, high, _POINTS), shifted.origin)
    yields = np.sum([shifted.yields(each, values) for each in pieces], axis=0)
    morphing = Morphing.through([basis], values[:, None], yields)
    orders, away = dict[str, tuple[int, float | Floats]](), values[:, None] - shifted.origin
    for each, shift in shifted.shifts.items():
        unit = to_parabola(source.declared(each).unit)[0, 0]
        orders[each] = 1, (shift + shifted.growths.get(each, 0.0) * away) * unit
    orders |= {power_name(shifted.name, n): (n, size**n / math.factorial(n)) for n in (2, 3)}
    shapes, following = {n: x for n, x in first.shapes.items() if n != shifted.name}, {}
    for each, (order, factor) in orders.items():
        odd = factor * basis.at(values, order) @ morphing.coefficients
        rows = np.hstack([odd, 0 * odd])
        shapes[each] = shapes.get(each, 0.0) + rows[-1].reshape(2, -1)
        following[each] = Morphing.through([basis], values[:, None], rows)
    return replace(
        first,
        name=name,
        rates={n: x for n, x in first.rates.items() if n != shifted.name},
        shapes=shapes,
        morphing=morphing,
        shape_morphings=following,
    )
