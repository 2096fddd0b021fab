"""A first analysis of trees or tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from topstat.analysis.starter.draft import (
    Draft,
    likeliest_signal,
    middle,
    same_process,
    series_in,
    sides_of,
)
from topstat.analysis.starter.layout import NAME, describe_layout, guess_layout
from topstat.errors import InputError
from topstat.events.formats import open_events
from topstat.events.layouts import BUILT_IN, recognise
from topstat.inspection.histograms import is_data
from topstat.inspection.tables import Column, is_identifier, is_weight

_WEIGHT_LIKE = re.compile(r"weight|wgt|^w_|^sf_|(_sf|(?-i:SF))(_|$)|scale_?factor", re.IGNORECASE)
_MASS_LIKE = re.compile(r"mass|^m(?!et|u)|_m$", re.IGNORECASE)
_FAMILIES = {"pdf": "replicas", "scale": "envelope"}
_MOST_GENERATED_VALUES = 30
_MOST_SUGGESTIONS = 12
# A base weight this near 1 is a scale factor, which its variations replace.
_NEAR_ONE = 0.2


@dataclass(frozen=True)
class Table:
    """One file: its nominal tree as it is opened and as it is written, and what it holds."""

    source: str
    shown: str
    branches: Sequence[str]
    trees: Sequence[str]
    layout: str | None

    @classmethod
    def read(cls, source: str, shown: str, trees: Sequence[str]) -> Self:
        """Only the names are read."""
        layout = None
        with open_events(source) as file, suppress(InputError):
            layout = recognise(set(file.branches))
        return cls(source, shown, [b for b in file.branches if b.isidentifier()], trees, layout)

    @property
    def weight(self) -> str | None:
        """The branch that seems to be the event weight."""
        return (
            "weight" if "weight" in self.branches else next(filter(is_weight, self.branches), None)
        )

    def reading(self) -> dict[str, Any]:
        """How a sample reads it. A built-in layout knows its weights."""
        layout = {"layout": self.layout} if self.layout else {}
        known = self.layout in BUILT_IN or self.weight in (None, "weight")
        return layout if known else layout | {"weight": self.weight}


def describe_tables(tables: Mapping[str, Table], draft: Draft) -> None:
    """Files that differ in a number are the signal's; those named like them, its variations."""
    data = list(filter(is_data, tables)) if len(tables) > 1 else []
    simulated = {stem: table for stem, table in tables.items() if stem not in data}
    if not simulated:
        raise InputError("only data were given; add the simulation")
    name, series = series_in(simulated)
    central = series[middle(series)] if series else likeliest_signal(simulated)
    if guessed := _guessed_layout(simulated[central]):
        simulated = {s: replace(t, layout=t.layout or NAME) for s, t in simulated.items()}
    signal, name = simulated[central], name or central
    generated, ranges, widths = _survey(signal)
    files: Any = {value: simulated[stem].shown for value, stem in series.items()} or signal.shown
    column, values = ("mass", series) if series else next(iter(generated.items()), ("mu", ()))
    draft.set("parameter", "name", column)
    draft.set("parameter", *(("reference", middle(values)) if values else ("strength", True)))
    if values:
        draft.set("parameter", "unit", "GeV", suggested=True)
    draft.comment("samples", "Each sample's weights must add up to its expected events.")
    draft.set("samples", name, {"role": "signal", "files": files, **signal.reading()})
    samples, others = {name: signal}, {}
    for stem, table in simulated.items():
        if stem != central and stem not in series.values():
            if stem.startswith(f"{name}_"):
                others[stem.removeprefix(f"{name}_")] = table.shown
            else:
                entry = {"role": "background", "files": table.shown, **table.reading()}
                draft.set("samples", stem, entry, suggested=same_process(stem, name))
                samples |= {} if same_process(stem, name) else {stem: table}
    varied = {key: {"up": {"files": shown}} for key, shown in others.items()}
    for stem, sides in sides_of(others).items():
        varied[stem] = {side: varied.pop(key)["up"] for side, key in sides.items()}
    if data:
        shown = [tables[stem].shown for stem in data]
        draft.set("data", "files", shown if len(shown) > 1 else shown[0])
    if guessed:
        describe_layout(guessed, draft)
    if "event_id" not in signal.branches and not signal.layout:
        for branch in list(filter(is_identifier, signal.branches))[:1]:
            draft.comment("define", "Pairs the events of shifted trees with the nominal's.")
            draft.set("define", "event_id", branch)
    draft.set("selection", "cuts", [])
    _describe_observables(signal, {n: r for n, r in ranges.items() if n != column}, draft)
    if values:
        draft.comment("methods.template", "For an unbinned, calibrated fit, use [methods.surface].")
    draft.comment("methods.template", "Bins are chosen unless edges are given.")
    draft.set("methods.template", "bins", 20)
    draft.comment("systematic_defaults", 'Or "profiled", which puts them in the workspace.')
    draft.set("systematic_defaults", "treatment", "external")
    draft.comment("systematic_defaults", "Keeps the simulation's noise from constraining those.")
    draft.set("systematic_defaults", "smooth", True, suggested=True)
    draft.comment("systematics", "A weight here is a factor on the nominal weight.")
    used: set[str] = set()
    for key, entry, clear, reads in _systematics(signal, widths):
        used |= reads
        users = [n for n, table in samples.items() if reads <= {*table.branches, *table.trees}]
        entry |= {"samples": users} if len(users) < len(samples) else {}
        draft.set("systematics", key, entry, suggested=not clear)
        varied.pop(key, None)
    for key, entry in varied.items():
        draft.set("systematics", key, entry)
    if unused := sorted(sides_of(set(signal.branches) - used)):
        draft.comment("systematics", f"Not used, though they vary: {', '.join(unused)}.")


