"""One method's ensemble test and its fit to the data."""

import time
from contextlib import suppress
from dataclasses import replace

from topstat.analysis.bootstrap import ROW, template_spread, with_template_row
from topstat.analysis.budget import budget_sections
from topstat.analysis.generated import survey
from topstat.analysis.luminosity import at_luminosities
from topstat.analysis.model_test import save_with_report
from topstat.analysis.models import take_steps
from topstat.analysis.noise import noise_findings
from topstat.analysis.preparation import Preparer
from topstat.analysis.strength import strength_sections
from topstat.analysis.study import Trained, data_input
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.recording import Destination
from topstat.ensembles.run import ensemble
from topstat.ensembles.verdict import Tolerances
from topstat.fitting.blinding import Blinding
from topstat.inference.blind import blind_scan
from topstat.inference.fit import fit
from topstat.inference.profile import FitError
from topstat.likelihood.binned.model import BinnedModel
from topstat.likelihood.binned.workspace import Workspace
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table
from topstat.report.method import MethodResult
from topstat.storage.files import write_json
from topstat.templates.building import STRENGTH_BOUNDS


def measure(
    preparer: Preparer, name: str, trained: Trained, out: Destination, *, blind: bool
) -> MethodResult:
    """Test one method's likelihood, fit the data with it, and write its folder."""
    analysis, plan, model = preparer.analysis, preparer.analysis.ensemble, trained.model
    folder, began = out.draft, time.perf_counter()
    result = ensemble(
        model,
        trained.sources,
        toys=plan.toys,
        seed=plan.seed,
        systematics=trained.systematics,
        reference=analysis.parameter.reference,
        asimov=plan.asimov,
        tolerances=Tolerances.with_changes(plan.tolerances),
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
    save_with_report(result, folder)
    blinding, seen = _blinding(preparer), [each.to_dict() for each in trained.trained_on]
    data = data_input(analysis) if analysis.data and analysis.data.files else None
    recipe = preparer.recipe(data).model_copy(update={"blinding": blinding, "trained_on": seen})
    steps = recipe.model_dump(mode="json")
    model = model.with_preparation(steps, take_steps)
    for file, content in trained.files.items():
        if isinstance(content, Workspace):
            content.with_preparation(steps).save(folder / file)
        else:
            content.with_preparation(steps, take_steps).save(folder / file)
    noise, noise_share, noise_warning = noise_findings(trained, result.summary.systematics or {})
    measurement = shift = curve = None
    if trained.dataset is not None and analysis.data is not None:
        fitted = fit(model, trained.dataset)
        measurement = Measurement.of(
            fitted,
            result.summary,
            analysis.data.pseudo,
            calibrate=trained.calibrate,
            profiled=isinstance(model, BinnedModel),
            noise_share=noise_share,
            blinding=blinding if blind else None,
        )
        warning = " ".join(filter(None, [measurement.warning, trained.warning, noise_warning]))
        measurement = replace(measurement, warning=warning)
        write_json(folder / "result.json", measurement.to_dict())
        if blind:
            shift = measurement.value - fitted[result.summary.poi].value
            with suppress(FitError):
                curve = blind_scan(model, trained.dataset, shift)
    budget, diagnostics = budget_sections(
        analysis, trained, result.summary, measurement, folder, shift
    )
    first = [Section("Uncertainties", "", [*budget, *noise])] if budget or noise else []
    sections, tables = [*first, *trained.sections, *diagnostics], [*trained.tables, *noise, *budget]
    dataset = None if blind else trained.dataset
    for section in strength_sections(preparer, model, dataset, folder):
        sections.insert(0, section)
        tables += [item for item in section.items if isinstance(item, Table)]
    return MethodResult(
        model, result, sections, dataset, measurement, tables, seconds, larger, curve, uncounted
    )


def _blinding(preparer: Preparer) -> Blinding:
    """The same for every method, and for every run whose samples span about the same range."""
    analysis, parameter = preparer.analysis, preparer.analysis.parameter
    low, high = parameter.bounds or STRENGTH_BOUNDS
    if not parameter.strength:
        low, *_, high = survey(preparer, analysis.samples[analysis.signal]).values
    phrase = analysis.data.blinding if analysis.data else ""
    return Blinding.of(phrase, parameter.reference, low, high)
