"""Whether the asymptotic formulae hold, and the toys that replace them where they do not."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.toys import Plan
from topstat.inference.profile import Profile
from topstat.inference.toys import chance_of_repeating, plan_for
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel

# In σ. One bin reaches it at about 60 events, where its limit is 3% too strong.
WORST_ERROR = 0.11
# That estimate sees no nuisance parameter's curvature. From the first error up, which is at about
# 1,000 events, trial toys must also agree with the formulae to the second, in σ, or the third.
_DOUBTFUL_ERROR, _AGREEMENT, _RELATIVE_AGREEMENT = 0.015, 0.06, 0.03
# For the observed number and the five expected. An error in the band's width grows outwards.
_BAND_ALLOWANCE = np.array([1, 3, 2, 1, 2, 3])
_TRIAL_TOYS, _MOST_PARAMETERS_TRIED = 3000, 150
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

    def trusts(self, profile: Profile, error: float, trial: Callable[[Plan], Floats]) -> bool:
        """Whether to use formulae whose `formulae_error` is `error`.

        `trial` gives three rows, in σ: the formulae's results, those of toys, and the toys' errors.
        """
        floating = np.count_nonzero(~profile.parameters.fixed)
        is_tried = isinstance(profile.model, BinnedModel) and 1 < floating <= _MOST_PARAMETERS_TRIED
        if not (is_tried and _DOUBTFUL_ERROR < error <= WORST_ERROR) or profile.sandwich:
            return error <= WORST_ERROR
        formulae, toys, noise = trial(plan_for(_TRIAL_TOYS, self.seed, self.workers))
        allowed = np.maximum(_AGREEMENT, _RELATIVE_AGREEMENT * formulae) * _BAND_ALLOWANCE
        allowed += 2 * noise
        # Where the statistic is zero, toys count the ties and the formulae do not.
        return not ((np.abs(toys - formulae) > allowed) & (toys > 0)).any()


def formulae_error(profile: Profile, first: Floats, second: Floats) -> float:
    """About how many σ the formulae are off, in a test between two sets of parameter values.

    They take the log of the likelihood ratio, Σ w n plus the constraints' terms, for a Gaussian.
    It is skewed, by Σ |w|³ ν over its variance^(3/2). And it moves in steps, if one bin or
    several of equal weight outweigh the rest, or if toys often repeat the data's counts.
    """
    model, weight = profile.model, profile.sandwich.mean_weight if profile.sandwich else 1.0
    one, other = (_poisson_means(model, values) / weight for values in (first, second))
    rates = (one + other) / 2
    weights = np.divide(np.abs(one - other), rates, out=np.zeros(len(rates)), where=rates > 0)
    pulls = np.nan_to_num((first - second) / model.prefit()[1])
    if isinstance(model, BinnedModel):
        pulls[model.counted_parameters] = 0.0
    if not (weights**2 @ rates) > 0:
        return 0.0
    width, step = (
        math.sqrt(weights**2 @ rates + pulls @ pulls),
        weights[np.argmax(weights**2 * rates)],
    )
    # The characteristic function at the steps' frequency says how much of them the rest leaves.
    turns = 2 * math.pi / step
    sharpness = math.exp((np.cos(turns * weights) - 1) @ rates - turns**2 * (pulls @ pulls) / 2)
    repeats = chance_of_repeating(rates[: model.bins]) if isinstance(model, BinnedModel) else 0.0
    steps = max(sharpness * step / width, math.sqrt(2 * math.pi) * repeats) / 2
    return float(weights**3 @ rates / width**3 / 3 + steps)


def is_search(profile: Profile, poi: str, strength: float) -> bool:
    """Whether a free parameter, such as the signal's mass, has no effect without signal.

    The fit then picks the best of many places for a signal, which the formulae do not allow for:
    the look-elsewhere effect.
    """
    flat = profile.required({poi: 0.0}, or_impossible=True).undetermined
    return bool(flat.any() and (flat & ~profile.required({poi: strength}).undetermined).any())


def deviance_is_chi2(means: Floats, degrees_of_freedom: int) -> bool:
    """Whether Poisson counts with these means give a deviance that follows χ².

    Each moves its mean by about 1/(6ν), and by more, with coarse steps, below ten events.
    """
    means = means[means > 0]
    shift = np.minimum((1 / 6 + 1.5 / np.maximum(means, 0.1)) / np.maximum(means, 0.1), 1).sum()
    return bool(shift <= _WORST_SHIFT * math.sqrt(2 * degrees_of_freedom))


def mean_deviances(means: Floats) -> Floats:
    """About the most that each Poisson count's deviance averages: 1.16, at 1.3 events."""
    return 1 + np.minimum((1 + 1 / np.maximum(means, 1)) / (6 * np.maximum(means, 1)), 0.16)


def _poisson_means(model: Likelihood, values: Floats) -> Floats:
    if isinstance(model, BinnedModel):
        return model.poisson_means(values)
    draws = model.asimov(values).draws
    return np.bincount(draws.rows, draws.weights).astype(np.float64)
