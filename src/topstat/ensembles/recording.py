"""Turning toys into rows as they finish, in memory or on disk, and going on from stored ones."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat._support.storage.folders import DRAFT, ResultFolder
from topstat._support.storage.pieces import Dataset, Piece, gaps
from topstat._support.storage.shards import Shard
from topstat.ensembles.pool_errors import Influence
from topstat.ensembles.rows import Rows, column_name, toy_table
from topstat.ensembles.sources import Supply
from topstat.ensembles.toys import (
    FittedBlock,
    Maker,
    Plan,
    Point,
    Sensing,
    Toys,
    fit_blocks,
    prepare_points,
)
from topstat.model.parameters import Parameters

_VALUES_IN_A_PIECE = 2**22
# A piece is written every second at first. Later it takes longer, so that files stay few.
_SECONDS_IN_A_PIECE = (1.0, 60.0)
_SHARE_OF_THE_RUN = 0.02
_REFITTED_TOYS = 16
_SAME = 1e-6


@dataclass(frozen=True, eq=False)
class Recorded:
    """One point's rows, and what their summary needs besides.

    Its figures are those of the parameter of interest at the position `poi`. The rows hold the true
    values of the parameters at the places `drawn`.
    """

    parameters: Parameters
    truth: Floats
    influence: Influence
    rows: Rows
    poi: int
    sensitivity: Sensing | None
    drawn: frozenset[int] = frozenset()

    def of_poi(self, place: int) -> Self:
        """With the figures of the POI that has this place among the POIs."""
        poi = self.parameters.poi_indices[place]
        return replace(self, influence=self.influence.of_poi(place), poi=poi)

    def columns(self, *kinds: str) -> Iterator[np.ndarray]:
        """Some of the POI's columns, in turn."""
        return self.rows.columns([self._column_name(kind) for kind in kinds])

    def _column_name(self, kind: str) -> str:
        return column_name(kind, self.parameters.names[self.poi], self.parameters.poi)

    @property
    def true_value(self) -> float:
        """The POI's generated value."""
        return float(self.truth[self.poi])

    @cached_property
    def valid(self) -> Bools:
        """Which fits succeeded."""
        return self.rows.column("valid")

    @property
    def failed(self) -> int:
        """How many fits failed."""
        return int(np.count_nonzero(~self.valid))

    @property
    def at_bound(self) -> int:
        """How many valid fits have the POI on a bound."""
        return int(np.count_nonzero(self.valid & next(self.columns("at_bound"))))

    @property
    def values(self) -> Floats:
        """The fitted POI, and NaN where the fit failed."""
        return self.rows.fitted_values(self._column_name("value"))


