"""The best linear unbiased estimate (Lyons, Gibaut and Clifford, NIM A 270 (1988) 110).

For values x with the covariance V, the weights w = V⁻¹1 / 1ᵀV⁻¹1 add up to one, and give wᵀx the
least variance, wᵀVw. V is a sum over the sources of uncertainty, and so is that variance.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError

# A correlation matrix's eigenvalue below which its inverse is lost to rounding.
SINGULAR = 1e-10
# In errors of the average.
_SETTLED, _MOST_ROUNDS = 1e-9, 200


@dataclass(frozen=True, eq=False)
class Estimates:
    """`errors` are signed, with a row for each source, and `correlations` a matrix for each.

    Those marked `relative` are proportional to the true value, and are given at their own.
    """

    values: Floats
    errors: Floats
    correlations: Floats
    relative: Bools

    @cached_property
    def by_source(self) -> Floats:
        """Each source's covariance."""
        return self.errors[:, :, None] * self.correlations * self.errors[:, None, :]

    @cached_property
    def covariance(self) -> Floats:
        return self.by_source.sum(axis=0)

    @cached_property
    def totals(self) -> Floats:
        """Each measurement's error."""
        return np.sqrt(np.diag(self.covariance))

    @cached_property
    def correlation(self) -> Floats:
        """That of the measurements, from all sources."""
        return self.covariance / np.outer(self.totals, self.totals)

    @property
    def is_solvable(self) -> bool:
        return bool(np.linalg.eigvalsh(self.correlation)[0] > SINGULAR)

    @cached_property
    def weights(self) -> Floats:
        found = np.linalg.solve(self.correlation, 1 / self.totals) / self.totals
        return found / found.sum()

    @property
    def value(self) -> float:
        return float(self.weights @ self.values)

    @property
    def error(self) -> float:
        return float(np.sqrt(self.weights @ self.covariance @ self.weights))

    @property
    def variances(self) -> Floats:
        """Each source's part of the average's variance."""
        return self.by_source @ self.weights @ self.weights

    @property
    def chi2(self) -> float:
        residuals = (self.values - self.value) / self.totals
        return float(residuals @ np.linalg.solve(self.correlation, residuals))

    @property
    def pulls(self) -> Floats:
        """A value's distance from the average has the variance σᵢ² − σ². NaN where that is zero."""
        variances = self.totals**2 - self.error**2
        known = variances > SINGULAR * self.totals**2
        return (self.values - self.value) / np.sqrt(np.where(known, variances, np.nan))

    def at(self, truth: float) -> Self:
        """With the relative errors that this true value gives."""
        ratios = truth / np.where(self.values == 0, 1.0, self.values)
        return replace(self, errors=self.errors * np.where(self.relative, ratios, 1.0))

    def iterated(self) -> Self:
        """With the relative errors taken at the average, which then changes no more.

        Taken at its own value, a result that came out low would get too small an error, and too
        much weight (Lyons, Martin and Saxon, Phys. Rev. D 41 (1990) 982).
        """
        if not self.relative.any():
            return self
        truth = float(np.average(self.values, weights=self.totals**-2))
        for _ in range(_MOST_ROUNDS):
            found = self.at(truth)
            if not (found.totals.all() and found.is_solvable):
                break
            if abs(found.value - truth) <= _SETTLED * found.error + 4 * np.spacing(abs(truth)):
                return found
            # Half steps also settle where whole ones would swing.
            truth = (truth + found.value) / 2
        raise InputError(
            "no average is consistent with the relative errors; check that they leave the "
            "measurements some independent error, or give them as absolute numbers"
        )
