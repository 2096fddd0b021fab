"""An ensemble's points, whose truths may differ in several parameters: their names, and lines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.ensembles.asimov import AsimovFit
from topstat.ensembles.calibration import Calibration, Slope, fit_line
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.pool_errors import Effects
from topstat.ensembles.recording import Recorded
from topstat.model.parameters import Parameters

# The others' truths get slopes if this share of the POI's own variation is independent of them.
_SEPARABLE = 0.5
# A slope means nothing if the truths span fewer errors than the first, and its error is the second.
_SHORT_RANGE, _POOR_SLOPE = 2.0, 0.1
_ROUNDING = 1e-9
_MOST_IN_A_LABEL = 2


def nearest(parameters: Parameters, truths: Floats, wanted: Sequence[float]) -> int:
    """The point that is nearest in the first POI, and among those in the second, and so on."""
    distances = np.abs(truths - wanted) / parameters.scale[parameters.poi_indices]
    return int(np.lexsort(np.round(distances / _ROUNDING).T[::-1])[0])


def labelled(
    points: list[PointSummary], results: Sequence[Recorded], central: int
) -> list[PointSummary]:
    """Where the POI does not tell the points apart, name the parameters that do.

    Of many, only those that a point changes are named, or else the point's number is.
    """
    if len({point.label for point in points}) == len(points):
        return points
    parameters, truths = results[0].parameters, np.array([result.truth for result in results])
    scanned = (np.ptp(truths, axis=0) > 0) & ~parameters.derived
    # Each pool has true fractions of its own, which say little where the POIs differ.
    if len(np.unique(truths[:, parameters.poi_indices], axis=0)) == len(points):
        scanned &= np.isin(parameters.names, parameters.pois)
    scanned[results[0].poi] = False
    found = []
    for number, (point, truth) in enumerate(zip(points, truths, strict=True)):
        changed = scanned & ((truth != truths[central]) | (scanned.sum() <= _MOST_IN_A_LABEL))
        at = {parameters.names[i]: float(truth[i]) for i in np.flatnonzero(changed)}
        found.append(replace(point, at=at if len(at) <= _MOST_IN_A_LABEL else {"point": number}))
    return found


def other_truths(
    parameters: Parameters, truths: Floats, central: int, place: int
) -> dict[str, Floats] | None:
    """How far each point has the other POIs from the reference; None if there are none.

    A derived POI moves with the others, so it is neither among them nor told apart from them.
    """
    if len(parameters.pois) == 1:
        return None
    derived, moves = parameters.derived[parameters.poi_indices], (truths - truths[central]).T
    others = np.flatnonzero(~derived & ~derived[place]).tolist()
    return {parameters.pois[other]: moves[other] for other in others if other != place}


def line_among_others(
    points: Sequence[PointSummary | AsimovFit],
    effects: Sequence[Effects],
    reference: float,
    error: float,
    others: Mapping[str, Floats] | None,
) -> tuple[Calibration, Slope] | None:
    """`fit_line`, given how far the `others` are from the reference at each point, or None.

    Where the points tell them apart, the slope is that at fixed values of the others. Where they do
    not, as when a whole spectrum is reweighted, it is the slope along that change. A POI that such
    a change hardly moves, for its `error`, gets no line.
    """
    if others is None:
        return fit_line(points, effects, reference)
    usable = np.array([point.median.error > 0 for point in points])
    truths = np.array([point.truth for point in points])[usable]
    if len(truths) < 2 or not np.ptp(truths) > _ROUNDING * error:
        return None
    moving = {name: moves for name, moves in others.items() if np.ptp(moves[usable]) > 0}
    if not _is_separable(truths, np.array([moves[usable] for moves in moving.values()])):
        moving = {}
    found = fit_line(points, effects, reference, moving)
    is_short = np.ptp(truths) < _SHORT_RANGE * error
    return None if found and is_short and found[0].slope.error > _POOR_SLOPE else found


def _is_separable(truths: Floats, others: Floats) -> bool:
    if not len(others):
        return True
    own, columns = truths - truths.mean(), (others - others.mean(axis=1, keepdims=True)).T
    columns /= np.linalg.norm(columns, axis=0)
    fitted, _, rank, _ = np.linalg.lstsq(columns, own, rcond=1e-6)
    rest = np.linalg.norm(own - columns @ fitted)
    return bool(rank == len(others) and rest > _SEPARABLE * np.linalg.norm(own))
