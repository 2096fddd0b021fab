"""The factor that takes a variation to the nominal's sum of weights, where files were skimmed."""

import re
from functools import partial

import numpy as np

from topstat._support.errors import InputError
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import SampleSpec
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.normalisation import (
    given_sum,
    normalisation,
    skimmed_sum,
    survey,
    varied_spec,
    weight_branches,
)
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.recorded_sums import branches_of, usual_place

# NanoAOD's Runs tree has, for each of these lists, Σ genWeight × entry / genEventSumw.
_NANOAOD = {
    "LHEScaleWeight": "LHEScaleSumw",
    "LHEPdfWeight": "LHEPdfSumw",
    "LHEReweightingWeight": "LHEReweightingSumw",
    "PSWeight": "PSSumw",
}
_ENTRY = re.compile(r"\s*(?P<list>\w+)\s*\[\s*(?P<index>\d+)\s*\]\s*")
_SAME_SUM = 1e-5


def renormalisation(preparer: Preparer, sample: str, variation: Variation) -> float | None:
    """The nominal's sum over the variation's, or None if their events must be added up for it."""
    analysis, spec = preparer.analysis, preparer.analysis.samples[sample]
    value = analysis.parameter.reference if preparer.has_values(spec) else None
    own = varied_spec(preparer, sample, variation.model_copy(update={"tree": None}))
    nominal = own.model_copy(update={"files": analysis.files_of(sample)})
    if variation.files:
        own = own.model_copy(
            update={"sum_of_weights": variation.sum_of_weights or spec.sum_of_weights}
        )
    before, usual = _generated_sum(preparer, nominal, value), _nanoaod(preparer, own, variation)
    after: float | None
    if variation.sum_of_weights and not variation.files:
        after = given_sum(preparer, own, variation.sum_of_weights, value)
    elif analysis.has_histograms(spec):
        if not (variation.files and before):
            raise InputError(
                "renormalise needs the sum of weights before any cut, which ready-made histograms "
                'lack; give the variation\'s sum_of_weights, or keep part = "shape"'
            )
        after = _generated_sum(preparer, own, value)
    elif usual:
        generated = _generated_sum(preparer, own, value) or 0.0
        after = generated * given_sum(preparer, own, usual[0], value)
        after /= given_sum(preparer, own, usual[1], value)
    elif not any(is_skimmed(preparer, each, value, variation) for each in (nominal, own)):
        return None
    elif variation.weight or variation.replaced & weight_branches(preparer, spec):
        raise InputError(
            f"the files of {sample} were skimmed, so renormalise would erase the change of "
            "acceptance; give the variation's sum before the skim, as sum_of_weights = NUMBER or "
            '"TREE/BRANCH", or remove renormalise'
        )
    elif not variation.files:
        return 1.0
    else:
        after = _generated_sum(preparer, own, value)
    if variation.files and spec.cross_section:
        # Each side is already divided by its own sum, so the cross-sections are what is left.
        before, after = (
            (total or given_sum(preparer, files, None, value))
            * normalisation(preparer, sample, v)[value]
            for total, files, v in ((before, nominal, None), (after, own, variation))
        )
    if before is None or after is None:
        raise InputError(
            f"renormalise needs the sums of weights of {sample} and of the variation before the "
            "skim; give the sample a cross_section and a sum_of_weights"
        )
    if not (0 < after < np.inf and 0 < before < np.inf):
        raise InputError(f"its sum of weights for {sample} is {after:g}, against {before:g}")
    return before / after


def _sources(preparer: Preparer, spec: SampleSpec, value: float | None) -> list[Source]:
    if not (sources := survey(preparer, spec).at(value)):
        raise InputError("its files hold no event at the reference")
    return sources


def _generated_sum(preparer: Preparer, spec: SampleSpec, value: float | None) -> float | None:
    """The sum before any skim: as the sample gives it, or where an experiment's files keep it."""

    def find() -> float | None:
        given = spec.sum_of_weights
        if given is None and not preparer.analysis.has_histograms(spec):
            given = usual_place(preparer.inputs, _sources(preparer, spec, value)[0])
        return None if given is None else given_sum(preparer, spec, given, value)

    return preparer.inputs.once(("generated sum", repr(spec), value), find)


def _nanoaod(preparer: Preparer, spec: SampleSpec, variation: Variation) -> tuple[str, str] | None:
    """Where NanoAOD keeps the sum of a weight that is one entry of a list, and the nominal's."""
    weight, analysis = variation.weight or "", preparer.analysis
    entry = _ENTRY.fullmatch(analysis.define.get(weight, weight))
    if not entry or entry["list"] not in _NANOAOD or analysis.has_histograms(spec):
        return None
    value = analysis.parameter.reference if preparer.has_values(spec) else None
    branches = branches_of(preparer.inputs, _sources(preparer, spec, value)[0], "Runs")
    # One version of NanoAOD ends these names with an underscore.
    for end in ("", "_"):
        total, ratios = f"genEventSumw{end}", _NANOAOD[entry["list"]] + end
        if total in branches and ratios in branches:
            return f"Runs/{total} * {ratios}[{entry['index']}]", f"Runs/{total}"
    return None


def is_skimmed(
    preparer: Preparer, spec: SampleSpec, value: float | None, variation: Variation | None = None
) -> bool:
    """Whether files are known to lack events: no weight of theirs adds up to their sum."""
    sources = _sources(preparer, spec, value)
    if (generated := _generated_sum(preparer, spec, value)) is None:
        # A cross-section with no sum says that all the files together hold every event.
        whole = spec.cross_section and not (variation and variation.subsamples)
        return not whole and any(source.key for source in sources)

    find = partial(skimmed_sum, preparer, spec, sources, value, generated, _SAME_SUM)
    return preparer.inputs.once(("skimmed", repr(spec), value), find) is not None
