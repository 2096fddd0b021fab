"""topstat interval"""

from functools import partial
from typing import Annotated, Any

from typer import Option

from topstat._support.errors import InputError
from topstat.cli.inference import ToyOptions, show
from topstat.cli.options import Blind, with_options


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
    toys: Annotated[
        int | None, Option(min=1, metavar="N", help="Toys per tested value [default: 2000].")
    ] = None,
    blind: Blind = False,
) -> None:
    """Find profile-likelihood or Feldman-Cousins intervals."""
    from topstat.inference.blind import blind_interval
    from topstat.inference.feldman_cousins import feldman_cousins
    from topstat.inference.intervals import interval

    names = parameter or []
    given: dict[str, Any] = {k: v for k, v in (("cl", cl), ("toys", toys)) if v is not None}
    if toys and not unified:
        raise InputError("a profile interval uses no toys; add --feldman-cousins, or drop --toys")
    if unified and len(names) > 1:
        raise InputError("--feldman-cousins takes one --parameter at a time")
    if unified and blind:
        raise InputError(
            "--feldman-cousins depends on the distance to a bound, so it cannot be blind"
        )
    blinded = partial(blind_interval, parameters=names, **given) if blind else None
    compute: Any = partial(interval, parameters=names, **given)
    if unified:
        name = names[0] if names else None
        compute = partial(
            feldman_cousins, parameter=name, seed=options.seed, workers=options.workers, **given
        )
    show(compute, options, blinded)
