"""topstat yields"""

from functools import partial
from typing import Annotated

from typer import Option

from topstat.cli.inference import Plot, show
from topstat.cli.options import Asimov, Data, Json, ModelOptions, takes_model


@takes_model
def yields(
    options: ModelOptions,
    prefit: Annotated[bool, Option("--prefit", help="Before the fit, not after it.")] = False,
    log: Annotated[bool, Option("--log", help="Plot on a logarithmic scale.")] = False,
    data: Data = None,
    asimov: Asimov = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Tabulate the expected yields, and plot them with the data."""
    from topstat.inference.yields import yields

    show(partial(yields, prefit=prefit), options, data, asimov, as_json, plot, log=log)
