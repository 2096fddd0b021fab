"""Test statistics on toys, and the p-values that they give."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlogy

from topstat.arrays import Floats
from topstat.ensembles.estimates import Estimate, share
from topstat.ensembles.sources import OwnModel, Source
from topstat.ensembles.toys import Plan, Point, Toys, run_points
from topstat.inference.profile import FitError, Profile
from topstat.likelihood.binned.model import BinnedModel
from topstat.plotting.hypotheses import Tails

# With few events many toys tie with the data, and the fits' precision must not split them.
_TIE = 1e-3
_POINTS_OF_A_TAIL = 200
# Counts that recur less often than this cannot move a p-value by as much as its noise.
_RARE_COUNTS = 0.01


@dataclass(frozen=True)
class ToyCount:
    """How many toys a result rests on. Those that `failed` to fit are left out of its p-values."""

    seed: int
    generated: int
    failed: int

    def __str__(self) -> str:
        return f"{self.failed} of {self.generated} toys failed to fit (seed {self.seed})."


class Sampled:
    """A statistic's distribution, from toys. NaN marks a toy whose fit failed."""

    def __init__(self, statistics: Floats) -> None:
        self.values = np.sort(statistics[~np.isnan(statistics)])
        self.failed = len(statistics) - len(self.values)
        if len(self.values) == 0:
            raise FitError(f"the fits of all {self.failed} toys failed")

    def p_value(self, statistic: float) -> Estimate:
        """The share of toys that reach this value."""
        return share(self.values >= statistic - _TIE)

    def quantiles(self, shares: ArrayLike) -> Floats:
        """The toys' own values below which these shares lie."""
        return np.quantile(self.values, np.asarray(shares), method="inverted_cdf")


@dataclass(frozen=True, eq=False)
class ToySet:
    """Toys generated at `truth`, to set beside the `data`.

    Every fit of them sees the same toys, and starts at the truth.
    """

    data: Profile
    truth: Floats
    plan: Plan
    label: str

    def fit(self, *holds: Mapping[str, float], source: Source | None = None) -> list[Toys]:
        """Fit the toys once for each mapping, with those parameters held."""
        model, names = self.data.model, self.data.parameters.names
        source = source or OwnModel(dict(zip(names, self.truth.tolist(), strict=True)))
        # Ensembles are filed under a POI, which a background-only model lacks.
        started = replace(model.parameters, start=self.truth, poi=names[0])
        models = [model.with_parameters(started.with_fixed(held)) for held in holds]
        plan = replace(self.plan, keep_data=True) if self._counts is not None else self.plan
        return run_points([Point(m, source, self.label) for m in models], plan, self.label)

    def sampled(self, statistics: Floats, toys: Toys, observed: float) -> Sampled:
        """The statistics of these toys, of which those with the data's counts tie with the data.

        Their constraints' centres scatter around the data's, so half of them would otherwise rank
        lower, and few events would give too small a p-value however slight the systematics.
        """
        if self._counts is None or toys.data is None:
            return Sampled(statistics)
        same = np.all(toys.data[:, : len(self._counts)] == self._counts, axis=1)
        return Sampled(np.where(same & ~np.isnan(statistics), observed, statistics))

    @cached_property
    def _counts(self) -> Floats | None:
        """The data's counts, if toys can repeat them."""
        if not isinstance(self.data.model, BinnedModel):
            return None
        counts = self.data.dataset[0, : self.data.model.bins]
        likeliest = np.exp(np.sum(xlogy(counts, counts) - counts - gammaln(counts + 1)))
        return counts if likeliest * self.plan.toys > _RARE_COUNTS else None


def plan_for(toys: int, seed: int, workers: int | None, **options: Any) -> Plan:
    """A plan for toys of which only the minima are wanted."""
    return Plan(toys=toys, seed=seed, errors="none", workers=workers, **options)


def minima(toys: Toys) -> Floats:
    """Each toy's −2 ln L, or NaN if its fit failed."""
    return np.where(toys.fits.minimised, toys.fits.twice_nll, math.nan)


def rises(free: Toys, held: Toys) -> Floats:
    """Each toy's profile likelihood ratio, −2 ln λ."""
    return np.maximum(minima(held) - minima(free), 0.0)


def count_toys(plan: Plan, *samples: Sampled) -> ToyCount:
    """The toys behind these distributions."""
    return ToyCount(plan.seed, plan.toys * len(samples), sum(each.failed for each in samples))


def tail_values(*reaches: float) -> Floats:
    """Values of a statistic for drawing, from zero to a little past all of these."""
    return np.linspace(0, 1.2 * max(filter(math.isfinite, (*reaches, 1.0))), _POINTS_OF_A_TAIL)


def sampled_tails(samples: Mapping[str, Sampled], observed: float) -> Tails:
    """These distributions, for drawing."""
    values = tail_values(observed, *(each.values[-1] for each in samples.values()))
    curves = {
        name: 1 - np.searchsorted(each.values, values - _TIE) / len(each.values)
        for name, each in samples.items()
    }
    return Tails(values, curves)
