"""An observable's range and bin edges, from its events."""

from collections.abc import Sequence

import numpy as np

from topstat._support.arrays import Floats

# Quantiles that crowd together in the tails.
_LEVELS = np.sin(np.linspace(0, np.pi / 2, 49)) ** 2
_TAIL_EVENTS = 6
_END_BIN_SHARE = 0.4


def covering_range(values: Floats) -> tuple[float, float]:
    """A range that holds these values and nearly all others from the same source.

    Each end is moved out by the spread of the last few values: far in a thin tail, and
    hardly at all at a cut.
    """
    ends = np.sort(values)
    low = ends[0] - (ends[_TAIL_EVENTS] - ends[1])
    high = ends[-1] + (ends[-2] - ends[-1 - _TAIL_EVENTS])
    return float(low), float(high)


def closed(edges: Floats) -> Floats:
    """These edges, with the last bin holding its upper edge too, as a range does."""
    return np.append(edges[:-1], np.nextafter(edges[-1], np.inf))


def quantile_edges(
    values: Floats, limits: tuple[float, float], bins: int, weights: Floats | None = None
) -> Floats:
    """Edges of bins with equal contents, or of fewer bins where values are tied."""
    inner = np.quantile(values, np.arange(1, bins) / bins, weights=weights, method="inverted_cdf")
    return np.unique([limits[0], *inner, *closed(np.array(limits[1:], dtype=np.float64))])


def adaptive_edges(values: Floats, limits: Floats, bins: int) -> Floats:
    """Edges whose spacing goes as 1/∛density.

    That lies between equal widths, which blur a peak, and equal contents, which leave a
    tail as one bin. The end bins are narrower, since a fit is blind beyond their centres.
    """
    quantiles = np.concatenate([limits[:1], np.quantile(values, _LEVELS[1:-1]), limits[1:]])
    # Between quantiles the density is content/width, so ∫ ∛density dt = ∛(content·width²).
    steps = np.cbrt(np.diff(_LEVELS) * np.diff(quantiles) ** 2)
    measure = np.concatenate([[0], np.cumsum(steps)])
    shares = np.ones(bins)
    shares[[0, -1]] = _END_BIN_SHARE
    return np.interp(np.cumsum([0, *shares]) / shares.sum(), measure / measure[-1], quantiles)


def grid_points(axes: Sequence[Floats]) -> Floats:
    """Every combination of the axes' values, one a row, with the last axis changing fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
