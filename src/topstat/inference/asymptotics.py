"""Whether the asymptotic formulae hold, and the toys that replace them where they do not."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from topstat.arrays import Floats
from topstat.ensembles.toys import Plan
from topstat.errors import InputError
from topstat.inference.toys import plan_for
from topstat.likelihood.base import Likelihood
from topstat.likelihood.binned.model import BinnedModel

# In one bin with this many events, the formulae are off by 0.06σ, or by 4% of a limit.
ENOUGH_EVENTS = 50
# Toys are run once the deviance's mean may be off by this share of its standard deviation.
_WORST_SHIFT = 0.05
_WORK_OF_DEFAULT_TOYS = 300_000
_DEFAULT_TOYS = (2000, 10_000)


@dataclass(frozen=True)
class Choice:
    """What the user asked for: `toys`, the `asymptotic` formulae, or whichever is right.

    `usual_toys` replaces the number that is run in the last case.
    """

    toys: int | None = None
    asymptotic: bool = False
    seed: int = 0
    workers: int | None = None
    usual_toys: int | None = None

    def __post_init__(self) -> None:
        if self.asymptotic and self.toys is not None:
            raise InputError("give either --toys or --asymptotic, not both")

    def plan(self, model: Likelihood, formulae_hold: Callable[[], bool]) -> Plan | None:
        """The toys to run, or None for the formulae."""
        if self.toys is not None:
            return plan_for(self.toys, self.seed, self.workers)
        if self.asymptotic or formulae_hold():
            return None
        work = len(model.parameters) + model.toy_rows(model.parameters.start) / 10
        toys = int(round(np.clip(_WORK_OF_DEFAULT_TOYS / work, *_DEFAULT_TOYS), -3))
        return plan_for(self.usual_toys or toys, self.seed, self.workers)


def effective_events(model: Likelihood, first: Floats, second: Floats) -> float:
    """The events of a single count that would be as nearly Gaussian as the test of two fits.

    The log of their likelihood ratio is Σ w n over the counts, plus Gaussian terms from the
    constraints. With V its variance, this is V³/(Σ |w|³ ν)², as in the Berry-Esseen bound.
    """
    one, other = (_poisson_means(model, values) for values in (first, second))
    rates = (one + other) / 2
    weights = np.divide(np.abs(one - other), rates, out=np.zeros(len(rates)), where=rates > 0)
    pulls = np.nan_to_num((first - second) / model.prefit()[1])
    if isinstance(model, BinnedModel):
        pulls[model.counted_parameters] = 0.0
    variance, skew = weights**2 @ rates + pulls @ pulls, weights**3 @ rates
    return float(variance * (variance / skew) ** 2) if skew > 0 else math.inf


def deviance_is_chi2(means: Floats, degrees_of_freedom: int) -> bool:
    """Whether Poisson counts with these means give a deviance that follows χ².

    Each moves its mean by about 1/(6ν), and by more, with coarse steps, below ten events.
    """
    means = means[means > 0]
    shift = np.minimum((1 / 6 + 1.5 / np.maximum(means, 0.1)) / np.maximum(means, 0.1), 1).sum()
    return bool(shift <= _WORST_SHIFT * math.sqrt(2 * degrees_of_freedom))


def _poisson_means(model: Likelihood, values: Floats) -> Floats:
    if isinstance(model, BinnedModel):
        return model.poisson_means(values)
    draws = model.asimov(values).draws
    return np.bincount(draws.rows, draws.weights).astype(np.float64)
