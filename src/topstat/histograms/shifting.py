"""Shape systematics that shift a workspace's signal as its parameter of interest does.

In HistFactory such a shape stays where it was made while the peak moves on, and the data then seem
to tell the two apart. Here the signal is taken at the shifted parameter, and the shape keeps only
the rest. These are workspaces that topstat wrote, where the signal's first piece has its yields.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from topstat._support.arrays import Floats
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings
from topstat.formats.pyhf.shifted import SHIFTED, ShiftedPoi
from topstat.histograms.morphs.growth import SignalAt
from topstat.histograms.nuisances import Nuisance
from topstat.model.binned.interpolation import to_parabola
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Specification, Template
from topstat.model.formulas.parsing import LONGEST_FORMULA

# Of the parameter's range.
_STEP, _NEGLIGIBLE = 1e-3, 1e-3

_GROWTHS = "growths of shifts"
_Entry = TypeVar("_Entry")
# By channel: an odd and an even row, or a row and then its spread.
_Rows = Mapping[str, Floats]


def with_clean_shifts(
    source: Specification, nuisances: Sequence[Nuisance]
) -> tuple[Specification, list[Nuisance]]:
    """Without the noise in what these do beyond a shift and a change of rate.

    It would constrain them. The even part of that rest is mostly noise, and moves no result.
    """
    signal, taken, cleaned = _Signal(source), {}, []
    for each in nuisances:
        if each.name in signal.shifts:
            own, moves = signal.changes(each.name, 1.0), signal.moves(each.name)
            rest = signal.beyond_plain({c: own[c] - moves[c] for c in own})
            spread = signal.beyond_plain(each.spread) if each.spread else {}
            size = signal.size({c: rows[0] for c, rows in rest.items()})
            noise = min(signal.size(spread) / size, 1.0) if size else 0.0
            taken[each.name] = {c: rows * [[noise], [1.0]] for c, rows in rest.items()}
            each = replace(each, spread={c: x - noise * spread[c] for c, x in each.spread.items()})
        cleaned.append(each)
    return signal.without(taken), cleaned


def signal_at(source: Specification) -> SignalAt:
    """That of a workspace, as `growth_of` takes it."""
    return _Signal(source).at


def with_growths(source: Specification, growths: Mapping[str, float]) -> Specification:
    """With a note of how its systematics' shifts grow with the POI, for `with_exact_shifts`."""
    kept = {name: slope for name, slope in growths.items() if slope}
    return replace(source, notes={**source.notes, _GROWTHS: kept}) if kept else source


class _Noted(Settings):
    growths: dict[str, Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]]


def with_exact_shifts(source: Specification) -> Specification:
    """The same object, if no systematic shifts the signal."""
    signal, poi = _Signal(source), source.pois[0]
    own, terms = source.declared(poi), dict[str, float]()
    growths = _Noted.from_dict({"growths": source.notes.get(_GROWTHS, {})}).growths
    whole = ShiftedPoi(poi, terms, own.origin, own.unit, growths)
    for name in sorted(signal.shifts, key=lambda name: -abs(signal.shifts[name])):
        terms[name] = signal.shifts[name]
        if len(whole.formula) > LONGEST_FORMULA or not (name + poi).isidentifier():
            del terms[name]
    if not terms:
        return source
    source = signal.without({name: signal.moves(name) for name in terms})

    def shifted(template: Template) -> Template:
        shapes, rates = _renamed(template.shapes, poi), _renamed(template.rates, poi)
        return replace(template, shapes=shapes, rates=rates)

    return replace(
        source,
        channels=[replace(c, templates=[*map(shifted, c.templates)]) for c in source.channels],
        parameters={**source.parameters, poi: replace(own, origin=0, unit=1, placeholder=False)},
        formulas={**source.formulas, SHIFTED: whole.formula},
    )


def _renamed(modifiers: Mapping[str, _Entry], poi: str) -> dict[str, _Entry]:
    return {SHIFTED if name == poi else name: each for name, each in modifiers.items()}


