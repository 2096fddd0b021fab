"""The profile's rise at tested values of the POIs: for each alone, and for several at once."""

import math
from typing import Any, NamedTuple

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._support.arrays import Bools, Floats, Ints
from topstat.fitting.flat import find_undetermined
from topstat.fitting.nearby import can_stay_nearby, find_valleys, nearby_rise
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.profile import find_valley, profile_at, undercuts
from topstat.fitting.ranges import search_ranges
from topstat.fitting.search import Search, copy_into
from topstat.fitting.starts import NOTHING_HELD, lowest_minimum


class Found(NamedTuple):
    """One dataset's fit."""

    best: Floats
    minimum: float
    undetermined: Bools


@kernel
def turn_to(model: Any, search: Search, best: Floats, undetermined: Bools, k: int) -> None:
    """Get ready to profile POI k. The last profile has left the model factorised elsewhere."""
    stay_separate()
    search.focus[0] = k
    copy_into(search.point, best)
    minimise(model, search, search.point, search.tolerance, NOTHING_HELD)
    if search.singular[0]:
        find_undetermined(model, search, best, undetermined)
    find_valley(model, search, search.pois[k])


@inlined
def write_rises(
    model: Any, search: Search, fit: Found, tested: Floats, level: Floats, out: Floats
) -> None:
    """Fill `out`, which is NaN, for each POI that has a tested value."""
    if len(search.pois) > 1 and not math.isnan(tested[0]) and search.reuses:
        _write_nearby(model, search, fit, tested, level, out)
    for k in range(len(search.pois)):
        if search.pois[k] >= 0 and math.isnan(out[k]) and not math.isnan(tested[k]):
            out[k] = _rise(model, search, fit, k, tested[k])


@kernel
def _write_nearby(
    model: Any, search: Search, fit: Found, tested: Floats, level: Floats, out: Floats
) -> None:
    """Write the rises that need no fit of their own."""
    stay_separate()
    if search.wandered[0]:
        turn_to(model, search, fit.best, fit.undetermined, search.focus[0])
    find_valleys(model, search)
    # No POI's valley is left, so a fit of its own has to turn to it.
    search.focus[0] = -1
    for k in range(len(search.pois) if can_stay_nearby(search, fit.best) else 0):
        if search.pois[k] >= 0:
            rise = nearby_rise(model, search, fit.best, fit.minimum, k, tested[k], level[k])
            out[k] = math.nan if undercuts(rise) else _not_below_by_rounding(rise)


@inlined
def _rise(model: Any, search: Search, fit: Found, k: int, tested: float) -> float:
    poi, rise = search.pois[k], math.nan
    if tested < search.lower[poi] or tested > search.upper[poi]:
        return math.inf
    if search.focus[0] != k:
        turn_to(model, search, fit.best, fit.undetermined, k)
    for careful in (False, True):
        search.careful[0] |= careful
        copy_into(search.point, fit.best)
        rise = profile_at(model, search, fit.best, poi, tested) - fit.minimum
        if not math.isnan(rise):
            break
    return _not_below_by_rounding(rise)


@kernel
def joint_rise(
    model: Any, search: Search, fit: Found, tested: Floats, together: Ints, default: Floats
) -> float:
    """The rise with the POIs at the places `together` held. A second try starts at `default`."""
    stay_separate()
    start, found, rise = search.point, search.other_minimum, math.nan
    for k in together:
        if not search.lower[search.pois[k]] <= tested[k] <= search.upper[search.pois[k]]:
            return math.inf
    for careful in (False, True):
        search.careful[0] = careful
        copy_into(start, default if careful else fit.best)
        for k in together:
            start[search.pois[k]], search.fixed[search.pois[k]] = tested[k], True
        value, status = lowest_minimum(model, search, start, found)
        value, status = search_ranges(model, search, found, value, status)
        if is_minimum(status):
            rise = value - fit.minimum
            break
        rise = math.inf if status == Status.UNDEFINED else math.nan
    for k in together:
        search.fixed[search.pois[k]] = False
    return _not_below_by_rounding(rise)


@inlined
def _not_below_by_rounding(rise: float) -> float:
    return 0.0 if rise < 0.0 and not undercuts(rise) else rise
