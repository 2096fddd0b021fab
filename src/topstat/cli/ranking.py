"""topstat ranking"""

from topstat.cli.inference import Plot, Top, show
from topstat.cli.options import Asimov, Blind, Data, Json, ModelOptions, takes_model


@takes_model
def ranking(
    options: ModelOptions,
    top: Top = 20,
    data: Data = None,
    asimov: Asimov = False,
    blind: Blind = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Rank the nuisance parameters by their impact on the POI."""
    from topstat.inference.blind import EXPECTED_NOTE, blind_ranking
    from topstat.inference.ranking import ranking

    show(
        ranking,
        options,
        data,
        asimov,
        as_json,
        plot,
        blind_ranking if blind else None,
        EXPECTED_NOTE,
        top=top,
    )
