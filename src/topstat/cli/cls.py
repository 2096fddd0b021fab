"""topstat cls"""

from functools import partial

from topstat.cli.inference import Signal, TestOptions, show
from topstat.cli.options import with_options


@with_options
def cls(options: TestOptions, signal: Signal = None) -> None:
    """Find CLs for one signal strength."""
    from topstat.inference.cls import cls

    compute = partial(cls, signal=signal, **options.choice)
    show(compute, options)
