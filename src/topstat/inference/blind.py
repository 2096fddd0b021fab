"""Results of inference whose parameters of interest are each moved by a hidden `shift`.

None of them shows how far the fit is from a bound, since that would give the shift away.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from topstat._support.errors import InputError
from topstat.fitting.single import WITHHELD, FitResult
from topstat.inference.breakdown import Breakdown, breakdown
from topstat.inference.fit import fit
from topstat.inference.intervals import Intervals, interval
from topstat.inference.profile import FitError, Noted, floating
from topstat.inference.pulls import Pulls, pulls
from topstat.inference.ranking import Ranking, ranking
from topstat.inference.scan import Scan, scan
from topstat.model.base import Likelihood

# A systematic that scales the signal has an impact in proportion to the fitted strength.
EXPECTED_NOTE = "Impacts are those expected at the starting values, since the data's would tell."

# By name. One number serves a model with one parameter of interest.
Shifts: TypeAlias = float | Mapping[str, float]

_SIGMAS = 2.5


def blind_scan(
    model: Likelihood, data: Any, shift: Shifts, *, parameter: str | None = None, points: int = 41
) -> Scan:
    """A POI's profile, by default the first's, over a range that is set by its error alone."""
    poi, shifts = floating(model, parameter), _by_name(model, shift)
    if poi not in shifts:
        raise InputError(f"--blind scans only a parameter of interest, and {poi} is none")
    with _quietly(model, data) as fitted:
        parameters, index = model.parameters.widened, model.parameters.index(poi)
        value, reach = fitted[poi].value, _SIGMAS * (fitted[poi].error or math.nan)
        if value - reach < parameters.lower[index] or value + reach > parameters.upper[index]:
            raise FitError
        found = scan(model, data, poi, values=np.linspace(value - reach, value + reach, points))
    best, values = found.best + shifts[poi], found.values + shifts[poi]
    return _quiet_on_bounds(
        replace(found, parameter=f"{poi} (blind)", best=best, values=values), model
    )


def blind_interval(model: Likelihood, data: Any, shift: Shifts, **options: Any) -> Intervals:
    """`interval`, unless a bound cuts a POI's."""
    shifts, parameters = _by_name(model, shift), model.parameters
    with _quietly(model, data):
        found = interval(model, data, **options)
        shown = dict(found.parameters)
        for poi in shifts.keys() & shown.keys():
            own, by = shown[poi], shifts[poi]
            bounds = np.array([parameters.lower, parameters.upper])[:, parameters.index(poi)]
            if own.lower_at_bound or own.upper_at_bound or np.isin(own.pieces, bounds).any():
                raise FitError
            pieces = tuple((low + by, high + by) for low, high in own.pieces)
            shown[poi] = replace(
                own, value=own.value + by, lower=own.lower + by, upper=own.upper + by, pieces=pieces
            )
    return _quiet_on_bounds(replace(found, parameters=shown), model)


def blind_pulls(model: Likelihood, data: Any, shift: Shifts) -> Pulls:
    """`pulls`, in which no POI has one."""
    shifts = _by_name(model, shift)
    with _quietly(model, data):
        found = pulls(model, data)
    moved = {
        poi: replace(found[poi], value=found[poi].value + by, pull=math.nan)
        for poi, by in shifts.items()
    }
    return _quiet_on_bounds(replace(found, parameters=found.parameters | moved), model)


def blind_ranking(model: Likelihood, data: Any, shift: Shifts) -> Ranking:
    """The data's pulls, beside the impacts that are expected at the starting values."""
    pulled = blind_pulls(model, data, shift)
    expected = ranking(model, model.asimov(model.parameters.start))
    impacts = {name: replace(i, **vars(pulled[name])) for name, i in expected.impacts.items()}
    return replace(
        expected, value=pulled[expected.poi].value, impacts=impacts, bounds=pulled.bounds
    )


def blind_breakdown(model: Likelihood, data: Any, shift: Shifts, **options: Any) -> Breakdown:
    """The data's value, beside the split of the error that is expected at the starting values."""
    shifts = _by_name(model, shift)
    with _quietly(model, data) as fitted:
        expected = breakdown(model, model.asimov(model.parameters.start), **options)
    return replace(expected, value=fitted[expected.poi].value + shifts[expected.poi])


def _by_name(model: Likelihood, shift: Shifts) -> dict[str, float]:
    shifts = shift if isinstance(shift, Mapping) else {floating(model): shift}
    if missing := [poi for poi in model.parameters.pois if poi not in shifts]:
        raise InputError(f"{missing[0]} has no hidden offset, so its true value would show")
    return {poi: shifts[poi] for poi in model.parameters.pois}


def _quiet_on_bounds(found: Noted, model: Likelihood) -> Noted:
    return replace(found, bounds=found.bounds.apart_from(*model.parameters.pois, hidden=True))


@contextmanager
def _quietly(model: Likelihood, data: Any) -> Iterator[FitResult]:
    """The quotable fit. A failure's own message may hold a value, and is dropped."""
    try:
        if not (found := fit(model, data).quotable()).valid:
            raise FitError
        yield found
    except FitError:
        raise FitError(f"there is no blind result: {WITHHELD}") from None
