"""topstat cls"""

from functools import partial

from topstat.cli.inference import SignalOptions, show
from topstat.cli.options import with_options


@with_options
def cls(options: SignalOptions) -> None:
    """Find CLs for one signal strength."""
    from topstat.inference.cls import cls

    compute = partial(cls, **options.choice)
    show(compute, options)
