"""topstat limit"""

from functools import partial

from topstat.cli.inference import Level, Plot, Seed, Toys, show
from topstat.cli.options import Asimov, Data, Json, ModelOptions, Workers, takes_model


@takes_model
def limit(
    options: ModelOptions,
    cl: Level = 0.95,
    toys: Toys = None,
    seed: Seed = 0,
    workers: Workers = None,
    data: Data = None,
    asimov: Asimov = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Set a CLs upper limit on the POI, with expected bands."""
    from topstat.inference.limits import upper_limit

    compute = partial(upper_limit, cl=cl, toys=toys, seed=seed, workers=workers)
    show(compute, options, data, asimov, as_json, plot)
