"""What a systematic does to the scores' sums, by the power of its parameter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.events.variations import to_one_sigma
from topstat.methods.nuisances.regression import LEVEL, Regression
from topstat.methods.nuisances.scores import Scores
from topstat.unbinned.responses import Term

# Without its tilt, a free parameter could not be fitted at all.
_FREE_LEVEL = 0.1


class Change(NamedTuple):
    """That of the scores for one unit of a term, with its spread, and any tilt learned from it.

    It counts as noise unless its p-value is below the `level`.
    """

    term: Term
    rows: Floats
    tilt: Floats | None
    level: float


def changes_of(
    scores: Scores,
    regression: Regression,
    systematic: Systematic,
    values: tuple[float, float, float] | None,
    *,
    free: bool,
) -> Iterator[Change]:
    """The part that goes as the parameter; and with two sides, that of its square."""
    sides = [side for side in (systematic.up, systematic.down) if side is not None]
    sources = [*sides, *filter(None, [systematic.nominal])]
    pools = [each for each in sources if isinstance(each, Pool)]
    if not sides or len(pools) < len(sources):
        raise InputError("give its up side, and any down side, as a Pool of events")
    reach = 1 / to_one_sigma(systematic.confidence)
    origin, *ends = values or (0.0, reach, -reach)
    unit = abs(ends[0] - ends[1]) / 2 if values else 1.0
    found = [scores.change(each) for each in pools]
    rows = np.array([own for own, _ in found[: len(sides)]])
    rows -= found[-1][0] * (systematic.nominal is not None)
    varies = np.any([own for _, own in found], axis=0)
    shapes = np.arange(scores.nominal.features.shape[1]) >= len(scores.model.subsamples)
    usable = np.outer(varies, shapes).ravel()
    places = (np.array(ends[: len(sides)]) - origin) / unit
    powers = np.linalg.inv(np.power.outer(places, np.arange(1, len(sides) + 1)))
    odd, *even = np.tensordot(powers, rows, 1)
    term = Term(parameter=systematic.name, origin=origin, unit=unit)
    tilt = regression.tilt(odd, usable, level := _FREE_LEVEL if free else LEVEL)
    yield Change(term, odd, tilt if tilt is None else scores.without_means(tilt), level)
    # A tilt of its own would mostly see the shift times the first tilt, and take a change of
    # the signal's parameter for that shift.
    yield from (Change(term.model_copy(update={"power": 2}), each, None, LEVEL) for each in even)
