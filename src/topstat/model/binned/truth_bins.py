"""What an unfolding's model remembers of its truth bins, and the names of their parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PositiveFloat

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.storage.settings import Settings
from topstat.model.binned.binning import ChannelBinning, StoredBinning, cell_sizes

NOTE = "unfolding"
MOST_TRUTH_BINS = 100


class _Stored(Settings):
    binning: StoredBinning
    generated: list[PositiveFloat]
    luminosity: PositiveFloat | None = None
    regularisation: PositiveFloat | None = None


@dataclass(frozen=True, eq=False)
class TruthBins:
    """A strength of 1 stands for the `generated` events of its bin. See `Response`."""

    binning: ChannelBinning
    generated: Floats
    luminosity: float | None = None
    regularisation: float | None = None

    # The strength of all the bins together.
    TOTAL: ClassVar = "mu_total"

    @classmethod
    def among(cls, notes: Mapping[str, Any]) -> Self | None:
        """Those in a model's notes, if it has any."""
        if NOTE not in notes:
            return None
        with located("the model's unfolding"):
            own = _Stored.from_dict(notes[NOTE])
            options = own.luminosity, own.regularisation
            found = cls(own.binning.build(), np.array(own.generated), *options)
            found.check()
        return found

    def to_dict(self) -> dict[str, Any]:
        """For a model's notes."""
        return vars(self) | {
            "binning": self.binning.to_dict(),
            "generated": self.generated.tolist(),
        }

    def check(self) -> None:
        """Refuse what cannot be unfolded."""
        check_truth_binning(self.binning)
        if len(self.generated) != self.binning.bins:
            raise InputError(f"{self.binning.bins} truth bins need as many generated yields")
        for index in np.flatnonzero(~(self.generated > 0)).tolist():
            raise InputError(
                f"the truth bin {self.describe(index)} has {self.generated[index]:g} generated "
                "events; merge it with a neighbour, or check the units"
            )
        for name in ("luminosity", "regularisation"):
            if (given := getattr(self, name)) is not None and not 0 < given < np.inf:
                raise InputError(f"the {name} must be above zero, not {given}")
        if self.regularisation and max(self.binning.shape) < 3:
            raise InputError("regularisation needs three or more truth bins in a row")

    @property
    def strengths(self) -> list[str]:
        """Each bin's parameter."""
        return [f"mu_{i + 1}" for i in range(self.binning.bins)]

    @property
    def normalised(self) -> list[str]:
        """Each bin's strength over the `TOTAL`; none, if there is one bin."""
        return [f"{name}_normalised" for name in self.strengths if self.binning.bins > 1]

    @property
    def fractions(self) -> Floats:
        """Each bin's share of the generated events."""
        return self.generated / self.generated.sum()

    @property
    def widths(self) -> Floats:
        """Each bin's width, or its area."""
        edges = self.binning.edges
        return cell_sizes(edges) * np.prod([np.ptp(each) for each in edges.values()])

    @property
    def derived(self) -> dict[str, str]:
        """The formulas of the `TOTAL` and the `normalised` strengths."""
        ratios = zip(self.normalised, self.strengths, strict=False)
        total = _sum(dict(zip(self.strengths, self.fractions.tolist(), strict=True)))
        return {self.TOTAL: total} | {name: f"{own} / {self.TOTAL}" for name, own in ratios}

    @property
    def curvatures(self) -> dict[str, str]:
        """The formulas that regularisation holds near zero. Each is 0 for a straight line."""
        found: dict[str, str] = {}
        names = np.reshape(self.strengths, self.binning.shape)
        for axis, edges in enumerate(self.binning.edges.values() if self.regularisation else ()):
            gaps = np.diff(edges[1:] + edges[:-1]).tolist()
            for row in np.moveaxis(names, axis, -1).reshape(-1, len(edges) - 1).tolist():
                for i in range(1, len(row) - 1):
                    before = 2 * gaps[i] / (gaps[i - 1] + gaps[i])
                    weights = dict(zip(row[i - 1 : i + 2], (before, -2, 2 - before), strict=True))
                    found[f"mu_curvature_{len(found) + 1}"] = _sum(weights)
        return found

    def ranges(self, index: int) -> dict[str, tuple[float, float]]:
        """One bin's edges in each variable."""
        places = np.unravel_index(index, self.binning.shape)
        pairs = zip(self.binning.edges.items(), places, strict=True)
        return {name: (float(edges[i]), float(edges[i + 1])) for (name, edges), i in pairs}

    def describe(self, index: int) -> str:
        """One bin in words."""
        return ", ".join(f"{n} {a:g} to {b:g}" for n, (a, b) in self.ranges(index).items())


def check_truth_binning(binning: ChannelBinning) -> None:
    """Refuse bins that no spectrum can have."""
    if not 1 <= len(binning.edges) <= 2 or binning.cells is not None:
        raise InputError("the truth bins must be a grid in one variable or two")
    if binning.bins > MOST_TRUTH_BINS:
        raise InputError(f"there are {binning.bins} truth bins, and {MOST_TRUTH_BINS} is the most")


def _sum(weights: Mapping[str, float]) -> str:
    """In halves, since a formula's depth is limited."""
    if len(weights) == 1:
        ((name, weight),) = weights.items()
        return f"{weight:.15g} * {name}"
    pairs, half = list(weights.items()), len(weights) // 2
    return f"({_sum(dict(pairs[:half]))} + {_sum(dict(pairs[half:]))})"
