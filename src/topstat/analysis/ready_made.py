"""An analysis's ready-made histograms."""

from collections.abc import Mapping

from topstat.analysis.problems import Problems
from topstat.analysis.schema import Analysis
from topstat.analysis.specs import DataSpec, Input
from topstat.analysis.systematics import Variation
from topstat.errors import InputError, located
from topstat.events.formats import file_and_tree
from topstat.likelihood.binned.binning import ChannelBinning
from topstat.templates.files import open_histograms
from topstat.templates.histogram import Histogram

_FOR_EVENTS = {"layout", "cut", "weight", "tag_rates"}


def read_channels(
    analysis: Analysis,
    source: str,
    spec: Input | DataSpec,
    owner: tuple[str, float | None],
    variation: Variation | None = None,
    binnings: Mapping[str, ChannelBinning] | None = None,
) -> dict[str, Histogram]:
    """Each subsample's histogram in "file.root" or "file.root:folder", in these bins.

    `owner` is the sample's name and generated value, which the histogram's name may hold.
    """
    path, folder = file_and_tree(source)
    channels = {}
    with open_histograms(path) as file:
        for subsample, part in analysis.subsamples.items():
            if (name := spec.histogram or part.histogram) is None:
                raise InputError(f"subsamples.{subsample} names no histogram, as the others do")
            if variation and variation.histogram:
                name = variation.histogram.replace("{nominal}", name)
            value = "" if owner[1] is None else f"{owner[1]:g}"
            for field, text in {"subsample": subsample, "sample": owner[0], "value": value}.items():
                name = name.replace(f"{{{field}}}", text)
            channels[subsample] = file.load(f"{folder}/{name}" if folder else name)
            if binnings:
                with located(name):
                    channels[subsample] = channels[subsample].rebinned(binnings[subsample])
    return channels


def check_inputs(analysis: Analysis) -> None:
    """Refuse what cannot be done to a sample's kind of input, so that it is not ignored."""
    problems = Problems()
    ready = {name for name, spec in analysis.samples.items() if analysis.has_histograms(spec)}
    for name, spec in analysis.samples.items():
        by_value = name == analysis.signal and not analysis.parameter.strength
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
    for name, systematic in analysis.systematics.items():
        for sample in analysis.varied_samples(name):
            sides = systematic.variations
            if any(side.needs_events if sample in ready else side.histogram for side in sides):
                kind = "histograms" if sample in ready else "events"
                problems.add(
                    f"systematics.{name} cannot change {sample}, which has {kind}; "
                    "list the samples that it applies to"
                )
    problems.raise_any()
