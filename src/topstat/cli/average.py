"""topstat average"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topstat.cli.inference import Plot, check_plot, save_plot
from topstat.cli.options import Json, OverwriteFile, StyleOptions, warn, with_options


@with_options
def average(
    look: StyleOptions,
    results: Annotated[
        Path, Argument(metavar="RESULTS.toml", help="The values, errors and correlations.")
    ],
    as_json: Json = False,
    plot: Plot = None,
    plot_scan: Annotated[
        Path | None, Option(metavar="FILE", help="Save a plot of the scan over correlations.")
    ] = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Average results with correlated errors: the best linear unbiased estimate."""
    from topstat.combination.averaging.average import average

    for path in (plot, plot_scan):
        check_plot(path, overwrite=overwrite)
    style, result = look.chosen(), average(results)
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if as_json else result)
    warn(" ".join(result.warnings) if as_json else "")
    for path, draw in ((plot, result.plot), (plot_scan, result.plot_scan)):
        if path:
            with style.applied():
                save_plot(draw, path)
