"""topstat significance"""

from functools import partial

from topstat.cli.inference import Signal, ToyOptions, Toys, show
from topstat.cli.options import with_options


@with_options
def significance(
    options: ToyOptions,
    signal: Signal = None,
    toys: Toys = None,
) -> None:
    """Find the observed and expected significance of a signal."""
    from topstat.inference.significance import significance

    compute = partial(
        significance, signal=signal, toys=toys, seed=options.seed, workers=options.workers
    )
    show(compute, options)
