"""Cancelling negative weights against their positive neighbours."""

import numpy as np

from topstat._support.arrays import Floats


def cancel_negative_weights(weights: Floats, coordinates: Floats) -> Floats:
    """Positive weights with the same sum in every small cell of `coordinates` (events × any).

    Cells are halved, one coordinate after another, for as long as both halves keep a positive
    sum. Each cell's sum is then shared out in proportion to the weights' sizes.
    """
    if np.all(weights >= 0):
        return weights
    cell = np.zeros(len(weights), dtype=np.int64)
    orders = [np.argsort(column, kind="stable") for column in coordinates.T]
    turn = idle = 0
    while idle < len(orders):
        halved = _halve(cell, weights, orders[turn % len(orders)])
        idle = idle + 1 if halved.max() == cell.max() else 0
        cell, turn = halved, turn + 1
    sizes = np.abs(weights)
    return sizes * (np.bincount(cell, weights) / np.bincount(cell, sizes))[cell]


def _halve(cell: np.ndarray, weights: Floats, order: np.ndarray) -> np.ndarray:
    """Cut each cell that holds a negative weight where half its sum lies on either side."""
    order = order[np.argsort(cell[order], kind="stable")]
    ordered, totals = cell[order], np.bincount(cell, weights)
    before = np.cumsum(weights[order]) - weights[order] - (np.cumsum(totals) - totals)[ordered]
    # Running sums rise and fall, so the cut is placed by how many entries lie below the half.
    lower_size = np.bincount(ordered, before < totals[ordered] / 2)
    sizes = np.bincount(cell)
    upper = np.empty(len(cell), dtype=np.bool_)
    upper[order] = np.arange(len(cell)) - (np.cumsum(sizes) - sizes)[ordered] >= lower_size[ordered]
    upper_total = np.bincount(cell, weights * upper)
    margin = 1e-9 * np.bincount(cell, np.abs(weights))
    cut = (upper_total > margin) & (totals - upper_total > margin)
    cut &= np.bincount(cell, weights < 0) > 0
    first_label = np.cumsum(1 + cut) - (1 + cut)
    return first_label[cell] + (upper & cut[cell])
