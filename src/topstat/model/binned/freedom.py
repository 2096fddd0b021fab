"""What a binned χ²'s degrees of freedom depend on, found without a fit."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.costs.sharing import Limits

# Both are in units of a parameter's rough error.
_AWAY, _STEP = 0.1, 1e-4
_FLAT = 1e-6


def general_point(
    models: Sequence[BinnedLikelihood], limits: Mapping[str, Limits]
) -> dict[str, tuple[float, float]]:
    """A value near the start, and a small step, for each parameter that is free in all models.

    The start itself may be special: a strength of zero empties bins, and hides other factors.
    """
    own = [model.parameters for model in models]
    skipped = {p.names[i] for p in own for i in np.flatnonzero(p.constrained | p.derived)}
    point: dict[str, tuple[float, float]] = {}
    shares = np.random.default_rng(0)
    for each in own:
        for name, start, scale in zip(each.names, each.start, each.scale, strict=True):
            low, high = limits[name]
            if low < high and name not in skipped and name not in point:
                size = min(scale, high - low)
                value, away = min(max(start, low), high), _AWAY * size * shares.uniform(1, 2)
                point[name] = value + (away if value + away < high else -away), _STEP * size
    return point


def filled_bins(model: BinnedLikelihood, counts: Floats, limits: Mapping[str, Limits]) -> int:
    """How many bins can hold events. The others test nothing."""
    point = {name: value for name, (value, _) in general_point([model], limits).items()}
    start, nearby = (_rates(model, limits, at) for at in ({}, point))
    return int(np.count_nonzero((counts > 0) | (start > 0) | (nearby > 0)))


def flat_directions(
    models: Sequence[BinnedLikelihood], limits: Mapping[str, Limits], measured: Collection[str]
) -> int:
    """How many combinations of free parameters change no bin. Other costs have `measured` some."""
    point = general_point(models, limits)
    values = {name: value for name, (value, _) in point.items()}

    def rates(name: str, step: float) -> Floats:
        moved = values | {name: values[name] + step}
        return np.concatenate([_rates(model, limits, moved) for model in models])

    slopes = []
    for name, (_, step) in point.items():
        if name not in measured:
            up, down = rates(name, step), rates(name, -step)
            # Relative to the rate, so that small bins count as much as large ones.
            size = np.abs(up) + np.abs(down)
            slope = np.divide(up - down, size, out=np.zeros(len(size)), where=size > 0)
            slopes.append(slope / (np.linalg.norm(slope) or 1.0))
    return len(slopes) - int(np.linalg.matrix_rank(slopes, tol=_FLAT)) if slopes else 0


def start_within(model: BinnedLikelihood, limits: Mapping[str, Limits]) -> Floats:
    """The model's starting values, moved inside a sum's limits."""
    lower, upper = np.array([limits[name] for name in model.parameters.names]).T
    return np.clip(model.parameters.start, lower, upper)


def _rates(
    model: BinnedLikelihood, limits: Mapping[str, Limits], point: Mapping[str, float]
) -> Floats:
    pairs = zip(model.parameters.names, start_within(model, limits), strict=True)
    return model.expected([point.get(name, start) for name, start in pairs])[: model.bins]
