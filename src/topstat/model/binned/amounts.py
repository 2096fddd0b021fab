"""The free factors on an exported mixture's events, and their true values in a pool's toys."""

from collections.abc import Collection

import numpy as np

from topstat._support.arrays import Floats

_SIGNAL = "signal"


def total_name(channel: str) -> str:
    """The name of the factor on all of a channel's samples."""
    return f"{channel}_total"


def normfactor_name(channel: str, process: str) -> str:
    """The name of the factor on one process, which is neither its fraction nor its yield."""
    return f"{channel}_{process}_normfactor"


def true_factors(
    channel: str, samples: dict[str, float], drawn: Floats, factors: Collection[str]
) -> dict[str, float]:
    """The values at which a channel expects the events that are `drawn` of each process.

    `samples` are its expected events, in the mixture's order, with `factors` all at 1.
    """
    processes = {_SIGNAL: 0.0}
    for name, events in samples.items():
        process = _SIGNAL if name.rstrip("0123456789") == f"{_SIGNAL}_" else name
        processes[process] = processes.get(process, 0.0) + events
    expected, names = np.array([*processes.values()]), [*processes]
    # Processes that the model does not know count as its last background.
    seen = np.bincount(np.minimum(np.arange(len(drawn)), len(names) - 1), drawn, len(names))
    free = np.array([normfactor_name(channel, name) in factors for name in names])
    found, total = {}, 1.0
    if total_name(channel) in factors and seen[~free].sum() * expected[~free].sum() > 0:
        total = found[total_name(channel)] = seen[~free].sum() / expected[~free].sum()
    for i in np.flatnonzero(free & (expected > 0)):
        found[normfactor_name(channel, names[i])] = seen[i] / (total * expected[i])
    return found
