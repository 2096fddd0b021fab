"""topstat demo, init and run"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from topstat.cli.options import Out, Overwrite, Strict, Workers

Methods = Annotated[str | None, Option(metavar="A,B|all", help="Methods, instead of the file's.")]
Toys = Annotated[int | None, Option(min=1, metavar="N", help="Toys at each point.")]
Seed = Annotated[int | None, Option(min=0, metavar="S", help="The random seed.")]
Bootstrap = Annotated[
    int | None,
    Option(min=2, metavar="N", help="Replicas, for the templates' statistical uncertainty."),
]
AnalysisFile = Annotated[Path, Argument(metavar="ANALYSIS.toml", help="The analysis file.")]
NoCache = Annotated[
    bool, Option("--no-cache", help="Select, fill and train afresh, and keep nothing.")
]
Unblind = Annotated[bool, Option("--unblind", help="Show the data, and their true result.")]
Sources = Annotated[
    list[str] | None,
    Option(
        "--from", metavar="FILE", help="Trees, tables or histograms: repeat it, or quote a glob."
    ),
]


def demo(
    out: Out = None,
    methods: Methods = None,
    toys: Toys = None,
    seed: Seed = None,
    bootstrap: Bootstrap = None,
    strict: Strict = False,
    workers: Workers = None,
    overwrite: Overwrite = False,
    no_cache: NoCache = False,
) -> None:
    """Measure the top mass in the bundled samples, and test the measurement."""
    from topstat.analysis.demo import DEMO

    options = {"out": out, "toys": toys, "seed": seed, "workers": workers, "overwrite": overwrite}
    _run(
        DEMO,
        methods,
        strict,
        default_out="topstat-demo",
        bootstrap=bootstrap,
        cache=not no_cache,
        **options,
    )


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it.")] = Path(),
    sources: Sources = None,
) -> None:
    """Write DIR/analysis.toml, ready to run and edit: the demo's, or one for your files."""
    from topstat.analysis.demo import write_analysis

    if sources:
        from topstat.analysis.inputs import Inputs
        from topstat.analysis.starter.files import write_starter

        path = write_starter(folder, Inputs(Path(), "").expand(sources))
    else:
        path = write_analysis(folder)
    print(f"Wrote {path}. Run it with: topstat run {path}")


def run(
    analysis: AnalysisFile,
    out: Out = None,
    methods: Methods = None,
    toys: Toys = None,
    seed: Seed = None,
    bootstrap: Bootstrap = None,
    strict: Strict = False,
    workers: Workers = None,
    overwrite: Overwrite = False,
    no_cache: NoCache = False,
    unblind: Unblind = False,
) -> None:
    """Run an analysis file, from its samples to its report."""
    options = {"out": out, "toys": toys, "seed": seed, "workers": workers, "overwrite": overwrite}
    _run(
        analysis,
        methods,
        strict,
        bootstrap=bootstrap,
        cache=not no_cache,
        unblind=unblind,
        **options,
    )


def method_names(methods: str | None) -> list[str] | None:
    """The names that --methods lists."""
    return None if methods is None else [name.strip() for name in methods.split(",")]


def _run(path: Path, methods: str | None, strict: bool, **options: Any) -> None:
    from topstat.analysis.run import run
    from topstat.parallel import progress_bars
    from topstat.report.page import PAGE

    with progress_bars():
        result = run(path, methods=method_names(methods), **options)
    print(result, f"Report: {result.folder / PAGE}", sep="\n\n")
    results = result.methods.values()
    failed = any(each.measurement and not each.measurement.fit.valid for each in results)
    if failed or (strict and any(each.ensemble.summary.verdict != "pass" for each in results)):
        raise typer.Exit(1)
