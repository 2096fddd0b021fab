"""What a sample that is a sum of terms tells the model's builder."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from topstat._support.arrays import Floats
from topstat.histograms.histogram import Histogram
from topstat.model.binned.specification import Declaration


class Additions(NamedTuple):
    """What the terms add to a model. `factors` has each term's parameters or formulas."""

    factors: list[list[str]]
    parameters: dict[str, Declaration]
    formulas: dict[str, str]
    pois: list[str]
    notes: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Terms(Mapping[str, Histogram]):
    """It maps each channel to the whole sample at the start, whose `parts` make the terms.

    So it can stand wherever a sample's histograms can, as one of its variations too.
    """

    histograms: Mapping[str, Histogram] = field(repr=False)

    def __getitem__(self, channel: str) -> Histogram:
        return self.histograms[channel]

    def __iter__(self) -> Iterator[str]:
        return iter(self.histograms)

    def __len__(self) -> int:
        return len(self.histograms)

    @abstractmethod
    def terms(self, nominal: Histogram, whole: Floats, parts: Floats) -> Floats:
        """Each term, as a linear function of a whole and its parts, in a `nominal`'s bins."""

    @abstractmethod
    def additions(self, sample: str, most: float) -> Additions:
        """Those of the sample that has this name, to which no fit can add over `most` events."""

    def check_measurable(self) -> None:
        """Refuse terms that no data could measure."""

    @abstractmethod
    def tried(self) -> Floats:
        """The terms' factors at some points that a fit may well reach, a row each."""

    @abstractmethod
    def comparable(self, varied: "Terms") -> Mapping[str, Histogram]:
        """A variation's histograms, as far as they differ from these at the same parameters."""
