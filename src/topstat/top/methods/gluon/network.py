"""The network that tells non-gluon events from gluon ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.objects import four_momenta, mass_of
from topstat.events.selection import jet_column
from topstat.events.table import Events
from topstat.learn.perceptron import Examples, Perceptron, effective_size, train
from topstat.top.methods.gluon.content import has_gluon
from topstat.top.reconstruction.assignments import JETS

_DIJETS = ("dijet_12", "dijet_13")
_INPUTS = ("extra_jets", "chi2")


def gluon_inputs(events: Events, tag: str) -> Events:
    """The events, with `extra_jets` and the masses `dijet_12` and `dijet_13`.

    For those masses, the four leading jets are numbered by falling pT, untagged ones first.
    """
    order = np.argsort(_leading(events, tag) > 0, axis=1, kind="stable")
    pt, eta, phi, mass = (
        np.take_along_axis(_leading(events, f"jet_{name}"), order, axis=1).astype(np.float64)
        for name in ("pt", "eta", "phi", "mass")
    )
    jets = four_momenta(pt, eta, phi, mass)
    masses = mass_of(jets[:, :, :1] + jets[:, :, 1:3])
    extra = jet_column(events, "jet_pt").counts - JETS
    return events.with_columns({**dict(zip(_DIJETS, masses.T, strict=True)), "extra_jets": extra})


def _leading(events: Events, name: str) -> Floats:
    column = jet_column(events, name)
    if np.any(column.counts < JETS):
        raise InputError("some events have fewer than four jets; reconstruct them first")
    return np.column_stack([column.at(place) for place in range(JETS)])


@dataclass(frozen=True, eq=False)
class GluonNetwork:
    """A 4-8-1 network or, if two jets of every event have a `tag`, a 3-6-1 one."""

    perceptron: Perceptron
    tag: str

    @classmethod
    def train(cls, signal: Events, *, tag: str = "jet_btag", seed: int = 0) -> Self:
        """Learn from reconstructed, parton-matched events of one tag category."""
        double = np.all(np.count_nonzero(_leading(signal, tag) > 0, axis=1) >= 2)
        inputs = [*_DIJETS[: 1 if double else 2], *_INPUTS]
        events, gluon = gluon_inputs(signal, tag), has_gluon(signal)
        if gluon.all() or not gluon.any():
            raise InputError("training needs gluon and non-gluon events; check their jet_parton")
        classes = [events.take(gluon), events.take(~gluon)]
        examples = Examples.of(classes, inputs, [effective_size(signal) / 2] * 2)
        return cls(train(examples, inputs, [2 * len(inputs)], seed), tag)

    def __call__(self, events: Events) -> Floats:
        """Near 1 for non-gluon events, and near 0 for gluon events."""
        return softmax(self.perceptron.logits(gluon_inputs(events, self.tag)), axis=1)[:, 1]
