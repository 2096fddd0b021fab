"""topstat gof"""

from functools import partial

from topstat.cli.inference import Plot, Seed, Toys, show
from topstat.cli.options import Asimov, Data, Json, ModelOptions, Workers, takes_model


@takes_model
def gof(
    options: ModelOptions,
    toys: Toys = None,
    seed: Seed = 0,
    workers: Workers = None,
    data: Data = None,
    asimov: Asimov = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Test the goodness of fit against the saturated model."""
    from topstat.inference.goodness import goodness_of_fit

    compute = partial(goodness_of_fit, toys=toys, seed=seed, workers=workers)
    show(compute, options, data, asimov, as_json, plot)
