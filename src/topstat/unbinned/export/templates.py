"""A subsample's expected events in bins, under any hypothesis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat.binning.boxes import binning_of_boxes, merge_cells
from topstat.binning.edges import closed
from topstat.binning.rules import EnoughEvents, MostInformation
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.specification import Template
from topstat.unbinned import splines
from topstat.unbinned.density import Axis
from topstat.unbinned.export.cells import Cells
from topstat.unbinned.export.points import Tilted
from topstat.unbinned.subsample import SIGNAL, Subsample

_FEWEST_EVENTS = 0.2
# Bins are chosen for the reference and for hypotheses this share of the grid away from it.
_PROBES = np.array([0, -1 / 8, 1 / 8])
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Templates:
    """`table` has a row per bin, laid out as in `Subsample.curves`.

    `yields` has each process's events, and `hypothesis` each of the signal's parameters. A table
    of simulated events comes with its `tilted` bins, and each process's `errors` of its shares.
    """

    subsample: Subsample
    binning: ChannelBinning
    table: Floats
    yields: Floats
    hypothesis: Floats
    tilted: Tilted | None = None
    errors: Floats | None = None

    @classmethod
    def of(cls, subsample: Subsample, yields: Floats, hypothesis: Floats, bins: int) -> Self:
        """At most `bins` bins, chosen to measure the parameter near `hypothesis`."""
        signal = splines.interpolation_weights(subsample.signal.axes, hypothesis)
        cells = Cells.of(subsample, np.concatenate([yields[0] * signal, yields[1:]]))
        table = cells.table.reshape(-1, cells.table.shape[-1])
        return cls(subsample, ChannelBinning(cells.edges), table, yields, hypothesis)._merged(bins)

    @property
    def name(self) -> str:
        """The channel's name."""
        return self.subsample.name or "events"

    @property
    def background_shapes(self) -> Floats:
        """Each background's share in each bin, a row per background."""
        return self.table[:, self.table.shape[1] - len(self.subsample.backgrounds) :].T

    @property
    def background(self) -> Floats:
        """The expected events of all the backgrounds."""
        return self.yields[1:] @ self.background_shapes

    def signal(self, value: float, axis: int = 0) -> Floats:
        """The expected signal, with one of its parameters at `value`."""
        hypothesis = self.hypothesis.copy()
        hypothesis[axis] = value
        weights = splines.interpolation_weights(self.subsample.signal.axes, hypothesis)
        return self.yields[0] * self.table[:, : len(weights)] @ weights

    def morphed(self, reference: Sequence[float]) -> Template:
        """The signal under every hypothesis: the mixture's own splines, summed over each bin."""
        bases = tuple(map(_basis, self.subsample.signal.axes, reference))
        sizes = [basis.size for basis in reversed(bases)]
        table = self.yields[0] * self.table[:, : math.prod(sizes)]
        nominal = replace(self, hypothesis=np.array(reference)).signal(reference[0])
        return Template(SIGNAL, nominal, morphing=Morphing(bases, table.reshape(-1, *sizes).T))

    def slope(self, value: float, axis: int = 0) -> Floats:
        """The derivative of `signal`."""
        grid = self.subsample.signal.axes[axis]
        step = _STEP * grid.spacing
        low, high = np.clip([value - step, value + step], grid.low, grid.high)
        return (self.signal(high, axis) - self.signal(low, axis)) / (high - low)

    def _merged(self, bins: int) -> Self:
        shape = self.binning.shape
        rates, slopes = (each.T.reshape(*shape, -1) for each in self._measurements())
        guard = EnoughEvents(rates[..., :1], rates[..., :1], _FEWEST_EVENTS)
        boxes = merge_cells(shape, MostInformation(rates, slopes, guard), bins)
        table = np.zeros((boxes.max() + 1, self.table.shape[1]))
        np.add.at(table, boxes.ravel(), self.table)
        # A mixture's range includes its upper end, and a bin does not.
        edges = {name: closed(each) for name, each in self.binning.edges.items()}
        binning = binning_of_boxes(edges, boxes, self.subsample.cut, rates[..., 0])
        return replace(self, binning=binning, table=table)

    def _measurements(self) -> tuple[Floats, Floats]:
        """The rates and slopes of what the bins should measure, with equal information each."""
        axis, centre = self.subsample.signal.axes[0], self.hypothesis[0]
        probes = np.clip(centre + _PROBES * (axis.high - axis.low), axis.low, axis.high)
        signal = self.signal(centre)
        slopes = [self.slope(value) for value in probes]
        slopes += [self.slope(value, axis) for axis, value in enumerate(self.hypothesis) if axis]
        slopes += [shape * signal.sum() - signal for shape in self.background_shapes]
        values = [*probes, *[centre] * (len(slopes) - len(probes))]
        rates = np.array([self.signal(value) + self.background for value in values])
        information = np.sum(np.square(slopes) / rates, axis=1, keepdims=True)
        return rates, slopes / np.sqrt(np.where(information > 0, information, 1))


def _basis(axis: Axis, reference: float) -> Basis:
    beyond = axis.spacing * np.arange(1, 4)
    knots = np.concatenate([axis.low - beyond[::-1], axis.nodes, axis.high + beyond])
    return Basis(axis.name, reference, tuple(knots.tolist()), 3)
