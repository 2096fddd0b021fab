"""The noise of differences between the medians of paired toys, from random halves of the toys.

The median of a random half scatters around that of all the toys as that does around the truth
(the delete-half jackknife). Taking the same halves of paired ensembles keeps what they share.
A median's linear approximation cannot do that: closely paired toys hardly ever change sides.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints

_HALVES = 256
# Toys are taken or left in at most this many groups, so that the work grows only as their number.
_GROUPS = 1024
# A half's median lies within this many √toys of the middle rank: eight standard deviations.
_REACH = 4


@dataclass(frozen=True, eq=False)
class HalfSamples:
    """Each half's median, and how many `ranks` of all the toys that lies above their median.

    `middle` has the sorted values around there, and `centre` is the median's place among them.
    """

    medians: Floats
    ranks: Ints
    middle: Floats
    centre: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Toys that failed are NaN, and so is the median of a half that has too few."""
        (toys,) = np.nonzero(np.isfinite(values))
        taken, count = _halves(min(len(values), _GROUPS)), len(toys)
        groups = toys % taken.shape[1]
        reach = math.ceil(_REACH * math.sqrt(count))
        first, last = max(count // 2 - reach, 0), min(count // 2 + reach, count - 1)
        order = np.argpartition(values[toys], (first, last))
        window = order[first : last + 1]
        window = window[np.argsort(values[toys[window]])]
        below, sizes = (
            taken @ np.bincount(each, minlength=taken.shape[1]).astype(np.float64)
            for each in (groups[order[:first]], groups)
        )
        counted = below[:, None] + np.cumsum(taken[:, groups[window]], axis=1)
        # The mean of two toys is quieter than one, so a half takes as many as the whole does.
        lower = np.ceil(sizes / 2)
        places = [(counted < rank[:, None]).sum(axis=1) for rank in (lower, lower + 1 - count % 2)]
        middle, centre = values[toys[window]], (count - 1) / 2 - first
        medians = np.append(middle, np.nan)[places].mean(axis=0)
        return cls(medians, places[0] - math.floor(centre), middle, centre)

    def at(self, ranks: Ints) -> Floats:
        """The quantiles of all the toys, so many ranks above their median."""
        return np.interp(self.centre + ranks, np.arange(len(self.middle)), self.middle)


def paired_noise(samples: Sequence[HalfSamples], figure: Callable[[Floats], float]) -> float:
    """The scatter of a `figure` of the other medians' differences from the first.

    In a half, the figure changes because other toys are taken, and because its median lies among
    other neighbours. For close pairs these are two measures of one noise, which must count once.
    """
    ranks = samples[0].ranks
    halves = np.array([each.medians for each in samples])
    wholes = np.array([each.at(ranks) for each in samples])
    if not (usable := np.isfinite(halves).all(axis=0)).any():
        return math.nan
    in_half, in_whole = (
        np.array([figure(row) for row in (each[1:] - each[0]).T[usable]])
        for each in (halves, wholes)
    )
    # A trend with the nominal's value, as a change of scale gives, is noise of another kind.
    line = np.vander(wholes[0, usable] - wholes[0, usable].mean(), 2)
    rough = in_whole - line @ np.linalg.lstsq(line, in_whole)[0]
    twice = min(np.var(in_half - in_whole), np.var(rough))
    return math.sqrt(max(np.var(in_half) - twice, np.var(in_whole)))


@lru_cache(maxsize=4)
def _halves(groups: int) -> Bools:
    """Which groups each half takes."""
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(groups), (_HALVES, 1)), axis=1)
    return orders < (groups + 1) // 2
