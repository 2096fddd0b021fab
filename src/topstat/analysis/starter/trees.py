"""A first analysis of trees or tables."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from topstat._support.errors import InputError
from topstat.analysis.starter.draft import Draft, choice
from topstat.analysis.starter.layout import NAME, describe_layout, guess_layout
from topstat.analysis.starter.names import is_generator_level, middle, varied_among
from topstat.analysis.starter.samples import Group, Samples
from topstat.analysis.starter.tables import Table
from topstat.analysis.starter.theory import is_generator_variation, theory_systematics
from topstat.analysis.starter.variations import WEIGHT_LIKE, Found, paired_systematics, pairs_in
from topstat.analysis.starter.weights import Weighting, place_of_sum
from topstat.events.formats import open_events
from topstat.inspection.histograms import is_data
from topstat.inspection.tables import Column, is_identifier, is_weight

_MASS_LIKE = re.compile(r"mass|^m(?!et|u)|_m$", re.IGNORECASE)
_NAMED_MASS = re.compile(r"mass|(^|_)m_?(t|top|w|z|h)($|_)", re.IGNORECASE)
_SELECTION_FLAG = re.compile(r"pass_\w+_NOSYS")
_MOST_GENERATED_VALUES = 30
_MOST_SUGGESTIONS = 12


@dataclass(frozen=True)
class _Sample:
    """A sample's first file at the reference, and what all those files agree on."""

    table: Table
    weighting: Weighting
    systematics: list[Found]
    suggestions: list[Found]
    unused: list[str]

    @classmethod
    def of(cls, tables: Sequence[Table]) -> Self:
        first = tables[0]
        # A title says what a vector's entries are only if it says so in every file.
        titles = {
            name: title * all(each.titles.get(name) == title for each in tables)
            for name, title in first.titles.items()
        }
        table = replace(first, titles=titles)
        pairs = pairs_in([name for name in titles if not is_generator_variation(name)])
        weighting = Weighting.of(table, pairs)
        doubtful = [pair for pair in pairs if pair.base in weighting.doubtful]
        sure = [pair for pair in pairs if pair not in doubtful]
        found, unused = paired_systematics(table, sure, weighting.main)
        maybe, more = paired_systematics(replace(table, trees={}), doubtful, weighting.main)
        vectors = [name for name in titles if WEIGHT_LIKE.search(name)]
        vectors = [name for name in vectors if name not in varied_among(vectors)]
        table.load(vectors)
        found += theory_systematics(table, vectors, recorded=bool(place_of_sum(table)))
        return cls(table, weighting, found, maybe, unused + more)


def describe_tables(tables: Mapping[str, Table], shown: Mapping[str, str], draft: Draft) -> None:
    """Both are by the files' names; `shown` has the paths as they are written."""
    data = [name for name, table in tables.items() if len(tables) > 1 and _is_data(name, table)]
    samples = Samples.of_files(shown, data, lambda name: tables[name].process)
    likeliest = samples.candidates[0]
    if guessed := _guessed_layout(tables[samples.groups[likeliest].members[0]]):
        tables = {name: replace(each, layout=each.layout or NAME) for name, each in tables.items()}

    def files(group: Group) -> list[Table]:
        return [tables[name] for name in group.members]

    read = {name: _Sample.of(files(group)) for name, group in samples.groups.items()}

    def reading(name: str) -> dict[str, Any]:
        table, weighting = read[name].table, read[name].weighting
        groups = [samples.groups[name], *(samples.by_value.values() if name == likeliest else ())]
        keys = weighting.normalisation([each for group in groups for each in files(group)])
        return ({"layout": table.layout} if table.layout else {}) | weighting.keys | keys

    if any(each.weighting.needs_cross_section for each in read.values()):
        draft.set("", "luminosity", choice("the data's integrated luminosity, in 1/pb"))
    draft.comment("samples", "Weights must add up to expected events, or have a cross_section.")
    samples.describe(draft, reading)
    for key, entry in samples.subsamples().items():
        draft.set("subsamples", key, entry)
    signal = read[likeliest].table
    generated, ranges = _survey(signal)
    column = "mass" if samples.series else _describe_parameter(generated, draft)
    if samples.series or generated:
        draft.set("parameter", "unit", "GeV", suggested=True)
        draft.comment("methods.template", "For an unbinned, calibrated fit, use [methods.surface].")
    if guessed:
        describe_layout(guessed, draft)
    _describe_selection(signal, draft)
    _describe_observables(signal, {n: r for n, r in ranges.items() if n != column}, draft)
    draft.comment("methods.template", "Bins are chosen unless edges are given.")
    draft.set("methods.template", "bins", 20)
    _describe_systematics(read, samples.systematics(lambda _, g: {"files": g.files}), draft)


def _is_data(name: str, table: Table) -> bool:
    return is_data(name) if table.is_data is None else table.is_data


