"""Running an analysis file, from its samples to its report."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from topstat._support.errors import located, unknown_name
from topstat._support.storage.cache import caching
from topstat._support.storage.files import AnyPath, write_json
from topstat._support.storage.folders import Output, ResultFolder
from topstat._support.storage.records import Job
from topstat._support.storage.settings import Settings
from topstat._support.storage.shards import ShardDone
from topstat.analysis.build.pipeline import Pipeline, Ready
from topstat.analysis.build.unfitted import unfitted_model
from topstat.analysis.check.analysis_file import checked
from topstat.analysis.config.labels import style_of, table_labels, with_own_parameters, with_pieces
from topstat.analysis.config.methods import unsuited_methods
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.views import template_of, views_of
from topstat.analysis.results.classifiers import CLASSIFIERS, classifier_sections
from topstat.analysis.results.figures import prediction_sections
from topstat.analysis.results.measurement import measure
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.classified import Classified
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.recording import Destination
from topstat.ensembles.replay import Design
from topstat.events.formats import file_of
from topstat.events.reading import write_parquet
from topstat.methods.base import Method, Needs
from topstat.methods.channels import ChannelMap
from topstat.methods.template import Template
from topstat.plotting.sections import Section
from topstat.plotting.style import Style, current
from topstat.plotting.tables import Table
from topstat.report.additions import with_sections
from topstat.report.analysis import analysis_contents
from topstat.report.figures import save_style
from topstat.report.method import MethodResult
from topstat.report.page import REPORT_ENTRIES, write_page
from topstat.report.result import AnalysisResult
from topstat.unbinned.subsample import ASSIGNED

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
) -> AnalysisResult:
    r"""Run an analysis file, and write its results and report to a folder.

    This is `topstat run`: it selects the samples, builds each method's likelihood, tests it on
    toys, and fits the data. Inside a `style` block, that style overrides the file's.

    Parameters
    ----------
    path : str or Path
        The analysis file.
    out : str or Path, optional
        The folder for the results. By default, the first free one named after the file, beside it.
    methods : sequence of str, optional
        Methods instead of the file's, or ["all"] for all that suit it.
    toys, seed, bootstrap : int, optional
        Instead of those in the file's [ensemble]: the toys at each point, the random seed, and the
        replicas that give the templates' statistical uncertainty.
    workers : int, optional
        Threads; by default, one for each core. The results do not depend on it.
    overwrite : bool
        Replace the results of a different run in `out`.
    unblind : bool
        Show real data and their true result. Otherwise the result has a hidden offset, and the
        data are neither drawn nor saved.
    cache : bool
        Reuse selected events, histograms and trained models wherever their inputs are the same.

    Returns
    -------
    AnalysisResult
        It prints as tables. `methods[name]` has a method's `model`, its `ensemble` and its
        `measurement` of the data. `folder` holds report.html, plots/ and tables/.

    Raises
    ------
    InputError
        With every problem that the file and its inputs have. `check` finds them without running.

    Examples
    --------
    >>> import pathlib, tempfile, topstat
    >>> analysis = '''
    ... parameter = { name = "mu", strength = true }
    ... samples.top = { role = "signal", files = "top.csv" }
    ... observables.x = { range = [0, 2] }
    ... methods.template = { edges = { x = 2 } }
    ... '''
    >>> with tempfile.TemporaryDirectory() as name:
    ...     folder = pathlib.Path(name)
    ...     _ = (folder / "top.csv").write_text("x\n" + "\n".join(f"{i / 50}" for i in range(100)))
    ...     _ = (folder / "analysis.toml").write_text(analysis)
    ...     result = topstat.run(folder / "analysis.toml", toys=50, cache=False)
    >>> list(result.methods)
    ['template']
    """
    choices = {"methods": methods, "toys": toys, "seed": seed, "bootstrap": bootstrap}
    job = AnalysisRun.from_dict({"path": str(path), "cache": cache, **choices})
    result, _ = job.run(Output(out, overwrite), workers, unblind=unblind)
    assert result is not None
    return result


class AnalysisRun(Settings):
    """An analysis file and what replaces its choices, as a run records them."""

    path: str
    methods: list[str] | None = None
    toys: int | None = None
    seed: int | None = None
    bootstrap: int | None = None
    cache: bool = True
    default_out: str | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        """The run that was recorded, with its file where it is now."""
        recorded = cls.from_dict(job.arguments)
        return recorded.model_copy(update={"path": str(job.base(recorded.path) / recorded.path)})

    def settings(self) -> dict[str, Any]:
        """What says which run it is."""
        return self._settings(*self._prepare(None))

    def design(self, method: str) -> Design:
        """One method's model, and the sources of its toys."""
        preparer, chosen = self._prepare(None)
        if method not in chosen:
            raise unknown_name("method", method, chosen)
        with located(self.path):
            preparer = Classified.of(preparer).preparer
            built, toys, _ = Pipeline(preparer, chosen, blind=True).ready(method)
        return Design(built.model, toys.sources, toys.systematics)

    def run(
        self, output: Output, workers: int | None = None, *, unblind: bool = False
    ) -> tuple[AnalysisResult | None, Path]:
        """The result, which a shard does not have, and its folder."""
        path, (preparer, chosen) = Path(self.path), self._prepare(workers)
        folder = ResultFolder.choose(
            output,
            self.default_out or str(path.with_name(f"{path.stem}-results")),
            entries=(*REPORT_ENTRIES, _DATA, _COMPARISON, CLASSIFIERS, *chosen),
            settings=self._settings(preparer, chosen),
            toys=preparer.analysis.ensemble.toys,
            job=Job.here("run", self.model_dump(mode="json", exclude={"cache", "default_out"})),
            inputs=[path, *map(file_of, _all_files(preparer))],
        )
        with folder.writing() as draft, caching(self.cache), ExitStack() as styles:
            styles.enter_context(style_of(preparer.analysis).applied())
            with located(path):
                classified = Classified.of(preparer)
                preparer = classified.preparer
                pipeline = Pipeline(preparer, chosen, blind=not unblind)
                results: dict[str, MethodResult] = {}
                # Before the long work, so that a mistake in a plot is found at once.
                plotted, template = template_of(chosen)
                views = () if output.shard else views_of(preparer.analysis, template)
                unfitted = [
                    unfitted_model(preparer, plotted, v, blind=pipeline.blind) for v in views
                ]
                for name in chosen:
                    with located(f"methods.{name}"), suppress(ShardDone):
                        ready, out = pipeline.ready(name), Destination(folder, name)
                        # Toys outlive a run that fails, under the hashes in its record.
                        preparer.inputs.check_unchanged()
                        styles.enter_context(_with_own_names(pipeline, name, ready).applied())
                        found = measure(pipeline, name, ready, out)
                        sections = prediction_sections(
                            preparer.analysis,
                            name,
                            found,
                            unfitted if name == plotted else (),
                            is_template=isinstance(chosen[name], Template),
                        )
                        results[name] = replace(found, predictions=sections)
            if output.shard:
                return None, folder.path
            with located(path):
                classifiers = classifier_sections(classified, pipeline, draft)
                preparer.inputs.check_unchanged()
            checks = [i for each in classifiers for i in each.items if isinstance(i, Table)]
            analysis = preparer.analysis
            result = AnalysisResult(
                title=analysis.title,
                description=analysis.description,
                unit=analysis.parameter.unit,
                labels=table_labels(analysis, current()),
                methods=results,
                selection=[*pipeline.selection(), *checks],
                folder=folder.path,
                plan=pipeline.plan_table(),
                left_out=unsuited_methods(analysis) if self.methods == ["all"] else {},
            )
            _write(result, analysis, pipeline, classifiers, draft)
        return result, folder.path

    def _prepare(self, workers: int | None) -> tuple[Preparer, dict[str, Method]]:
        path = Path(self.path)
        changes = self.model_dump(include={"toys", "seed", "bootstrap"}, exclude_none=True)
        analysis, chosen = checked(path, self.methods, changes)
        inputs, needs = Inputs(path.parent, analysis.parameter.name), Needs.of(chosen.values())
        return Preparer(analysis, inputs, workers, needs, cache=Cache(self.cache)), chosen

    def _settings(self, preparer: Preparer, chosen: Mapping[str, Method]) -> dict[str, Any]:
        analysis = preparer.analysis
        with located(self.path):
            own = [str(file) for each in chosen.values() for file in each.files]
            hashes = preparer.inputs.hashes([*_all_files(preparer), *own])
        content = analysis.model_dump(mode="json", exclude={"ensemble": {"toys"}})
        # Strict JSON has no number for an infinite edge.
        content = json.loads(json.dumps(content), parse_constant=str)
        return {
            "inputs": hashes,
            "seed": analysis.ensemble.seed,
            "methods": list(chosen),
            "analysis": content,
            "order": [list(table) for table in content.values() if isinstance(table, dict)],
        }


