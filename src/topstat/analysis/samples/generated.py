"""An unfolded signal's generated events in each truth bin, before any selection."""

from collections.abc import Sequence

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.parallel import map_blocks
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import GeneratedSpec, Variation
from topstat.analysis.config.tables import Input, SampleSpec
from topstat.analysis.samples.cache import Record
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.histograms import Key
from topstat.analysis.samples.normalisation import generator_weight, normalisation, varied_spec
from topstat.analysis.samples.parts import by_truth_bin, definitions_for, with_definitions
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.ready_made import histogram_names
from topstat.analysis.samples.renormalising import is_skimmed
from topstat.events.expressions import evaluate, passes
from topstat.events.formats import file_and_tree, file_of, open_events
from topstat.histograms.files import open_histograms


def varies_truth(analysis: Analysis, sample: str, systematic: str, variation: Variation) -> bool:
    """Whether a variation has generated events of its own. Otherwise it changes the detector."""
    if not (analysis.unfolding and analysis.is_unfolded(analysis.samples[sample])):
        return False
    if variation.generated:
        return True
    place = analysis.unfolding.generated
    if variation.files:
        return not (place and (place.files or place.histogram))
    is_theory = analysis.systematics[systematic].renormalise and bool(variation.weight)
    return is_theory and not (place and place.histogram)


def renormalises(analysis: Analysis, key: Key, variation: Variation) -> bool:
    """Whether a variation is scaled as a whole. With a truth of its own, each truth bin is."""
    name = str(key.systematic)
    asked = analysis.systematics[name].renormalise
    return asked and not varies_truth(analysis, key.sample, name, variation)


def generated_events(preparer: Preparer, systematics: Sequence[str]) -> dict[Key, Floats]:
    """Each unfolded sample's, and those of the variations that have their own."""
    analysis, found = preparer.analysis, dict[Key, Floats]()
    samples = [name for name, spec in analysis.samples.items() if analysis.is_unfolded(spec)]
    _check_counted_once(preparer, samples)
    for sample in samples:
        sides = {
            Key(sample, None, name, place): side
            for name in systematics
            if sample in analysis.varied_samples(name)
            for place, side in enumerate(analysis.systematics[name].variations)
            if varies_truth(analysis, sample, name, side)
        }
        weights = {
            k: side.weight for k, side in sides.items() if not (side.files or side.generated)
        }
        with located(f"samples.{sample}"):
            rows = _sums(preparer, sample, None, [None, *weights.values()])
        found |= dict(zip([Key(sample), *weights], rows, strict=True))
        for key, side in ((k, side) for k, side in sides.items() if k not in weights):
            with located(key.where):
                is_theory = analysis.systematics[str(key.systematic)].renormalise
                (found[key],) = _sums(preparer, sample, side, [side.weight if is_theory else None])
    return found


def _check_counted_once(preparer: Preparer, samples: Sequence[str]) -> None:
    owners: dict[tuple[str | None, ...], str] = {}
    for sample in samples:
        spec = truth_input(preparer, sample, None)
        for source in preparer.sources(spec):
            names = spec.histogram and histogram_names(preparer.analysis, source, spec, sample)
            for part in names.values() if names else [spec.cut]:
                if (first := owners.setdefault((source.name, part), sample)) != sample:
                    raise InputError(
                        f"the samples {first} and {sample} have the same generated events, in "
                        f"{source.name}, which would count twice; give each its own, or make them "
                        "one sample"
                    )


def truth_input(preparer: Preparer, sample: str, variation: Variation | None) -> SampleSpec:
    """A sample, with the files and the tree or histogram that hold its generated events."""
    assert preparer.analysis.unfolding
    own = variation and variation.model_copy(update={"tree": None, "subsamples": None})
    spec = varied_spec(preparer, sample, own)
    places: list[GeneratedSpec | None] = [variation.generated if variation else None]
    places.append(preparer.analysis.unfolding.generated)
    files, tree, histogram = (
        next((x for each in places if each and (x := getattr(each, key))), None)
        for key in ("files", "tree", "histogram")
    )
    names = [name.replace("{sample}", sample) for name in files or spec.files[None]]
    names = [f"{file_of(name)}:{tree}" for name in names] if tree else names
    apart = {"layout": None} if files or tree or histogram else {}
    return spec.model_copy(update={"files": {None: names}, "histogram": histogram, **apart})


