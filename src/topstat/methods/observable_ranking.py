"""Ranking candidate observables by RMS/slope."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topstat._support.errors import InputError
from topstat.ensembles.estimates import Estimate
from topstat.events.reading import as_events
from topstat.events.table import TableLike
from topstat.plotting.tables import MISSING, ShownAsTables, Table

# A slope within this many errors of zero gives no meaningful ratio.
_SIGNIFICANT = 3


@dataclass(frozen=True)
class Sensitivity:
    """The slope of an observable's mean against the parameter, and its RMS around that line."""

    rms: float
    slope: Estimate

    @property
    def ratio(self) -> Estimate:
        """RMS/|slope|: the error on the parameter from one event, if only the mean is used."""
        if not abs(self.slope.value) > _SIGNIFICANT * self.slope.error:
            return Estimate(math.inf)
        value = self.rms / abs(self.slope.value)
        return Estimate(value, value * self.slope.error / abs(self.slope.value))


@dataclass(frozen=True, repr=False)
class ObservableRanking(ShownAsTables):
    """Observables by name, the most sensitive first."""

    parameter: str
    observables: dict[str, Sensitivity]

    def tables(self) -> list[Table]:
        rows = [
            [name, f"{s.rms:.3g}", str(s.slope), str(s.ratio) if s.ratio.error > 0 else MISSING]
            for name, s in self.observables.items()
        ]
        note = f"RMS/slope is the error on {self.parameter} from one event: smaller is better."
        return [
            Table("Candidate observables", ["observable", "RMS", "slope", "RMS/slope"], rows, note)
        ]


def rank_observables(
    signal: TableLike, parameter: str, candidates: Sequence[str]
) -> ObservableRanking:
    """Rank columns by how much their mean says of the generated value in column `parameter`."""
    signal = as_events(signal)
    values, weights = signal.numbers(parameter), signal.weights
    if not (weights.sum() > 0 and np.ptp(values)):
        raise InputError(f"ranking needs weighted events at two or more values of {parameter!r}")
    weights = weights / weights.sum()
    lever = values - weights @ values
    owners = np.unique(signal.identifiers, return_inverse=True)[1]
    shares = weights * lever / (weights @ lever**2)
    found = {}
    for name in candidates:
        column = signal.numbers(name)
        column = column - weights @ column
        slope = float(shares @ column)
        residuals = column - slope * lever
        error = float(np.linalg.norm(np.bincount(owners, shares * residuals)))
        found[name] = Sensitivity(math.sqrt(max(weights @ residuals**2, 0)), Estimate(slope, error))
    return ObservableRanking(
        parameter, dict(sorted(found.items(), key=lambda item: item[1].ratio.value))
    )
