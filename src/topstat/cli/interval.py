"""topstat interval"""

from functools import partial
from typing import Annotated, Any

from typer import Option

from topstat._support.errors import InputError
from topstat.cli.inference import Asymptotic, ToyOptions, show
from topstat.cli.options import Blind, named_values, with_options


@with_options
def interval(
    options: ToyOptions,
    parameter: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Whose interval; repeatable [default: each POI]."),
    ] = None,
    cl: Annotated[
        float | None, Option("--cl", metavar="LEVEL", help="The confidence level [default: 1σ].")
    ] = None,
    unified: Annotated[
        bool, Option("--feldman-cousins", help="Build the interval from toys, within the bounds.")
    ] = False,
    summary: Annotated[
        bool,
        Option(
            "--summary", help="68% and 95%, alone and profiled, from toys where they are needed."
        ),
    ] = False,
    at: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Give the p-value of this point instead; repeatable."),
    ] = None,
    toys: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Toys per tested value [default: 2000, or as needed]."),
    ] = None,
    asymptotic: Asymptotic = False,
    blind: Blind = False,
) -> None:
    """Find profile-likelihood or Feldman-Cousins intervals, or test one point."""
    from topstat.inference.blind import blind_interval
    from topstat.inference.compatibility import compatibility
    from topstat.inference.feldman_cousins import feldman_cousins
    from topstat.inference.intervals import interval
    from topstat.inference.poi_intervals import intervals

    names = parameter or []
    given: dict[str, Any] = {k: v for k, v in (("cl", cl), ("toys", toys)) if v is not None}
    kinds = {"--feldman-cousins": unified, "--summary": summary, "--at": at}
    if len(chosen := [flag for flag, on in kinds.items() if on]) > 1:
        raise InputError(f"give either {chosen[0]} or {chosen[1]}, not both")
    if toys and not chosen:
        raise InputError(
            "a profile interval uses no toys; add --feldman-cousins or --summary, or drop --toys"
        )
    if unified and asymptotic:
        raise InputError("a Feldman-Cousins interval has no asymptotic form")
    if at and (names or cl is not None):
        raise InputError("--at gives one point's p-value, so it takes no --parameter or --cl")
    if unified and len(names) > 1:
        raise InputError("--feldman-cousins takes one --parameter at a time")
    if chosen and blind:
        raise InputError(
            f"{chosen[0]} depends on the distance to a bound or a point, so it cannot be blind"
        )
    blinded = partial(blind_interval, parameters=names, **given) if blind else None
    compute: Any = partial(interval, parameters=names, **given)
    given |= {"seed": options.seed, "workers": options.workers}
    if unified:
        compute = partial(feldman_cousins, parameter=names[0] if names else None, **given)
    elif summary:
        compute = partial(intervals, parameters=names, asymptotic=asymptotic, **given)
    elif at:
        point = named_values("--at", at)
        compute = partial(compatibility, point=point, asymptotic=asymptotic, **given)
    show(compute, options, blinded)
