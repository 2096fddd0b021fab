"""topstat limit"""

from functools import partial

from topstat.cli.inference import Level, ToyOptions, Toys, show
from topstat.cli.options import with_options


@with_options
def limit(
    options: ToyOptions,
    cl: Level = 0.95,
    toys: Toys = None,
) -> None:
    """Set a CLs upper limit on the POI, with expected bands."""
    from topstat.inference.limits import upper_limit

    compute = partial(upper_limit, cl=cl, toys=toys, seed=options.seed, workers=options.workers)
    show(compute, options)
