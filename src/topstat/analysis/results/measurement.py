"""One method's ensemble test and its fit to the data."""

import time
from contextlib import suppress
from dataclasses import replace

from topstat._support.storage.files import write_json
from topstat.analysis.build.bootstrap import ROW, template_spread, with_template_row
from topstat.analysis.build.pipeline import Pipeline, Ready
from topstat.analysis.results.blinding import blinding_of
from topstat.analysis.results.fitted_shifts import with_shifts_at_fit
from topstat.analysis.results.goodness_of_fit import Agreement, agreement
from topstat.analysis.results.inference import Inference, infer, strength_sections
from topstat.analysis.results.more_data import at_luminosities
from topstat.analysis.results.template_noise import NoiseFindings, noise_findings
from topstat.analysis.results.uncalibrated import with_uncalibrated_errors
from topstat.analysis.results.uncertainties import budget_sections
from topstat.blinding import Blinding
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.morphing_checks import (
    UNTESTED,
    model_with_morphing_checks,
    with_morphing_checks,
)
from topstat.ensembles.recording import Destination
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import sides_in_quadrature
from topstat.ensembles.summary import Summary
from topstat.ensembles.toys import Plan
from topstat.ensembles.verdict import Tolerances, VerdictCheck
from topstat.fitting.single import FitResult
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.inference.blind import blind_scan
from topstat.inference.fit import fit
from topstat.inference.profile import FitError
from topstat.loading import take_steps
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table
from topstat.prepare import stored
from topstat.report.folder import save_with_report
from topstat.report.method import MethodResult

_BLIND_UNIFIED = (
    "A Feldman-Cousins interval shows how near the bound is, so it replaces this one only after "
    "unblinding."
)
_WEIGHTED = "The data have weights, which the errors count. Stock pyhf's on the workspace do not."
_NO_UNIFIED = (
    "No Feldman-Cousins interval was found, so this is the profile's, which is not judged."
)


