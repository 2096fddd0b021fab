"""What a sample's files hold before any cut: generated values and sums of generator weights."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topstat._support.errors import InputError, located, unknown_name
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input, SampleSpec
from topstat.analysis.samples.cache import Record
from topstat.analysis.samples.files import Source, check_named_once
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.recorded_sums import GENERATOR_WEIGHTS, recorded_sum, usual_place
from topstat.events.expressions import columns_in, evaluate
from topstat.events.formats import open_events
from topstat.events.layouts import choose
from topstat.events.reading import read_chunks
from topstat.events.table import Events, same_value

MOST_VALUES = 100
# A skim that drops less than this share of the weight changes no yield that matters.
_SMALLEST_SKIM = 1e-3

# A generated value, or None in a sample that has none.
Value = float | None


@dataclass(frozen=True, eq=False)
class Generated:
    """A sample's files, each with the generated values that it holds."""

    sources: Mapping[Source, Collection[Value]]

    @property
    def values(self) -> list[float]:
        """All the generated values, rising."""
        return sorted({v for values in self.sources.values() for v in values if v is not None})

    def at(self, value: Value) -> list[Source]:
        """The files that hold a generated value, or with None all of them."""
        return [s for s, values in self.sources.items() if value is None or value in values]


def survey(preparer: Preparer, spec: Input) -> Generated:
    """Find a sample's files and their generated values, and number those that share one."""
    return preparer.inputs.once(("survey", repr(spec)), lambda: _survey(preparer, spec))


def _survey(preparer: Preparer, spec: Input) -> Generated:
    sources, numbers = {}, Counter[tuple[Value, str | None]]()
    analysis, found = preparer.analysis, preparer.sources(spec)
    if not analysis.has_histograms(spec):
        check_named_once(found)
    # Each key has its own numbers, so that a variation of some subsamples stays paired.
    keys = [None, *(analysis.keys_of() if analysis.has_keyed_files else ())]
    for source in found:
        values = list(sums_in(preparer, spec, source, None))
        kind = values[0] if values else None, source.key
        sources[source._replace(number=numbers[kind] * len(keys) + keys.index(source.key))] = values
        numbers[kind] += 1
    return Generated(sources)


def varied_spec(preparer: Preparer, sample: str, variation: Variation | None) -> SampleSpec:
    """A sample, with its own or a variation's files and subsamples, at the reference."""
    analysis = preparer.analysis
    spec = within(preparer, analysis.samples[sample], variation)
    plain = {"hypotheses": None} if variation and variation.at_reference else {}
    return spec.model_copy(update={"files": analysis.files_of(sample, variation), **plain})


def within(preparer: Preparer, spec: SampleSpec, variation: Variation | None) -> SampleSpec:
    """A sample, in only those of its subsamples that a variation changes."""
    if not (variation and variation.subsamples):
        return spec
    return spec.model_copy(update={"subsamples": preparer.analysis.subsamples_of(spec, variation)})


def normalisation(
    preparer: Preparer, sample: str, variation: Variation | None = None
) -> Mapping[Value, float]:
    """Cross-section × luminosity / sum of generator weights, by generated value; or else 1.

    Other files were generated apart, and have their own sum. Another tree has the nominal's.
    """
    analysis, spec = preparer.analysis, preparer.analysis.samples[sample]
    if spec.cross_section is None or analysis.luminosity is None:
        return defaultdict(lambda: 1.0)
    sizes, given, wanted = spec.cross_section, spec.sum_of_weights, None
    if variation and variation.files:
        sizes, given = variation.cross_section or sizes, variation.sum_of_weights or given
        # A sum over events needs those of every subsample.
        whole = {"tree": None, "subsamples": variation.subsamples if given else None}
        spec = varied_spec(preparer, sample, variation.model_copy(update=whole))
        wanted = analysis.parameter.reference if preparer.has_values(spec) else None
    generated, factors = survey(preparer, spec), {}
    values: Iterable[Value] = generated.values if preparer.has_values(spec) else [None]
    values = values if wanted is None else [wanted]
    for value in values:
        total = given_sum(preparer, spec, given, value)
        if not 0 < total < np.inf:
            at = "" if value is None else f" at {value:g}"
            raise InputError(f"its generator weights add up to {total:g}{at}; check their branch")
        if given is None:
            _check_not_skimmed(preparer, spec, generated.at(value))
        factors[value] = given_at(sizes, value, "cross_section") * analysis.luminosity / total
    return factors


def _check_not_skimmed(preparer: Preparer, spec: SampleSpec, sources: Sequence[Source]) -> None:
    """The events' own sum normalises them only if it is the one that their files record."""
    if not (place := usual_place(preparer.inputs, sources[0])):
        return
    recorded = recorded_sum(preparer.inputs, place, sources, weight_branches(preparer, spec))
    # A file's record is of all its events, whatever their generated values.
    if (held := skimmed_sum(preparer, spec, sources, None, recorded)) is not None:
        raise InputError(
            f"its files seem skimmed: their events' weights add up to {held:.6g}, but {place} "
            f'records {recorded:.6g}; give sum_of_weights = "{place}", or the right number'
        )


