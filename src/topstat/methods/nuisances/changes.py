"""What a systematic does to the scores' sums, by the power of its parameter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.events.variations import principal_components, to_one_sigma
from topstat.methods.nuisances.regression import LEVEL, Regression, inverse, whitening
from topstat.methods.nuisances.scores import Scores
from topstat.unbinned.responses import Term

# Without its tilt, a free parameter could not be fitted at all.
_FREE_LEVEL = 0.1
# As a χ² for the expected data.
_STRAIGHT = 1e-3


class Change(NamedTuple):
    """That of the scores for one unit of a term, with its spread, and any tilt learned from it.

    It counts as noise unless its p-value is below the `level`. A linear term's `places` are its
    amounts at the systematic's sides, by their numbers.
    """

    term: Term
    rows: Floats
    tilt: Floats | None
    level: float
    places: dict[int, float]


def changes_of(
    scores: Scores,
    regression: Regression,
    systematic: Systematic,
    values: tuple[float, float, float] | None,
    *,
    free: bool,
) -> Iterator[Change]:
    """The part that goes as each parameter; and where sides differ, that of its square."""
    sides, pools = systematic.sides, pools_of(systematic)
    reach = 1 / to_one_sigma(systematic.confidence)
    origin, *ends = values or (0.0, reach, -reach)
    unit = abs(ends[0] - ends[1]) / 2 if values else 1.0
    ends[1] = 2 * origin - ends[0] if len(sides) == 1 else ends[1]
    found = [scores.change(each) for each in pools]
    both = np.array([own for own, _ in found[: len(sides)]])
    both -= found[-1][0] * (systematic.nominal is not None)
    rows = both[0] if len(sides) == 1 and _bends(both[0], regression) else both[:, 0]
    varies = np.any([own for _, own in found], axis=0)
    shapes = np.arange(scores.nominal.features.shape[1]) >= len(scores.model.subsamples)
    usable = np.outer(varies, shapes).ravel()
    for name, own in _by_parameter(systematic, rows, regression).items():
        places = (np.array(ends[: len(own)]) - origin) / unit
        powers = np.linalg.inv(np.power.outer(places, np.arange(1, len(own) + 1)))
        odd, *even = np.tensordot(powers @ own, rows, 1)
        # A parameter of replicas is a mixture of them all.
        at = {j: float(places[i]) for i, j in np.argwhere(own[:, : len(sides)] == 1).tolist()}
        family = systematic.name if name != systematic.name else None
        side = float(places[0]) if len(sides) == 1 else 0.0
        term = Term(parameter=name, origin=origin, unit=unit, family=family, side=side)
        tilt = regression.tilt(odd, usable, level := _FREE_LEVEL if free else LEVEL)
        yield Change(term, odd, tilt if tilt is None else scores.without_means(tilt), level, at)
        # A tilt of its own would mostly see the shift times the first tilt, and take a change of
        # the signal's parameter for that shift.
        for each in even:
            yield Change(term.model_copy(update={"power": 2, "side": 0.0}), each, None, LEVEL, {})


def pools_of(systematic: Systematic) -> list[Pool]:
    """Its sides, followed by any nominal of its own."""
    sources = [*systematic.sides, *filter(None, [systematic.nominal])]
    pools = [each for each in sources if isinstance(each, Pool)]
    if len(pools) < len(sources):
        raise InputError(f"give each side of systematic {systematic.name!r} as a Pool of events")
    return pools


def _bends(sides: Floats, regression: Regression) -> bool:
    """Whether a side and its mirror image move the fit by different amounts.

    They do where a variation changes how well the events measure the parameter.
    """
    even, plain = sides[:, 0].mean(axis=0), slice(regression.plain)
    return even[plain] @ inverse(regression.information[plain, plain]) @ even[plain] > _STRAIGHT


def _by_parameter(
    systematic: Systematic, rows: Floats, regression: Regression
) -> dict[str, Floats]:
    """Each parameter's one or two sides, as weights of the systematic's sides or members."""
    weights: Floats = np.eye(len(rows))
    if not (combine := systematic.combine):
        return {systematic.name: weights}
    visible = rows[:, 0] @ whitening(regression.information)
    if combine == "envelope":
        return {systematic.name: weights[[np.linalg.norm(visible, axis=1).argmax()]]}
    if combine == "replicas":
        weights = principal_components(visible)
    sides = weights.reshape(-1, 2 if combine == "hessian" else 1, len(rows))
    return {f"{systematic.name}_{i}": each for i, each in enumerate(sides, start=1)}
