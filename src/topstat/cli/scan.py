"""topstat scan"""

from functools import partial
from typing import Annotated, Any

from typer import Option

from topstat._support.errors import InputError
from topstat.cli.inference import Asymptotic, ToyOptions, show
from topstat.cli.options import Blind, assignments, with_options


@with_options
def scan(
    options: ToyOptions,
    parameter: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=LOW,HIGH]",
            help="What to scan; twice for a contour [default: the first POI].",
        ),
    ] = None,
    points: Annotated[
        int | None,
        Option(min=2, metavar="N", help="Points along an axis [default: 41, or 25 of two]."),
    ] = None,
    alone: Annotated[
        bool, Option("--alone", help="For a contour, hold the other POIs at their starting values.")
    ] = False,
    toys: Annotated[
        int | None,
        Option(min=1, metavar="N", help="A contour's toys per node [default: only where needed]."),
    ] = None,
    asymptotic: Asymptotic = False,
    blind: Blind = False,
) -> None:
    """Scan the profile likelihood of one parameter, or of two."""
    from topstat.inference.blind import blind_scan
    from topstat.inference.scan import scan, scan_2d

    given = parameter or []
    if len(given) > 2:
        raise InputError(f"--parameter is given {len(given)} times; a scan has one or two")
    if blind and (len(given) > 1 or any("=" in text for text in given)):
        raise InputError(
            "--blind scans one POI over a range of its own; drop --parameter, or give only a name"
        )
    if len(given) < 2 and (alone or toys):
        raise InputError("--alone and --toys are for a contour; give --parameter twice")
    count = points or (25 if len(given) == 2 else 41)
    axes = [_axis(text, count) for text in given]
    x, xs = axes[0] if axes else (None, None)
    compute: Any = partial(scan, parameter=x, values=xs, points=count)
    for y, ys in axes[1:]:
        compute = partial(scan_2d, x=x, y=y, x_values=xs, y_values=ys, points=count)
        chosen = {"toys": toys, "asymptotic": asymptotic, "alone": alone}
        compute = partial(compute, seed=options.seed, workers=options.workers, **chosen)
    show(
        compute,
        options,
        partial(blind_scan, parameter=x, points=count) if blind else None,
    )


def _axis(text: str, points: int) -> tuple[str, Any]:
    import numpy as np

    if "=" not in text:
        return text, None
    ((name, (low, high)),) = assignments("--parameter", [text], count=2).items()
    if not np.isfinite([low, high]).all():
        raise InputError(f"--parameter {text!r}: the ends of a scan must be finite")
    return name, np.linspace(low, high, points)
