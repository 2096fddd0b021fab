"""The method `multiclass`."""

from pydantic import NonNegativeInt

from topstat._support.errors import InputError, located
from topstat._support.parallel import map_blocks
from topstat.events.table import Events
from topstat.learn.columns import check_columns
from topstat.methods.base import Method, Needs, Simulation, SubsampleEvents
from topstat.methods.densities import mixture_of
from topstat.methods.multiclass.exhibits import discrete_section, outputs_section
from topstat.methods.multiclass.outputs import ClassRatios
from topstat.methods.ratios import Ratio
from topstat.methods.sizes import Hidden, Nodes
from topstat.methods.training import by_value, generated_span, hypotheses, usable
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.unbinned.density import Density
from topstat.unbinned.mixture import Mixture


class Multiclass(Method):
    """A network for each subsample, which sees the observables and any further `inputs`."""

    learns_bins = True

    inputs: list[str] = []
    hidden: Hidden = [16]
    nodes: Nodes = 23
    random_state: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(columns=frozenset(self.inputs))

    def train(self, training: Simulation, *, workers: int | None, label: str) -> Mixture:
        def learn(part: SubsampleEvents) -> tuple[Density, Density | None]:
            with located(f"subsample {part.name!r}"):
                return self._densities(part, training)

        return mixture_of(
            training, map_blocks(learn, training.subsamples, workers=workers, label=label)
        )

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        assert isinstance(model, Mixture)
        try:
            discrete = discrete_section(model, test)
        except InputError as error:
            discrete = Section("Discrete likelihood", f"It was not tested: {error}.")
        return [outputs_section(model, test), discrete]

    def _densities(
        self, part: SubsampleEvents, training: Simulation
    ) -> tuple[Density, Density | None]:
        ranges, parameter = self.ranges(training), training.parameter
        inputs, signal = list(dict.fromkeys([*ranges, *self.inputs])), usable(part.signal, ranges)
        check_columns(signal, inputs, parameter)
        background = part.background and usable(part.background, ranges)
        ratios = ClassRatios.fit(
            by_value(signal, parameter),
            background,
            inputs,
            hypotheses(signal, parameter, generated_span(training), training.reference, self.nodes),
            hidden=self.hidden,
            seed=self.random_state,
        )
        # One or two observables are their own best summaries, for plots and workspaces.
        columns = None if self.inputs or len(ranges) > 2 else ranges

        def ratio(events: Events, *, signal: bool) -> Ratio:
            logs = ratios.log_density(events)
            return Ratio.learn(ratios, events, logs, signal=signal, columns=columns)

        return ratio(signal, signal=True), ratio(background, signal=False) if background else None
