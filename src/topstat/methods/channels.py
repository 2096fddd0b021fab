"""Which subsample's events each channel of a binned model holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ChannelMap:
    """`histograms` has the channels of some subsamples. Any other is one channel, of its name."""

    histograms: Mapping[str, list[str]] = field(default_factory=dict)

    def of(self, *subsamples: str) -> list[str]:
        """These subsamples' channels."""
        return [channel for name in subsamples for channel in self.histograms.get(name, [name])]

    def subsample(self, channel: str) -> str:
        """The one that a channel belongs to."""
        return next((name for name, own in self.histograms.items() if channel in own), channel)

    @property
    def shared(self) -> dict[str, list[str]]:
        """The subsamples whose events are in several channels, with those."""
        return {name: own for name, own in self.histograms.items() if len(own) > 1}
