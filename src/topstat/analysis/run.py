"""Running an analysis file, from its samples to its report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from topstat.analysis.caching import Cache
from topstat.analysis.check import checked
from topstat.analysis.inputs import Inputs
from topstat.analysis.measuring import measure
from topstat.analysis.preparation import Preparer
from topstat.analysis.recipe import PREPARED
from topstat.analysis.studies import study_for
from topstat.errors import located
from topstat.events.reading import write_parquet
from topstat.likelihood.unbinned.subsample import ASSIGNED
from topstat.methods.base import Needs
from topstat.report.analysis import AnalysisResult, analysis_contents
from topstat.report.page import REPORT_ENTRIES, write_page
from topstat.storage.files import AnyPath, write_json
from topstat.storage.folders import Output, ResultFolder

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
    unblind: bool = False,
    cache: bool = True,
    default_out: str | None = None,
) -> AnalysisResult:
    """Run an analysis file, and write its results and report to a folder.

    `methods`, `toys`, `seed` and `bootstrap` replace the file's. With no `out`, the folder is
    the first free one named after the file, beside it, or after `default_out`. A fit to real data
    is blind unless you `unblind` it. With `cache`, selected events, histograms and trained models
    are reused wherever their inputs are the same.
    """
    path = Path(path)
    given = {"toys": toys, "seed": seed, "bootstrap": bootstrap}
    changes = {name: value for name, value in given.items() if value is not None}
    analysis, chosen = checked(path, methods, changes)
    plan, inputs = analysis.ensemble, Inputs(path.parent, analysis.parameter.name)
    preparer = Preparer(analysis, inputs, workers, Needs.of(chosen.values()), cache=Cache(cache))
    with located(path):
        hashes = inputs.hashes(_all_files(preparer))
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
            study = study_for(preparer, chosen, blind=not unblind)
            results = {}
            for name, method in chosen.items():
                with located(f"methods.{name}"):
                    results[name] = measure(
                        preparer, name, study.train(name, method), draft / name, blind=study.blind
                    )
        if (data := study.data) is not None and not study.blind:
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


def _all_files(preparer: Preparer) -> list[str]:
    """Every input, for the run's record."""
    analysis, inputs = preparer.analysis, preparer.inputs
    groups = {f"samples.{name}": spec.files for name, spec in analysis.samples.items()}
    for name, systematic in analysis.systematics.items():
        for side, variation in systematic.named_variations.items():
            groups[f"systematics.{name}.{side}"] = variation.files or {}
    if analysis.data and analysis.data.files:
        groups["data"] = {None: analysis.data.files}
    files = []
    for place, group in groups.items():
        with located(place):
            files += [file for patterns in group.values() for file in inputs.expand(patterns)]
    layouts = [spec.layout for spec in (*analysis.samples.values(), analysis.data) if spec]
    return files + [str(inputs.layout(name)) for name in layouts if name and name.endswith(".toml")]
