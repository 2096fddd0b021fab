"""What a workspace cannot say of itself: how events fall into its bins, and the POI's unit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from topstat._support.errors import InputError, located
from topstat._support.storage.files import FORMAT, check_format
from topstat._support.storage.settings import Settings
from topstat.model.binned.binning import ChannelBinning, StoredBinning
from topstat.model.binned.joint_counts import JointCounts, StoredJointCounts, stored_entry


@dataclass(frozen=True)
class PhysicalParameter:
    """The quantity `name` = `reference` + `unit` × α, where α is the workspace's `parameter`."""

    parameter: str
    name: str
    reference: float
    unit: float

    def __post_init__(self) -> None:
        if not self.unit > 0:
            raise InputError(f"the unit of {self.name} must be positive, not {self.unit:g}")


@dataclass(frozen=True, eq=False)
class Binning:
    """The contents of the `.bins.json` file beside a workspace."""

    channels: Mapping[str, ChannelBinning] = field(default_factory=dict)
    poi: PhysicalParameter | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    same_events: tuple[JointCounts, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The form that is stored as JSON."""
        channels = {name: each.to_dict() for name, each in self.channels.items()}
        poi = asdict(self.poi) if self.poi else None
        return {
            "format": FORMAT,
            "channels": channels,
            "poi": poi,
            "provenance": {**self.provenance},
            **stored_entry(self.same_events),
        }

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """The inverse of `to_dict`."""
        check_format(content)
        stored, channels = _StoredFile.from_dict(content), {}
        for name, channel in stored.channels.items():
            with located(f"channel {name!r}"):
                channels[name] = channel.build()
        same_events = tuple(each.build() for each in stored.same_events)
        return cls(channels, stored.poi, stored.provenance, same_events)


class _StoredFile(Settings):
    format: int
    channels: dict[str, StoredBinning]
    poi: PhysicalParameter | None = None
    provenance: dict[str, Any]
    same_events: list[StoredJointCounts] = []
