"""Pairs of cuts on a tagger's two outputs, and each flavour's efficiency."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from topstat._support.errors import InputError
from topstat.events.table import TableLike
from topstat.learn.cuts import Cuts, Measured
from topstat.learn.maps import efficiency_map
from topstat.top.tagging.networks import OUTPUTS, by_flavour

# Outputs crowd towards 0 and 1, and so do these.
_LEVELS = np.unique(np.append(0, expit(np.linspace(-6, 6, 241)).round(3)))


def working_point(
    jets: TableLike,
    b_efficiency: float,
    *,
    columns: Sequence[str] = OUTPUTS,
    charm_share: float = 0.5,
) -> Cuts:
    """The lower cuts on two outputs that keep `b_efficiency` of b jets and the least background.

    `charm_share` of that background is charm before the cuts, and the rest is light.
    """
    if not 0 < b_efficiency <= 1:
        raise InputError(f"the b efficiency must be above 0 and at most 1, not {b_efficiency}")
    if not 0 <= charm_share <= 1:
        raise InputError(f"the share of charm must be from 0 to 1, not {charm_share}")
    b, charm, light = (
        efficiency_map(members, columns, cuts=_LEVELS).efficiency
        for members in by_flavour(jets).values()
    )
    if not (suffices := b >= b_efficiency - 1e-9).any():
        raise InputError(f"no cuts keep that many b jets; {', '.join(columns)} must be from 0 to 1")
    background = np.where(suffices, charm_share * charm + (1 - charm_share) * light, np.inf)
    best = np.unravel_index(np.lexsort((-b.ravel(), background.ravel()))[0], b.shape)
    return Cuts(
        {name: (float(_LEVELS[i]), math.inf) for name, i in zip(columns, best, strict=True)}
    )


def efficiencies(jets: TableLike, cuts: Cuts) -> dict[str, Measured]:
    """Each flavour's efficiency. Give jets that chose neither the cuts nor the networks."""
    found = {}
    for name, members in by_flavour(jets).items():
        passed = members.with_columns({"passed": cuts.passes(members)})
        cell = efficiency_map(passed, ["passed", "passed"], cuts=[1])
        found[name] = Measured(cell.efficiency.item(), cell.error.item())
    return found
