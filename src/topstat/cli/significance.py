"""topstat significance"""

from functools import partial

from topstat.cli.inference import SignalOptions, show
from topstat.cli.options import with_options


@with_options
def significance(options: SignalOptions) -> None:
    """Find the observed and expected significance of a signal."""
    from topstat.inference.significance import significance

    compute = partial(significance, **options.choice)
    show(compute, options)
