"""Constraints, read as densities of their parameters, and draws from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammainc, gammaincinv

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.model.binned import two_widths
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.parameters import FARTHEST

# With less of a prior than this within the bounds, rounding would spoil the draws.
_LEAST_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class _Family:
    """The priors of the parameters at `places`, each cut off at its column of `bounds`."""

    places: Ints
    bounds: Floats

    def draw(self, toys: int, rng: np.random.Generator) -> Floats:
        """A row for each toy."""
        values = self._uncut((toys, len(self.places)), rng)
        # Quantiles are slow, so they replace only the few draws that fall outside.
        rows, own = np.nonzero((values < self.bounds[0]) | (values > self.bounds[1]))
        low, high = self.share_below(self.bounds)[:, own]
        shares = low + (high - low) * rng.random(len(own))
        values[rows, own] = np.clip(self._quantile(shares, own), *self.bounds[:, own])
        return values

    def share_below(self, values: Floats) -> Floats:
        """The cumulative distribution, before the cut."""
        return (values - self.bounds[0]) / np.ptp(self.bounds, axis=0)

    def _uncut(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        return rng.uniform(self.bounds[0], self.bounds[1], shape)

    def _quantile(self, shares: Floats, own: Ints) -> Floats:
        return self.bounds[0, own] + shares * np.ptp(self.bounds, axis=0)[own]


@dataclass(frozen=True, eq=False)
class _Gaussian(_Family):
    """Two halves of equal height, with the widths `width` × (1 ∓ `skew`)."""

    centre: Floats
    width: Floats
    skew: Floats

    def share_below(self, values: Floats) -> Floats:
        return two_widths.share_below((values - self.centre) / self.width, self.skew)

    def _uncut(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        values, own = self.centre + self.width * rng.standard_normal(shape), self.skew.nonzero()[0]
        values[:, own] = self._quantile(rng.random((shape[0], len(own))), own)
        return values

    def _quantile(self, shares: Floats, own: Ints) -> Floats:
        return self.centre[own] + self.width[own] * two_widths.quantile(shares, self.skew[own])


@dataclass(frozen=True, eq=False)
class _Gamma(_Family):
    """Poisson(`count` | m) as a density of m = `factor` × (x − `origin`). Its mean is count + 1."""

    count: Floats
    factor: Floats
    origin: Floats

    def share_below(self, values: Floats) -> Floats:
        return gammainc(self.count + 1, np.maximum(self.factor * (values - self.origin), 0.0))

    def _uncut(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        return self.origin + rng.standard_gamma(self.count + 1, shape) / self.factor

    def _quantile(self, shares: Floats, own: Ints) -> Floats:
        return self.origin[own] + gammaincinv(self.count[own] + 1, shares) / self.factor[own]


@dataclass(frozen=True, eq=False)
class Priors:
    """Independent priors of some of a model's parameters, given its observed auxiliary data."""

    families: tuple[_Family, ...]

    @classmethod
    def of(cls, model: BinnedLikelihood, chosen: Bools) -> Self:
        """Of the `chosen` parameters, each of which has a constraint or a flat prior."""
        parameters, setup = model.parameters.widened, model.configuration
        bounds = np.array([parameters.lower, parameters.upper])
        places, poisson, factor, origin, width, skew, _ = setup.constraints
        normal, counted = chosen[places] & ~poisson, chosen[places] & poisson
        flat = np.flatnonzero(chosen & model.parameters.flat)
        for i in flat[np.abs(bounds[:, flat]).max(axis=0) >= FARTHEST].tolist():
            raise InputError(f"{parameters.names[i]} has a flat prior, so give it finite bounds")
        gaussian = np.array([origin + setup.auxiliary / factor, width / factor, skew])
        gamma = np.array([setup.auxiliary, factor, origin])
        families = (
            _Gaussian(places[normal], bounds[:, places[normal]], *gaussian[:, normal]),
            _Gamma(places[counted], bounds[:, places[counted]], *gamma[:, counted]),
            _Family(flat, bounds[:, flat]),
        )
        for each in families:
            for i in each.places[np.ptp(each.share_below(each.bounds), axis=0) < _LEAST_SHARE]:
                raise InputError(
                    f"the bounds of {parameters.names[i]} leave out nearly all of its prior, so it "
                    "cannot be drawn; widen them, or fix it"
                )
        return cls(families)

    def draw(self, others: Floats, toys: int, rng: np.random.Generator) -> Floats:
        """A row of all the parameters for each toy. Those that are not drawn are as in `others`."""
        values = np.tile(others, (toys, 1))
        for each in self.families:
            values[:, each.places] = each.draw(toys, rng)
        return values
