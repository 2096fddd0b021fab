"""Where a variation can be made again, to see how its shift changes with the parameter."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import awkward as ak
import numpy as np

from topstat._support.errors import InputError, UnknownNameError, causes
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import SCALED, Variation
from topstat.analysis.config.tables import SampleSpec
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.normalisation import survey, varied_spec
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.ready_made import read_channels
from topstat.events.table import same_value

_STORED = ("column", "branch", "tree", "histogram")


def other_values(reference: float, generated: Sequence[float]) -> list[float]:
    """Those nearest to halfway to each end, so that a shifted fit stays inside the range."""
    others = np.array(generated)[~same_value(generated, reference)]
    halfway = (reference + np.array([min(generated), max(generated)])) / 2
    # Of two that are as near, the outer one shows more of how the shift changes.
    others = others[np.argsort(-np.abs(others - reference), kind="stable")]
    return np.unique(others[np.abs(others - halfway[:, None]).argmin(axis=1)]).tolist()


def sides_at(analysis: Analysis, truth: Mapping[str, float]) -> dict[str, int]:
    """For each parameter that is away from its reference, the place of the side at that value."""
    found = {}
    for name, spec in analysis.varied_parameters.items():
        reference, *sides = spec.values
        if same_value(value := truth.get(name, reference), reference):
            continue
        if not (matches := same_value(sides, value)).any():
            listed = ", ".join(f"{each:g}" for each in sorted(spec.values))
            raise InputError(f"no events have {name} = {value:g}; the choices are {listed}")
        found[name] = int(matches.argmax())
    return found


def changing_the_signal(preparer: Preparer, systematics: Iterable[str], value: float) -> list[str]:
    """Those that change its shape, and can be made at this value.

    Replicas are left out, since their principal components differ from one value to the next.
    """
    analysis = preparer.analysis
    return [
        name
        for name in systematics
        if analysis.signal in analysis.varied_samples(name)
        and not (spec := analysis.systematics[name]).only_scales
        and spec.part != "rate"
        and spec.combine != "replicas"
        and can_be_made(preparer, name, value)
    ]


def can_be_made(preparer: Preparer, systematic: str, value: float) -> bool:
    """Only the reference's files must have the columns, trees and histograms that it reads."""
    analysis = preparer.analysis
    if analysis.signal not in analysis.varied_samples(systematic):
        return True
    alike = dict[str, list[Variation]]()
    for each in analysis.systematics[systematic].variations:
        if not _is_for(value, each, analysis.samples[analysis.signal]):
            return False
        alike.setdefault(repr((each.files, each.tree, each.histogram)), []).append(each)
    try:
        return all(_is_stored(preparer.at(value), each) for each in alike.values())
    except InputError as error:
        if any(isinstance(e, UnknownNameError) and e.kind in _STORED for e in causes(error)):
            return False
        raise


def _is_for(value: float, variation: Variation, signal: SampleSpec) -> bool:
    """A single number is the reference's. So is a plain list, beside files by generated value."""
    if variation.cross_section or isinstance(variation.sum_of_weights, float):
        return False
    files = variation.files
    return not files or value in files or (None in files and None in signal.files)


def _is_stored(preparer: Preparer, variations: Sequence[Variation]) -> bool:
    """At the preparer's reference, for variations of the same files."""
    analysis, first = preparer.analysis, variations[0]
    spec = varied_spec(preparer, analysis.signal, first)
    sources = survey(preparer, spec).at(analysis.parameter.reference)
    if analysis.has_histograms(spec):
        for source in sources:
            read_channels(analysis, source, spec, analysis.signal, first)
        return bool(sources)
    return bool(sources) and all(_has_columns(preparer, s, spec, variations) for s in sources)


def _has_columns(
    preparer: Preparer, source: Source, spec: SampleSpec, variations: Sequence[Variation]
) -> bool:
    """Merged files pad a column that they lacked, with a constant."""
    parameter = preparer.analysis.parameter
    own = preparer.needed(spec, variations) - preparer.needed(spec) - {*SCALED, "jet_phi"}
    if not (own or variations[0].tree):
        return True
    chunks = preparer.inputs.chunks(source, preparer.layout(spec), {*own, parameter.name})
    here = (c.take(same_value(c.numbers(parameter.name), parameter.reference)) for c in chunks)
    columns = (ak.to_numpy(ak.ravel(c[name])) for c in islice(filter(len, here), 1) for name in own)
    return all(len(np.unique(each)) > 1 for each in columns)
