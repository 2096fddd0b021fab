"""A signal density that goes on beyond its hypotheses, to where a systematic may shift it.

There each event's log-density is a straight line in the parameter, and the density is normalised
again. For a Gaussian peak that is exact, and for any other it holds for a part of the peak's width.
The line is a chord, since a learned density's slope is least sure at its very ends. If that spans
all the hypotheses, it stands for the density between them too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.splines import through_nodes
from topstat.unbinned.stored import StoredDensity

# Of the range.
SHORTEST_CHORD = 0.25
# Below an event's largest log-density, and below any that counts.
_DEEPEST, _LOWEST = 60.0, -1e4


def continuation(old: Axis, new: Axis, chord: float) -> Floats:
    """The weights of a curve's old nodes at each new one, as a row for each of those."""
    weights = np.array([through_nodes(old, x) for x in new.nodes.clip(old.low, old.high)])
    for line in lines(old, new, chord):
        at = through_nodes(old, line.end)
        weights[line.nodes] = at + np.outer(line.lengths, at - through_nodes(old, line.start))
    return weights


class Line(NamedTuple):
    """A chord from `start` to an `end`, and the new `nodes` on it, by their `lengths` past that."""

    start: float
    end: float
    nodes: Bools
    lengths: Floats


def lines(old: Axis, new: Axis, chord: float) -> Iterator[Line]:
    """Those to both ends, which span the share `chord` of the range."""
    length, middle = chord * (old.high - old.low), (old.low + old.high) / 2
    below, above = (old.low, old.high) if chord < 1 else (middle, middle)
    for end, step, nodes in (
        (old.low, -length, new.nodes < below),
        (old.high, length, new.nodes >= above),
    ):
        yield Line(end - step, end, nodes, (new.nodes[nodes] - end) / step)


def floored(logs: Floats) -> Floats:
    """Events' log-densities, with no −∞, through which no line goes."""
    return np.maximum(logs, np.maximum(logs.max(axis=1, keepdims=True) - _DEEPEST, _LOWEST))


class _Saved(Settings):
    original: StoredDensity
    axis: Axis
    log_integrals: list[list[float]]
    chord: Annotated[float, Field(ge=SHORTEST_CHORD, le=1)] = SHORTEST_CHORD


@dataclass(frozen=True, eq=False)
class Continued(Density):
    """The `original` on a wider `axis`. `log_integrals` normalise it at each node.

    They have a second row for the projection, if the original is a ratio. `chord` is a share of
    the original's range.
    """

    original: Density
    axis: Axis
    log_integrals: Floats
    chord: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "trained_on", self.original.trained_on)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.axis,)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.original.ranges

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.original.inputs

    @cached_property
    def projection(self) -> Density:
        if (own := self.original.projection) is self.original:
            return self
        return Continued(own, self.axis, self.log_integrals[1:], self.chord)

    @cached_property
    def _weights(self) -> Floats:
        return continuation(self.original.axes[0], self.axis, self.chord).T

    def log_density(self, events: Events) -> Floats:
        return floored(self.original.tabulated(events)) @ self._weights - self.log_integrals[0]

    def keeps(self, events: Events) -> Bools:
        return self.original.keeps(events)

    def check_data(self, events: Events) -> None:
        self.original.check_data(events)

    def summaries(self, events: Events) -> dict[str, Floats]:
        return self.original.summaries(events)

    def features(self, events: Events) -> Floats:
        return self.original.features(events)

    def to_dict(self) -> dict[str, Any]:
        return {
            "original": StoredDensity.of(self.original),
            "axis": asdict(self.axis),
            "log_integrals": self.log_integrals.tolist(),
            "chord": self.chord,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        original = saved.original.read()
        rows = [saved.axis.size] * (1 + (original.projection is not original))
        if len(original.axes) != 1 or list(map(len, saved.log_integrals)) != rows:
            raise InputError("the integrals do not match their density; learn and save it again")
        return cls(original, saved.axis, np.array(saved.log_integrals), saved.chord)


def as_learned(density: Density) -> Density:
    """Without any continuation."""
    return density.original if isinstance(density, Continued) else density
