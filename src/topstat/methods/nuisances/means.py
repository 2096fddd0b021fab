"""The mean of each tilt in a subsample, as the signal's parameter changes.

It is measured on the nominal simulation, so a density that is not quite right pulls no nuisance
parameter. The density only carries it between the generated values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from topstat._support.arrays import Floats
from topstat._support.parallel import map_blocks
from topstat.ensembles.pool import Pool
from topstat.methods.nuisances.sample import Sample
from topstat.methods.nuisances.scores import Scores
from topstat.unbinned.density import Axis
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.splines import at_nodes, through_nodes

_HIGHEST_DEGREE = 6


@dataclass(frozen=True, eq=False)
class Point:
    """One subsample at one generated value, which the model fits as `value`.

    Each tilt's `mean` has an `error` from the signal's events. Those have `weights` that add up to
    their share, `responses`, and `densities` at the nodes.
    """

    value: float
    mean: Floats
    error: Floats
    weights: Floats
    responses: Floats
    densities: Floats

    @classmethod
    def of(
        cls, model: Mixture, index: int, sample: Sample, value: float, responses: Floats
    ) -> Self:
        axis, inside = model.axes[0], sample.curves.subsample == index
        weights = sample.expected * inside / (sample.expected[inside].sum() or 1.0)
        signal = np.flatnonzero(inside & (sample.processes(model) == 0))
        own = responses[signal]
        centre = weights[signal] @ own / (weights[signal].sum() or 1.0)
        error = np.sqrt(weights[signal] ** 2 @ (own - centre) ** 2)
        curves = np.asarray(sample.curves.table[signal, : axis.size + 2], dtype=np.float64)
        densities = (curves @ at_nodes(axis).T).clip(0)
        return cls(value, weights @ responses, error, weights[signal], own, densities)


def measured_means(
    scores: Scores, pools: Sequence[Pool], tilts: Floats, workers: int | None
) -> Floats:
    """As [subsample, node, tilt], for coefficients that are [tilt, process, feature]."""
    model, axis, count = scores.model, scores.model.axes[0], len(scores.model.subsamples)

    def points(pool: Pool) -> list[Point]:
        sample, _ = scores.nominal.varied(model, pool, scores.scales)
        value = sample.best_fit(model, sample.truth(model, pool))
        responses = scores.tilted(sample, tilts)
        return [Point.of(model, index, sample, value, responses) for index in range(count)]

    if not len(tilts):
        return np.zeros((count, axis.size, 0))
    inside = [pool for pool in pools if axis.low <= pool.truth[axis.name] <= axis.high]
    found = map_blocks(points, inside, workers=workers)
    return np.array([_at_nodes(axis, each) for each in zip(*found, strict=True)])


def _at_nodes(axis: Axis, points: Sequence[Point]) -> Floats:
    """Those under the signal's density, plus a polynomial for what they miss."""
    points = [each for each in points if len(each.weights)] or points
    values = np.array([each.value for each in points])
    at_values = np.array([through_nodes(axis, value) for value in values])
    weights = np.hstack([each.weights for each in points])
    densities = np.vstack([each.densities for each in points])
    # All the samples together are drawn from the sum of their densities.
    shares = densities.T * weights / (densities @ at_values.sum(axis=0)).clip(1e-300)
    shares *= weights.sum() / len(points) / shares.sum(axis=1, keepdims=True).clip(1e-300)
    smooth = shares @ np.vstack([each.responses for each in points])
    misses = np.array([each.mean for each in points]) - at_values @ smooth
    errors = np.array([each.error for each in points])
    errors = errors.clip(1e-3 * errors.max(axis=0) + 1e-30)
    degree, ends = min(len(values) - 1, _HIGHEST_DEGREE), (values.min(), values.max())
    own, on_grid = (legvander(np.interp(x, ends, (-1, 1)), degree) for x in (values, axis.nodes))
    for column, miss, error in zip(smooth.T, misses.T, errors.T, strict=True):
        column += _polynomial(own / error[:, None], miss / error, on_grid)
    return smooth


def _polynomial(design: Floats, pulls: Floats, on_grid: Floats) -> Floats:
    """Of the degree that Akaike's criterion chooses."""
    fits = [np.linalg.lstsq(design[:, :n], pulls)[0] for n in range(1, design.shape[1] + 1)]
    best = min(fits, key=lambda x: np.sum((design[:, : len(x)] @ x - pulls) ** 2) + 2 * len(x))
    return on_grid[:, : len(best)] @ best
