"""Filling a sample's histograms in parts: by truth bin, or by hypothesis."""

from collections.abc import Iterable, Mapping
from typing import Any

from topstat._support.errors import located
from topstat.analysis.config.parameters import UnfoldingSpec
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import SampleSpec
from topstat.events.expressions import columns_in, evaluate, passes
from topstat.events.table import Events
from topstat.histograms.terms.filling import ByHypothesis, ByTruthBin, Whole


def filling_of(analysis: Analysis, spec: SampleSpec, raw: Events) -> Whole:
    """From events as their file has them, since no variation of the detector changes the truth."""
    events = with_definitions(analysis, raw, analysis.part_expressions(spec))
    if spec.hypotheses:
        with located("hypotheses"):
            own = analysis.hypotheses_of(spec)
            return ByHypothesis.of(events, [*spec.hypotheses.weights], own.candidates)
    if analysis.unfolding and analysis.is_unfolded(spec):
        return by_truth_bin(analysis.unfolding, events)
    return Whole()


def by_truth_bin(spec: UnfoldingSpec, events: Events) -> ByTruthBin:
    """Each event's truth bin."""
    with located("unfolding"):
        values = {name: evaluate(each, events) for name, each in spec.values.items()}
        return ByTruthBin.of(spec.binning, values, passes(spec.fiducial or "true", events))


def settings_of(analysis: Analysis, spec: SampleSpec) -> Any:
    """All that a sample's parts depend on, for the cache."""
    if spec.hypotheses:
        return spec.hypotheses.model_dump(), analysis.hypotheses_of(spec).reference
    if analysis.unfolding and analysis.is_unfolded(spec):
        used = {"truth", "fiducial", "migrations", "truth_axes", "bin_by_bin"}
        return analysis.unfolding.model_dump(include=used)
    return None


def has_weights(variations: Iterable[Variation]) -> bool:
    """Whether the files that these variations read hold the hypotheses."""
    return not any(each.at_reference for each in variations)


def definitions_for(
    analysis: Analysis, expressions: Iterable[str]
) -> tuple[dict[str, str], set[str]]:
    """Those that some expressions need, in the file's order; and the columns that all then read."""
    read, used = set[str]().union(*map(columns_in, expressions)), {}
    for name, expression in reversed(analysis.define.items()):
        if name in read:
            used[name], read = expression, read - {name} | columns_in(expression)
    return dict(reversed(used.items())), read


def with_definitions(analysis: Analysis, raw: Events, expressions: Iterable[str]) -> Events:
    """Events that have had no cut, with the definitions that these expressions need."""
    definitions: Mapping[str, str] = definitions_for(analysis, expressions)[0]
    for name, expression in definitions.items():
        raw = raw.with_columns({name: evaluate(expression, raw)})
    return raw
