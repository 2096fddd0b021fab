"""topstat yields"""

from functools import partial
from typing import Annotated

from typer import Option

from topstat.cli.inference import InferenceOptions, show
from topstat.cli.options import with_options


@with_options
def yields(
    options: InferenceOptions,
    prefit: Annotated[bool, Option("--prefit", help="Before the fit, not after it.")] = False,
    log: Annotated[bool, Option("--log", help="Plot on a logarithmic scale.")] = False,
) -> None:
    """Tabulate the expected yields, and plot them with the data."""
    from topstat.inference.yields import yields

    show(partial(yields, prefit=prefit), options, log=log)
