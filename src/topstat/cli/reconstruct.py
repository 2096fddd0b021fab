"""`topstat reconstruct`: the kinematic fit of every event in a file."""

from pathlib import Path
from typing import Annotated

import typer

_GOOD_CHI2 = 10


def reconstruct(
    source: Annotated[
        str, typer.Argument(metavar="FILE[:TREE]", help="Events, in a ROOT or Parquet file.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.parquet", help="Where to write the result.")],
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="topstat, nanoaod, atlas-open-data, klfitter, or a layout file. "
            "Default: the built-in layout that fits the file's branches.",
        ),
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Resolutions and corrections, over the layout's."),
    ] = None,
    solutions: Annotated[bool, typer.Option(help="Keep all 24 solutions' χ² and mass.")] = True,
    workers: Annotated[int | None, typer.Option(help="Threads. Default: every core.")] = None,
) -> None:
    """Reconstruct the top mass of each lepton + jets event with a χ² kinematic fit."""
    import numpy as np

    from topstat.parallel import progress_bars
    from topstat.reconstruct.files import reconstruct_file

    with progress_bars():
        layout, result = reconstruct_file(
            source, out, layout=layout, settings=settings, workers=workers, solutions=solutions
        )
    fitted = result.events
    masses = fitted["mrec"][fitted["chi2"] < _GOOD_CHI2]
    lines = {
        "layout": layout,
        "events read": len(fitted) + sum(result.left_out.values()),
        **{f"left out: {reason}": count for reason, count in result.left_out.items()},
        "fitted": len(fitted),
        f"with chi2 < {_GOOD_CHI2}": len(masses),
        "their median Mrec": f"{np.median(masses):.1f} GeV" if len(masses) else "none",
        "written to": out,
    }
    width = max(map(len, lines))
    for label, value in lines.items():
        print(f"{label:{width}}  {value}")
