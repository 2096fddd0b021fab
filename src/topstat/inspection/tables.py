"""Trees and tables of events."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from topstat._support.arrays import distinct
from topstat._support.errors import InputError
from topstat.events.formats import EventFile, open_events
from topstat.events.layouts import recognise
from topstat.inspection.findings import FEW_ENTRIES, Inspection, Traps, figure
from topstat.plotting.tables import MISSING, Table

_MOMENTUM = re.compile(r"(^|_)(pt|met|et|e|m|mass|energy|ht)($|_)", re.IGNORECASE)
_WEIGHT = re.compile(
    r"((event|evt?|mc|gen|tot(al)?|final)_?)?(weights?|wgh?t)(_(mc|tot(al)?|nom(inal)?))?|wt?",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"(event|evt)(_?(id|number|num|no|nr))?", re.IGNORECASE)
_LARGEST_MEDIAN_IN_GEV = 3000.0
_PLACEHOLDERS = (-99, -999, -9999)
_HUGE_WEIGHT = 100.0


@dataclass(frozen=True, eq=False)
class Column:
    """A column's numbers end to end, and each event's count of them if it holds lists."""

    values: np.ndarray
    counts: np.ndarray | None

    @classmethod
    def read(cls, file: EventFile, name: str, most: int | None = None) -> "Column | None":
        """Its `most` first events, or all. None for whatever holds no plain numbers."""
        try:
            column: Any = next(file.chunks([name], range(0, 1, most or file.length or 1)))[name]
        except InputError:
            return None
        counts = None
        if column.ndim == 2:
            counts, column = np.asarray(ak.num(column)), ak.flatten(column)
        if column.ndim != 1 or (isinstance(column, ak.Array) and column.fields):
            return None
        values = np.asarray(column)
        return cls(values, counts) if values.dtype.kind in "biuf" else None

    @property
    def width(self) -> int | None:
        """The length of its lists, if they all have the same."""
        if self.counts is None or not len(self.counts) or np.ptp(self.counts):
            return None
        return int(self.counts[0])

    @property
    def kind(self) -> str:
        """Its type, with [] for lists."""
        return f"{self.values.dtype}" + ("" if self.counts is None else f"[{self.width or ''}]")


def is_weight(name: str) -> bool:
    """Whether a column's name is a usual one for the event weight."""
    return bool(_WEIGHT.fullmatch(name))


def is_identifier(name: str) -> bool:
    """Whether a column's name is a usual one for the event number."""
    return bool(_IDENTIFIER.fullmatch(name))


def seems_in_mev(median: float) -> bool:
    """Whether momenta with this median are too large to be in GeV."""
    return median > _LARGEST_MEDIAN_IN_GEV


def inspect_table(source: str) -> Inspection:
    """Every column's type and range, the yield, and the layout that fits."""
    traps, rows = Traps(source), []
    with open_events(source) as file:
        notes = [f"{file.length:,} events."]
        with suppress(InputError):
            notes.append(f"The layout {recognise(set(file.branches))!r} fits it.")
        for name in (name for name in file.branches if name not in file.aliases):
            if (column := Column.read(file, name)) is None:
                rows.append([name, "no plain numbers", *[MISSING] * 3])
                continue
            finite = column.values[np.isfinite(column.values)].astype(np.float64)
            figures = np.quantile(finite, [0, 0.5, 1]) if len(finite) else [None] * 3
            rows.append([name, column.kind, *map(figure, figures)])
            _check(name, column, finite, figures[1], traps)
            if is_weight(name) and column.counts is None and finite.any():
                notes.append(_describe_weights(name, finite, traps))
                if name != file.aliases.get("weight", "weight"):
                    notes.append(f"A run uses {name} only where a layout or a sample names it.")
        if not file.length:
            traps.note("no events", source)
    headings = ["column", "type", "lowest", "median", "highest"]
    return Inspection([Table(source, headings, rows, " ".join(notes))], traps.warnings())


def _check(name: str, column: Column, finite: np.ndarray, median: Any, traps: Traps) -> None:
    if bad := len(column.values) - len(finite):
        traps.note("NaN, infinite or missing values", f"{name} ({bad:,})")
    if not len(finite):
        return
    if _MOMENTUM.search(name) and seems_in_mev(median):
        traps.note("seemingly in MeV, and topstat works in GeV", name)
    if finite.min() in _PLACEHOLDERS:
        traps.note(
            "placeholders for missing values, which need a cut", f"{name} ({finite.min():g})"
        )
    if is_identifier(name) and (repeats := len(finite) - len(distinct(column.values))):
        traps.note("repeated event numbers", f"{name} ({repeats:,})")


def _describe_weights(name: str, weights: np.ndarray, traps: Traps) -> str:
    effective = weights.sum() ** 2 / np.sum(weights**2)
    if negative := np.mean(weights < 0):
        traps.note("negative weights", f"{name} ({negative:.1%} of events)")
    if (ratio := np.abs(weights).max() / np.median(np.abs(weights[weights != 0]))) > _HUGE_WEIGHT:
        traps.note("a few huge weights", f"{name} (up to {ratio:.3g} times the median)")
    if effective < FEW_ENTRIES:
        traps.note("too few effective entries for a template", f"{name} ({effective:.2g})")
    total, entries = figure(weights.sum()), figure(effective)
    return f"By {name}, the yield is {total} from {entries} effective entries."
