"""An analysis's ready-made histograms."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.config.fields import SUBSAMPLE
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.preparer import Preparer
from topstat.events.formats import file_and_tree
from topstat.histograms.files import open_histograms
from topstat.histograms.histogram import Histogram
from topstat.histograms.terms.hypotheses import joined
from topstat.histograms.terms.migrations import diagonal, with_migrations
from topstat.model.binned.binning import ChannelBinning

_FOR_EVENTS = {"layout", "cut", "weight", "tag_rates"}


def histogram_names(
    analysis: Analysis, source: Source, spec: Input, sample: str, variation: Variation | None = None
) -> dict[str, str]:
    """The path, in "file.root" or "file.root:folder", of each subsample that the file holds."""
    folder, names = file_and_tree(source.name)[1], {}
    value = "" if source.value is None else f"{source.value:g}"
    for subsample in analysis.subsamples_of(spec, variation):
        if source.key not in (None, key := analysis.key_of(subsample)):
            continue
        if (name := spec.histogram or analysis.subsamples[subsample].histogram) is None:
            raise InputError(f"subsamples.{subsample} names no histogram, as the others do")
        if variation and variation.histogram:
            name = variation.histogram.replace("{nominal}", name)
        for field, text in {SUBSAMPLE: key, "{sample}": sample, "{value}": value}.items():
            name = name.replace(field, text)
        names[subsample] = f"{folder}/{name}" if folder else name
    return names


def read_channels(
    analysis: Analysis, source: Source, spec: Input, sample: str, variation: Variation | None = None
) -> dict[str, Histogram]:
    """The histograms of the subsamples that a file holds, as they are stored."""
    names = histogram_names(analysis, source, spec, sample, variation)
    with open_histograms(file_and_tree(source.name)[0]) as file:
        return {subsample: file.load(name) for subsample, name in names.items()}


def read_binned(
    preparer: Preparer,
    source: Source,
    spec: Input,
    sample: str,
    variation: Variation | None,
    binnings: Mapping[str, ChannelBinning],
) -> dict[str, Histogram]:
    """A file's histograms in these bins, and empty ones for the subsamples that it lacks."""
    analysis, stored = preparer.analysis, stored_histograms(preparer)
    channels = {c: Histogram(b, np.zeros(b.bins), np.zeros(b.bins)) for c, b in binnings.items()}
    names = histogram_names(analysis, source, spec, sample, variation)
    for subsample, histogram in read_channels(analysis, source, spec, sample, variation).items():
        with located(f"{file_and_tree(source.name)[0]}: {names[subsample]}"):
            binning, first = binnings[subsample], stored.get(subsample, histogram)
            aligned = histogram.aligned(first.named(list(binning.edges)))
            # The labels have served, and the cache does not keep them.
            channels[subsample] = replace(aligned.rebinned(binning), axes=())
    return channels


def read_in_parts(
    preparer: Preparer,
    source: Source,
    sample: str,
    variation: Variation | None,
    binnings: Mapping[str, ChannelBinning],
) -> dict[str, Histogram]:
    """`read_binned`, with the parts of a sample that has hypotheses or truth bins."""
    analysis, unfolding = preparer.analysis, preparer.analysis.unfolding
    spec = analysis.samples[sample]
    read = partial(read_binned, preparer, source, spec, sample, binnings=binnings)
    # A variation's hypotheses are in its own files, or else take its relative change.
    if spec.hypotheses and (not variation or (variation.files and not variation.at_reference)):
        own = (variation and variation.histogram) or "{nominal}"
        names = (own.replace("{nominal}", each) for each in spec.hypotheses.histograms)
        side = variation or Variation.from_dict({"histogram": own})
        every = [read(variation=side.model_copy(update={"histogram": name})) for name in names]
        among = analysis.hypotheses_of(spec).candidates
        return {c: joined([each[c] for each in every], among) for c in binnings}
    found = read(variation=variation)
    if not (unfolding and analysis.is_unfolded(spec)):
        return found
    if not unfolding.migrations:
        return {channel: diagonal(each, unfolding.binning) for channel, each in found.items()}
    if variation and variation.histogram and "{nominal}" not in variation.histogram:
        raise InputError("write its histogram with {nominal}, so that its migrations have a name")
    named = spec.model_copy(update={"histogram": unfolding.migrations})
    matrices, truth = read_channels(analysis, source, named, sample, variation), unfolding.binning
    for channel, each in found.items():
        with located(f"unfolding.migrations, in subsample {channel!r}"):
            found[channel] = (
                with_migrations(each, matrices[channel], truth, unfolding.truth_axes)
                if channel in matrices
                else each.with_parts(np.zeros((truth.bins, 1, each.binning.bins)))
            )
    return found


def stored_histograms(preparer: Preparer) -> dict[str, Histogram]:
    """Each subsample's first ready-made histogram, with the names and labels of them all."""
    analysis = preparer.analysis

    def find() -> dict[str, Histogram]:
        found: dict[str, Histogram] = {}
        for name, spec in analysis.samples.items():
            if analysis.has_histograms(spec):
                with located(f"samples.{name}"):
                    sources = preparer.inputs.sources(
                        analysis.files_of(name), analysis.keys_of(spec)
                    )
                    for source in sources:
                        for part, each in read_channels(analysis, source, spec, name).items():
                            with located(f"{source.name}, in subsample {part!r}"):
                                axes = each.aligned(found.setdefault(part, each)).axes
                            found[part] = replace(found[part], axes=axes)
                    preparer.inputs.check_unchanged(source.name for source in sources)
        return found

    return preparer.inputs.once("stored histograms", find)


def check_inputs(analysis: Analysis) -> None:
    """Refuse what cannot be done to a sample's kind of input, so that it is not ignored."""
    problems = Problems()
    ready = {name for name, spec in analysis.samples.items() if analysis.has_histograms(spec)}
    for name, spec in analysis.samples.items():
        by_value = analysis.has_values(spec)
        if not by_value and set(spec.files) != {None}:
            problems.add(f"samples.{name}.files: it has no generated values; give a list")
        if by_value and name in ready and None in spec.files:
            problems.add(
                f"samples.{name}.files: give them by generated value, as in {{ 170 = ... }}, "
                "or set strength = true under [parameter]"
            )
        for key in sorted(_FOR_EVENTS & spec.model_fields_set) if name in ready else ():
            problems.add(f"samples.{name}.{key} applies to events, but it has histograms")
    cuts = [part.cut for part in analysis.subsamples.values()] + analysis.selection.cuts
    if len(ready) == len(analysis.samples) and (any(cuts) or analysis.define):
        problems.add("cuts and definitions apply to events, but every sample has histograms")
    for name in analysis.subsamples:
        if not any(name in analysis.subsamples_of(spec) for spec in analysis.samples.values()):
            problems.add(f"subsamples.{name}: no sample is in it; list it in one, or remove it")
    for name, systematic in analysis.systematics.items():
        for sample in analysis.varied_samples(name):
            sides = systematic.variations
            if any(side.needs_events if sample in ready else side.histogram for side in sides):
                kind = "histograms" if sample in ready else "events"
                problems.add(
                    f"{analysis.place_of(name)} cannot change {sample}, which has {kind}; "
                    "list the samples that it applies to"
                )
    problems.raise_any()
