"""Running an analysis file, from its samples to its report."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from topstat.analysis.bootstrap import template_spread, with_template_row
from topstat.analysis.budget import budget_sections
from topstat.analysis.event_study import EventStudy
from topstat.analysis.histogram_study import HistogramStudy
from topstat.analysis.inputs import Inputs
from topstat.analysis.luminosity import at_luminosities
from topstat.analysis.model_test import save_with_report
from topstat.analysis.noise import noise_findings
from topstat.analysis.preparation import Preparer
from topstat.analysis.recipe import PREPARED
from topstat.analysis.schema import Analysis
from topstat.analysis.study import Study, Trained, draws_bins
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.run import ensemble
from topstat.ensembles.verdict import Tolerances
from topstat.errors import located
from topstat.events.reading import write_parquet
from topstat.fitting.single import fit
from topstat.likelihood.binned.model import BinnedModel
from topstat.likelihood.unbinned.subsample import ASSIGNED
from topstat.methods.base import Method, Needs
from topstat.methods.template import Template
from topstat.plotting.sections import Section
from topstat.report.analysis import AnalysisResult, analysis_contents
from topstat.report.method import MethodResult
from topstat.report.page import REPORT_ENTRIES, write_page
from topstat.storage.files import AnyPath, write_json
from topstat.storage.folders import Output, ResultFolder
from topstat.storage.records import file_hashes

_DATA = "data.parquet"
_COMPARISON = "comparison.json"


def run(
    path: AnyPath,
    *,
    out: AnyPath | None = None,
    methods: Sequence[str] | None = None,
    toys: int | None = None,
    seed: int | None = None,
    bootstrap: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    default_out: str | None = None,
) -> AnalysisResult:
    """Run an analysis file, and write its results and report to a folder.

    `methods`, `toys`, `seed` and `bootstrap` replace the file's. With no `out`, the folder is
    the first free one named after the file, beside it, or after `default_out`.
    """
    path, analysis = Path(path), Analysis.from_file(path)
    given = {"toys": toys, "seed": seed, "bootstrap": bootstrap}
    changes = {name: value for name, value in given.items() if value is not None}
    plan = analysis.ensemble.from_dict(analysis.ensemble.model_dump() | changes)
    analysis = analysis.model_copy(update={"ensemble": plan})
    chosen = analysis.chosen_methods(list(methods) if methods else None)
    inputs = Inputs(path.parent, analysis.parameter.name)
    preparer = Preparer(analysis, inputs, workers, Needs.of(chosen.values()))
    with located(path):
        hashes = file_hashes(_all_files(preparer))
    settings = analysis.model_dump(mode="json", exclude={"ensemble": {"toys"}})
    folder = ResultFolder.choose(
        Output(out, overwrite),
        default_out or str(path.with_name(f"{path.stem}-results")),
        entries=(*REPORT_ENTRIES, _DATA, _COMPARISON, *chosen),
        settings={"analysis": settings, "methods": list(chosen), "inputs": hashes},
        toys=plan.toys,
    )
    with folder.writing() as draft:
        with located(path):
            study = _study(preparer, chosen)
            results = {}
            for name, method in chosen.items():
                with located(f"methods.{name}"):
                    results[name] = _test_and_fit(
                        preparer, name, study.train(name, method), draft / name
                    )
        if (data := study.data) is not None:
            data = data.with_columns({PREPARED: np.ones(len(data), dtype=np.bool_)})
            write_parquet(
                data.keep_columns(n for n in data.columns if n != ASSIGNED), draft / _DATA
            )
        result = AnalysisResult(
            title=analysis.title,
            description=analysis.description,
            unit=analysis.parameter.unit,
            labels=analysis.labels,
            methods=results,
            selection=study.selection(),
            folder=folder.path,
            left_out=analysis.unsuited_methods() if list(methods or ()) == ["all"] else {},
        )
        if len(results) > 1 or plan.luminosities:
            write_json(draft / _COMPARISON, result.comparison.to_dict())
        contents = analysis_contents(result, draft)
        contents.save(draft)
        write_page(contents, draft)
    return result


def _study(preparer: Preparer, methods: Mapping[str, Method]) -> Study:
    if not draws_bins(preparer.analysis, list(methods)):
        return EventStudy(preparer)
    (template,) = methods.values()
    assert isinstance(template, Template)
    return HistogramStudy(preparer, template)


def _test_and_fit(preparer: Preparer, name: str, trained: Trained, folder: Path) -> MethodResult:
    """Test one method's likelihood, fit the data with it, and write its folder."""
    analysis, plan, model = preparer.analysis, preparer.analysis.ensemble, trained.model
    began = time.perf_counter()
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
    )
    seconds = {"training": trained.seconds, "toys": time.perf_counter() - began}
    larger = at_luminosities(model, trained.pool, plan, preparer.workers) if trained.pool else {}
    if plan.bootstrap and trained.replica and trained.pool:
        spread = template_spread(trained.replica, trained.pool, plan, preparer.workers)
        # A workspace's staterror already puts this uncertainty into the fit's own error.
        in_total = not isinstance(model, BinnedModel)
        summary = with_template_row(result.summary, spread, in_total=in_total)
        result = replace(result, summary=summary)
    save_with_report(result, folder)
    for file, content in trained.files.items():
        preparer.recipe().save_with(content, folder / file)
    noise, noise_share, noise_warning = noise_findings(trained, result.summary.systematics or {})
    measurement = None
    if trained.dataset is not None and analysis.data is not None:
        measurement = Measurement.of(
            fit(model, trained.dataset),
            result.summary,
            analysis.data.pseudo,
            calibrate=trained.calibrate,
            profiled=isinstance(model, BinnedModel),
            noise_share=noise_share,
        )
        warning = " ".join(filter(None, [measurement.warning, trained.warning, noise_warning]))
        measurement = replace(measurement, warning=warning)
        write_json(folder / "result.json", measurement.to_dict())
    budget, diagnostics = budget_sections(analysis, trained, result.summary, measurement, folder)
    first = [Section("Uncertainties", "", [*budget, *noise])] if budget or noise else []
    sections, tables = [*first, *trained.sections, *diagnostics], [*trained.tables, *noise, *budget]
    return MethodResult(
        model, result, sections, trained.dataset, measurement, tables, seconds, larger
    )


def _all_files(preparer: Preparer) -> list[str]:
    """Every input, so that a missing one is named before any long work."""
    analysis, inputs = preparer.analysis, preparer.inputs
    groups = {f"samples.{name}": spec.files for name, spec in analysis.samples.items()}
    for name, systematic in analysis.systematics.items():
        sides = {"up": systematic.up, "down": systematic.down, "reference": systematic.reference}
        sides |= {f"members.{index}": each for index, each in enumerate(systematic.members)}
        for side, variation in sides.items():
            groups[f"systematics.{name}.{side}"] = (variation and variation.files) or {}
    if analysis.data and analysis.data.files:
        groups["data"] = {None: analysis.data.files}
    files = []
    for place, group in groups.items():
        with located(place):
            files += [file for patterns in group.values() for file in inputs.expand(patterns)]
    layouts = [spec.layout for spec in (*analysis.samples.values(), analysis.data) if spec]
    return files + [str(inputs.layout(name)) for name in layouts if name and name.endswith(".toml")]
