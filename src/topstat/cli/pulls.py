"""topstat pulls"""

from topstat.cli.inference import Plot, Top, show
from topstat.cli.options import Asimov, Blind, Data, Json, ModelOptions, takes_model


@takes_model
def pulls(
    options: ModelOptions,
    top: Top = 200,
    data: Data = None,
    asimov: Asimov = False,
    blind: Blind = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """List each parameter's fit beside its constraint."""
    from topstat.inference.blind import blind_pulls
    from topstat.inference.nuisances import pulls

    show(pulls, options, data, asimov, as_json, plot, blind_pulls if blind else None, top=top)
