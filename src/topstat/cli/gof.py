"""topstat gof"""

from functools import partial

from topstat.cli.inference import TestOptions, show
from topstat.cli.options import with_options


@with_options
def gof(options: TestOptions) -> None:
    """Test the goodness of fit against the saturated model."""
    from topstat.inference.goodness_of_fit import goodness_of_fit

    compute = partial(goodness_of_fit, **options.choice)
    show(compute, options)
