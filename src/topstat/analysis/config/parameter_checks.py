"""What several parameters, their formulas and an unfolding demand of the other tables."""

from topstat._support.errors import InputError, unknown_name
from topstat.analysis.config.contents import Contents
from topstat.analysis.config.problems import Problems
from topstat.model.formulas.parsing import Formulas

_FOR_EVENTS = ("fiducial", "generator_weight", "reweighted")
_FOR_HISTOGRAMS = ("migrations", "truth_axes", "bin_by_bin")


def check_parameters(analysis: Contents, problems: Problems) -> None:
    """Note each parameter, formula, set of hypotheses and truth bin that cannot be fitted."""
    with problems.at("parameters"):
        _check_formulas(analysis)
    for name, sample in analysis.samples.items():
        if sample.hypotheses:
            with problems.at(f"samples.{name}.hypotheses"):
                _check_hypotheses(analysis, name)
    for name in () if problems.has("samples") else analysis.samples:
        with problems.at(f"samples.{name}"):
            _check_sample(analysis, name)
    if isinstance(pseudo := analysis.data and analysis.data.pseudo, dict):
        for name in pseudo.keys() - analysis.references.keys():
            problems.add(unknown_name("fitted parameter", name, analysis.references), "data.pseudo")
    if analysis.in_situ and (name := analysis.in_situ.systematic) in analysis.parameters:
        problems.add(f"{name} is fitted already, as a parameter; remove [in_situ]", "in_situ")
    asked = analysis.inference
    of_strength = asked and (asked.cross_section or asked.significance or asked.limit)
    if asked and not analysis.scales_signal and (of_strength or not analysis.parameters):
        problems.add("it is for a strength; set strength = true under [parameter]", "inference")
    if analysis.unfolding:
        with problems.at("unfolding"):
            _check_unfolding(analysis)
    for name, systematic in analysis.systematics.items():
        sides = systematic.variations
        if not analysis.unfolding and any(side.generated for side in sides):
            problems.add("generated is for an [unfolding]", analysis.place_of(name))
        if any(side.at_reference and not side.files for side in sides):
            problems.add("at_reference is for a variation's own files", analysis.place_of(name))
        elif any(side.at_reference and not side.cross_section for side in sides) and any(
            analysis.samples[each].cross_section and analysis.samples[each].hypotheses
            for each in (() if problems.has("samples") else analysis.varied_samples(name))
        ):
            problems.add(
                "files that are at_reference need their own cross_section, since the sample's is "
                "that of the point where it was generated",
                analysis.place_of(name),
            )


def _check_formulas(analysis: Contents) -> None:
    derived, fitted, varied = analysis.derived, analysis.references, analysis.varied_parameters
    for name in (*analysis.formulas, *analysis.parameters):
        taken = name in analysis.formulas and name in (*analysis.parameters, *fitted)
        taken |= name in analysis.systematics and name not in varied
        if taken or name in analysis.unfolded_names:
            raise InputError(f"{name} has another meaning in the file; rename it")
    inputs = Formulas(analysis.formulas | derived).inputs
    factors = {name for sample in analysis.samples.values() for name in sample.normfactors}
    known = {*fitted, *analysis.unfolded_names}
    for name, read in inputs.items():
        # A blind result would show the parameters of a derived one, unless they are hidden too.
        allowed = known if name in derived else known | factors | analysis.systematics.keys()
        for unknown in sorted(set(read) - allowed):
            raise unknown_name(f"parameter of the formula {name}", unknown, sorted(known))
    used = factors.union(*(inputs[name] for name in factors & inputs.keys()))
    used = used.union(*(s.hypotheses.parameters for s in analysis.samples.values() if s.hypotheses))
    for name in sorted(varied.keys() & used.union(*inputs.values())):
        raise InputError(
            f"{name} is given by its up and down, so no formula, normfactor or hypothesis "
            "can read it"
        )
    for name in (n for n in analysis.parameters if n in fitted and n not in {*used, *varied}):
        raise InputError(
            f"no sample depends on {name}; give its up and down, or use it in normfactors or "
            "hypotheses"
        )


def _check_sample(analysis: Contents, name: str) -> None:
    sample = analysis.samples[name]
    if sample.generated and analysis.parameter.strength:
        raise InputError("generated needs a [parameter] that has generated values")
    own = [s for n, s in analysis.samples.items() if (s.merge or n) == (sample.merge or name)]
    if len(own) > 1 and analysis.has_values(sample) and sample.role != "signal":
        raise InputError("it has generated values, so it cannot merge with another sample")
    if len({repr(each.hypotheses and analysis.hypotheses_of(each)) for each in own}) > 1:
        raise InputError("the samples that it merges with need the same hypotheses, in one order")


def _check_hypotheses(analysis: Contents, name: str) -> None:
    sample = analysis.samples[name]
    assert sample.hypotheses
    if analysis.is_unfolded(sample):
        raise InputError("an unfolded sample has a strength for each truth bin; remove one of them")
    if bool(sample.hypotheses.histograms) != analysis.has_histograms(sample):
        raise InputError("give histograms if the sample has ready-made ones, and else weights")
    if sample.hypotheses.histograms and analysis.plots:
        raise InputError("other ready-made histograms have no hypotheses; remove [plots]")
    known = [n for n in analysis.references if n in analysis.parameters]
    for each in set(sample.hypotheses.parameters) - set(known):
        raise unknown_name("parameter under [parameters]", each, known)
    analysis.hypotheses_of(sample).candidates  # noqa: B018 (it refuses too few points)


def _check_unfolding(analysis: Contents) -> None:
    spec, signals = analysis.unfolding, [analysis.samples[name] for name in analysis.signals]
    assert spec
    if any(each.normfactors for each in signals):
        raise InputError("the truth bins' strengths are the signal's rate; remove its normfactors")
    ready_made = analysis.has_histograms(signals[0])
    if any(analysis.has_histograms(each) != ready_made for each in signals):
        raise InputError("the signal's samples must all have events, or all histograms")
    for key in (k for k in (_FOR_EVENTS if ready_made else _FOR_HISTOGRAMS) if getattr(spec, k)):
        raise InputError(
            f"{key} is for a signal that has {'events' if ready_made else 'histograms'}"
        )
    if ready_made and not (spec.generated and spec.generated.histogram):
        raise InputError('name the histogram of all generated events: generated.histogram = "..."')
    if ready_made and not (spec.migrations or spec.bin_by_bin):
        raise InputError(
            "name the histogram of the truth against the reconstruction in migrations; or, if "
            "there is none, set bin_by_bin = true"
        )
    if spec.reweighted and spec.generated and spec.generated.histogram:
        raise InputError("reweighted needs the generated events, and not their histogram")
    if analysis.ensemble.points:
        raise InputError("its truths are those of reweighted; remove ensemble.points")
    if ready_made and analysis.plots:
        raise InputError("other ready-made histograms have no truth bins; remove [plots]")
    files = (spec.generated and spec.generated.files) or ()
    if len(signals) > 1 and not all("{sample}" in each for each in files):
        raise InputError("generated.files: the signal has several samples; write {sample} in it")