def skimmed_sum(
    preparer: Preparer,
    spec: SampleSpec,
    sources: Sequence[Source],
    value: Value,
    generated: float,
    tolerance: float = _SMALLEST_SKIM,
) -> float | None:
    """What the files' events add up to, if no weight of theirs gives the `generated` sum."""
    with open_events(sources[0].name) as file:
        known = dict.fromkeys([*GENERATOR_WEIGHTS, *sorted(weight_branches(preparer, spec))])
        names = [name for name in known if name in file.branches]
        weights = [n for n in names if next(file.chunks([n], range(1)))[n].ndim == 1]
    if spec.generator_weight and columns_in(spec.generator_weight) <= set(names):
        weights.append(spec.generator_weight)
    totals = []
    for weight in weights or ["1"]:
        sums = (sums_in(preparer, spec, source, weight) for source in sources)
        totals.append(sum(x for each in sums for v, x in each.items() if value in (None, v)))
        if np.isclose(totals[-1], generated, rtol=tolerance, atol=0):
            return None
    return totals[0]


def given_sum(
    preparer: Preparer,
    spec: SampleSpec,
    given: float | Mapping[float, float] | str | None,
    value: Value,
) -> float:
    """The sum that a `sum_of_weights` stands for: with none, that of the generator's weights."""
    if not isinstance(given, str | None):
        return given_at(given, value, "sum_of_weights")
    generated = survey(preparer, spec)
    sources = generated.at(value)
    if given is None:
        sums = (sums_in(preparer, spec, s, generator_weight(preparer, spec, s)) for s in sources)
        return sum(x for each in sums for v, x in each.items() if value in (None, v))
    for source in sources:
        if len(generated.sources[source]) > 1:
            raise InputError(
                f"sum_of_weights: {source.name} has several generated values; give a table of sums"
            )
    return recorded_sum(preparer.inputs, given, sources, weight_branches(preparer, spec))


def weight_branches(preparer: Preparer, spec: SampleSpec) -> set[str]:
    """The columns of which a sample's weight may be made."""
    layout = preparer.layout(spec)
    formulas = ["weight", spec.weight, spec.generator_weight, *(layout.weight if layout else ())]
    return set().union(*(columns_in(each) for each in formulas if each))


def given_at(given: float | Mapping[float, float], value: Value, key: str) -> float:
    """A setting that is one number, or a table by generated value."""
    if not isinstance(given, Mapping):
        return given
    if value is None:
        raise InputError(f"{key}: the sample has no generated values, so give one number")
    for generated, number in given.items():
        if same_value(generated, value):
            return number
    raise InputError(f'{key}: it has no entry for {value:g}; add "{value:g}" = ...')


def generator_weight(preparer: Preparer, spec: SampleSpec, source: Source) -> str:
    """The expression of a file's own branches whose sum normalises it."""
    with open_events(source.name) as file:
        branches = list(file.branches)
    expression = spec.generator_weight or (None if spec.weight == "weight" else spec.weight)
    if expression is None and (layout := preparer.layout(spec)):
        expression = choose(layout.weight, branches)
    expression = expression or ("weight" if "weight" in branches else "1")
    if not (spec.generator_weight or expression == "1" or expression.isidentifier()):
        raise InputError(
            "its weight has other factors, which its own sum would cancel; name the generator's "
            "in generator_weight, or give sum_of_weights"
        )
    with located(f"generator_weight: {source.name}"):
        for name in sorted(columns_in(expression) - set(branches)):
            raise unknown_name("branch", name, branches)
    return expression


def by_value(preparer: Preparer, generated: np.ndarray) -> dict[float, np.ndarray]:
    """Which rows have each generated value, as it was typed: the column may be single precision."""
    parameter = preparer.analysis.parameter
    values, first = np.unique(generated, return_index=True)
    if len(values) > MOST_VALUES:
        raise InputError(
            f"it has over {MOST_VALUES} values of {parameter.name}; each needs many events"
        )
    rows: dict[float, np.ndarray] = {}
    for value in values[np.argsort(first)].tolist():
        typed = (
            parameter.reference if same_value(value, parameter.reference) else float(f"{value:.7g}")
        )
        rows[typed] = rows.get(typed, False) | (generated == value)
    return rows


def normalised(
    preparer: Preparer, spec: Input, events: Events, factors: Mapping[Value, float]
) -> Events:
    """The events, with their weights times their generated values' factors."""
    if not preparer.has_values(spec):
        return events.with_columns({"weight": events.weights * factors[None]})
    weights = events.weights.copy()
    for value, rows in by_value(preparer, events.numbers(preparer.inputs.parameter)).items():
        weights[rows] *= factors[value]
    return events.with_columns({"weight": weights})


def sums_in(
    preparer: Preparer, spec: Input, source: Source, weight: str | None
) -> dict[Value, float]:
    """One file's sums by generated value, in the order of the values' first events."""
    inputs = preparer.inputs
    in_column = preparer.has_values(spec) and source.value is None
    if weight is None and (not in_column or preparer.analysis.has_histograms(spec)):
        return {source.value: 0.0}
    column = inputs.parameter if in_column else None
    with open_events(source.name) as file:
        if column and (layout := preparer.layout(spec)):
            column = choose(layout.extra.get(column, (column,)), file.branches)
        for name in sorted(columns_in(column or "1") - set(file.branches)):
            raise unknown_name("column", name, file.branches)

    def compute() -> Record:
        sums: dict[Any, float] = defaultdict(float)
        columns = sorted(columns_in(column or "1") | columns_in(weight or "1"))
        for events in read_chunks(source.name, columns=columns, size=inputs.chunk):
            with located(source.name):
                weights = np.asarray(evaluate(weight or "1", events), dtype=np.float64)
                parts: Any = {source.value: slice(None)}
                if column:
                    parts = by_value(preparer, evaluate(column, events))
            for value, rows in parts.items():
                sums[value] += float(weights[rows].sum())
        return {"sums": list(sums.items())}

    reference = preparer.analysis.parameter.reference
    plain, settings = Source(source.name, source.value), (column, weight, reference)
    return dict(preparer.cached("sums", plain, settings, compute)["sums"])