@dataclass(frozen=True, eq=False)
class _Signal:
    """The samples that have the parameter of interest as a shape."""

    source: Specification

    @cached_property
    def shifts(self) -> dict[str, float]:
        """That of the POI for one unit of each shape systematic that moves it."""
        names = {name for own in self._pieces.values() for each in own[:1] for name in each.shapes}
        shifts = {
            name: float(self._as_plain(self.changes(name, 1.0))[0, 0])
            for name in sorted(names - {self._poi})
            if not self.source.declared(name).confined
        }
        return {name: x for name, x in shifts.items() if abs(x) > _NEGLIGIBLE * self._span}

    def changes(self, name: str, step: float) -> _Rows:
        """Those for a step of a parameter."""
        up, centre, down = (self._yields(name, x) for x in (step, 0.0, -step))
        return {c: np.array([up[c] - down[c], up[c] + down[c] - 2 * centre[c]]) / 2 for c in up}

    def at(self, value: float) -> dict[str, tuple[Floats, Floats]]:
        """The yields at a value of the POI, and their slopes."""
        own, step = self._model.parameters, _STEP * self._span
        poi = own.poi_index
        away = float(np.clip(value, own.lower[poi], own.upper[poi]) - own.start[poi])
        up, down = (self._yields(self._poi, away + x) for x in (step, -step))
        return {c: ((up[c] + down[c]) / 2, (up[c] - down[c]) / (2 * step)) for c in up}

    def moves(self, name: str) -> _Rows:
        """The changes of a systematic's shift alone."""
        return self.changes(self._poi, self.shifts[name])

    def beyond_plain(self, changes: _Rows) -> _Rows:
        """Less the shift and the change of rate that are most like each row."""
        plain = self._as_plain(changes)
        return {c: rows - plain @ self._plain[c] for c, rows in changes.items()}

    def size(self, changes: _Rows) -> float:
        """As a χ² for the expected data."""
        return float(sum(np.sum((rows / self._errors[c]) ** 2) for c, rows in changes.items()))

    def without(self, changes: Mapping[str, _Rows]) -> Specification:
        """The model with these changes taken out of its systematics' shapes."""

        def changed(channel: str, template: Template) -> Template:
            shapes = dict(template.shapes)
            for name, own in changes.items() if template in self._pieces[channel][:1] else ():
                unit = self.source.declared(name).unit
                rows = own[channel] * (1 if unit == 1 else to_parabola(unit))
                shapes[name] = shapes.get(name, 0.0) - rows
            return replace(template, shapes=shapes)

        channels = [
            replace(c, templates=[changed(c.name, t) for t in c.templates])
            for c in self.source.channels
        ]
        return replace(self.source, channels=channels)

    @property
    def _poi(self) -> str:
        return self.source.pois[0]

    @cached_property
    def _pieces(self) -> dict[str, list[Template]]:
        channels = self.source.channels
        return {c.name: [t for t in c.templates if self._poi in t.shapes] for c in channels}

    @cached_property
    def _model(self) -> BinnedModel:
        return BinnedModel(self.source)

    @property
    def _span(self) -> float:
        parameters = self._model.parameters
        return float((parameters.upper - parameters.lower)[parameters.poi_index])

    @cached_property
    def _errors(self) -> _Rows:
        yields = self._model.yields(self._model.parameters.start)
        return {c: np.sqrt(np.sum([*own.values()], axis=0).clip(1e-9)) for c, own in yields.items()}

    def _yields(self, name: str, step: float) -> _Rows:
        values = self._model.parameters.start.copy()
        values[self._model.parameters.index(name)] += step
        found = self._model.yields(values)
        return {
            c: sum((found[c][each.name] for each in own), 0 * self._errors[c])
            for c, own in self._pieces.items()
        }

    @cached_property
    def _plain(self) -> _Rows:
        """The slope by the POI, and the yields."""
        step, nominal = _STEP * self._span, self._yields(self._poi, 0.0)
        slopes = self.changes(self._poi, step)
        return {c: np.array([slopes[c][0] / step, nominal[c]]) for c in slopes}

    def _as_plain(self, changes: _Rows) -> Floats:
        """For each row, the shift of the POI and the change of rate that are most like it."""
        plain, rows = (
            np.hstack([each[c] / self._errors[c] for c in changes])
            for each in (self._plain, changes)
        )
        return np.linalg.lstsq(plain.T, rows.T)[0].T
