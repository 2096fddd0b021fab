"""The signal's and the background's probabilities, as densities of the selected events."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pydantic

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.checks import check_units
from topstat.events.table import Events
from topstat.top.matrix_element.grid import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import MatrixElement
from topstat.top.matrix_element.tables import table_of
from topstat.top.methods.matrix_element.background import BackgroundProbability
from topstat.unbinned.density import Axis, Density


class _SavedBackground(Settings):
    probability: dict[str, Any]
    limit: float | None
    efficiency: pydantic.PositiveFloat


@dataclass(frozen=True, eq=False)
class BackgroundDensity(Density):
    """Pb/Ib. The purity cut keeps events whose ln Pb is below `limit`: Ib is their share."""

    probability: BackgroundProbability
    limit: float | None = None
    efficiency: float = 1.0

    @property
    def axes(self) -> tuple[Axis, ...]:
        return ()

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {}

    def log_density(self, events: Events) -> Floats:
        return self.probability(LeptonAndJets.of(events)) - np.log(self.efficiency)

    def keeps(self, events: Events) -> Bools:
        if self.limit is None:
            return super().keeps(events)
        return self.probability(LeptonAndJets.of(events)) < self.limit

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "probability": self.probability.to_dict()}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _SavedBackground.from_dict(content)
        probability = BackgroundProbability.from_dict(saved.probability)
        return cls(probability, saved.limit, saved.efficiency)


class _SavedSignal(Settings):
    accepted: list[pydantic.PositiveFloat]
    grid: Grid
    model: MatrixElement


@dataclass(frozen=True, eq=False)
class SignalDensity(Density):
    """Ps/Is, where `accepted` holds Is in pb at each of the grid's hypotheses."""

    model: MatrixElement
    grid: Grid
    accepted: Floats

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.grid.axes

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {}

    def log_density(self, events: Events) -> Floats:
        return self.at(LeptonAndJets.of(events))

    def at(self, events: LeptonAndJets) -> Floats:
        """ln Ps/Is, from the table that is computed once."""
        return table_of(self.model, self.grid)(events) - np.log(self.accepted)

    def check_data(self, events: Events) -> None:
        check_units(events)

    def to_dict(self) -> dict[str, Any]:
        return {
            "accepted": self.accepted.ravel().tolist(),
            "grid": asdict(self.grid),
            "model": self.model.model_dump(mode="json"),
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _SavedSignal.from_dict(content)
        if len(saved.accepted) != np.prod(saved.grid.shape):
            raise InputError("accepted: it needs one value for each of the grid's hypotheses")
        return cls(saved.model, saved.grid, np.reshape(saved.accepted, saved.grid.shape))
