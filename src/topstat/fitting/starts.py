"""The lowest of the minima that a model's starting points lead to."""

from typing import Any

import numpy as np

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._support.arrays import Floats
from topstat.fitting.newton import Status, is_minimum, minimise
from topstat.fitting.search import Search, copy_into
from topstat.model import hooks

# Not plain integers, for each of which numba would compile the callee again.
NOTHING_HELD: Any = np.int64(-1)
_FIRST: Any = np.int64(0)

_MOST_ROUNDS = 4
# A fit must undercut another by this much in −2 ln L to count as a different minimum.
DISTINCT = 2e-3
_SAME_PLACE = 1e-4
_CLEAR_OF_ZERO = 0.3


@kernel
def lowest_minimum(model: Any, search: Search, start: Floats, best: Floats) -> tuple[float, Status]:
    """Fit from each point that the model proposes, given `start`, and write the lowest to `best`.

    The model is left factorised there.
    """
    stay_separate()
    _propose(model, search, _FIRST, start, best)
    minimum, status = minimise(model, search, best, search.tolerance, NOTHING_HELD)
    note_minimum(search, best, minimum, status)
    return try_other_minima(model, search, start, best, minimum, status)


@kernel
def try_other_minima(
    model: Any, search: Search, start: Floats, best: Floats, minimum: float, status: Status
) -> tuple[float, Status]:
    """`lowest_minimum`, once the first fit has ended at `best` and left the model factorised.

    A lower minimum has neighbours of its own, which are tried next. Those move one parameter
    at a time, so wherever any could pay, the first round also tries each of `search.sides`.
    """
    stay_separate()
    x = search.candidate
    sides = len(search.sides) if len(search.sides) and hooks.may_have_other_minima(model) else 0
    for _ in range(_MOST_ROUNDS):
        before, attempt, last_is_best, proposing = minimum, _FIRST + 1, True, True
        while True:
            proposing = proposing and _propose(model, search, attempt, start, x)
            attempt += 1
            if not proposing:
                if not sides:
                    break
                sides -= 1
                if not _change_sides(search, sides, best, x):
                    continue
            value, outcome = minimise(model, search, x, search.tolerance, NOTHING_HELD)
            note_minimum(search, x, value, outcome)
            search.ambiguous[0] = True
            last_is_best = value < minimum
            if last_is_best:
                minimum, status = value, outcome
                copy_into(best, x)
        if not last_is_best:
            minimum, status = minimise(model, search, best, search.tolerance, NOTHING_HELD)
        if not minimum < before - DISTINCT:
            break
    return minimum, status


@inlined
def note_minimum(search: Search, x: Floats, value: float, status: Status) -> None:
    """Keep a free fit's POIs and −2 ln L, each in place of the same minimum or else the highest."""
    is_free = is_minimum(status)
    for poi in search.pois:
        is_free &= poi < 0 or not search.fixed[poi]
    for k in range(len(search.pois) if is_free else 0):
        if search.pois[k] >= 0:
            poi = search.pois[k]
            _keep_minimum(search.minima[k], x[poi], value, _SAME_PLACE * search.scale[poi])


@inlined
def _keep_minimum(minima: Floats, place: float, value: float, nearest: float) -> None:
    row = 0
    for other in range(len(minima)):
        if abs(minima[other, 0] - place) < nearest:
            row = other
            break
        if minima[other, 1] > minima[row, 1]:
            row = other
    if value < minima[row, 1]:
        minima[row, 0], minima[row, 1] = place, value


@inlined
def _change_sides(search: Search, row: int, best: Floats, x: Floats) -> bool:
    """Write `best` to `x`, moved to the sides of one row. False if it is on those already."""
    moved = False
    for i, side in enumerate(search.sides[row]):
        x[i] = best[i]
        if side and not search.fixed[i] and side * best[i] < _CLEAR_OF_ZERO:
            moved = True
            x[i] = min(max(side * max(abs(best[i]), 1.0), search.lower[i]), search.upper[i])
    return moved


@inlined
def _propose(model: Any, search: Search, attempt: int, start: Floats, x: Floats) -> bool:
    """Write the model's next start to `x`, or return False if it has no more."""
    copy_into(x, start)
    if not hooks.propose_start(model, attempt, x, search.fixed):
        return False
    for i in range(len(x)):
        # On a bound the likelihood can be zero, so a careful fit starts a little way in.
        margin = 0.1 * search.scale[i] * (search.careful[0] and not search.fixed[i])
        margin = min(margin, 0.5 * (search.upper[i] - search.lower[i]))
        x[i] = min(max(x[i], search.lower[i] + margin), search.upper[i] - margin)
    return True
