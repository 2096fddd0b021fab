"""The histograms that were filled from an analysis's samples and their variations."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats
from topstat.analysis.samples.cache import Record
from topstat.histograms.histogram import Histogram
from topstat.histograms.same_events import JointSums
from topstat.methods.channels import ChannelMap
from topstat.model.binned.binning import ChannelBinning

Channels: TypeAlias = dict[str, Histogram]

_ARRAYS = ("values", "variances", "spread", "parts")
_JOINT_PARTS = ("bins", "weights", "squares")


class Key(NamedTuple):
    """A sample's nominal at a generated value, or the variation at `place` in a systematic."""

    sample: str
    value: float | None = None
    systematic: str | None = None
    place: int = 0

    @property
    def where(self) -> str:
        """Its table in the analysis file."""
        return f"systematics.{self.systematic}" if self.systematic else f"samples.{self.sample}"


@dataclass
class Filled:
    """Histograms, their sums of weights before any cut, and each sample's cutflow.

    `sums` are pairs: of the whole weights, and of their generator's part.
    `selected` are a nominal's sums of weights in each subsample, inside its bins or not.
    `renormalisations` are the factors of those variations whose files lack events to add up.
    `joint` has, for a nominal at the reference, each subsample that is in several `channels`.
    `generated` are an unfolded sample's events in each truth bin.
    """

    histograms: dict[Key, Channels] = field(default_factory=dict)
    sums: dict[Key, Floats] = field(default_factory=lambda: defaultdict(lambda: np.zeros(2)))
    cutflows: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    selected: dict[Key, Floats] = field(default_factory=lambda: defaultdict(lambda: np.zeros(())))
    renormalisations: dict[Key, float] = field(default_factory=dict)
    joint: dict[Key, dict[str, JointSums]] = field(default_factory=dict)
    channels: ChannelMap = field(default_factory=ChannelMap)
    generated: dict[Key, Floats] = field(default_factory=dict)

    def add(self, key: Key, channels: Channels, totals: ArrayLike) -> None:
        """Add some events' part."""
        so_far = self.histograms.get(key)
        self.histograms[key] = {c: so_far[c] + h if so_far else h for c, h in channels.items()}
        self.sums[key] += np.asarray(totals)

    def add_joint(self, key: Key, subsamples: Mapping[str, JointSums]) -> None:
        """Add some events' part of `joint`."""
        for name, sums in subsamples.items():
            so_far = self.joint.setdefault(key, {})
            so_far[name] = so_far[name] + sums if name in so_far else sums

    def merge(self, other: "Filled", factors: Mapping[Key, float] | None = None) -> None:
        """Add all of another's, each histogram times its factor."""
        for key, channels in other.histograms.items():
            factor = factors[key] if factors else 1.0
            scaled = channels if factor == 1 else {c: h * factor for c, h in channels.items()}
            self.add(key, scaled, other.sums[key] * factor)
            self.selected[key] = self.selected[key] + other.selected[key] * factor
            self.add_joint(key, {n: sums * factor for n, sums in other.joint.get(key, {}).items()})
        for sample, cutflow in other.cutflows.items():
            self.cutflows[sample].update(cutflow)

    def factors_to(self, key: Key, yields: Mapping[str, float]) -> dict[str, float]:
        """What scales a nominal so that it has these events in the subsamples."""
        pairs = zip(yields.items(), self.selected[key].tolist(), strict=True)
        return {name: wanted / total if total > 0 else 0.0 for (name, wanted), total in pairs}

    def record(self) -> Record:
        """For the cache: one sample's nominal, or one variation, without its name."""
        record: Record = {
            "sums": [[key.value, self.sums[key].tolist()] for key in self.histograms],
            "selected": [self.selected[key].tolist() for key in self.histograms],
            "cutflows": self.cutflows,
            "joint": [list(self.joint.get(key, ())) for key in self.histograms],
        }
        for index, (key, channels) in enumerate(self.histograms.items()):
            for name, histogram in channels.items():
                record |= {f"{part} {index} {name}": getattr(histogram, part) for part in _ARRAYS}
            for name, sums in self.joint.get(key, {}).items():
                record |= {f"{part} {index} {name}": getattr(sums, part) for part in _JOINT_PARTS}
        return record

    @classmethod
    def restored(cls, record: Record, key: Key, binnings: Mapping[str, ChannelBinning]) -> Self:
        """The inverse of `record`."""
        filled = cls()
        for index, (value, totals) in enumerate(record["sums"]):
            channels = {
                name: Histogram(binning, **{x: record[f"{x} {index} {name}"] for x in _ARRAYS})
                for name, binning in binnings.items()
            }
            filled.add(key._replace(value=value), channels, totals)
            filled.selected[key._replace(value=value)] = np.array(record["selected"][index])
            joint = {
                name: JointSums(*(record[f"{part} {index} {name}"] for part in _JOINT_PARTS))
                for name in record["joint"][index]
            }
            filled.add_joint(key._replace(value=value), joint)
        for sample, cutflow in record["cutflows"].items():
            filled.cutflows[sample].update(cutflow)
        return filled