def measure(pipeline: Pipeline, name: str, ready: Ready, out: Destination) -> MethodResult:
    """Test one method's likelihood, fit the data with it, and write its folder."""
    preparer, blind, (built, toys, training) = pipeline.preparer, pipeline.blind, ready
    analysis, plan, model = preparer.analysis, preparer.analysis.ensemble, built.model
    folder, began = out.draft, time.perf_counter()
    tolerances = Tolerances.with_changes(plan.tolerances)
    result = ensemble(
        model,
        toys.sources,
        toys=plan.toys,
        seed=plan.seed,
        systematics=toys.systematics,
        reference=analysis.parameter.reference,
        asimov=plan.asimov,
        tolerances=tolerances,
        workers=preparer.workers,
        label=f"{name}: toys",
        out=out,
    )
    no_total = list[Table]()
    if not analysis.parameter.strength:
        again = Plan(plan.toys, plan.seed, "none", preparer.workers)
        summary, no_total = with_uncalibrated_errors(result.summary, model, toys, again)
        result = replace(result, summary=summary)
    seconds = {"training": training, "toys": time.perf_counter() - began}
    uncounted = [each.name for each in toys.systematics if each.parameters or not each.in_total]
    if plan.bootstrap:
        spread = template_spread(built.replica, toys.reference, plan, preparer.workers)
        # A workspace's staterror already puts this uncertainty into the fit's own error.
        in_total = not isinstance(model, BinnedModel)
        uncounted += [] if in_total else [ROW]
        summary = with_template_row(result.summary, spread, in_total=in_total)
        result = replace(result, summary=summary)
    toys = toys.encoded_by(model)
    larger, summary = at_luminosities(model, toys, result.summary, plan, preparer.workers)
    dataset = None if blind else built.dataset
    inference = infer(preparer, model, dataset)
    morphing = built.morphing.checks if built.morphing else []
    summary = inference.judged(_with_morphing(summary, morphing), tolerances)
    result = replace(result, summary=summary)
    save_with_report(result, folder)
    blinding, seen = blinding_of(preparer), [each.to_dict() for each in toys.unusable]
    steps = stored.to_dict(preparer.recipe(), preparer.mark(), blinding, seen)
    model = model.with_preparation(steps, take_steps)
    for file, content in built.files.items():
        if isinstance(content, Workspace):
            with_morphing_checks(content, morphing).with_preparation(steps).save(folder / file)
        else:
            if built.morphing and isinstance(content, HistogramModel):
                content = model_with_morphing_checks(content, morphing)
            content.with_preparation(steps, take_steps).save(folder / file)
    counted = [each for each in summary.systematics or () if each not in uncounted]
    noise = noise_findings(built, toys, summary.systematics or {})
    measurement = shift = curve = None
    goodness = Agreement()
    if built.dataset is not None and analysis.data is not None:
        fitted, hidden = fit(model, built.dataset), blinding if blind else None
        # Shifts that change with the value would give a blind one away.
        if not blind:
            summary = with_shifts_at_fit(summary, preparer, model, toys, fitted, counted)
        measurement = _measured(pipeline, name, model, fitted, summary, inference, noise, hidden)
        if measurement.fit.valid:
            goodness = agreement(model, built.dataset, fitted.values, toys.reference)
        measurement = replace(measurement, goodness_of_fit=goodness.p_value)
        failed = [check.reason for check in morphing]
        remarks = [measurement.poor_fit, measurement.warning, *dict.fromkeys(failed)]
        measurement = replace(measurement, warning=" ".join(filter(None, remarks)))
        if blind:
            shift = measurement.value - fitted[result.summary.poi].value
            with suppress(FitError):
                curve = blind_scan(model, built.dataset, shift)
    parts, budget, diagnostics = budget_sections(
        analysis,
        built,
        toys,
        summary,
        uncounted,
        measurement,
        folder,
        shift,
        goodness.full,
        brief=pipeline.plan.calibrates and summary is result.summary,
    )
    budget += no_total
    if measurement:
        external = [s for n, s in (summary.systematics or {}).items() if n in counted]
        measurement = replace(
            measurement,
            statistical=parts.statistical if parts and measurement.fit.valid else None,
            systematic_sides=sides_in_quadrature(external) if external else None,
        )
        write_json(folder / "result.json", measurement.to_dict())
    errors = [*budget, *noise.tables]
    first = [Section("Uncertainties", "", errors)] if errors else []
    sections = [*first, *built.exhibits, *diagnostics]
    tables = [*(built.morphing.tables() if built.morphing else ()), *noise.tables, *budget]
    for section in strength_sections(analysis, name, inference, dataset, measurement, folder):
        sections.insert(0, section)
        tables += [item for item in section.items if isinstance(item, Table)]
    return MethodResult(
        model, result, sections, dataset, measurement, tables, seconds, larger, curve, uncounted
    )


def _with_morphing(summary: Summary, morphing: list[VerdictCheck]) -> Summary:
    """The summary of a morphing that was tested, if it was."""
    others = [check for check in summary.checks if check.name != UNTESTED]
    return summary.with_checks([*others, *morphing]) if morphing else summary


def _measured(
    pipeline: Pipeline,
    name: str,
    model: Likelihood,
    fitted: FitResult,
    summary: Summary,
    inference: Inference,
    noise: NoiseFindings,
    blinding: Blinding | None,
) -> Measurement:
    """The result that is quoted, with the interval that the analysis asks for."""
    analysis = pipeline.preparer.analysis
    assert analysis.data
    parameters, poi = model.parameters.widened, model.parameters.poi_index
    unified = None if blinding else inference.results.get("feldman_cousins")
    lacking = ("fixed", "binomial") if pipeline.plan.fits_totals(name) else ("fixed",)
    found = Measurement.of(
        fitted,
        summary,
        analysis.data.pseudo,
        calibrate=pipeline.plan.calibrates,
        narrow=analysis.ensemble.counts not in lacking and not analysis.fitted(name),
        blinding=blinding,
        unified=unified and (unified.lower, unified.upper),
        limits=(float(parameters.lower[poi]), float(parameters.upper[poi])),
    )
    remarks = [found.warning, replace(found.fit, poor_fit="").warning, noise.warning]
    if unified and len(unified.pieces) > 1:
        remarks.append("The Feldman-Cousins region has further pieces: see the inference.")
    if fitted.effective_events:
        remarks.append(_WEIGHTED)
    if analysis.inference and analysis.inference.feldman_cousins and not unified:
        remarks.append(_BLIND_UNIFIED if blinding else _NO_UNIFIED)
    return replace(found, warning=" ".join(filter(None, remarks)))
