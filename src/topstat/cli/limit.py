"""topstat limit"""

from functools import partial

from topstat.cli.inference import Level, TestOptions, show
from topstat.cli.options import with_options


@with_options
def limit(options: TestOptions, cl: Level = 0.95) -> None:
    """Set a CLs upper limit on the POI, with expected bands."""
    from topstat.inference.limits import upper_limit

    compute = partial(upper_limit, cl=cl, **options.choice)
    show(compute, options)
