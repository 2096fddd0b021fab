"""Running an analysis file, from its samples to its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topstat.analysis.inputs import Inputs
from topstat.analysis.model_test import save_with_report
from topstat.analysis.preparation import Preparer
from topstat.analysis.rejected import accepted
from topstat.analysis.samples import Samples
from topstat.analysis.schema import Analysis, Input
from topstat.analysis.yields import cutflow_table, yields_table
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.verdict import Tolerances
from topstat.errors import InputError, located
from topstat.events.reading import write_parquet
from topstat.events.table import Events
from topstat.fitting.single import fit
from topstat.likelihood.base import Likelihood
from topstat.likelihood.unbinned.mixture import Mixture
from topstat.likelihood.unbinned.subsample import ASSIGNED
from topstat.methods.base import Method, Needs
from topstat.report.analysis import AnalysisResult, MethodResult, analysis_contents
from topstat.report.page import REPORT_ENTRIES, write_page
from topstat.storage.files import AnyPath, write_json
from topstat.storage.folders import ResultFolder, file_hashes

_DATA = "data.parquet"


def run(
    path: AnyPath,
    *,
    out: AnyPath | None = None,
    methods: Sequence[str] | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    default_out: str | None = None,
) -> AnalysisResult:
    """Run an analysis file, and write its results and report to a folder.

    `methods`, `toys` and `seed` replace the file's. With no `out`, the folder is the first
    free one named after the file, beside it, or after `default_out`.
    """
    path, analysis = Path(path), Analysis.from_file(path)
    changes = {name: value for name, value in (("toys", toys), ("seed", seed)) if value is not None}
    plan = analysis.ensemble.from_dict(analysis.ensemble.model_dump() | changes)
    analysis = analysis.model_copy(update={"ensemble": plan})
    chosen = analysis.chosen_methods(list(methods) if methods else None)
    inputs = Inputs(path.parent, analysis.parameter.name)
    preparer = Preparer(analysis, inputs, workers, Needs.of(chosen.values()))
    with located(path):
        hashes = file_hashes(_all_files(preparer))
    settings = analysis.model_dump(mode="json", exclude={"ensemble": {"toys"}})
    folder = ResultFolder.choose(
        out,
        default_out or str(path.with_name(f"{path.stem}-results")),
        entries=(*REPORT_ENTRIES, _DATA, *chosen),
        settings={"analysis": settings, "methods": list(chosen), "inputs": hashes},
        toys=plan.toys,
        overwrite=overwrite,
    )
    with folder.writing() as draft:
        with located(path):
            samples = Samples(preparer)
            data, data_cutflow = _data(preparer, samples)
            job = _Job(analysis, samples, samples.systematics(), data, workers)
            results = {}
            for name, method in chosen.items():
                with located(f"methods.{name}"):
                    results[name] = job.run(name, method, draft / name)
        if data is not None:
            write_parquet(
                data.keep_columns(n for n in data.columns if n != ASSIGNED), draft / _DATA
            )
        cutflows = {name: each.cutflow for name, each in samples.prepared.items()} | data_cutflow
        result = AnalysisResult(
            title=analysis.title,
            description=analysis.description,
            unit=analysis.parameter.unit,
            labels=samples.simulation(test=True).labels,
            methods=results,
            selection=[cutflow_table(cutflows), yields_table(samples, data, not data_cutflow)],
            folder=folder.path,
        )
        contents = analysis_contents(result, draft)
        contents.save(draft)
        write_page(contents, draft)
    return result


@dataclass(frozen=True, eq=False)
class _Job:
    """What every method shares."""

    analysis: Analysis
    samples: Samples
    systematics: Sequence[Systematic]
    data: Events | None
    workers: int | None

    def data_for(self, model: Likelihood) -> Events | None:
        """The data, with their rejected events if the model takes them."""
        if self.data is None or model.takes_rejected:
            return self.data
        return accepted(self.data, len(self.analysis.subsamples))

    def run(self, name: str, method: Method, folder: Path) -> MethodResult:
        """Train one method, test it, fit the data with it, and write its folder."""
        samples, plan = self.samples, self.analysis.ensemble
        training = samples.simulation(test=False, needs=method.needs)
        model = method.train(training, workers=self.workers, label=f"{name}: training")
        result = ensemble(
            model,
            [samples.pool(value) for value in samples.points],
            toys=plan.toys,
            seed=plan.seed,
            systematics=self.systematics,
            reference=self.analysis.parameter.reference,
            tolerances=Tolerances.with_changes(plan.tolerances),
            workers=self.workers,
            label=f"{name}: toys",
        )
        save_with_report(result, folder)
        assert isinstance(model, Mixture)
        model.save(folder / "model.json")
        data = self.data_for(model)
        model.to_workspace(data).save(folder / "workspace.json")
        sections = method.sections(model, samples.simulation(test=True, needs=method.needs))
        if data is None or self.analysis.data is None:
            return MethodResult(model, result, sections)
        dataset = model.observed(data)
        measurement = Measurement.of(fit(model, dataset), result.summary, self.analysis.data.pseudo)
        write_json(folder / "result.json", measurement.to_dict())
        return MethodResult(model, result, sections, dataset, measurement)


def _all_files(preparer: Preparer) -> list[str]:
    """Every input, so that a missing one is named before any long work."""
    analysis, inputs = preparer.analysis, preparer.inputs
    groups = {f"samples.{name}": spec.files for name, spec in analysis.samples.items()}
    for name, systematic in analysis.systematics.items():
        for side, variation in zip(("up", "down"), systematic.sides, strict=False):
            groups[f"systematics.{name}.{side}"] = variation.files or {}
    if analysis.data and analysis.data.files:
        groups["data"] = {None: analysis.data.files}
    files = []
    for place, group in groups.items():
        with located(place):
            files += [file for patterns in group.values() for file in inputs.expand(patterns)]
    layouts = [spec.layout for spec in (*analysis.samples.values(), analysis.data) if spec]
    return files + [str(inputs.layout(name)) for name in layouts if name and name.endswith(".toml")]


def _data(preparer: Preparer, samples: Samples) -> tuple[Events | None, dict[str, dict[str, int]]]:
    """The selected data or the pseudo-dataset, and the cutflow of real data."""
    analysis, spec = preparer.analysis, preparer.analysis.data
    if spec is None:
        return None, {}
    if spec.pseudo is not None:
        rng = np.random.default_rng(analysis.ensemble.seed)
        pool = samples.pool(spec.pseudo, whole_events=True)
        return pool.pseudo_data(list(analysis.observables), rng), {}
    with located("data"):
        layout = spec.layout or analysis.samples[analysis.signal].layout
        source = Input(files={None: spec.files or []}, layout=layout, cut=spec.cut)
        prepared = preparer.prepare(preparer.read(source), source)
        prepared.check_survivors()
        if np.any(prepared.events.weights != 1):
            raise InputError("its events have weights, but data count once each; remove them")
    return prepared.events, {"data": prepared.cutflow}
