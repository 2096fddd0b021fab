"""What the tables of an analysis file demand of each other."""

from collections import Counter
from pathlib import Path
from typing import Any

from topstat._support.errors import InputError, unknown_name
from topstat.analysis.config.classifiers import derived_from
from topstat.analysis.config.contents import Contents
from topstat.analysis.config.parameter_checks import check_parameters
from topstat.analysis.config.problems import Problem, Problems
from topstat.analysis.config.systematics import OTHERS, Variation
from topstat.analysis.config.tables import (
    ReconstructionSpec,
    SampleSpec,
)
from topstat.events.expressions import columns_in
from topstat.events.kinematics import VARIABLES
from topstat.events.layouts import BUILT_IN
from topstat.methods.registry import METHODS


def check_consistency(analysis: Contents) -> None:
    """Refuse tables that contradict each other, with every contradiction."""
    problems = Problems()
    if not analysis.has_one_signal:
        remedy = 'exactly one must have role = "signal"; or, for a strength, several that merge'
        problems.add(f"{remedy} into one", "samples")
        problems.raise_any()
    _check_classifiers(analysis, problems)
    for name in (n for n in analysis.define if n != "weight" and n.casefold() == "weight"):
        problems.add(f"define.{name}: it would not change the weight; set the samples' weight")
    check_parameters(analysis, problems)
    if len({analysis.samples[name].share is None for name in analysis.backgrounds}) > 1:
        problems.add("give every background a share, or none", "samples")
    for name, sample in analysis.samples.items():
        with problems.at(f"samples.{name}"):
            _check_normalisation(analysis, sample)
            fitted = [n for n in sample.subsamples or () if n not in analysis.validation]
            _check_subsamples(analysis, fitted or sample.subsamples)
    _check_layouts(analysis, problems)
    _check_unfitted(analysis, problems)
    scaled = analysis.unfolding or any(each.cross_section for each in analysis.samples.values())
    if analysis.luminosity and not scaled:
        remedy = "no sample has a cross_section for it to scale; give one"
        problems.add(Problem(remedy, about="samples"), "luminosity")
    for name, part in analysis.subsamples.items():
        if part.background_fraction and part.background_fraction[0] and not analysis.backgrounds:
            text = f"subsamples.{name} has a background, but no sample is one"
            problems.add(Problem(text, about="samples"))
    for name, systematic in analysis.systematics.items():
        with problems.at(analysis.place_of(name)):
            _check_subsamples(analysis, systematic.subsamples)
            for method in systematic.treatment if isinstance(systematic.treatment, dict) else ():
                if method != OTHERS and method not in METHODS:
                    raise METHODS.unknown(method)
            if not analysis.varied_samples(name):
                raise InputError("none of its samples is in its subsamples")
            for varied in analysis.varied_samples(name):
                for variation in systematic.variations:
                    _check_normalisation(analysis, analysis.samples[varied], variation)
            _check_replacements(analysis, name)
    if analysis.in_situ:
        with problems.at("in_situ"):
            analysis.in_situ.check(analysis.systematics)
    if analysis.extended and analysis.ensemble.counts not in (None, "poisson"):
        problems.add('ensemble.counts: an extended likelihood needs "poisson" counts')
    if not analysis.observables and not all(
        map(analysis.has_histograms, analysis.samples.values())
    ):
        problems.add("give at least one, with its range", "observables")
    problems.raise_any()


def _check_classifiers(analysis: Contents, problems: Problems) -> None:
    """Note each classifier that contradicts the file's other tables."""
    others = ["weight", "event_id", analysis.parameter.name, *analysis.define, *VARIABLES]
    others += ReconstructionSpec().step.outputs
    uses = Counter([*analysis.outputs, *others])
    for name, spec in analysis.classifiers.items():
        with problems.at(f"classifiers.{name}"):
            for column in spec.columns(name, analysis.samples):
                if uses[column] > 1:
                    raise InputError(f"its column {column} has another meaning; rename it")
            spec.check(name, analysis.samples, analysis.derived_from_outputs)
            inputs: list[Any] = [*analysis.samples.values(), *filter(None, [analysis.data])]
            if any(map(analysis.has_histograms, inputs)):
                raise InputError("it needs events, and ready-made histograms have none")
            if derived_from([analysis.parameter.name], analysis.define) & set(spec.variables):
                raise InputError(f"data have no {analysis.parameter.name}, so no input may read it")
            if spec.cut and analysis.key_typing_yields():
                raise InputError(
                    "cut: it needs yields from the weights; remove share, events and "
                    "background_fraction, or type the cut"
                )