def _sums(
    preparer: Preparer, sample: str, variation: Variation | None, weights: Sequence[str | None]
) -> Floats:
    """A row for each of these further weights."""
    analysis, spec = preparer.analysis, truth_input(preparer, sample, variation)
    assert analysis.unfolding
    factor = normalisation(preparer, sample, variation)[None]
    if spec.histogram:
        return factor * _of_histograms(preparer, sample, spec)[None]
    elsewhere = analysis.unfolding.generated or (variation and variation.generated)
    if not elsewhere and (analysis.has_keyed_files or is_skimmed(preparer, spec, None)):
        raise InputError(
            "its files lack the events that were not selected, so its efficiency is unknown; "
            'say where all the generated ones are, as in unfolding.generated.tree = "truth"'
        )
    parts = map_blocks(
        lambda source: _of_events(preparer, spec, source, weights),
        preparer.sources(spec),
        workers=preparer.workers,
    )
    return factor * np.sum(parts, axis=0)


def _of_histograms(preparer: Preparer, sample: str, spec: Input) -> Floats:
    """One that several subsamples share counts once."""
    analysis = preparer.analysis
    assert analysis.unfolding
    places = dict.fromkeys(
        (file_and_tree(source.name)[0], name)
        for source in preparer.sources(spec)
        for name in histogram_names(analysis, source, spec, sample).values()
    )
    total = np.zeros(analysis.unfolding.binning.bins)
    for path, name in places:
        with open_histograms(path) as file, located(f"{path}: {name}"):
            total += file.load(name).rebinned(analysis.unfolding.binning).values
    return total


def _of_events(
    preparer: Preparer, spec: SampleSpec, source: Source, weights: Sequence[str | None]
) -> Floats:
    analysis, unfolding = preparer.analysis, preparer.analysis.unfolding
    assert unfolding
    base = unfolding.generator_weight
    try:
        base = base or generator_weight(preparer, spec, source)
    except InputError as error:
        raise InputError(
            "the truth needs the generator's weight alone, without scale factors; name it in "
            "unfolding.generator_weight"
        ) from error
    expressions = [base, *unfolding.expressions, *filter(None, [spec.cut, *weights])]
    definitions, needed = definitions_for(analysis, expressions)

    def compute() -> Record:
        sums = np.zeros((len(weights), unfolding.binning.bins))
        if spec.cut and unfolding.generated:
            _check_cut(analysis, spec.cut, source)
        for raw in preparer.inputs.chunks(source, preparer.layout(spec), needed):
            events = with_definitions(analysis, raw, expressions)
            events = events.take(passes(spec.cut or "true", events))
            bins, own = by_truth_bin(unfolding, events), evaluate(base, events)
            sums += [bins.sums(own * evaluate(each or "1", events)) for each in weights]
        if not np.isfinite(sums).all():
            raise InputError("a weight is NaN or infinite in some generated events")
        return {"sums": sums}

    settings = expressions, weights, definitions, unfolding.binning, preparer.layout(spec)
    return np.asarray(preparer.cached("generated", source, settings, compute)["sums"])


def _check_cut(analysis: Analysis, cut: str, source: Source) -> None:
    with open_events(source.name) as file:
        missing = definitions_for(analysis, [cut])[1] - set(file.branches)
    if missing:
        raise InputError(
            f"its cut applies to its generated events too, but {source.name} lacks "
            f"{', '.join(sorted(missing))}; put cuts on reconstructed events under [selection]"
        )
