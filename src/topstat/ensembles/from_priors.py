"""Toys whose true nuisance parameters are drawn from their priors."""

from dataclasses import dataclass, replace

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.ensembles.sources import DrawnTruths, OwnModel, Supply
from topstat.model.base import Likelihood
from topstat.model.binned.datasets import MOST_EVENTS
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.priors import Priors


@dataclass(frozen=True)
class FromPriors(OwnModel):
    """A source of toys for `ensemble`: a binned model, with true nuisances drawn for each toy.

    Each toy draws its nuisance parameters from their priors, within their bounds, and then its
    counts. The auxiliary data stay as observed. These are Combine's default toys. Their coverage
    is an average over the priors, where that of `OwnModel` holds at one set of true values.

    A prior is the parameter's constraint, read as its density: a Gaussian, with two widths if it
    has them, or for a Poisson count a gamma distribution. A flat one is uniform. Parameters of
    interest, free ones and fixed ones are not drawn. A bin whose rate comes out negative is empty.

    Parameters
    ----------
    at
        True values by name, in place of the starting values. A nuisance parameter that is named
        here is not drawn.

    Examples
    --------
    A background of 100 ± 10 widens the counts from √150 to √(150 + 10²):

    >>> import numpy as np, topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> model = topstat.build_model(samples, count(150), [rate], poi="mu")
    >>> result = topstat.ensemble(model, topstat.FromPriors(), toys=8000, keep_data=True)
    >>> counts, centres = np.array(result.toys["data"].to_pylist()).T
    >>> print(f"{counts.std():.0f} {centres.std():.0f} {result.column('truth:rate').std():.1f}")
    16 0 1.0
    """

    @property
    def kind(self) -> str:
        return (
            "the fitted model itself, with each toy's nuisance parameters from their priors and "
            "the constraints' centres as observed"
        )

    def supply(self, model: Likelihood) -> Supply:
        if not isinstance(model, BinnedModel):
            raise InputError("toys from the priors need a binned model; test its workspace instead")
        if model.shares_events:
            raise InputError(
                "channels that hold the same events cannot have toys from the priors; use the "
                "usual toys, or only one of those channels"
            )
        own, drawn = super().supply(model), with_priors(model)
        drawn[[model.parameters.index(name) for name in self.at]] = False
        truth, priors = own.truth, Priors.of(model, drawn)
        parameters, measured = (
            model.parameters,
            model.parameters.derived[model.auxiliary_parameters],
        )
        for poi in parameters.pois:
            for name in filter(lambda n: drawn[parameters.index(n)], parameters.inputs_of(poi)):
                raise InputError(
                    f"{poi} is derived from {name}, so toys from the priors have no one true value "
                    f"of it; use the usual toys, or give {name} a true value"
                )

        def truths(toys: int, rng: np.random.Generator) -> Floats:
            return priors.draw(truth, toys, rng)

        def draw(toys: int, rng: np.random.Generator) -> Floats:
            rates = model.rates_at(points := truths(toys, rng))
            for i in np.flatnonzero(~(rates < MOST_EVENTS).all(axis=0)).tolist():
                raise InputError(
                    f"{model.bin_name(i)} expects {rates[:, i].max():g} events at values that the "
                    "priors allow; narrow the bounds of its parameters"
                )
            auxiliary = np.tile(model.configuration.auxiliary, (toys, 1))
            counts = rng.poisson(np.maximum(rates, 0.0))
            # A formula has no prior, so its measurement is drawn as the counts are.
            for row, point in zip(auxiliary, points if measured.any() else (), strict=False):
                row[measured] = model.auxiliary(point, 1, rng)[0, measured]
            return np.hstack([counts, auxiliary])

        return replace(own, draw=draw, drawn=DrawnTruths(np.flatnonzero(drawn), truths))


def with_priors(model: Likelihood) -> Bools:
    """The floating nuisance parameters that have a constraint or a flat prior."""
    parameters = model.parameters
    nuisances = ~(parameters.fixed | parameters.derived) & ~np.isin(
        parameters.names, parameters.pois
    )
    return nuisances & (parameters.constrained | parameters.flat)
