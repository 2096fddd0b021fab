"""topstat pulls"""

from topstat.cli.inference import InferenceOptions, Top, show
from topstat.cli.options import Blind, with_options


@with_options
def pulls(
    options: InferenceOptions,
    top: Top = 200,
    blind: Blind = False,
) -> None:
    """List each parameter's fit beside its constraint."""
    from topstat.inference.blind import blind_pulls
    from topstat.inference.pulls import pulls

    show(pulls, options, blind_pulls if blind else None, top=top)
