"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationInfo, field_validator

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

    A `Method` says so in its property `needs`. Its simulation, toys and data then hold these too.

    Parameters
    ----------
    rejected
        Add the events that fail only the reconstruction's cut or an observable's range.
    columns
        Further columns, which the files or `[define]` must provide.
    whole_events
        Keep the jets, and every solution of the reconstruction.
    optional
        Columns that are read where the files have them.

    Examples
    --------
    >>> import topstat
    >>> from topstat.methods import Needs
    >>> class Scored(topstat.DensityMethod):
    ...     @property
    ...     def needs(self):
    ...         return Needs(columns=frozenset({"score"}))
    ...
    ...     def density(self, events, training, *, signal): ...
    >>> Scored().needs.columns
    frozenset({'score'})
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
    observables
        The names of its observables.
    reconstruction
        Whether it runs the kinematic fit on leptons and jets.
    background
        Whether it has a background sample.
    bundled
        Whether its signal is topstat's own, whose collider is known.

    Examples
    --------
    >>> from topstat.methods import Offer
    >>> def obstacle(offer):
    ...     return None if offer.reconstruction else "it needs [reconstruction]"
    >>> obstacle(Offer(["x"], reconstruction=False, background=True))
    'it needs [reconstruction]'
    """

    observables: Sequence[str]
    reconstruction: bool
    background: bool
    bundled: bool = True


@dataclass(frozen=True, eq=False)
class SubsampleEvents:
    """One subsample's simulated events and expected size: a part of a `Simulation`.

    Parameters
    ----------
    name
        Its name in the analysis file.
    cut
        Its whole selection, as an expression; None if there is none.
    signal
        Weighted signal events, at every generated value.
    background
        All the backgrounds in one table, each weighted to its share; or None.
    events
        The number of events expected after the selection, at the reference.
    background_fraction
        The background's share of those, and the error of its constraint: 0 if it is fixed, and None
        if it is free.
    acceptance
        With rejected events, a function of the parameter that is in proportion to the signal
        expected at each value; otherwise None.

    Examples
    --------
    >>> import topstat
    >>> from topstat.methods import SubsampleEvents
    >>> signal, background = topstat.Events({"x": [170.0]}), topstat.Events({"x": [120.0]})
    >>> part = SubsampleEvents("tagged", "tags > 0", signal, background, 80, (0.25, 0.05))
    >>> fraction, error = part.background_fraction
    >>> part.events * (1 - fraction)  # the expected signal
    60.0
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
    """The training half, or the test half, of an analysis's samples, as a `Method` is given it.

    Parameters
    ----------
    parameter
        What is measured. The signal's column of this name holds each event's generated value.
    reference
        The value at which fits start.
    ranges
        Every observable's (low, high), by name.
    labels
        The axis labels of the observables and of the parameter, by name.
    subsamples
        Each subsample's events.
    extended
        Whether the likelihood has yields, and not fractions.
    has_rejected
        Whether it holds the events that `Needs.rejected` asks for.
    points
        The true values at which the method will be tested.
    further
        Other parameters that will be measured too. The trained model learns its responses to them
        afterwards, from what its signal's `features` show.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> from topstat.methods import Simulation, SubsampleEvents
    >>> rng, mass = np.random.default_rng(0), np.repeat([160.0, 170, 180, 190], 5000)
    >>> def simulate():
    ...     events = topstat.read({"mass": mass, "x": rng.normal(mass, 20)})
    ...     part = SubsampleEvents("all", None, events, None, 100, (0, 0))
    ...     return Simulation("mass", 175, {"x": (80, 270)}, {"x": "x", "mass": "mass"}, [part])
    >>> training = simulate()
    >>> at_170 = training.subsamples[0].signal.at(training.parameter, 170)
    >>> print(len(at_170), f"{at_170['x'].mean():.0f}")
    5000 170
    """

    parameter: str
    reference: float
    ranges: Mapping[str, tuple[float, float]]
    labels: Mapping[str, str]
    subsamples: Sequence[SubsampleEvents]
    extended: bool = False
    has_rejected: bool = False
    points: Sequence[float] = ()
    further: Sequence[str] = ()


class Method(Settings, ABC):
    """A way to turn simulated samples into a likelihood. Subclass it to add a method of your own.

    A subclass defines `train`, and its annotated fields are its table in the analysis file.
    Registered in the entry-point group `topstat.methods`, it gets ensembles, systematic shifts, a
    report, a saved model and a workspace. `DensityMethod` is the shorter way, where the signal and
    the background are learned one at a time. `check_method` tests the result.

    Attributes
    ----------
    observables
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

    @field_validator("*", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, given: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        is_list = kind in (list[str], list[str] | None)
        return [given] if is_list and isinstance(given, str) else given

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
        """Say whether this method suits an analysis. By default it suits all.

        Parameters
        ----------
        offer
            What the analysis file has.

        Returns
        -------
        str or None
            Why it does not, and the remedy; or None if it does.
        """
        return None

    def ranges(self, simulation: Simulation) -> dict[str, tuple[float, float]]:
        """The ranges of the observables that this method uses: by default, all.

        Parameters
        ----------
        simulation
            Either half of the samples.

        Returns
        -------
        dict
            (low, high) by observable.
        """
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
        """Learn the likelihood from simulated events.

        The result must follow from the settings, `files` and `training` alone, since it is cached
        under those.

        Parameters
        ----------
        training
            The training half of the samples.
        workers
            The number of threads that it may use; None for one for each core.
        label
            The name of its progress bar.

        Returns
        -------
        Likelihood
            Usually `mixture_of` some densities.
        """

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        """The report's view of the trained model. By default there is none.

        Parameters
        ----------
        model
            What `train` gave.
        test
            The events that it has not seen.

        Returns
        -------
        list of Section
            This method's parts of the report.
        """
        return []

    def comparisons(
        self, model: Likelihood, training: Simulation, test: Simulation
    ) -> list[Section]:
        """Further sections, which set the model beside others made from the same training half."""
        return []
