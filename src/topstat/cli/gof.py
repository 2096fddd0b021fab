"""topstat gof"""

from functools import partial

from topstat.cli.inference import ToyOptions, Toys, show
from topstat.cli.options import with_options


@with_options
def gof(
    options: ToyOptions,
    toys: Toys = None,
) -> None:
    """Test the goodness of fit against the saturated model."""
    from topstat.inference.goodness import goodness_of_fit

    compute = partial(goodness_of_fit, toys=toys, seed=options.seed, workers=options.workers)
    show(compute, options)
