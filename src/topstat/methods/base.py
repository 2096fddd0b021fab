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
from topstat.plotting.sections import Plot as Plot
from topstat.plotting.sections import Section as Section
from topstat.plotting.tables import Table as Table
from topstat.unbinned.subsample import Amount


@dataclass(frozen=True)
class Needs:
    """What a method wants beyond the observables of the events that pass every cut.

    Parameters
    ----------
    rejected : bool
        Add the events that fail only the reconstruction's cut or an observable's range.
    columns : frozenset of str
        Further columns, which the files or `[define]` must provide.
    whole_events : bool
        Keep the jets, and every solution of the reconstruction.
    optional : frozenset of str
        Columns that are read where the files have them.

    Examples
    --------
    >>> from topstat.methods import Needs
    >>> Needs(columns=frozenset({"score"})).rejected
    False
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
    """What an analysis file has, from which `Method.obstacle` says whether the method suits it.

    Parameters
    ----------
    observables : sequence of str
    reconstruction, background : bool
        Whether it reconstructs leptons and jets, and whether it has a background sample.
    bundled : bool
        Whether its signal is topstat's own, whose collider is known.

    Examples
    --------
    >>> from topstat.methods import Offer
    >>> "x" in Offer(["x"], reconstruction=False, background=True).observables
    True
    """

    observables: Sequence[str]
    reconstruction: bool
    background: bool
    bundled: bool = True


@dataclass(frozen=True, eq=False)
class SubsampleEvents:
    """One subsample's simulation. The backgrounds are merged, each weighted to its share.

    Parameters
    ----------
    name, cut : str
        Its name in the analysis file, and its whole selection.
    signal, background : Events
        Weighted events. The signal holds every generated value, and the background may be None.
    events : float
        The number expected after the selection, at the reference.
    background_fraction : (value, error)
    acceptance : function of the parameter, or None
        With rejected events, it is in proportion to the signal expected at each value.

    Examples
    --------
    >>> def expected_signal(part: SubsampleEvents) -> float:
    ...     return part.events * (1 - part.background_fraction.value)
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

    Parameters
    ----------
    parameter : str
        What is measured. The signal's column of this name holds each event's generated value.
    reference : float
        The value at which fits start.
    ranges, labels : mapping
        Every observable's range; and their axis labels, and the parameter's.
    subsamples : sequence of SubsampleEvents
    extended : bool
        Whether the likelihood has yields, and not fractions.
    has_rejected : bool
        Whether it holds the events that `Needs.rejected` asks for.
    points : sequence of float
        The true values at which the method will be tested.

    Examples
    --------
    >>> def signal_at_reference(training: Simulation) -> list[Events]:
    ...     value = training.parameter, training.reference
    ...     return [part.signal.at(*value) for part in training.subsamples]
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
    """A way to turn simulated samples into a likelihood.

    A subclass defines `train`, and its annotated fields are its table in the analysis file.
    Registered in the entry-point group `topstat.methods`, it gets ensembles, systematic shifts, a
    report, a saved model and a workspace. `DensityMethod` is the shorter way, where the signal
    and the background are learned one at a time. `check_method` tests the result.

    Parameters
    ----------
    observables : list of str, optional
        Those of the analysis's observables that it uses; by default, all.

    Examples
    --------
    >>> import topstat
    >>> class SignalOnly(topstat.Method):
    ...     networks: int = 1
    ...
    ...     def obstacle(self, offer):
    ...         return "it ignores backgrounds" if offer.background else None
    ...
    ...     def train(self, training, *, workers, label):
    ...         ranges, pairs, own = self.ranges(training), [], {"networks": self.networks}
    ...         for part in training.subsamples:
    ...             shape = topstat.NeuralSurface(list(ranges), ranges=ranges, **own)
    ...             pairs.append((shape.fit(part.signal, training.parameter), None))
    ...         return topstat.methods.mixture_of(training, pairs)
    >>> SignalOnly.from_dict({"networks": 3})
    SignalOnly(observables=None, networks=3)
    """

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
        """The likelihood: usually `mixture_of` some densities.

        It may use `workers` threads, and `label` names its progress bar. The result must follow
        from the settings, `files` and `training` alone, since it is cached under those.
        """

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        """The report's view of the trained model, against events that it has not seen."""
        return []

    def comparisons(
        self, model: Likelihood, training: Simulation, test: Simulation
    ) -> list[Section]:
        """Further sections, which set the model beside others made from the same training half."""
        return []
