"""Files of events that two samples, or a sample and its variation, would both count."""

import filecmp
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

from topstat._support.errors import InputError
from topstat.analysis.config.systematics import Variation
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.normalisation import varied_spec
from topstat.analysis.samples.preparer import Preparer
from topstat.events.formats import file_and_tree

# Samples that differ in one of these take different events, or shares, from a file.
_USE = {"cut", "weight", "scale", "share", "expected", "cross_section", "tag_rates", "layout"}


def check_samples_apart(preparer: Preparer) -> None:
    """Refuse a file, or a copy of it, that two samples use alike in one subsample."""
    analysis = preparer.analysis
    seen: dict[Hashable, list[tuple[str, Path, set[str]]]] = defaultdict(list)
    for sample, spec in analysis.samples.items():
        if analysis.has_histograms(spec) or "scale" in spec.model_fields_set:
            continue
        subsamples, use = set(analysis.subsamples_of(spec)), repr(spec.model_dump(include=_USE))
        for path, tree in map(_place, preparer.sources(spec)):
            alike = seen[use, tree, path.stat().st_size]
            for other, known, theirs in alike:
                if other != sample and subsamples & theirs and _same(path, known):
                    raise InputError(
                        f"{known.name} in {other} and {path.name} in {sample} hold the same "
                        "events, which would count twice; name each file once, or give the "
                        "samples cuts that share them out"
                    )
            alike.append((sample, path, subsamples))


def check_not_in_nominal(preparer: Preparer, sample: str, variation: Variation) -> None:
    """Refuse a variation whose files are some of the nominal's, as a wide glob makes them."""
    if not variation.files or variation.tree or variation.histogram:
        return
    try:
        nominal, varied = (
            set(map(_place, preparer.sources(varied_spec(preparer, sample, each))))
            for each in (variation.model_copy(update={"files": None}), variation)
        )
    except InputError:
        return  # Missing files are reported where they are read.
    if varied < nominal:
        raise InputError(
            f"{min(varied)[0].name} is among the files of {sample} too, so the nominal would "
            "hold the variation's events; narrow the sample's files"
        )


def _place(source: Source) -> tuple[Path, str]:
    path, tree = file_and_tree(source.name)
    return path.resolve(), tree.strip("/")


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
