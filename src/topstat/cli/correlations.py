"""topstat correlations"""

from topstat.cli.inference import Plot, Top, show
from topstat.cli.options import Asimov, Data, Json, ModelOptions, takes_model


@takes_model
def correlations(
    options: ModelOptions,
    top: Top = 20,
    data: Data = None,
    asimov: Asimov = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """List the parameters' strongest correlations."""
    from topstat.inference.nuisances import correlations

    show(correlations, options, data, asimov, as_json, plot, top=top)
