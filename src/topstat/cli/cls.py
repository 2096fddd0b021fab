"""topstat cls"""

from functools import partial

from topstat.cli.inference import Signal, ToyOptions, Toys, show
from topstat.cli.options import with_options


@with_options
def cls(
    options: ToyOptions,
    signal: Signal = None,
    toys: Toys = None,
) -> None:
    """Find CLs for one signal strength."""
    from topstat.inference.exclusion import cls

    compute = partial(cls, signal=signal, toys=toys, seed=options.seed, workers=options.workers)
    show(compute, options)
