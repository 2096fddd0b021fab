"""The true values, in a pool's toys, of the free factors that only count a channel's events."""

from collections.abc import Collection, Mapping

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.specification import SIGNAL, Channel


def true_amounts(
    channel: Channel, yields: Mapping[str, Floats], drawn: Floats, floating: Collection[str]
) -> dict[str, float]:
    """The values at which a channel expects the events that are `drawn` of each process.

    `yields` are those with the `floating` factors all at 1. The signal is drawn first.
    """
    processes = {SIGNAL: 0.0}
    for template in channel.templates:
        process = template.process or template.name
        processes[process] = processes.get(process, 0.0) + yields[template.name].sum()
    expected, names = np.array([*processes.values()]), [*processes]
    factors = {process: name for name, process in channel.amounts.items() if name in floating}
    # Processes that the model does not know count as its last background.
    seen = np.bincount(np.minimum(np.arange(len(drawn)), len(names) - 1), drawn, len(names))
    free = np.array([name in factors for name in names])
    found, total = {}, 1.0
    if None in factors and seen[~free].sum() * expected[~free].sum() > 0:
        total = found[factors[None]] = seen[~free].sum() / expected[~free].sum()
    for i in np.flatnonzero(free & (expected > 0)):
        found[factors[names[i]]] = seen[i] / (total * expected[i])
    return found