def _with_own_names(pipeline: Pipeline, name: str, ready: Ready) -> Style:
    """The style, with labels for the parameters, shifts and channels that a method has named."""
    analysis, profiled = pipeline.preparer.analysis, ready.built.profiled
    pieces = dict[str, list[str]]()
    for piece in (*profiled, *(each.name for each in ready.toys.systematics)):
        pieces.setdefault(analysis.source_of(piece), []).extend([piece, *profiled.get(piece, ())])
    style, method = with_pieces(current(), "parameters", pieces), pipeline.methods[name]
    subsamples, histograms = list(analysis.subsamples), ChannelMap()
    if isinstance(method, Template):
        _, histograms = method.by_channel(subsamples)
    style = with_pieces(style, "subsamples", histograms.histograms)
    processes = [spec.merge or sample for sample, spec in analysis.samples.items()]
    return with_own_parameters(style, [*subsamples, *histograms.of(*subsamples)], processes)


def _write(
    result: AnalysisResult,
    analysis: Analysis,
    pipeline: Pipeline,
    last: Sequence[Section],
    folder: Path,
) -> None:
    """What the methods share: the data, their comparison and the report."""
    if (data := pipeline.data) is not None and not pipeline.blind:
        data = next(iter(result.methods.values())).model.marked(data)
        write_parquet(data.keep_columns(n for n in data.columns if n != ASSIGNED), folder / _DATA)
    if len(result.methods) > 1 or analysis.ensemble.luminosities:
        write_json(folder / _COMPARISON, result.comparison.to_dict())
    # In the report, the classifiers' tables stand beside their plots.
    shown = replace(result, selection=pipeline.selection()) if last else result
    contents = with_sections(analysis_contents(shown, folder), last, folder)
    save_style(folder)
    contents.save(folder)
    write_page(contents, folder)


def _all_files(preparer: Preparer) -> list[str]:
    """Every input, for the run's record."""
    analysis, inputs = preparer.analysis, preparer.inputs
    groups = {f"samples.{n}": (s.files, analysis.keys_of(s)) for n, s in analysis.samples.items()}
    for name, systematic in analysis.systematics.items():
        for side, variation in systematic.named_variations.items():
            if variation.files:
                sample = analysis.samples[analysis.varied_samples(name)[0]]
                keys = analysis.keys_of(sample, variation)
                groups[f"{analysis.place_of(name)}.{side}"] = variation.files, keys
    if analysis.data and analysis.data.files:
        groups["data"] = {None: analysis.data.files}, analysis.keys_of()
    files = []
    for place, group in groups.items():
        with located(place):
            files += [source.name for source in inputs.sources(*group)]
    layouts = [spec.layout for spec in (*analysis.samples.values(), analysis.data) if spec]
    return files + [str(inputs.layout(name)) for name in layouts if name and name.endswith(".toml")]