@dataclass(eq=False)
class Recorder:
    """Runs points as the successive series of one dataset, or with none, into memory.

    With a `shard`, only its share of the toys is run.
    """

    dataset: Dataset | None = None
    shard: Shard | None = None
    rows: list[Rows] = field(default_factory=list)

    def run(
        self, points: Sequence[Point], names: Sequence[int | str], plan: Plan, label: str
    ) -> list[Recorded]:
        """Fit the toys that are not stored yet. `names` fill the rows' column `point`."""
        makers, supplies = prepare_points(points, plan)
        series = [
            _Series(len(self.rows) + index, *each, self.dataset)
            for index, each in enumerate(zip(names, makers, supplies, strict=True))
        ]
        blocks = [
            (index, toys)
            for index, each in enumerate(series)
            for toys in each.resume()
            if not self.shard or self.shard.owns(toys.start // each.maker.size, each.number)
        ]
        with _Gatherer() as gatherer:
            for (index, toys), fitted in zip(
                blocks, fit_blocks(makers, blocks, label), strict=True
            ):
                gatherer.add(series[index], toys, fitted)
        recorded = [each.recorded() for each in series]
        self.rows += [each.rows for each in recorded]
        return recorded


@dataclass(frozen=True, eq=False)
class Destination:
    """A result folder that is being written, and an ensemble's place in it."""

    folder: ResultFolder
    place: str = "."

    @property
    def draft(self) -> Path:
        """Where the ensemble's other files are written."""
        return self.folder.path / DRAFT / self.place

    def recorder(self, name: str) -> Recorder:
        """What records one of the ensemble's datasets."""
        return Recorder(self.folder.dataset(f"{self.place}/{name}"), self.folder.output.shard)


@dataclass(frozen=True, eq=False)
class _Series:
    """One point's rows so far, by the first toy of each part."""

    number: int
    name: int | str
    maker: Maker
    supply: Supply
    dataset: Dataset | None
    parts: dict[int, pa.Table | Piece] = field(default_factory=dict)

    def resume(self) -> list[range]:
        """Take up the stored pieces, and return the blocks that are still to do."""
        toys, stored = self.maker.plan.toys, []
        if self.dataset:
            stored = self.dataset.stored(self.number, toys)
            samples = {piece.writer: piece for piece in stored}
            changed = [piece for piece in samples.values() if not self._fits_the_same(piece)]
            if changed and not self.dataset.overwrite:
                raise InputError(
                    f"{changed[0].path}: its toys do not fit as they did, so the model or the "
                    "source has changed; choose another folder, or replace it with --overwrite"
                )
            stored = [] if changed else stored
            self.dataset.keep(stored)
            self.parts.update({piece.first: piece for piece in stored})
        return [block for gap in gaps(stored, toys) for block in self.maker.blocks(gap)]

    def _fits_the_same(self, piece: Piece) -> bool:
        """Settings cannot show that a model made in Python, or trained elsewhere, is the same."""
        toys = self.maker.blocks(range(piece.first, piece.stop)[:_REFITTED_TOYS])[0]
        fresh = toy_table(Toys.joined(self.maker, self.supply, [self.maker.fit(toys)]), 0, 0)
        parameters, units = self.maker.model.parameters, {"twice_nll": 1.0}
        for poi in parameters.pois:
            names = (column_name(kind, poi, parameters.poi) for kind in ("truth", "value", "error"))
            units |= dict.fromkeys(names, parameters.scale[parameters.index(poi)])
        stored = piece.read(list(units)).slice(0, len(toys))
        same = [
            np.isclose(fresh[name], stored[name], rtol=1e-12, atol=_SAME * unit, equal_nan=True)
            for name, unit in units.items()
        ]
        # On another processor a toy now and then takes another path to its minimum.
        return bool(np.all(same, axis=0).mean() >= 0.75)

    def add(self, first: int, blocks: Sequence[FittedBlock]) -> None:
        """Record consecutive blocks."""
        table = toy_table(Toys.joined(self.maker, self.supply, blocks), self.name, first)
        self.parts[first] = self.dataset.add(self.number, first, table) if self.dataset else table

    def recorded(self) -> Recorded:
        """All its rows."""
        rows = Rows([self.parts[first] for first in sorted(self.parts)])
        parameters, supply = self.maker.model.parameters, self.supply
        poi, sensing = parameters.poi_index, self.maker.sensing(supply)
        drawn = frozenset(supply.drawn.places.tolist() if supply.drawn else ())
        return Recorded(parameters, supply.truth, supply.influence, rows, poi, sensing, drawn)


class _Gatherer:
    """Gathers consecutive blocks into pieces, which a thread records while the fits go on."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._recording: Future[None] | None = None
        self._series: _Series | None = None
        self._toys, self._values = range(0), 0
        self._blocks: list[FittedBlock] = []
        self._began = self._flushed = time.monotonic()

    def __enter__(self) -> "_Gatherer":
        return self

    def __exit__(self, *_: object) -> None:
        """What is finished is recorded after an interruption too."""
        with self._thread:
            self._flush()
            self._wait()

    def add(self, series: _Series, toys: range, fitted: FittedBlock) -> None:
        if series is not self._series or toys.start != self._toys.stop:
            self._flush()
            self._series, self._toys = series, range(toys.start, toys.start)
        self._blocks.append(fitted)
        self._toys = range(self._toys.start, toys.stop)
        fits, data, drawn = fitted
        self._values += 2 * fits.values.size + 8 * fits.by_poi.statistic.size
        self._values += 0 if data is None else data.size
        self._values += len(drawn) * len(toys)
        now = time.monotonic()
        patience = np.clip(_SHARE_OF_THE_RUN * (now - self._began), *_SECONDS_IN_A_PIECE)
        if self._values >= _VALUES_IN_A_PIECE or now - self._flushed >= patience:
            self._flush()

    def _flush(self) -> None:
        self._wait()
        blocks, self._blocks, self._values, self._flushed = self._blocks, [], 0, time.monotonic()
        first, self._toys = self._toys.start, range(self._toys.stop, self._toys.stop)
        if blocks and self._series:
            self._recording = self._thread.submit(self._series.add, first, blocks)

    def _wait(self) -> None:
        if self._recording:
            self._recording.result()
