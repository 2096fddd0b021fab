"""One subsample's ratio of signal to background, and its form in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pydantic

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import MOST_PARTS, Settings, StoredLayers
from topstat.events.checks import check_kinematics, check_typical
from topstat.events.table import Events
from topstat.learn.calibration import Correction
from topstat.top.methods.full_event.assignments import of_assignments, radiation_inputs
from topstat.top.methods.full_event.candidates import Candidates, of_columns
from topstat.top.methods.full_event.network import OUTPUTS, RatioNetwork
from topstat.unbinned.density import Axis, Density

_CHUNK = 2048
# An input is linear within about this many of its widths, and logarithmic beyond.
_LINEAR_RANGE = 3.0
_BUMPS = (-0.7, 0.7)
_DAMAGED = "the networks do not match their inputs or their grid; train and save them again"


@dataclass(frozen=True)
class Reader:
    """Turns events into candidates: jet `assignments`, or else the `columns` alone."""

    axis: Axis
    columns: tuple[str, ...]
    assignments: bool

    def __call__(self, events: Events) -> Candidates:
        """The candidates, with their anchors scaled as the parameter is."""
        low, high = self.axis.low, self.axis.high
        if self.assignments:
            found = of_assignments(events, self.columns, (low + high) / 2)
        else:
            found = of_columns(events, self.columns, (low, high))
        return Candidates(found.inputs, self.scaled(found.anchors), found.counts)

    def scaled(self, values: Floats) -> Floats:
        """The parameter's values, with the grid's ends at ±1."""
        low, high = self.axis.low, self.axis.high
        return ((2 * values - low - high) / (high - low)).astype(np.float32, order="C")


@dataclass(frozen=True, eq=False)
class Scaling:
    """Brings every input near the range ±1."""

    centres: Floats
    widths: Floats

    @classmethod
    def of(cls, inputs: Floats) -> Self:
        """From the median and the central 68% or, for a rare flag, the standard deviation."""
        low, centres, high = np.quantile(inputs, [0.16, 0.5, 0.84], axis=0)
        widths = np.where(high > low, (high - low) / 2, inputs.std(axis=0))
        return cls(centres.astype(np.float64), np.where(widths > 0, widths, 1).astype(np.float64))

    def __call__(self, candidates: Candidates) -> Candidates:
        """The candidates with scaled inputs."""
        inputs = candidates.inputs - self.centres.astype(candidates.inputs.dtype)
        inputs /= (_LINEAR_RANGE * self.widths).astype(inputs.dtype)
        inputs = _LINEAR_RANGE * np.arcsinh(inputs.astype(np.float32, order="C"))
        return Candidates(inputs, candidates.anchors, candidates.counts)


def chunks(events: Events) -> list[Events]:
    """The events in pieces whose candidates fit in the processor's cache."""
    return [events.take(slice(row, row + _CHUNK)) for row in range(0, len(events), _CHUNK)]


class _Saved(Settings):
    reader: Reader
    centres: list[float]
    widths: list[pydantic.PositiveFloat]
    sharpest: pydantic.PositiveFloat
    networks: list[StoredLayers] = pydantic.Field(min_length=1, max_length=MOST_PARTS)
    power: float
    offsets: list[float]


@dataclass(frozen=True, eq=False)
class EventRatio(Density):
    """ln p(event | θ)/p(event | background): the networks' mean, corrected."""

    reader: Reader
    scaling: Scaling
    networks: Sequence[RatioNetwork]
    correction: Correction

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.reader.axis,)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {}

    def log_density(self, events: Events) -> Floats:
        nodes = self.reader.scaled(self.reader.axis.nodes)
        logs = [np.empty((0, len(nodes)))]
        for chunk in chunks(events):
            candidates = self.reader(chunk)
            if candidates.inputs.shape[1] != len(self.scaling.centres):
                raise InputError(_DAMAGED)
            candidates = self.scaling(candidates)
            logs.append(np.mean([each.log_ratios(candidates, nodes) for each in self.networks], 0))
        return self.correction(np.concatenate(logs))

    def features(self, events: Events) -> Floats:
        """The candidates' inputs, and two bumps in each, averaged with the candidates' chances."""
        nodes, found = self.reader.scaled(self.reader.axis.nodes[::2]), []
        for chunk in chunks(events):
            candidates = self.scaling(self.reader(chunk))
            inputs = candidates.inputs
            if self.reader.assignments:
                inputs = np.hstack([inputs, radiation_inputs(chunk)])
            columns = np.hstack([inputs, *(np.exp(-2 * (inputs - at) ** 2) for at in _BUMPS)])
            columns *= self.networks[0].chances(candidates, nodes)[:, None]
            found.append(np.add.reduceat(columns, candidates.firsts))
        return np.concatenate(found)

    def check_data(self, events: Events) -> None:
        if self.reader.assignments:
            check_kinematics(events)
        elif len(events):
            scales = self.scaling.centres, self.scaling.widths
            for name, centre, width in zip(self.reader.columns, *scales, strict=False):
                check_typical(name, events.numbers(name), centre, width)

    def to_dict(self) -> dict[str, Any]:
        return {
            "reader": asdict(self.reader),
            "centres": self.scaling.centres.tolist(),
            "widths": self.scaling.widths.tolist(),
            "sharpest": self.networks[0].sharpest,
            # Through text, each weight keeps only the digits that single precision has.
            "networks": [
                [matrix.astype(str).astype(np.float64).tolist() for matrix in network.layers]
                for network in self.networks
            ],
            "power": self.correction.power,
            "offsets": self.correction.offsets.tolist(),
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        inputs = len(saved.centres)
        if not saved.reader.assignments and len(saved.reader.columns) != inputs:
            raise InputError(_DAMAGED)
        if len(saved.widths) != inputs or len(saved.offsets) != saved.reader.axis.size:
            raise InputError(_DAMAGED)
        for layers in saved.networks:
            sizes = [inputs, *map(len, layers)]
            widths = [{len(row) for row in matrix} for matrix in layers]
            if sizes[-1] != OUTPUTS or widths != [{before + 1} for before, _ in pairwise(sizes)]:
                raise InputError(_DAMAGED)
        return cls(
            saved.reader,
            Scaling(np.array(saved.centres), np.array(saved.widths)),
            [
                RatioNetwork(
                    [np.array(matrix, dtype=np.float32) for matrix in layers], saved.sharpest
                )
                for layers in saved.networks
            ],
            Correction(saved.power, np.array(saved.offsets)),
        )
