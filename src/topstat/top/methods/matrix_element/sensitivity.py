"""Each event's sensitivity to the W mass, F0 and the jet scale, from the matrix element.

The slope of ln P by a parameter is the statistic that measures it best. It is only the leading
order's, so it is no likelihood here: responses to further parameters are learned from it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from topstat._support.arrays import Floats
from topstat.top.matrix_element.amplitudes import W_MASS
from topstat.top.matrix_element.grid import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import MatrixElement
from topstat.top.matrix_element.tables import ProbabilityTable, table_of
from topstat.unbinned.density import Axis

# The steps to either side. Each is well within one event's resolution.
_MW, _F0, _JES = 3.0, 0.25, 0.04
_USUAL_F0 = 0.7
# The top masses reach this share of the reference to either side, with a node on it.
_MASS_REACH, _MASS_NODES = 0.1, 5
# An event that fits badly has huge slopes, which say nothing. So they are bounded, at these sizes.
_BOUNDS = (0.5, 2.0)
# Heights of the calibrated ln r above which an event counts as signal.
_LEVELS = (0.0, 2.0)


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Of a `model`, around the top mass `reference`."""

    model: MatrixElement
    reference: float

    def fill(self, samples: Iterable[LeptonAndJets], *, workers: int | None, label: str) -> None:
        """Integrate many events in one go."""
        samples = list(samples)
        for table in self._tables:
            table.fill(samples, workers=workers, label=label)

    def slopes(self, events: LeptonAndJets) -> Floats:
        """The changes of ln P for one step of the W mass, F0 and the jet scale.

        They are [event, parameter, kind]: at the reference, and summed over the top masses.
        """
        *sides, scales = (table(events) for table in self._tables)
        sides += [scales[..., 0], scales[..., -1]]
        logs = np.array([[x[:, _MASS_NODES // 2], logsumexp(x, axis=1)] for x in sides])
        return np.moveaxis(logs[1::2] - logs[::2], -1, 0) / 2

    def features(self, events: LeptonAndJets, log_ratios: Floats) -> Floats:
        """The bounded slopes; and the same where the calibrated `log_ratios` say it is signal."""
        slopes = self.slopes(events).reshape(len(log_ratios), 6)
        bounded = np.hstack([np.tanh(slopes / each) for each in _BOUNDS])
        peak = log_ratios.max(axis=1, keepdims=True)
        return np.hstack([bounded, *(bounded * expit(peak - each) for each in _LEVELS)])

    @property
    def _tables(self) -> list[ProbabilityTable]:
        ends = self.reference * (1 - _MASS_REACH), self.reference * (1 + _MASS_REACH)
        mtop = Axis("mtop", *ends, _MASS_NODES, self.reference)
        grids = [Grid(mtop, mw=W_MASS + step) for step in (-_MW, _MW)]
        grids += [Grid(mtop, f0=_USUAL_F0 + step) for step in (-_F0, _F0)]
        # Jet scales share their points, so four cost little more than one.
        grids.append(Grid(mtop, jes=Axis("jes", 1 - _JES, 1 + _JES, 4, 1.0)))
        return [table_of(self.model, grid) for grid in grids]
