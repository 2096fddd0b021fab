"""The kinematic fit, as a step of an analysis's preparation."""

from collections.abc import Mapping
from typing import Any, Self

from topstat.events.checks import KINEMATICS
from topstat.events.layouts import Layout
from topstat.events.table import Events
from topstat.prepare.step import ReconstructionStep
from topstat.top.reconstruction.reconstruction import OUTPUTS, reconstruct
from topstat.top.reconstruction.settings import FitSettings, settings_for


class KinematicFit(ReconstructionStep):
    """With `solutions`, every jet assignment's χ² and mass are kept, and not only the best's."""

    kind = "kinematic-fit"
    outputs = frozenset(OUTPUTS)

    settings: FitSettings
    solutions: bool = True

    @classmethod
    def of(cls, layout: Layout | str | None, changes: Mapping[str, Any], *, whole: bool) -> Self:
        return cls(settings=settings_for(layout or "topstat").updated(changes), solutions=whole)

    @property
    def title(self) -> str:
        return "the kinematic fit"

    @property
    def cutflow_row(self) -> str:
        return "kinematic fit"

    @property
    def reads(self) -> set[str]:
        return {*KINEMATICS, "jet_btag"}

    def apply(self, events: Events, workers: int | None = None) -> Events:
        return reconstruct(events, self.settings, workers=workers, solutions=self.solutions).events
