"""topstat ranking"""

from topstat.cli.inference import InferenceOptions, Top, show
from topstat.cli.options import Blind, with_options


@with_options
def ranking(
    options: InferenceOptions,
    top: Top = 20,
    blind: Blind = False,
) -> None:
    """Rank the nuisance parameters by their impact on the POI."""
    from topstat.inference.blind import EXPECTED_NOTE, blind_ranking
    from topstat.inference.ranking import ranking

    show(
        ranking,
        options,
        blind_ranking if blind else None,
        EXPECTED_NOTE,
        top=top,
    )
