"""Events that fail the reconstruction's cut or an observable's range, for methods that take them.

Yields are given after those cuts, so the rejected events' follow from each sample's own
weights. A rejected event of subsample i among n is assigned to n + i.
"""

import numpy as np

from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.unbinned.subsample import ASSIGNED, Amount

_ACCEPTANCE_DEGREE = 3


def accepted(events: Events, subsamples: int) -> Events:
    """The events that pass every cut."""
    return events.take(events[ASSIGNED] < subsamples)


def reassigned(events: Events, subsamples: int) -> Events:
    """The events, with the rejected ones in the subsamples whose cuts they pass."""
    return events.with_columns({ASSIGNED: events[ASSIGNED] % subsamples})


def rejected_per_accepted(events: Events, index: int, subsamples: int) -> float:
    """The ratio of a subsample's sums of weights, or 0 if it has no accepted event."""
    sums = np.bincount(events[ASSIGNED], events.weights, 2 * subsamples)
    return max(float(sums[subsamples + index] / sums[index]), 0.0) if sums[index] > 0 else 0.0


def signal_growth(
    signal: Events, parameter: str, index: int, subsamples: int
) -> np.polynomial.Polynomial:
    """ln(all events / accepted events) in a subsample, as a smooth function of the parameter."""
    members = signal.take(signal[ASSIGNED] % subsamples == index)
    values, place = np.unique(members.numbers(parameter), return_inverse=True)
    passed = np.bincount(place, members.weights * (members[ASSIGNED] == index))
    every, usable = np.bincount(place, members.weights), passed > 0
    if np.count_nonzero(usable) < 2:
        raise InputError(f"its training events that pass all cuts need two values of {parameter}")
    return np.polynomial.Polynomial.fit(
        values[usable],
        np.log(every[usable] / passed[usable]),
        min(_ACCEPTANCE_DEGREE, int(usable.sum()) - 1),
        w=np.sqrt(np.bincount(place)[usable]),
    )


def widened(fraction: Amount, signal: float, background: float, *, extended: bool) -> Amount:
    """The background fraction of these yields, with the constraint that `fraction` implies."""
    before, after = fraction.value, background / (signal + background)
    if not (before and fraction.error):
        return Amount(after, fraction.error)
    # What stays the same is the relative error of the yield, or else of background/signal.
    stretch = after / before if extended else after * (1 - after) / (before * (1 - before))
    return Amount(after, fraction.error * stretch)
