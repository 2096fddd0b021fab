"""What training leaves behind: a normalised table, and its form in a file."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pydantic

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.files import FORMAT, check_format
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.learn.coordinate import Coordinate
from topstat.methods.surface.table import LogTable
from topstat.methods.training import Ranges, inside
from topstat.unbinned.density import MOST_NODES, Axis

MOST_POINTS = 250_000
_LARGEST_LOG_NORM = 100.0


class _SavedObservable(Settings):
    name: str
    range: tuple[float, float]
    centre: float
    width: pydantic.PositiveFloat
    grid: list[float] = pydantic.Field(min_length=4, max_length=MOST_NODES)


class _SavedSurface(Settings):
    format: int
    observables: list[_SavedObservable] = pydantic.Field(min_length=1, max_length=6)
    axes: tuple[Axis, ...] = pydantic.Field(max_length=1)
    log_density: list[float]


@dataclass(frozen=True, eq=False)
class FittedSurface:
    """A table of the log-density in the observables' coordinates, normalised over `ranges`."""

    ranges: Ranges
    coordinates: Mapping[str, Coordinate]
    axes: tuple[Axis, ...]
    table: LogTable

    @property
    def limits(self) -> list[Floats]:
        """The ranges, in the table's coordinates."""
        return [self.coordinates[name](limits) for name, limits in self.ranges.items()]

    @cached_property
    def norms(self) -> Floats:
        """The table's integral over the ranges, under each hypothesis."""
        return self.table.integrals(self.limits).ravel()

    def log_density(self, events: Events) -> Floats:
        """The normalised log-density, with a row per event and a column per hypothesis."""
        logs = self.table(np.clip(points(events, self.coordinates), *np.transpose(self.limits)))
        slopes = [each.log_slope(events.numbers(name)) for name, each in self.coordinates.items()]
        logs += np.sum(slopes, axis=0)[:, None]
        logs -= np.log(self.norms)
        logs[~inside(events, self.ranges)] = -np.inf
        return logs

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {
            "format": FORMAT,
            "observables": [
                {"name": name, "range": list(self.ranges[name]), **asdict(each), "grid": t.tolist()}
                for (name, each), t in zip(self.coordinates.items(), self.table.grid, strict=True)
            ],
            "axes": [asdict(axis) for axis in self.axes],
            "log_density": self.table.values.ravel().tolist(),
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        check_format(content)
        saved = _SavedSurface.from_dict(content)
        grid = [np.array(each.grid) for each in saved.observables]
        shape = [*map(len, grid), saved.axes[0].size if saved.axes else 1]
        for each in saved.observables:
            if not each.range[0] < each.range[1]:
                raise InputError(f"the range of {each.name} must rise; fit and save it again")
        if math.prod(shape[:-1]) > MOST_POINTS:
            raise InputError(f"a surface's table may have up to {MOST_POINTS:,} points")
        rising = all(np.all(np.diff(axis) > 0) for axis in grid)
        if not rising or len(saved.log_density) != np.prod(shape):
            raise InputError("the surface's table does not match its grid; fit and save it again")
        fitted = cls(
            {each.name: each.range for each in saved.observables},
            {each.name: Coordinate(each.centre, each.width) for each in saved.observables},
            saved.axes,
            LogTable(grid, np.reshape(saved.log_density, shape)),
        )
        with np.errstate(all="ignore"):
            if not (np.abs(np.log(fitted.norms)) < _LARGEST_LOG_NORM).all():
                raise InputError("the surface's table is not a density; fit and save it again")
        return fitted


def points(events: Events, coordinates: Mapping[str, Coordinate]) -> Floats:
    """The events' coordinates, one event a row."""
    return np.column_stack([each(events.numbers(name)) for name, each in coordinates.items()])
