"""The matrix-element likelihood in Python: calibrated for the top mass, or as it stands."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.events.expressions import columns_in, passes
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike
from topstat.methods.base import Simulation, SubsampleEvents
from topstat.top.matrix_element.acceptance import accepted_cross_sections
from topstat.top.matrix_element.grid import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import MatrixElement
from topstat.top.methods.full_event.examples import usable_events
from topstat.top.methods.matrix_element.background import BackgroundProbability
from topstat.top.methods.matrix_element.densities import BackgroundDensity, SignalDensity
from topstat.top.methods.matrix_element.joint import JointLikelihood
from topstat.top.methods.matrix_element.method import MatrixElementMethod
from topstat.unbinned.density import Axis
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import AmountLike, as_amount

# The correction is a quartic in the mass.
_FEWEST_MASSES = 5


@dataclass(frozen=True, eq=False)
class Experiment:
    """A matrix element, the events' selection, and any background.

    `cut` must hold every cut on the lepton, the jets and the missing ET that the events have
    passed, since it is applied to drawn events to normalise the signal. Only an
    `uncalibrated` experiment gives the plain likelihood, in `mixture` and `joint`.
    """

    model: MatrixElement
    cut: str
    background: BackgroundDensity | None = None
    uncalibrated: bool = field(default=False, kw_only=True)
    _signals: dict[Grid, SignalDensity] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        # Is would hold the chance of the tags, and Ps would not.
        if not self.model.tags and "jet_btag" in columns_in(self.cut):
            raise InputError(
                "the cut uses jet_btag, which the model ignores; set tags=True, or cut on the "
                "tags beforehand"
            )

    def with_background(self, events: TableLike, *, seed: int = 0) -> Self:
        """With Pb learned from these simulated events."""
        selected = self._simulated(events, "the background")
        (learned,) = BackgroundProbability.fit([selected], tags=self.model.tags, seed=seed)
        return replace(self, background=BackgroundDensity(learned))

    def with_purity_cut(
        self, signal: TableLike, background: TableLike, efficiency: float = 0.7
    ) -> Self:
        """With the cut on Pb that keeps this share of the simulated signal."""
        if not 0 < efficiency < 1:
            raise InputError(f"the cut's efficiency must be between 0 and 1, not {efficiency}")
        probability = self._background.probability
        signal = self._simulated(signal, "the signal")
        background = self._simulated(background, "the background")
        logs = probability(LeptonAndJets.of(signal))
        limit = np.quantile(logs, efficiency, weights=signal.weights, method="inverted_cdf")
        kept = np.average(
            probability(LeptonAndJets.of(background)) < limit, weights=background.weights
        )
        if not kept > 0:
            raise InputError("no background event passes the purity cut; raise its efficiency")
        return replace(self, background=BackgroundDensity(probability, float(limit), float(kept)))

    def selects(self, events: Events) -> Bools:
        """Which events pass `cut` and any purity cut."""
        passed = passes(self.cut, events).copy()
        if self.background is not None:
            passed[passed] = self.background.keeps(events.take(passed))
        return passed

    def signal(self, grid: Grid) -> SignalDensity:
        """The signal's density among the selected events, under every hypothesis."""
        if grid not in self._signals:
            (accepted,) = accepted_cross_sections(self.model, grid, [self.selects])
            self._signals[grid] = SignalDensity(self.model, grid, accepted)
        return self._signals[grid]

    def discriminant(self, events: TableLike, grid: Grid) -> Floats:
        """Ps/(Ps + Pb), each of unit area, with the shape (events, *grid)."""
        signal = self.signal(grid).log_density(events := as_events(events))
        return expit(signal.T - self._background.log_density(events)).T

    def calibrated(
        self,
        mtop: Axis,
        signal: TableLike,
        background: TableLike,
        *,
        background_fraction: AmountLike = (0.5, None),
        events: float | None = None,
        points: int = 1024,
        seed: int = 0,
        workers: int | None = None,
    ) -> Mixture:
        """The top mass's likelihood, calibrated as the method `matrix-element` calibrates it.

        Use it for real or fully simulated events. In half of those, some jet is not one of the
        four quarks, so the errors of the plain `mixture` are too small.

        Parameters
        ----------
        mtop : Axis
            The masses to fit. The signal's generated masses must span them.
        signal : table of events
            Simulated tt̄ events at five masses or more, in a column with the axis's name.
        background : table of events
            Simulated background. Pb is learned from it.
        background_fraction : number or (value, error)
            As for a `Mixture`. The calibration is exact near its value.
        events : float, optional
            The expected size of a toy that the model itself generates.
        points : int
            Replaces the matrix element's. Few will do, as their noise is calibrated too.
        seed : int
            For the background's network.
        workers : int, optional
            Threads; by default, every core.

        Examples
        --------
        >>> mtop = Axis("mtop", 140, 210, 15, 175)  # doctest: +SKIP
        >>> topstat.fit(experiment.calibrated(mtop, ttbar, wjets), data)  # doctest: +SKIP
        """
        if self.background is not None and self.background.limit is not None:
            raise InputError(
                "the calibration weighs each event by its Pb, so it takes no purity cut; "
                "calibrate the experiment that has none"
            )
        signal = self._simulated(signal, "the signal")
        masses = signal.numbers(mtop.name)
        signal = signal.take((mtop.low <= masses) & (masses <= mtop.high))
        generated = np.unique(signal.numbers(mtop.name))
        if (
            len(generated) < _FEWEST_MASSES
            or np.ptp(generated) < mtop.high - mtop.low - 2 * mtop.spacing
        ):
            raise InputError(
                f"the calibration needs signal at five values of {mtop.name} or more, which "
                f"span {mtop.low:g} to {mtop.high:g}, but got {generated.tolist()}; add samples, "
                "or narrow the axis"
            )
        background = self._simulated(background, "the background")
        size, fraction = cast(float, events), as_amount(background_fraction)
        part = SubsampleEvents("", self.cut, signal, background, size, fraction)
        simulation = Simulation(mtop.name, mtop.reference, {}, {}, [part])
        settings = {"points": points, "tags": self.model.tags, "random_state": seed}
        method = MatrixElementMethod.from_dict(settings)
        model = self.model.model_copy(update=method.model_dump(include={"points", "tolerance"}))
        return method.calibrated(
            model, Grid(mtop), simulation, workers=workers, label="calibration"
        )

    def mixture(self, grid: Grid, **options: Any) -> Mixture:
        """The plain likelihood of a grid's axes. The options are those of a `Mixture`.

        Unless they say otherwise, the background's fraction is fitted freely. Its errors are right
        for events that follow the matrix element; for others, see `calibrated`.
        """
        if not self.uncalibrated:
            raise InputError(
                "on real or fully simulated events the plain likelihood is biased, and its errors "
                "are too small; use `calibrated`, or ask for Experiment(..., uncalibrated=True)"
            )
        signal = self.signal(grid)
        if {"background_fraction", "yields"} & set(options):
            options = {"acceptance": signal.accepted, **options}
        elif self.background is not None:
            options = {"background_fraction": (0.5, None), **options}
        return Mixture(signal, self.background, cut=self.cut, **options)

    def joint(self, events: TableLike, grid: Grid) -> JointLikelihood:
        """The selected events' likelihood on a grid of any number of axes."""
        events = as_events(events)
        events = events.take(self.selects(events))
        if not len(events) or np.any(events.weights != 1):
            raise InputError("the likelihood needs events that pass the cuts, without weights")
        return JointLikelihood(self.mixture(grid), events)

    def _simulated(self, table: TableLike, name: str) -> Events:
        events = as_events(table)
        return usable_events(events.take(passes(self.cut, events)), name)

    @property
    def _background(self) -> BackgroundDensity:
        if self.background is None:
            raise InputError("this needs a background probability; call with_background first")
        return self.background
