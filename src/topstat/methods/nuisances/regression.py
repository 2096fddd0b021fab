"""The tilt that best tells a variation from the nominal, and how much of that is real.

With I the scores' information and r the change of their sums, the nearest tilt to the true one has
the coefficients I⁻¹r. Noise in r would pass for sensitivity, so its known share is taken out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from topstat._support.arrays import Bools, Floats
from topstat.histograms.noise import against_spread

LEVEL = 0.002
# Over the largest eigenvalue of the information.
_RIDGES = np.logspace(-5, 0, 11)
# What a tilt pays for doing what the plain scores do. Those hold far from the reference too.
_MIMICRY = 0.2
# As a χ² for the expected data. A change that is free of noise may still be only rounding.
_NOTHING = 1e-8


@dataclass(frozen=True, eq=False)
class Regression:
    """`information` is that of all scores, of which the first so many are `plain`."""

    information: Floats
    plain: int

    def beyond_plain(self, rows: Floats) -> Floats:
        """Changes of the other scores, less the part that goes with the plain ones' changes."""
        return rows[:, self.plain :] - rows[:, : self.plain] @ self._overlap

    def stands_out(self, rows: Floats) -> bool:
        """Whether a change of the plain scores is more than its noise."""
        return _is_real(
            rows[:, : self.plain] @ whitening(self.information[: self.plain, : self.plain])
        )

    def tilt(self, rows: Floats, usable: Bools, level: float) -> Floats | None:
        """The coefficients of the `usable` scores, and their spread; or None, if it is all noise.

        The ridge is that under which the tilt would see the most in new events.
        """
        if not usable.any():
            return None
        whole = self.information[self.plain :, self.plain :]
        cost = self.remaining + _MIMICRY * (whole - self.remaining)
        strengths, directions = np.linalg.eigh(cost[np.ix_(usable, usable)])
        strengths, along = strengths.clip(0), self.beyond_plain(rows)[:, usable] @ directions
        inverses = 1 / (strengths + _RIDGES[:, None] * strengths.max() + 1e-300)
        shared = inverses @ (along[0] ** 2 - np.sum(along[1:] ** 2, axis=0))
        variances = inverses**2 @ (strengths * along[0] ** 2)
        best = inverses[np.argmax(shared / np.sqrt(variances).clip(1e-300))]
        if not _is_real(along * np.sqrt(best), level):
            return None
        found = np.zeros((len(rows), len(usable)))
        found[:, usable] = along * best @ directions.T
        return found / np.sqrt(found[0] @ self.remaining @ found[0])

    @cached_property
    def _overlap(self) -> Floats:
        own, shared = np.hsplit(self.information[: self.plain], [self.plain])
        return inverse(own) @ shared

    @cached_property
    def remaining(self) -> Floats:
        """The information of the other scores that the plain ones do not hold."""
        return self.beyond_plain(
            self.information[self.plain :] - self._overlap.T @ self.information[: self.plain]
        )


@dataclass(frozen=True, eq=False)
class Tilts:
    """Learned tilts, as [tilt, row, score]: a row of coefficients, and then its spread."""

    regression: Regression
    coefficients: Floats

    def change(self, rows: Floats) -> Floats:
        """From that of all scores, the change of the plain ones and of the tilts'.

        It is what events would give that the tilts were not learned from.
        """
        plain = rows[:, : self.regression.plain]
        own = rows[:, self.regression.plain :] @ self.coefficients[:, 0].T
        noise = self.regression.beyond_plain(rows[1:])
        own[0] -= np.tensordot(self.coefficients[:, 1:], noise, 2)
        return np.hstack([plain, own])

    def sees(self, change: Floats, level: float) -> bool:
        """Whether the tilts answer to such a `change`, beyond the plain scores and the noise."""
        among = self.among
        return _is_real(among.beyond_plain(change) @ whitening(among.remaining), level)

    @cached_property
    def among(self) -> Regression:
        """That of the plain scores and of the tilts' own."""
        mixing = block_diag(np.eye(self.regression.plain), self.coefficients[:, 0])
        return Regression(mixing @ self.regression.information @ mixing.T, self.regression.plain)


def inverse(information: Floats) -> Floats:
    """In the directions that have any."""
    root = whitening(information)
    return root @ root.T


def whitening(information: Floats) -> Floats:
    """A matrix W with W Wᵀ as the inverse, in the directions that have any information."""
    scales = np.sqrt(np.where(np.diag(information) > 1e-150, np.diag(information), np.inf))
    strengths, directions = np.linalg.eigh(information / np.outer(scales, scales))
    kept = strengths > 1e-12
    return directions[:, kept] / np.sqrt(strengths[kept]) / scales[:, None]


def _is_real(rows: Floats, level: float = LEVEL) -> bool:
    size, _, p_value = against_spread(rows)
    return size > _NOTHING and p_value < level
