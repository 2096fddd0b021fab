"""Which bins of several channels the same events fall into, and its form in files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings
from topstat.model.binned.sizes import MOST_BINS

_Weight = Annotated[float, Field(ge=0, le=LARGEST_NUMBER)]


@dataclass(frozen=True, eq=False)
class JointCounts:
    """One sample's simulated events in `channels`, which have `sizes` bins.

    A cell is one combination of bins. `bins` has a row for each channel and a column for each cell
    that holds events, with −1 where they are not in that channel. `weights` and `squares` are each
    cell's sums. Only their proportions matter: the model's yields give the normalisation.
    """

    sample: str
    channels: tuple[str, ...]
    sizes: tuple[int, ...]
    bins: Ints
    weights: Floats
    squares: Floats

    def within(self, channels: Collection[str]) -> Self:
        """With only these channels."""
        kept = [i for i, name in enumerate(self.channels) if name in channels]
        return replace(
            self,
            channels=tuple(self.channels[i] for i in kept),
            sizes=tuple(self.sizes[i] for i in kept),
            bins=self.bins[kept],
        )

    def to_dict(self) -> dict[str, Any]:
        """The form that `StoredJointCounts` reads."""
        rows = zip(self.channels, self.sizes, self.bins.tolist(), strict=True)
        return {
            "sample": self.sample,
            "channels": [{"name": name, "size": size, "bins": bins} for name, size, bins in rows],
            "weights": self.weights.tolist(),
            "squares": self.squares.tolist(),
        }


def stored_entry(records: Sequence[JointCounts]) -> dict[str, Any]:
    """A file's optional key."""
    return {"same_events": [each.to_dict() for each in records]} if records else {}


def distinct_cells(bins: Ints) -> tuple[Ints, Ints]:
    """The distinct columns of a table of bins, and each column's place among them."""
    places = np.zeros(bins.shape[1], np.int64)
    # Row by row, since sorting whole columns is many times slower.
    for row in bins:
        places = np.unique(places * (MOST_BINS + 1) + row + 1, return_inverse=True)[1]
    distinct = np.empty((len(bins), places.max(initial=-1) + 1), np.intp)
    distinct[:, places] = bins
    return distinct, places


class _StoredChannel(Settings):
    name: str
    size: Annotated[int, Field(ge=1, le=MOST_BINS)]
    bins: list[Annotated[int, Field(ge=-1, lt=MOST_BINS)]]


class StoredJointCounts(Settings):
    """`JointCounts` in a file."""

    sample: str
    channels: Annotated[list[_StoredChannel], Field(min_length=2)]
    weights: Annotated[list[_Weight], Field(min_length=1)]
    squares: list[_Weight]

    def build(self) -> JointCounts:
        names, cells = tuple(each.name for each in self.channels), len(self.weights)
        fits = all(len(c.bins) == cells and max(c.bins) < c.size for c in self.channels)
        if not (fits and len(self.squares) == cells and len(set(names)) == len(names)):
            raise InputError(f"the same_events of sample {self.sample!r} are damaged")
        sizes = tuple(each.size for each in self.channels)
        bins = np.array([each.bins for each in self.channels], np.intp)
        sums = np.array(self.weights), np.array(self.squares)
        return JointCounts(self.sample, names, sizes, bins, *sums)
