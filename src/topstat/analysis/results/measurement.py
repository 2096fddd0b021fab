"""One method's ensemble test and its fit to the data."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from topstat._support.storage.files import FORMAT, write_json
from topstat.analysis.build.bootstrap import ROW, template_spread, with_template_row
from topstat.analysis.build.pipeline import Pipeline, Ready
from topstat.analysis.results.blinding import blinding_of
from topstat.analysis.results.cross_calibration import CrossCalibration
from topstat.analysis.results.fitted_shifts import with_shifts_at_fit
from topstat.analysis.results.goodness_of_fit import Agreement, agreement
from topstat.analysis.results.inference import infer, strength_sections
from topstat.analysis.results.more_data import at_luminosities
from topstat.analysis.results.quoting import Quoting, results_table
from topstat.analysis.results.several import (
    PARAMETERS,
    Regions,
    joint_section,
    regions_of,
    with_all_shifts_at_fit,
    with_first,
)
from topstat.analysis.results.spectra import spectrum_sections
from topstat.analysis.results.template_noise import noise_findings
from topstat.analysis.results.uncalibrated import with_uncalibrated_errors
from topstat.analysis.results.uncertainties import budget_sections
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.morphing_checks import (
    UNTESTED,
    model_with_morphing_checks,
    with_morphing_checks,
)
from topstat.ensembles.recording import Destination
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import sides_in_quadrature
from topstat.ensembles.summary import Summary, without_nan
from topstat.ensembles.toys import Plan
from topstat.ensembles.verdict import Tolerances, VerdictCheck
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.inference.blind import blind_scan
from topstat.inference.fit import fit
from topstat.inference.profile import FitError
from topstat.loading import take_steps
from topstat.model.binned.model import BinnedModel
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table
from topstat.prepare import stored
from topstat.report.folder import save_with_report
from topstat.report.method import MethodResult

_MOST_RANKED = 6
_UNCALIBRATED = "The correlations and contours are the fit's own, before calibration."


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
        reference=analysis.references,
        asimov=plan.asimov,
        tolerances=tolerances,
        workers=preparer.workers,
        label=f"{name}: toys",
        out=out,
    )
    no_total, slopes = list[Table](), list[Table]()
    if pipeline.plan.calibrates and result.summary.other_pois:
        together = CrossCalibration.of(result.summary)
        summary = together.summary([each.name for each in toys.systematics if each.in_total])
        result, slopes = replace(result, summary=summary), [together.table()]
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
    regions = Regions() if pipeline.plan.calibrates else regions_of(preparer, model, dataset)
    summary = inference.judged(_with_morphing(summary, morphing), tolerances)
    summary = regions.judged(summary, tolerances)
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
    measurements, shift, curve = dict[str, Measurement](), None, None
    goodness, several = Agreement(), bool(summary.other_pois)
    if built.dataset is not None and analysis.data is not None:
        fitted = fit(model, built.dataset)
        # Shifts that change with the value would give a blind one away.
        if not blind:
            at_fit = with_all_shifts_at_fit if several else with_shifts_at_fit
            summary = at_fit(summary, preparer, model, toys, fitted, counted)
        quoting = Quoting(pipeline, name, model, inference, regions, blinding if blind else None)
        measurements = quoting.measurements(fitted, summary)
        if (first := measurements[summary.poi]).fit.valid:
            goodness = agreement(model, built.dataset, fitted.values, toys.reference)
        first = replace(first, goodness_of_fit=goodness.p_value)
        failed = dict.fromkeys(check.reason for check in morphing)
        remarks = [first.poor_fit, first.warning, noise.warning, *failed]
        measurements[summary.poi] = replace(first, warning=" ".join(filter(None, remarks)))
        if blind:
            shift = first.value - fitted[summary.poi].value
            with suppress(FitError):
                shifts = {poi: first.fit[poi].value - fitted[poi].value for poi in fitted.pois}
                curve = blind_scan(model, built.dataset, shifts)
    budget, diagnostics = list[Table](), list[Section]()
    for place, poi in enumerate(analysis.quoted):
        own, measured = summary.of_poi(poi), measurements.get(poi)
        parts, tables, sections = budget_sections(
            analysis,
            replace(built, model=with_first(built.model, poi)) if place else built,
            toys,
            own,
            uncounted,
            measured,
            folder / "parameters" / f"{place + 1}" if place else folder,
            shift,
            None if place else goodness.full,
            brief=pipeline.plan.calibrates and summary is result.summary,
            # A blind ranking hides the first parameter alone.
            ranked=place < _MOST_RANKED and not (several and blind),
        )
        budget += tables
        diagnostics += (
            [_of_further(each, poi, place) for each in sections[:1]] if place else sections
        )
        if measured:
            external = [s for n, s in (own.systematics or {}).items() if n in counted]
            measurements[poi] = replace(
                measured,
                statistical=parts.statistical if parts and measured.fit.valid else None,
                systematic_sides=sides_in_quadrature(external) if external else None,
            )
    budget += [*no_total, *(Table("Files", [], [], remark) for remark in built.remarks)]
    errors = [*budget, *noise.tables]
    sections = [
        *[Section("Uncertainties", "", errors)] * bool(errors),
        *built.exhibits,
        *diagnostics,
    ]
    tables = [*(built.morphing.tables() if built.morphing else ()), *noise.tables, *budget]
    measurement, numbers = measurements.get(summary.poi), dict[str, Any]()
    unfolded, leading = spectrum_sections(analysis, built, dataset, summary, folder)
    if len(analysis.quoted) > 1 or regions.found:
        # A ratio's own Asimov data are of its summaries, which say little of the other parameters.
        expected = toys.reference.supply(model).asimov() if slopes and dataset is None else None
        joint, numbers = joint_section(preparer, model, dataset, regions, expected)
        if slopes:
            joint = replace(joint, text=f"{joint.text} {_UNCALIBRATED}".strip())
        results = results_table(measurements, summary, analysis.quoted)
        leading.append(replace(joint, items=[results, *slopes, *joint.items]))
        numbers["results"] = {n: each.to_dict()["calibrated"] for n, each in measurements.items()}
        write_json(folder / PARAMETERS, {"format": FORMAT, "blind": blind, **without_nan(numbers)})
    leading += strength_sections(analysis, name, inference, dataset, measurement, folder)
    tables += [item for each in leading for item in each.items if isinstance(item, Table)]
    if measurement:
        write_json(folder / "result.json", measurement.to_dict())
    return MethodResult(
        model,
        result,
        [*leading, *sections],
        dataset,
        measurement,
        tables,
        seconds,
        larger,
        curve,
        uncounted,
        measurements=measurements,
        unfolded=unfolded,
    )


def _of_further(ranking: Section, poi: str, place: int) -> Section:
    items = [
        replace(i, name=f"{i.name}-{place + 1}") if isinstance(i, Plot) else i
        for i in ranking.items
    ]
    return replace(ranking, title=f"{ranking.title} of {poi}", items=items)


def _with_morphing(summary: Summary, morphing: list[VerdictCheck]) -> Summary:
    """The summary of a morphing that was tested, if it was."""
    if not morphing:
        return summary

    def kept(own: Summary) -> list[VerdictCheck]:
        return [check for check in own.checks if check.name != UNTESTED]

    others = {n: own.with_checks(kept(own)) for n, own in (summary.other_pois or {}).items()}
    return replace(summary, other_pois=others or None).with_checks([*kept(summary), *morphing])
