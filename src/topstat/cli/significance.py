"""topstat significance"""

from functools import partial

from topstat.cli.inference import Signal, TestOptions, show
from topstat.cli.options import with_options


@with_options
def significance(options: TestOptions, signal: Signal = None) -> None:
    """Find the observed and expected significance of a signal."""
    from topstat.inference.significance import significance

    compute = partial(significance, signal=signal, **options.choice)
    show(compute, options)
