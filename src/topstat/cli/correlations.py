"""topstat correlations"""

from topstat.cli.inference import InferenceOptions, Top, show
from topstat.cli.options import with_options


@with_options
def correlations(
    options: InferenceOptions,
    top: Top = 20,
) -> None:
    """List the parameters' strongest correlations."""
    from topstat.inference.correlations import correlations

    show(correlations, options, top=top)
