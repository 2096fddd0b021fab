"""The likelihood of the gluon fraction, from templates of the networks' output."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.methods.surface.neural import NeuralSurface
from topstat.top.methods.gluon.content import has_gluon
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.stored import StoredDensity

FRACTION = "gluon_fraction"
OUTPUT = "gluon_output"
_NODES = 41


def output_template(events: Events) -> NeuralSurface:
    """The density of the events' `gluon_output`."""
    return NeuralSurface([OUTPUT], ranges={OUTPUT: (0, 1)}, networks=1, bins=30).fit(events)


class _Saved(Settings):
    gluon: StoredDensity
    non_gluon: StoredDensity
    reference: float


@dataclass(frozen=True, eq=False)
class GluonBlend(Density):
    """g × the gluon template + (1 − g) × the non-gluon one. Fits start at g = `reference`."""

    gluon: Density
    non_gluon: Density
    reference: float = 0.5

    @classmethod
    def learn(cls, signal: Events) -> Self:
        """From parton-matched events that have a `gluon_output`."""
        gluon = has_gluon(signal)
        return cls(output_template(signal.take(gluon)), output_template(signal.take(~gluon)))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(FRACTION, 0.0, 1.0, _NODES, self.reference),)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.gluon.ranges

    def log_density(self, events: Events) -> Floats:
        densities = np.exp([each.log_density(events) for each in (self.gluon, self.non_gluon)])
        fractions = self.axes[0].nodes
        return np.log(densities.T @ [fractions, 1 - fractions])

    def to_dict(self) -> dict[str, Any]:
        templates = {name: StoredDensity.of(getattr(self, name)) for name in ("gluon", "non_gluon")}
        return {**templates, "reference": self.reference}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        gluon, non_gluon = saved.gluon.read(), saved.non_gluon.read()
        if gluon.axes or non_gluon.axes or gluon.ranges != non_gluon.ranges:
            raise InputError("the two templates do not match; train and save them again")
        return cls(gluon, non_gluon, saved.reference)
