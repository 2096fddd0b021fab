"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from topstat._support.arrays import Floats
from topstat._support.errors import unknown_name
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.unbinned.subsample import Amount


@dataclass(frozen=True)
class Needs:
    """What a method wants beyond the observables of the events that pass every cut.

    `rejected` adds the events that fail only the reconstruction's cut or an observable's range.
    `columns` are read from the files. `whole_events` keeps the jets, and the χ² and mass of
    every solution of the kinematic fit. `optional` columns are read where the files have them.
    """

    rejected: bool = False
    columns: frozenset[str] = frozenset()
    whole_events: bool = False
    optional: frozenset[str] = frozenset()

    @classmethod
    def of(cls, methods: Iterable["Method"]) -> "Needs":
        """Whatever any of the methods needs."""
        each = [method.needs for method in methods]
        return cls(
            rejected=any(needs.rejected for needs in each),
            columns=frozenset().union(*(needs.columns for needs in each)),
            whole_events=any(needs.whole_events for needs in each),
            optional=frozenset().union(*(needs.optional for needs in each)),
        )


@dataclass(frozen=True)
class Offer:
    """What an analysis file has: its observables, a kinematic fit, and a background sample.

    `bundled` says that its signal is topstat's own, whose collider is known.
    """

    observables: Sequence[str]
    reconstruction: bool
    background: bool
    bundled: bool = True


@dataclass(frozen=True, eq=False)
class SubsampleEvents:
    """One subsample's simulation. The backgrounds are merged, each weighted to its share.

    `cut` is the whole selection, and `events` the number expected after it, at the reference.
    With rejected events, `acceptance` is in proportion to the signal expected at other values.
    """

    name: str
    cut: str | None
    signal: Events
    background: Events | None
    events: float
    background_fraction: Amount
    acceptance: Callable[[Floats], Floats] | None = None


@dataclass(frozen=True, eq=False)
class Simulation:
    """The training half, or the test half, of an analysis's samples.

    The signal's column `parameter` holds each event's generated value. `ranges` has every
    observable of the analysis, and `labels` their axis labels and the parameter's.
    `points` are the true values at which the method will be tested.
    """

    parameter: str
    reference: float
    ranges: Mapping[str, tuple[float, float]]
    labels: Mapping[str, str]
    subsamples: Sequence[SubsampleEvents]
    extended: bool = False
    has_rejected: bool = False
    points: Sequence[float] = ()


class Method(Settings, ABC):
    """A way to turn samples into a likelihood. Its fields are its table in the analysis file."""

    observables: list[str] | None = None
    # Whether its workspace is binned in a variable that it learns, and not in observables.
    learns_bins: ClassVar[bool] = False

    @property
    def needs(self) -> Needs:
        """What its simulation, toys and data must hold."""
        return Needs()

    @property
    def files(self) -> list[str]:
        """The files, other than samples, that training reads. A cached model depends on them."""
        return []

    def beside(self, folder: Path) -> Self:
        """This method, with the paths among its settings taken as relative to `folder`."""
        return self

    def obstacle(self, offer: Offer) -> str | None:
        """Why this method does not suit an analysis, and the remedy; or None if it does."""
        return None

    def ranges(self, simulation: Simulation) -> dict[str, tuple[float, float]]:
        """The ranges of the observables that this method uses: by default, all."""
        names = self.observables or list(simulation.ranges)
        for name in names:
            if name not in simulation.ranges:
                raise unknown_name("observable", name, simulation.ranges)
        return {name: simulation.ranges[name] for name in names}

    def prepare(
        self, training: Simulation, upcoming: Iterable[Events], *, workers: int | None, label: str
    ) -> None:
        """Do any long work on single events in one go, even if the model itself is cached.

        `upcoming` holds the test events that it will be asked about, and must teach it nothing.
        """

    @abstractmethod
    def train(self, training: Simulation, *, workers: int | None, label: str) -> Likelihood:
        """The likelihood. `label` names its progress bar."""

    @abstractmethod
    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        """The report's view of the trained model, against events that it has not seen."""

    def comparisons(
        self, model: Likelihood, training: Simulation, test: Simulation
    ) -> list[Section]:
        """Further sections, which set the model beside others made from the same training half."""
        return []
