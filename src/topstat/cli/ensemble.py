"""topstat ensemble"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from topstat.cli.options import (
    ModelOptions,
    Out,
    Overwrite,
    Strict,
    Workers,
    assignments,
    named_values,
    takes_model,
)


@takes_model
def ensemble(
    options: ModelOptions,
    toys: Annotated[int, Option(min=1, metavar="N", help="Toys at each point.")] = 2000,
    seed: Annotated[int, Option(min=0, metavar="S", help="The random seed.")] = 0,
    out: Out = None,
    at: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a true value.")] = None,
    scan: Annotated[
        list[str] | None, Option(metavar="NAME=V1,V2,...", help="One ensemble for each value.")
    ] = None,
    at_fit: Annotated[bool, Option("--at-fit", help="Generate at the fit to the data.")] = False,
    data: Annotated[str | None, Option(metavar="FILE", help="The events for --at-fit.")] = None,
    shift: Annotated[
        list[str] | None, Option(metavar="NAME", help="Generate at ±1σ of a nuisance parameter.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="MODEL|FILE", help="Generate from another model, or events.")
    ] = None,
    counts: Annotated[
        Literal["poisson", "binomial", "fixed"] | None,
        Option(help="How many events a toy takes from a source of events."),
    ] = None,
    errors: Annotated[
        Literal["profile", "hessian"] | None,
        Option(help="The pulls' errors [default: hessian for a workspace, else profile]."),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Of bias, coverage, coverage_95, slope or failed."),
    ] = None,
    keep_data: Annotated[
        bool, Option("--keep-data", help="Store each workspace toy's data in its row.")
    ] = False,
    strict: Strict = False,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Test a model's bias and coverage with pseudo-experiments."""
    from topstat.analysis.model_test import Truth, save_with_report
    from topstat.ensembles.run import ensemble
    from topstat.ensembles.verdict import Tolerances
    from topstat.parallel import progress_bars
    from topstat.report.ensemble import ENSEMBLE_ENTRIES
    from topstat.report.page import PAGE, REPORT_ENTRIES
    from topstat.storage.folders import ResultFolder, file_hashes

    model = options.load()
    tolerances = Tolerances.with_changes(named_values("--tolerance", tolerance))
    truth = Truth(
        named_values("--at", at), assignments("--scan", scan), at_fit, data, source, counts
    )
    sources, systematics = truth.sources(model), truth.shifts(model, shift or ())
    inputs = [options.path, *(options.patch or ()), *filter(None, (data, source))]
    settings = {
        "inputs": file_hashes(inputs),
        "model": asdict(options) | {"path": options.path.name},
        "truth": asdict(truth),
        "seed": seed,
        "shift": shift,
        "errors": errors,
        "tolerances": asdict(tolerances),
        "keep_data": keep_data,
    }
    folder = ResultFolder.choose(
        out,
        f"{Path(options.path).stem}-ensemble",
        entries=(*ENSEMBLE_ENTRIES, *REPORT_ENTRIES),
        settings=settings,
        toys=toys,
        overwrite=overwrite,
    )
    with folder.writing() as draft, progress_bars():
        result = ensemble(
            model,
            sources,
            toys=toys,
            seed=seed,
            systematics=systematics,
            errors=errors,
            tolerances=tolerances,
            keep_data=keep_data,
            workers=workers,
        )
        save_with_report(result, draft)
    print(result, f"Report: {folder.path / PAGE}", sep="\n\n")
    if strict and result.summary.verdict != "pass":
        raise typer.Exit(1)
