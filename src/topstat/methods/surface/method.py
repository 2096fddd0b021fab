"""The method `surface`."""

from pydantic import NonNegativeInt

from topstat.events.table import Events
from topstat.methods.base import Simulation
from topstat.methods.densities import DensityMethod
from topstat.methods.sizes import BinCount, Networks, Nodes
from topstat.methods.surface.neural import NeuralSurface


class Surface(DensityMethod):
    """A neural surface of the observables. Settings left out take NeuralSurface's defaults."""

    networks: Networks | None = None
    bins: BinCount | None = None
    nodes: Nodes | None = None
    random_state: NonNegativeInt | None = None

    def density(self, events: Events, training: Simulation, *, signal: bool) -> NeuralSurface:
        ranges = self.ranges(training)
        options = self.model_dump(exclude={"observables"}, exclude_none=True)
        reference, parameter = (training.reference, training.parameter) if signal else (None, None)
        surface = NeuralSurface(list(ranges), ranges=ranges, reference=reference, **options)
        return surface.fit(events, parameter)
