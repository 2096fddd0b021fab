"""The method `full-event`."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.parallel import map_blocks
from topstat.events.identity import uniform
from topstat.learn.calibration import Correction
from topstat.learn.columns import check_measured
from topstat.methods.base import Method, Needs, Simulation
from topstat.methods.densities import mixture_of
from topstat.methods.exhibits import density_sections
from topstat.methods.ratios import Ratio, calibrate_subsample
from topstat.methods.sizes import Hidden, Networks, Nodes
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.top.methods.full_event.examples import ProcessEvents, TrainingSet, generated_values
from topstat.top.methods.full_event.network import RatioNetwork
from topstat.top.methods.full_event.ratio import EventRatio, Reader
from topstat.top.methods.full_event.training import train
from topstat.unbinned.density import Axis
from topstat.unbinned.mixture import Mixture

_FOLD_STREAM = 5
_STRAYS = 1e-4
# No peak is narrower than this many steps of the grid, or of the generated values.
_NARROWEST_PEAK = 1.2


class FullEvent(Method):
    """Networks that give each event's likelihood ratio, from all its jet assignments.

    With no kinematic fit, or if `observables` are named, they see the observables instead.
    `inputs` are further columns. Each network leaves out its own share of the training events,
    on which the result is calibrated.
    """

    learns_bins = True

    inputs: list[str] = []
    rejected: bool = True
    networks: Annotated[Networks, Field(ge=2)] = 6
    hidden: Hidden = [96, 48]
    epochs: PositiveInt = 10
    nodes: Nodes = 23
    random_state: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(self.rejected, frozenset(self.inputs), whole_events=self.observables is None)

    def train(self, training: Simulation, *, workers: int | None, label: str) -> Mixture:
        reader = self._reader(training)
        data = TrainingSet.of(training, reader, workers)
        networks, held_out = self._cross_fit(data, reader, workers, label)
        ratios = [
            EventRatio(
                reader,
                data.scaling,
                [data.specialised(network, index) for network in networks],
                _correction(training, index, data, reader, held_out),
            )
            for index in range(len(training.subsamples))
        ]

        def summarise(process: ProcessEvents) -> Ratio:
            ratio = ratios[process.subsample]
            logs = ratio.correction(held_out[process.rows])
            with located(f"subsample {training.subsamples[process.subsample].name!r}"):
                columns = _own_summaries(reader, data, process.subsample)
                return Ratio.learn(
                    ratio, process.events, logs, signal=process.signal, columns=columns
                )

        learned = map_blocks(summarise, data.processes, workers=workers, label=f"{label} summaries")
        found = {(p.subsample, p.signal): r for p, r in zip(data.processes, learned, strict=True)}
        pairs = [(found[index, True], found.get((index, False))) for index in range(len(ratios))]
        return mixture_of(training, pairs)

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        assert isinstance(model, Mixture)
        return density_sections(model, test)

    def _reader(self, training: Simulation) -> Reader:
        if training.parameter in self.inputs:
            raise InputError(f"inputs: {training.parameter!r} is what is measured; leave it out")
        check_measured([*self.inputs, *self.ranges(training)])
        low, high = generated_values(training)[[0, -1]].tolist()
        axis = Axis(training.parameter, low, high, self.nodes, training.reference)
        signal = training.subsamples[0].signal
        if self.observables or "solution_chi2" not in signal:
            columns = dict.fromkeys([*self.ranges(training), *self.inputs])
            return Reader(axis, tuple(columns), assignments=False)
        if not low <= np.median(signal.numbers("mrec")) <= high:
            raise InputError(
                f"the fitted masses lie outside {axis.name} = {low:g} to {high:g}; for a parameter "
                "other than the top mass in GeV, name the observables to use"
            )
        return Reader(axis, tuple(self.inputs), assignments=True)

    def _cross_fit(
        self, data: TrainingSet, reader: Reader, workers: int | None, label: str
    ) -> tuple[list[RatioNetwork], Floats]:
        """The networks, and each example's curve from the one that did not see it."""
        examples, nodes = data.examples, reader.scaled(reader.axis.nodes)
        identifiers = np.concatenate([process.events.identifiers for process in data.processes])
        folds = (uniform(identifiers, _FOLD_STREAM) * self.networks).astype(np.int64)
        step = max(np.diff(nodes).max(), np.diff(examples.values).max())
        held_out = np.empty((len(folds), len(nodes)), dtype=np.float32)

        def learn(fold: int) -> RatioNetwork:
            network = train(
                examples,
                np.flatnonzero(folds != fold),
                hidden=self.hidden,
                sharpest=1 / (_NARROWEST_PEAK * float(step)),
                epochs=self.epochs,
                rng=np.random.default_rng([self.random_state, fold]),
            )
            unseen = np.flatnonzero(folds == fold)
            held_out[unseen] = network.log_ratios(examples.candidates.take(unseen), nodes)
            return network

        return map_blocks(learn, range(self.networks), workers=workers, label=label), held_out


def _own_summaries(
    reader: Reader, data: TrainingSet, index: int
) -> dict[str, tuple[float, float]] | None:
    """The inputs' ranges, where they are so few that they need no summarising."""
    if reader.assignments or len(reader.columns) > 2:
        return None
    ranges = {}
    for name in reader.columns:
        values = np.concatenate(
            [p.events.numbers(name) for p in data.processes if p.subsample == index]
        )
        low, high = np.quantile(values, [_STRAYS, 1 - _STRAYS]).tolist()
        ranges[name] = low, high
    return ranges


def _correction(
    training: Simulation, index: int, data: TrainingSet, reader: Reader, held_out: Floats
) -> Correction:
    signal, *others = own = [each for each in data.processes if each.subsample == index]
    background = others[0].events if others else None
    part = replace(training.subsamples[index], signal=signal.events, background=background)
    return calibrate_subsample(part, reader.axis, *(held_out[each.rows] for each in own))