def _guessed_layout(table: Table) -> dict[str, Any] | None:
    if table.layout:
        return None
    with open_events(table.source) as file:
        return guess_layout(file)


def _survey(table: Table) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Columns that may be generated values, and the ranges of those that may be observables."""
    generated, ranges, varied = {}, {}, varied_among(table.branches)
    names = [n for n in table.branches if not table.layout or _MASS_LIKE.search(n)]
    with open_events(table.source) as file:
        for name in names:
            if name in varied or is_identifier(name) or WEIGHT_LIKE.search(name) or is_weight(name):
                continue
            column = Column.read(file, name)
            if column is None or column.counts is not None or column.values.dtype == bool:
                continue
            if len(values := column.values[np.isfinite(column.values)]):
                distinct = np.unique(values)
                few = len(distinct) <= min(_MOST_GENERATED_VALUES, len(values) / 20)
                if few and len(distinct) > 1 and distinct[0] > 0 and _MASS_LIKE.search(name):
                    generated[name] = [float(f"{value:.7g}") for value in distinct]
                ends = [float(f"{end:.3g}") for end in np.quantile(values * 1.0, [0.005, 0.995])]
                if not few and ends[0] < ends[1] and not is_generator_level(name):
                    ranges[name] = ends
    return generated, ranges


def _describe_parameter(generated: Mapping[str, list[float]], draft: Draft) -> str:
    """A column of generated values, or else a strength."""
    if not generated:
        draft.set("parameter", "name", "mu")
        draft.set("parameter", "strength", True)
        return ""
    named = list(filter(_NAMED_MASS.search, generated))
    column = next(iter(named or generated))
    question = (
        f"the column of generated values: {', '.join(generated)}; or any name, with "
        "strength = true in place of the reference"
    )
    draft.set("parameter", "name", column if len(named) == 1 else choice(question))
    draft.set("parameter", "reference", middle(generated[column]))
    return column


def _describe_selection(signal: Table, draft: Draft) -> None:
    if "event_id" not in signal.branches and not signal.layout:
        for branch in list(filter(is_identifier, signal.branches))[:1]:
            draft.comment("define", "Pairs the events of shifted trees with the nominal's.")
            draft.set("define", "event_id", branch)
    # Such a tree also holds the events that pass only under some variation.
    flags = [f"{name} > 0" for name in filter(_SELECTION_FLAG.fullmatch, signal.branches)]
    cuts = [choice(f"the selection: {', '.join(flags)}")] if flags[1:] else flags
    draft.set("selection", "cuts", cuts)


def _describe_observables(signal: Table, ranges: Mapping[str, list[float]], draft: Draft) -> None:
    if signal.layout:
        draft.set("selection", "jets", "jet_pt > 25 and abs(jet_eta) < 2.5")
        draft.set("reconstruction", "cut", "chi2 < 10")
        ranges = {"mrec": [80, 380], **{n: ends for n, ends in ranges.items() if n != "mrec"}}
    if not ranges:
        raise InputError(f"{signal.source}: no column holds one varying number for each event")
    draft.comment("observables", "Events outside a range are cut.")
    ordered = sorted(ranges, key=lambda name: not _MASS_LIKE.search(name))
    for index, name in enumerate(ordered[:_MOST_SUGGESTIONS]):
        draft.set("observables", name, {"range": ranges[name]}, suggested=index > 0)


def _describe_systematics(
    samples: Mapping[str, _Sample], of_files: Mapping[str, dict[str, Any]], draft: Draft
) -> None:
    """Samples share a systematic where their files hold it alike."""
    draft.comment("systematic_defaults", 'Or "profiled", which puts them in the workspace.')
    draft.set("systematic_defaults", "treatment", "external")
    draft.comment("systematic_defaults", "Keeps the simulation's noise from constraining those.")
    draft.set("systematic_defaults", "smooth", True, suggested=True)
    draft.comment("systematics", "A weight here is a factor on the nominal weight.")
    users, written = defaultdict(list), set()
    for name, sample in samples.items():
        for found in (*sample.systematics, *sample.suggestions):
            users[json.dumps(found), found in sample.suggestions].append(name)
    for (text, suggested), names in users.items():
        name, entry, note = json.loads(text)
        if name in written:
            name = f"{name}_{names[0]}"
            note = f"{note} Apart from its namesake, since these files hold it otherwise.".strip()
        written.add(name)
        if note:
            draft.comment("systematics", note)
        entry |= {"samples": names} if len(names) < len(samples) else {}
        draft.set("systematics", name, entry, suggested=suggested)
    for name, entry in of_files.items():
        draft.set("systematics", name + "_files" * (name in written), entry)
    if unused := sorted({stem for sample in samples.values() for stem in sample.unused}):
        draft.comment("systematics", f"Not used, though they vary: {', '.join(unused)}.")
