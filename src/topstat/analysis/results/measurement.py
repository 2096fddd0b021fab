"""One method's ensemble test and its fit to the data."""

import time
from contextlib import suppress
from dataclasses import replace

from topstat._support.storage.files import write_json
from topstat.analysis.build.base import Trained, data_input
from topstat.analysis.build.bootstrap import ROW, template_spread, with_template_row
from topstat.analysis.config.schema import Analysis
from topstat.analysis.model_ensemble import save_with_report
from topstat.analysis.results.blinding import blinding_of
from topstat.analysis.results.goodness_of_fit import Agreement, agreement
from topstat.analysis.results.inference import Inference, infer, strength_sections
from topstat.analysis.results.luminosity import at_luminosities
from topstat.analysis.results.template_noise import NoiseFindings, noise_findings
from topstat.analysis.results.uncertainties import budget_sections
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.morphing_checks import UNTESTED, with_morphing_checks
from topstat.ensembles.recording import Destination
from topstat.ensembles.run import ensemble
from topstat.ensembles.summary import Summary
from topstat.ensembles.verdict import Check, Tolerances
from topstat.fitting.blinding import Blinding
from topstat.fitting.single import FitResult
from topstat.formats.pyhf.workspace import Workspace
from topstat.inference.blind import blind_scan
from topstat.inference.fit import fit
from topstat.inference.profile import FitError
from topstat.loading import take_steps
from topstat.methods.morphing_test import MorphingSection
from topstat.model.binned.model import BinnedModel
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table
from topstat.report.method import MethodResult

_BLIND_UNIFIED = (
    "A Feldman-Cousins interval shows how near the bound is, so it replaces this one only after "
    "unblinding."
)
_WEIGHTED = "The data have weights, which the errors count. Stock pyhf's on the workspace do not."
_NO_UNIFIED = (
    "No Feldman-Cousins interval was found, so this is the profile's, which is not judged."
)


def measure(
    preparer: Preparer, name: str, trained: Trained, out: Destination, *, blind: bool
) -> MethodResult:
    """Test one method's likelihood, fit the data with it, and write its folder."""
    analysis, plan, model = preparer.analysis, preparer.analysis.ensemble, trained.model
    folder, began = out.draft, time.perf_counter()
    tolerances = Tolerances.with_changes(plan.tolerances)
    result = ensemble(
        model,
        trained.sources,
        toys=plan.toys,
        seed=plan.seed,
        systematics=trained.systematics,
        reference=analysis.parameter.reference,
        asimov=plan.asimov,
        tolerances=tolerances,
        workers=preparer.workers,
        label=f"{name}: toys",
        out=out,
    )
    seconds = {"training": trained.seconds, "toys": time.perf_counter() - began}
    larger = at_luminosities(model, trained.pool, plan, preparer.workers) if trained.pool else {}
    uncounted = [each.name for each in trained.systematics if not each.in_total]
    if plan.bootstrap and trained.replica and trained.pool:
        spread = template_spread(trained.replica, trained.pool, plan, preparer.workers)
        # A workspace's staterror already puts this uncertainty into the fit's own error.
        in_total = not isinstance(model, BinnedModel)
        uncounted += [] if in_total else [ROW]
        summary = with_template_row(result.summary, spread, in_total=in_total)
        result = replace(result, summary=summary)
    dataset = None if blind else trained.dataset
    inference, morphing = infer(preparer, model, dataset), _morphing_checks(trained)
    summary = inference.judged(_with_morphing(result.summary, morphing), tolerances)
    result = replace(result, summary=summary)
    save_with_report(result, folder)
    blinding, seen = blinding_of(preparer), [each.to_dict() for each in trained.trained_on]
    data = data_input(analysis) if analysis.data and analysis.data.files else None
    recipe = preparer.recipe(data).model_copy(update={"blinding": blinding, "trained_on": seen})
    steps = recipe.model_dump(mode="json")
    model = model.with_preparation(steps, take_steps)
    for file, content in trained.files.items():
        if isinstance(content, Workspace):
            with_morphing_checks(content, morphing).with_preparation(steps).save(folder / file)
        else:
            content.with_preparation(steps, take_steps).save(folder / file)
    noise = noise_findings(trained, summary.systematics or {})
    measurement = shift = curve = None
    goodness = Agreement()
    if trained.dataset is not None and analysis.data is not None:
        fitted, hidden = fit(model, trained.dataset), blinding if blind else None
        measurement = _measured(analysis, trained, fitted, summary, inference, noise, hidden)
        if measurement.fit.valid:
            goodness = agreement(model, trained.dataset, fitted.values)
        measurement = replace(measurement, goodness_of_fit=goodness.p_value)
        failed = [check.reason for check in morphing]
        remarks = [measurement.poor_fit, measurement.warning, *dict.fromkeys(failed)]
        measurement = replace(measurement, warning=" ".join(filter(None, remarks)))
        write_json(folder / "result.json", measurement.to_dict())
        if blind:
            shift = measurement.value - fitted[result.summary.poi].value
            with suppress(FitError):
                curve = blind_scan(model, trained.dataset, shift)
    budget, diagnostics = budget_sections(
        analysis, trained, summary, measurement, folder, shift, goodness.full
    )
    errors = [*budget, *noise.tables]
    first = [Section("Uncertainties", "", errors)] if errors else []
    sections = [*first, *trained.sections, *diagnostics]
    tables = [*trained.tables, *noise.tables, *budget]
    for section in strength_sections(analysis, inference, dataset, folder):
        sections.insert(0, section)
        tables += [item for item in section.items if isinstance(item, Table)]
    return MethodResult(
        model, result, sections, dataset, measurement, tables, seconds, larger, curve, uncounted
    )


def _morphing_checks(trained: Trained) -> list[Check]:
    """Those of the leave-one-out test that the report shows, if there is one."""
    tests = [each.test for each in trained.sections if isinstance(each, MorphingSection)]
    return [check for test in tests for check in test.checks]


def _with_morphing(summary: Summary, morphing: list[Check]) -> Summary:
    """The summary of a morphing that was tested, if it was."""
    others = [check for check in summary.checks if check.name != UNTESTED]
    return summary.with_checks([*others, *morphing]) if morphing else summary


def _measured(
    analysis: Analysis,
    trained: Trained,
    fitted: FitResult,
    summary: Summary,
    inference: Inference,
    noise: NoiseFindings,
    blinding: Blinding | None,
) -> Measurement:
    """The result that is quoted, with the interval that the analysis asks for."""
    assert analysis.data
    parameters, poi = trained.model.parameters.widened, trained.model.parameters.poi_index
    unified = None if blinding else inference.results.get("feldman_cousins")
    found = Measurement.of(
        fitted,
        summary,
        analysis.data.pseudo,
        calibrate=trained.calibrate,
        profiled=isinstance(trained.model, BinnedModel),
        noise_share=noise.share,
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