def _check_unfitted(analysis: Contents, problems: Problems) -> None:
    """Note each plot and validation region whose histograms could not be filled rightly."""
    regions = [*analysis.subsamples, *analysis.validation]
    by_region = any(part.histogram for part in analysis.subsamples.values())
    ready_made = any(map(analysis.has_histograms, analysis.samples.values()))
    sides = {v.histogram: n for n, s in analysis.systematics.items() for v in s.variations}
    for name, plot in analysis.plots.items():
        with problems.at(f"plots.{name}"):
            for region in set(plot.subsamples or ()) - set(regions):
                raise unknown_name("subsample or validation region", region, regions)
            if bool(plot.histogram) != ready_made:
                raise InputError("give its histogram if, and only if, samples have histograms")
            for fixed in (each for each in sides if each and "{nominal}" not in each):
                raise InputError(
                    f"systematics.{sides[fixed]} names the histogram of the fitted variable "
                    "alone; write that name with {nominal}"
                )
    for name, spec in analysis.validation.items():
        with problems.at(f"validation.{name}"):
            if name in analysis.subsamples:
                raise InputError("a subsample has this name; rename one")
            if typed := analysis.key_typing_yields():
                raise InputError(f"it needs yields from the weights; remove {typed}")
            if bool(spec.histogram) != by_region:
                raise InputError("give its histogram if, and only if, the subsamples have one")
            if spec.cut and all(map(analysis.has_histograms, analysis.samples.values())):
                raise InputError("its cut applies to events, but every sample has histograms")
            for fixed in (each for each in sides if each and "{" not in each):
                if not analysis.systematics[sides[fixed]].subsamples:
                    raise InputError(
                        f"systematics.{sides[fixed]} names one histogram for all regions; "
                        "write that name with {nominal} or {subsample}"
                    )


def _check_subsamples(analysis: Contents, names: list[str] | None) -> None:
    for name in names or ():
        if name not in analysis.subsamples:
            raise unknown_name("subsample", name, analysis.subsamples)


def _check_layouts(analysis: Contents, problems: Problems) -> None:
    for name, layout in analysis.layouts.items():
        with problems.at(f"layouts.{name}.fit"):
            (analysis.reconstruction or ReconstructionSpec()).step.of(None, layout.fit, whole=False)
    known = [*analysis.layouts, *BUILT_IN]
    inputs = {f"samples.{name}": each for name, each in analysis.samples.items()}
    for place, spec in {**inputs, "data": analysis.data}.items():
        if spec and spec.layout and spec.layout not in known and not Path(spec.layout).suffix:
            problems.add(unknown_name("layout", spec.layout, known), place)


def _check_normalisation(
    analysis: Contents, sample: SampleSpec, variation: Variation | None = None
) -> None:
    typed = isinstance(sample.sum_of_weights, float | dict)
    if sample.expected and analysis.has_histograms(sample):
        raise InputError("expected needs events; give ready-made histograms a scale")
    if variation is None and sample.cross_section:
        if analysis.luminosity is None:
            raise InputError("its cross_section needs a luminosity, at the top of the file")
        if analysis.has_histograms(sample) and sample.sum_of_weights is None:
            raise InputError("ready-made histograms need sum_of_weights for a cross_section")
    elif variation and variation.files:
        if typed and not variation.sum_of_weights:
            raise InputError("its files need their own sum_of_weights, as the sample has one")
        if (variation.cross_section or variation.sum_of_weights) and not sample.cross_section:
            raise InputError("its files are normalised, but the sample has no cross_section")


def _check_replacements(analysis: Contents, systematic: str) -> None:
    """A column that is computed afresh would undo its replacement without a word."""
    weights = (analysis.samples[name].weight for name in analysis.varied_samples(systematic))
    formulas = [*analysis.define.items(), *(("weight", each) for each in weights if each)]
    afresh = {name for name, formula in formulas if name not in columns_in(formula)}
    afresh |= {*analysis.outputs, *analysis.reconstructed}
    for variation in analysis.systematics[systematic].variations:
        for name in sorted(variation.replace.keys() & afresh):
            raise InputError(f"{name} is computed afterwards; replace a column that it reads")
