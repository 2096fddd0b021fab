"""Fitting scikit-learn regressors to the histograms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.neural_network import MLPRegressor
from sklearn.utils.validation import has_fit_parameter

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.binning.edges import grid_points
from topstat.learn.convergence import limited_iterations
from topstat.methods.slices import Slice

_TAIL_DEGREES = 6.0
_PARAMETER_SCALE = 0.5
_SMALLEST_RATIO = 1e-9
_LARGEST_LOG_CORRECTION = 1.0
_BLOCK = 2**15


def default_regressor() -> MLPRegressor:
    """A small, smooth network. `alpha` is the precision of a Gaussian prior on each weight."""
    return MLPRegressor(
        hidden_layer_sizes=(16, 12),
        activation="tanh",
        loss="poisson",
        solver="lbfgs",
        alpha=2.0,
        max_iter=600,
        tol=1e-7,
    )


@dataclass(frozen=True, eq=False)
class SlidingTrend:
    """A bell that moves linearly with the parameter: the shape that the networks correct.

    They see the observables relative to the bell. So a network with small weights
    describes a shape that slides smoothly, and any other dependence needs evidence.
    """

    middle: float
    half_range: float
    line: Floats
    whitening: Floats

    @classmethod
    def through(cls, points: Floats, values: Floats, counts: Floats, widths: Floats) -> Self:
        """The least-squares line through bins at `points`, and the spread around it."""
        middle, half_range = (values.max() + values.min()) / 2, np.ptp(values) / 2 or 1.0
        design = np.column_stack([np.ones(len(values)), (values - middle) / half_range])
        root = np.sqrt(counts / counts.sum())[:, None]
        line = np.linalg.lstsq(design * root, points * root)[0]
        residuals = (points - design @ line) * root
        within_bins = np.diag(np.sum((widths * root) ** 2, axis=0) / 12)
        spread = np.linalg.cholesky(residuals.T @ residuals + within_bins)
        return cls(float(middle), float(half_range), line, np.linalg.inv(spread).T)

    def features(self, points: Floats, values: Floats) -> Floats:
        """The uncorrelated offsets from the bell's centre, and then the scaled parameter."""
        scaled = (values[:, None] - self.middle) / self.half_range
        offsets = (points - self.line[0] - scaled * self.line[1]) @ self.whitening
        return np.column_stack([offsets, _PARAMETER_SCALE * scaled])


def _log_bell(features: Floats) -> Floats:
    """Student's distribution, up to a constant."""
    offsets = features[:, :-1]
    power = (_TAIL_DEGREES + offsets.shape[1]) / 2
    return -power * np.log1p(np.sum(offsets**2, axis=1) / _TAIL_DEGREES)


@dataclass(frozen=True, eq=False)
class Networks:
    """Fitted regressors, whose logarithms are averaged."""

    trend: SlidingTrend
    members: Sequence[Any]

    def log_shape(self, points: Floats, values: Floats) -> Floats:
        """The unnormalised log-density, with a row per point and a column per value."""
        features = self.trend.features(*_pairs(points, values))
        logs = _log_bell(features)
        with limited_iterations():
            for start in range(0, len(features), _BLOCK):
                rows = slice(start, start + _BLOCK)
                ratios = [member.predict(features[rows]) for member in self.members]
                logs[rows] += np.log(np.maximum(ratios, _SMALLEST_RATIO)).mean(axis=0)
        return logs.reshape(len(points), len(values))


def train(
    parts: Sequence[Slice], edges: Sequence[Floats], regressor: Any, count: int, seed: int
) -> tuple[Networks, Networks]:
    """Fit `count` copies of the regressor to the histograms of all the slices.

    A bin expects exposure × ratio events, where the exposure is the bell's prediction.
    Fitting counts/exposure with the exposure as weight makes a Poisson loss the binned
    likelihood. A bin holds the density's mean, not its central value, so a first fit
    puts the ratio of the two into the exposure. It is returned second: at a bin's centre, it
    gives the bin's mean.
    """
    regressor = default_regressor() if regressor is None else regressor
    if not has_fit_parameter(regressor, "sample_weight"):
        raise InputError(
            f"the regressor must accept sample_weight in fit, and {type(regressor).__name__} "
            "does not; use one that does, such as MLPRegressor"
        )
    centres = grid_points([(axis[1:] + axis[:-1]) / 2 for axis in edges])
    widths = grid_points([np.diff(axis) for axis in edges])
    values = np.array([part.value for part in parts])
    counts = np.column_stack([part.counts(edges) for part in parts])
    rows = _pairs(centres, values)
    trend = SlidingTrend.through(*rows, counts.ravel(), _pairs(widths, values)[0])
    features = trend.features(*rows)
    exposure = np.exp(_log_bell(features)).reshape(counts.shape) * widths.prod(axis=1)[:, None]
    exposure *= counts.sum(axis=0) / exposure.sum(axis=0).mean()

    def fitted(exposure: Floats, state: int) -> Any:
        member = clone(regressor)
        if "random_state" in member.get_params():
            member.set_params(random_state=state)
        with limited_iterations():
            return member.fit(features, (counts / exposure).ravel(), sample_weight=exposure.ravel())

    first, *states = np.random.SeedSequence(seed).generate_state(count + 1).tolist()
    pilot = Networks(trend, [fitted(exposure, first)])
    corrected = exposure * _mean_over_centre(pilot, centres, widths, values)
    return Networks(trend, [fitted(corrected, state) for state in states]), pilot


def _mean_over_centre(fit: Networks, centres: Floats, widths: Floats, values: Floats) -> Floats:
    """Each bin's mean density over its central one, by two-point Gauss rules along each axis."""
    central = fit.log_shape(centres, values)
    log_ratio = np.zeros_like(central)
    for direction in np.eye(centres.shape[1]):
        step = direction * widths / np.sqrt(12)
        sides = [fit.log_shape(centres + step, values), fit.log_shape(centres - step, values)]
        log_ratio += logsumexp(sides, axis=0, b=0.5) - central
    return np.exp(np.clip(log_ratio, -_LARGEST_LOG_CORRECTION, _LARGEST_LOG_CORRECTION))


def _pairs(points: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Every point with every value."""
    return np.repeat(points, len(values), axis=0), np.tile(values, len(points))
