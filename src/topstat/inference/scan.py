"""Profile-likelihood scans."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat.arrays import Floats
from topstat.fitting.batch import fit_batch
from topstat.likelihood.base import Likelihood
from topstat.plotting.scan import plot_scan

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_POINTS = 41
_SIGMAS = 3.0


@dataclass(frozen=True, eq=False)
class Scan:
    """The rise of −2 ln L at each value of a parameter, with the others fitted."""

    parameter: str
    values: Floats
    rises: Floats

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The curve, with the 1σ and 2σ levels."""
        return plot_scan(self.values, self.rises, self.parameter, ax=ax)


def scan(model: Likelihood, data: Any = None, parameter: str | None = None) -> Scan:
    """Profile a parameter, by default the POI, over three standard deviations."""
    dataset, parameters = model.as_dataset(data), model.parameters
    name = parameter or parameters.names[parameters.poi_index]
    best = fit_batch(model.with_parameters(parameters.with_poi(name)), dataset, level=_SIGMAS)
    values = np.linspace(best.lower[0], best.upper[0], _POINTS)
    held = (model.with_parameters(parameters.with_fixed({name: value})) for value in values)
    minima = [fit_batch(each, dataset, errors="none", start=best.values[0]) for each in held]
    return Scan(name, values, np.array([fits.twice_nll[0] for fits in minima]) - best.twice_nll[0])
