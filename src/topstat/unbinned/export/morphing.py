"""A free, cubic dependence on a parameter, made of pyhf's own modifiers.

The parameter is x = reference + K α, with K so large that α stays near zero and its unit
constraint is negligible. There a histosys adds S α + A φ(α) with φ ≈ 15α²/8, and a normsys
multiplies by f(α) ≈ 1 + kα. The signal T is split into two halves with opposite normsys:

    ½ [T + S α + (A + D) φ] f(α)  +  ½ [T + S α + (A − D) φ] f(−α),

whose sum has the cubic term D φ k α. S, A and D are fitted to the exact templates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.binned.binning import PhysicalParameter
from topstat.model.binned.interpolation import normsys_polynomial
from topstat.unbinned.export.templates import Templates

# Where the cubic holds, it is within this many standard deviations of the exact templates.
# By the Cauchy-Schwarz inequality that bounds the bias too, whatever else is fitted.
LARGEST_DISTANCE = 0.15
# The error is held only in the inner part of the range, since the bounds cut intervals beyond it.
LARGEST_ERROR_CHANGE, INNER_PART = 0.04, 2 / 3

_POINTS = 25
MARGIN = 1.05
_SHRINKAGE = 0.93
_ATTEMPTS = 150
_LARGEST_NORMSYS = 200.0


def rounded_square(alpha: Floats) -> Floats:
    """φ, the even part of pyhf's histosys (code4p), for |α| ≤ 1."""
    return alpha**2 * (15 - 10 * alpha**2 + 3 * alpha**4) / 8


def stretch(error: float, reach: float) -> float:
    """K, a power of ten, for a parameter with this error that moves as far as `reach`."""
    return float(10 ** np.ceil(np.log10(max(50 * error, 20 * reach))))


def stretched(name: str, reference: float, unit: float) -> PhysicalParameter:
    """The parameter (name − reference)/unit, called for example mtop_minus_172p5_over_1000."""
    shift, scale = (
        np.format_float_positional(abs(number), 10, fractional=False, trim="-").replace(".", "p")
        for number in (reference, unit)
    )
    sign = "plus" if reference < 0 else "minus"
    return PhysicalParameter(f"{name}_{sign}_{shift}_over_{scale}", name, reference, unit)


def expected_error(channels: Sequence[Templates], axis: int = 0) -> float:
    """A parameter's error at the templates' hypothesis, with all the others known."""
    value, grid = channels[0].hypothesis[axis], channels[0].subsample.signal.axes[axis]
    information = sum(
        np.sum(each.slope(value, axis) ** 2 / (each.signal(value, axis) + each.background))
        for each in channels
    )
    if not information * (grid.high - grid.low) ** 2 > 1e-6:
        raise InputError(f"the expected events do not depend on {grid.name}; check the yields")
    return float(information**-0.5)


@dataclass(frozen=True)
class Morphing:
    """The cubic from `low` to `high`, for the parameter `reference` + `unit` × α."""

    reference: float
    unit: float
    low: float
    high: float

    @classmethod
    def widest(cls, channels: Sequence[Templates], lowest: float, highest: float) -> Self:
        """The cubic around the templates' hypothesis, over the widest range where it holds."""
        reference, axis = float(channels[0].hypothesis[0]), channels[0].subsample.signal.axes[0]
        error = expected_error(channels)
        reaches = max(reference - lowest, highest - reference) * _SHRINKAGE ** np.arange(_ATTEMPTS)
        for reach in dict.fromkeys(float(f"{reach:.2g}") for reach in reaches):
            low, high = max(reference - reach, lowest), min(reference + reach, highest)
            morphing = cls(reference, stretch(error, reach), low, high)
            if morphing._holds(channels):
                return morphing
        raise InputError(f"no cubic in {axis.name} holds; write one workspace per value instead")

    @property
    def normsys(self) -> float:
        """f(1) = 1/f(−1), chosen so that f varies well within (0, 2) over the range."""
        return min(round(2 * self.unit / (self.high - self.low)) / 2, _LARGEST_NORMSYS)

    def alpha(self, values: Floats) -> Floats:
        """The workspace's parameter."""
        return (values - self.reference) / self.unit

    def coefficients(self, templates: Templates) -> Floats:
        """T, S, A and D, a row each. T is raised where a sparse bin would go negative."""
        terms = self._terms(self._values)
        nominal = templates.signal(self.reference)
        exact = np.array([templates.signal(value) for value in self._values])
        sizes = np.linalg.norm(terms[:, 1:], axis=0)
        fitted = np.linalg.lstsq(terms[:, 1:] / sizes, exact - terms[:, :1] * nominal)[0]
        coefficients = np.vstack([nominal, fitted / sizes[:, None]])
        lowest = np.min(self._terms(np.linspace(self.low, self.high, 201)) @ coefficients, axis=0)
        coefficients[0] += MARGIN * np.maximum(-lowest, 0)
        return coefficients

    @property
    def _values(self) -> Floats:
        """Chebyshev points, at which least squares nearly minimise the largest error."""
        return self.low + (self.high - self.low) * np.sin(np.linspace(0, np.pi / 2, _POINTS)) ** 2

    def _terms(self, values: Floats) -> Floats:
        """What multiplies T, S, A and D, a column each."""
        alpha, log = self.alpha(values), np.log([self.normsys])
        factor = np.polynomial.Polynomial([1, *normsys_polynomial(log, -log)[:, 0]])
        even, odd = (factor(alpha) + factor(-alpha)) / 2, (factor(alpha) - factor(-alpha)) / 2
        square = rounded_square(alpha)
        return np.column_stack([even, alpha * even, square * even, square * odd])

    def _holds(self, channels: Sequence[Templates]) -> bool:
        values, step = self._values, 1e-4 * (self.high - self.low)
        terms = np.array([self._terms(values + shift) for shift in (0, step, -step)])
        chi2, information, exact_information = np.zeros((3, len(values)))
        for each in channels:
            cubic, above, below = terms @ self.coefficients(each)
            exact = np.array([each.signal(value) for value in values])
            slopes = np.array([each.slope(value) for value in values])
            rates = exact + each.background
            chi2 += np.sum((cubic - exact) ** 2 / rates, axis=1)
            information += np.sum(((above - below) / (2 * step)) ** 2 / rates, axis=1)
            exact_information += np.sum(slopes**2 / rates, axis=1)
        inner = (
            np.abs(values - self.reference) <= INNER_PART * np.abs(values - self.reference).max()
        )
        error_change = np.abs(np.sqrt(exact_information / information) - 1)[inner]
        return bool(chi2.max() < LARGEST_DISTANCE**2 and error_change.max() < LARGEST_ERROR_CHANGE)
