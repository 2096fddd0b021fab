"""What the probabilities use of an event: the lepton, the four leading jets and their tags."""

from typing import NamedTuple, Self

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.events.identity import uniform
from topstat.events.selection import jet_column, pick_jets
from topstat.events.table import Events
from topstat.top.reconstruction.assignments import JETS
from topstat.top.reconstruction.measurements import leading_jets

_COORDINATES = ("pt", "eta", "phi")
_LARGEST_ETA = 6
_JET_COLUMNS = ("jet_pt", "jet_eta", "jet_phi", "jet_btag")


class LeptonAndJets(NamedTuple):
    """`pt`, `eta` and `phi` have the lepton first, then the jets in falling order of pT.

    `further` is the x and y of the other jets' summed momentum. All are single precision.
    """

    pt: Floats
    eta: Floats
    phi: Floats
    tagged: Floats
    further: Floats

    @classmethod
    def of(cls, events: Events) -> Self:
        """From events that have four jets or more."""
        jets = pick_jets(events.keep_columns(_JET_COLUMNS))
        pt, eta, phi, tags = (jet_column(jets, name) for name in _JET_COLUMNS)
        if short := np.count_nonzero(pt.counts < JETS):
            raise InputError(f"{short} events have fewer than four jets; cut them first")
        columns = [
            np.column_stack([events.numbers(f"lepton_{name}"), leading_jets(column)])
            for name, column in zip(_COORDINATES, (pt, eta, phi), strict=True)
        ]
        others = pt.values * (pt.positions >= JETS)
        further = [pt.with_values(others * f(phi.values)).sum() for f in (np.cos, np.sin)]
        columns += [leading_jets(tags) > 0, np.column_stack(further)]
        measured = cls(*(np.ascontiguousarray(each, dtype=np.float32) for each in columns))
        if not (all(np.isfinite(each).all() for each in measured) and np.all(measured.pt > 0)):
            raise InputError("the lepton and the jets need finite momenta, with pT above zero")
        if np.any(np.abs(measured.eta) > _LARGEST_ETA):
            raise InputError(f"a lepton or a jet has |η| above {_LARGEST_ETA}; cut it first")
        return measured

    def take(self, rows: Ints | slice) -> Self:
        """Some of the events."""
        return type(self)(*(each[rows] for each in self))

    def fingerprints(self) -> Ints:
        """64 bits for each event, which tell it from any event with other numbers."""
        words = np.hstack(self).view(np.uint32)
        found = np.zeros(len(words), dtype=np.uint64)
        for column in words.T:
            found = (found ^ column) * np.uint64(0x9E3779B97F4A7C15)
            found ^= found >> np.uint64(29)
        return found

    def chances(self) -> Floats:
        """A number in [0, 1) from each lepton alone: varying the jets does not change it."""
        pt, phi = (each[:, 0].copy().view(np.uint32).astype(np.uint64) for each in self[:3:2])
        return uniform(pt << np.uint64(32) | phi, 0)
