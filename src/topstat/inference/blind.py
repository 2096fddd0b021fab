"""Results of inference whose parameter of interest is moved by a hidden `shift`.

None of them shows how far the fit is from a bound, since that would give the shift away.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from topstat.fitting.single import WITHHELD
from topstat.inference.breakdown import Breakdown, breakdown
from topstat.inference.fit import fit
from topstat.inference.intervals import Intervals, interval
from topstat.inference.nuisances import Pulls, pulls
from topstat.inference.profile import FitError, Noted, floating
from topstat.inference.ranking import Ranking, ranking
from topstat.inference.results import Result
from topstat.inference.scan import Scan, scan
from topstat.model.base import Likelihood

# A systematic that scales the signal has an impact in proportion to the fitted strength.
EXPECTED_NOTE = "Impacts are those expected at the starting values, since the data's would tell."

_SIGMAS = 2.5


def blind_scan(model: Likelihood, data: Any, shift: float, *, points: int = 41) -> Scan:
    """The POI's profile, over a range that is set by its error alone."""
    with _quietly(model, data) as (poi, value, error):
        parameters, reach = model.parameters.widened, _SIGMAS * error
        index = parameters.poi_index
        if value - reach < parameters.lower[index] or value + reach > parameters.upper[index]:
            raise FitError
        found = scan(model, data, values=np.linspace(value - reach, value + reach, points))
    moved = Scan(f"{poi} (blind)", found.best + shift, found.values + shift, found.rises)
    return _with_bounds_of(found, moved, poi)


def blind_interval(model: Likelihood, data: Any, shift: float, **options: Any) -> Intervals:
    """`interval`, unless a bound cuts the POI's."""
    with _quietly(model, data) as (poi, _, _):
        found = interval(model, data, **options)
        if (own := found.parameters.get(poi)) is None:
            return _with_bounds_of(found, found, poi)
        if own.lower_at_bound or own.upper_at_bound:
            raise FitError
        bounds = model.parameters.lower, model.parameters.upper
        if np.isin(own.pieces, np.array(bounds)[:, model.parameters.poi_index]).any():
            raise FitError
    pieces = tuple((low + shift, high + shift) for low, high in own.pieces)
    ends = {"lower": own.lower + shift, "upper": own.upper + shift, "pieces": pieces}
    moved = replace(own, value=own.value + shift, **ends)  # type: ignore[arg-type]
    return _with_bounds_of(found, replace(found, parameters=found.parameters | {poi: moved}), poi)


def blind_pulls(model: Likelihood, data: Any, shift: float) -> Pulls:
    """`pulls`, in which the POI has none."""
    with _quietly(model, data) as (poi, _, _):
        found = pulls(model, data)
    moved = replace(found[poi], value=found[poi].value + shift, pull=math.nan)
    return _with_bounds_of(found, Pulls(found.parameters | {poi: moved}), poi)


def blind_ranking(model: Likelihood, data: Any, shift: float) -> Ranking:
    """The data's pulls, beside the impacts that are expected at the starting values."""
    pulled = blind_pulls(model, data, shift)
    expected = ranking(model, model.asimov(model.parameters.start))
    impacts = {name: replace(i, **vars(pulled[name])) for name, i in expected.impacts.items()}
    return replace(
        expected, value=pulled[expected.poi].value, impacts=impacts, bounds=pulled.bounds
    )


def blind_breakdown(model: Likelihood, data: Any, shift: float, **options: Any) -> Breakdown:
    """The data's value, beside the split of the error that is expected at the starting values."""
    with _quietly(model, data) as (_, value, _):
        expected = breakdown(model, model.asimov(model.parameters.start), **options)
    return replace(expected, value=value + shift)


def _with_bounds_of(found: Result, moved: Noted, poi: str) -> Noted:
    return replace(moved, bounds=found.bounds.apart_from(poi, hidden=True))


@contextmanager
def _quietly(model: Likelihood, data: Any) -> Iterator[tuple[str, float, float]]:
    """The POI's name, value and error. A failure's own message may hold a value, and is dropped."""
    poi, found = floating(model), fit(model, data).quotable()
    try:
        if not found.valid:
            raise FitError
        yield poi, found[poi].value, found[poi].error or math.nan
    except FitError:
        raise FitError(f"there is no blind result: {WITHHELD}") from None
