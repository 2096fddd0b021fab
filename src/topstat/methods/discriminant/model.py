"""A workspace's likelihood, with the classifier that puts events into its bins."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from scipy.special import softmax

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.files import FORMAT, AnyPath, check_format, write_json
from topstat._support.storage.settings import Settings
from topstat.events.checks import nothing_passes
from topstat.events.expressions import passes
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike
from topstat.formats.pyhf.bins_file import Binning
from topstat.formats.pyhf.shifted import SHIFTED
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.shifting import with_exact_shifts
from topstat.learn.perceptron import Perceptron
from topstat.unbinned.subsample import ASSIGNED

COLUMN = "discriminant"


class _Saved(Settings):
    format: int
    model: Literal["discriminant"]
    subsamples: list[str]
    network: dict[str, Any]
    workspace: dict[str, Any]
    binning: dict[str, Any]


def with_discriminant(events: Events, network: Perceptron) -> Events:
    """The events, with the network's probability of signal as the column `discriminant`."""
    return events.with_columns({COLUMN: softmax(network.logits(events), axis=1)[:, 0]})


class DiscriminantModel(HistogramModel):
    """A binned likelihood, one of whose axes is a network's output.

    `subsamples` names the channels in the analysis's order. In the `unshifted` workspace, from
    which it is made and as which it is saved, each systematic is a plain histosys.
    """

    prefers_profile = True

    def __init__(self, workspace: Workspace, network: Perceptron, subsamples: list[str]) -> None:
        super().__init__(with_exact_shifts(workspace.specification()), workspace)
        self.unshifted, self.network, self.subsamples = workspace, network, subsamples

    @property
    def workspace(self) -> Workspace:
        return self.to_workspace() if SHIFTED in self.specification.formulas else self.unshifted

    @property
    def observables(self) -> list[str]:
        return [name for name in self._binning(self.subsamples[0]).edges if name != COLUMN]

    def with_workspace(self, workspace: Workspace) -> Self:
        """The likelihood of a changed workspace that has the same bins."""
        return type(self)(workspace, self.network, self.subsamples)

    def encode(self, events: Events) -> Ints:
        events = with_discriminant(events, self.network)
        found = np.full(len(events), -1, dtype=np.int32)
        for name, bins in self.channels.items():
            binning = self._binning(name)
            if ASSIGNED in events:
                members = events[ASSIGNED] == self.subsamples.index(name)
            else:
                members = passes(binning.cut or "true", events)
            place = replace(binning, cut=None).bin_of(events)
            found = np.where(members & (place >= 0), bins.start + place, found)
        return found[None]

    def observed(self, events: TableLike = None) -> Floats:
        if events is None:
            raise InputError("this model holds no events: give it data (--data), or use --asimov")
        events = self.prepared(as_events(events))
        self.network.check_data(events)
        dataset = super().observed(events)
        if not dataset[0, : self.bins].any():
            raise nothing_passes(events, self.cuts)
        return dataset

    def save(self, path: AnyPath) -> None:
        """Write the model as JSON, for `topstat.load` and the command line."""
        assert self.unshifted.binning is not None
        content = {
            "format": FORMAT,
            "model": "discriminant",
            "subsamples": self.subsamples,
            "network": self.network.to_dict(),
            "workspace": self.unshifted.spec,
            "binning": self.unshifted.binning.to_dict(),
            "preparation": self.preparation,
        }
        write_json(path, content, indent=None)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], dropped: Collection[str] = ()) -> Self:
        check_format(content)
        saved = _Saved.from_dict(content)
        workspace = Workspace(saved.workspace, Binning.from_dict(saved.binning))
        if sorted(saved.subsamples) != list(workspace.channels):
            raise InputError("subsamples: they must be the workspace's channels")
        return cls(
            workspace.without_channels(dropped),
            Perceptron.from_dict(saved.network),
            saved.subsamples,
        )
