"""topstat ensemble"""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

from topstat.cli.options import (
    ModelOptions,
    Out,
    Overwrite,
    Strict,
    StyleOptions,
    Workers,
    assignments,
    named_values,
    with_options,
)
from topstat.cli.running import Scheduler, ShardOption, Verbose, finish, output_of, working


@dataclass(frozen=True)
class EnsembleOptions(StyleOptions, ModelOptions):
    """The model, and how its figures look."""


@with_options
def ensemble(
    options: EnsembleOptions,
    toys: Annotated[int, Option(min=1, metavar="N", help="Toys at each point.")] = 2000,
    seed: Annotated[int, Option(min=0, metavar="S", help="The random seed.")] = 0,
    out: Out = None,
    at: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a true value.")] = None,
    scan: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=V1,V2,...", help="One ensemble for each value; a grid of several POIs."
        ),
    ] = None,
    at_fit: Annotated[bool, Option("--at-fit", help="Generate at the fit to the data.")] = False,
    data: Annotated[str | None, Option(metavar="FILE", help="The events for --at-fit.")] = None,
    from_priors: Annotated[
        bool,
        Option(
            "--from-priors", help="Draw each toy's nuisances, and not the constraints' centres."
        ),
    ] = False,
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
        Option(help="The pulls' errors [default: hessian for most binned models]."),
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
    scheduler: Scheduler = None,
    shard: ShardOption = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Test a model's bias and coverage with pseudo-experiments."""
    from topstat.analysis.model_ensemble import ModelTest

    points = {"at": named_values("--at", at), "scan": assignments("--scan", scan), "at_fit": at_fit}
    truth = {"data": data, "source": source, "counts": counts, "from_priors": from_priors}
    test = ModelTest.from_dict(
        {
            "model": options.file(),
            "truth": points | truth,
            "toys": toys,
            "seed": seed,
            "shift": shift or [],
            "errors": errors,
            "tolerances": named_values("--tolerance", tolerance),
            "keep_data": keep_data,
        }
    )
    with options.applied():
        with working(scheduler):
            result, folder = test.run(output_of(out, overwrite, shard), workers)
        finish(result, folder, strict=strict, verbose=verbose)
