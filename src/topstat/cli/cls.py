"""topstat cls"""

from functools import partial

from topstat.cli.inference import Plot, Seed, Signal, Toys, show
from topstat.cli.options import Asimov, Data, Json, ModelOptions, Workers, takes_model


@takes_model
def cls(
    options: ModelOptions,
    signal: Signal = None,
    toys: Toys = None,
    seed: Seed = 0,
    workers: Workers = None,
    data: Data = None,
    asimov: Asimov = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Find CLs for one signal strength."""
    from topstat.inference.exclusion import cls

    compute = partial(cls, signal=signal, toys=toys, seed=seed, workers=workers)
    show(compute, options, data, asimov, as_json, plot)