def _guessed_layout(table: Table) -> dict[str, Any] | None:
    if table.layout:
        return None
    with open_events(table.source) as file:
        return guess_layout(file)


def _survey(table: Table) -> tuple[dict[str, list[float]], dict[str, list[float]], dict[str, int]]:
    """Columns that may be generated values, the others' ranges, and weight vectors' lengths."""
    generated, ranges, widths = {}, {}, {}
    varied = {name for sides in sides_of(table.branches).values() for name in sides.values()}
    with open_events(table.source) as file:
        for name in (name for name in table.branches if name not in varied):
            if (column := Column.read(file, name)) is None or is_identifier(name):
                continue
            if _WEIGHT_LIKE.search(name) or is_weight(name):
                widths[name] = column.width or 0
            elif column.counts is None and len(values := column.values[np.isfinite(column.values)]):
                distinct = np.unique(values)
                few = len(distinct) <= min(_MOST_GENERATED_VALUES, len(values) / 20)
                if few and len(distinct) > 1 and distinct[0] > 0 and _MASS_LIKE.search(name):
                    generated[name] = [float(f"{value:.7g}") for value in distinct]
                ends = [float(f"{end:.3g}") for end in np.quantile(values * 1.0, [0.005, 0.995])]
                if not few and ends[0] < ends[1]:
                    ranges[name] = ends
    return generated, ranges, {name: width for name, width in widths.items() if width > 1}


def _describe_observables(signal: Table, ranges: Mapping[str, list[float]], draft: Draft) -> None:
    if signal.layout:
        draft.set("selection", "jets", "jet_pt > 25 and abs(jet_eta) < 2.5")
        draft.set("reconstruction", "cut", "chi2 < 10")
        masses = {name: ends for name, ends in ranges.items() if _MASS_LIKE.search(name)}
        ranges = {"mrec": [80, 380], **{n: ends for n, ends in masses.items() if n != "mrec"}}
    if not ranges:
        raise InputError(f"{signal.source}: no column holds one varying number for each event")
    draft.comment("observables", "Events outside a range are cut.")
    ordered = sorted(ranges, key=lambda name: not _MASS_LIKE.search(name))
    for index, name in enumerate(ordered[:_MOST_SUGGESTIONS]):
        draft.set("observables", name, {"range": ranges[name]}, suggested=index > 0)


def _replaces(table: Table, branch: str, base: str) -> bool:
    """Whether a varied weight stands in place of `base`, and is not a factor near 1."""
    with open_events(table.source) as file:
        columns = [Column.read(file, name) for name in (branch, base)]
    varied, nominal = (np.nanmedian(column.values) if column else 1.0 for column in columns)
    return bool(abs(varied - nominal) <= abs(varied - 1) or abs(nominal - 1) < _NEAR_ONE)


def _systematics(
    signal: Table, widths: Mapping[str, int]
) -> Iterator[tuple[str, dict[str, Any], bool, set[str]]]:
    """Each one's name and keys, whether its meaning is clear, and the names that it reads."""
    found: dict[str, dict[str, Any]] = {}
    reads: dict[str, set[str]] = {}
    for stem, sides in sides_of(signal.trees).items():
        found[stem], reads[stem] = {s: {"tree": t} for s, t in sides.items()}, {*sides.values()}
    for stem, sides in sides_of(signal.branches).items():
        bases = [name for name in signal.branches if f"{stem}_".startswith(f"{name}_")]
        base = max(bases, key=len, default=None)
        weighs = bool(_WEIGHT_LIKE.search(stem))
        if not (weighs or (base and not signal.layout)):
            continue
        key = re.sub("^w_", "", stem) if weighs else stem.removeprefix(f"{base}_")
        reads.setdefault(key, set()).update(sides.values())
        for side, branch in sides.items():
            variation = found.setdefault(key, {}).setdefault(side, {})
            if weighs:
                ratio = f"where({base} != 0, {branch} / {base}, 1)"
                variation["weight"] = ratio if base and _replaces(signal, branch, base) else branch
            else:
                variation.setdefault("replace", {})[base] = branch
    yield from ((key, entry, True, reads[key]) for key, entry in found.items())
    for branch, width in widths.items():
        combine = next((kind for word, kind in _FAMILIES.items() if word in branch.lower()), None)
        family: dict[str, Any] = {
            "members": {"weight": branch + "[{i}]"},
            "indices": [0, width - 1],
        }
        family |= {"combine": combine or "hessian", "renormalise": True}
        yield re.sub("^w_", "", branch), family, combine is not None, {branch}
