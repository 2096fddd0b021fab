"""Generating and fitting one point's toys, in reproducible blocks."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks, spread_blocks
from topstat.ensembles.pool_errors import Influence
from topstat.ensembles.rare_changes import RowSensitivity
from topstat.ensembles.sources import DrawnTruths, Supply, ToySource
from topstat.fitting.batch import Errors, Fits
from topstat.fitting.inflation import Inflation, fit_inflated
from topstat.model.base import Likelihood
from topstat.model.parameters import Parameters

# A block's fits, its datasets if they are kept, and by name the true values that each toy drew.
FittedBlock: TypeAlias = tuple[Fits, Floats | None, dict[str, Floats]]
# Works out the sensitivity of the POI at a position, should a shift need it.
Sensing: TypeAlias = Callable[[int], RowSensitivity | None]

MOST_TOYS = 10**8
_WORK_IN_A_BLOCK = 2**18
_MOST_IN_A_BLOCK, _FEWEST_FROM_EVENTS = 8192, 8


@dataclass(frozen=True, eq=False)
class Toys:
    """The fits of one point's toys. `data` holds the datasets, where they were kept.

    Its figures are those of the parameter of interest at the position `poi`. `drawn` has the true
    values that differ from toy to toy.
    """

    parameters: Parameters
    truth: Floats
    fits: Fits
    influence: Influence
    poi: int
    data: Floats | None = None
    sensitivity: Sensing | None = None
    drawn: dict[str, Floats] = field(default_factory=dict)
    tested_jointly: bool = False

    @classmethod
    def joined(cls, maker: "Maker", supply: Supply, blocks: Sequence[FittedBlock]) -> Self:
        """From one point's consecutive blocks."""
        fits, data, drawn = zip(*blocks, strict=True)
        kept = np.concatenate(data) if maker.plan.keep_data else None
        parameters, joined = maker.model.parameters, Fits.joined(fits)
        return cls(
            parameters,
            supply.truth,
            joined,
            supply.influence,
            parameters.poi_index,
            kept,
            maker.sensing(supply),
            {name: np.concatenate([each[name] for each in drawn]) for name in drawn[0]},
            bool(maker.together),
        )

    def of_poi(self, place: int) -> Self:
        """With the figures of the POI that has this place among the POIs."""
        fits, influence = self.fits.of_poi(place), self.influence.of_poi(place)
        return replace(self, fits=fits, influence=influence, poi=self.parameters.poi_indices[place])

    def __len__(self) -> int:
        return len(self.fits.status)

    @property
    def true_value(self) -> float:
        """The POI's generated value."""
        return float(self.truth[self.poi])

    @property
    def failed(self) -> int:
        """How many fits failed."""
        return int(np.count_nonzero(~self.fits.valid))

    @cached_property
    def values(self) -> Floats:
        """The fitted POI, and NaN where the fit failed."""
        return np.where(self.fits.valid, self.fits.values[:, self.poi], np.nan)

    @cached_property
    def errors(self) -> Floats:
        """The POI's error on the side of the truth, or the other where a bound cuts that short."""
        fits = self.fits
        below, above = self.values - fits.lower, fits.upper - self.values
        cut_below, cut_above = fits.cut.T
        below, above = (
            np.where(cut_below, np.maximum(below, above), below),
            np.where(cut_above, np.maximum(below, above), above),
        )
        return np.where(self.values > self.true_value, below, above)

    @cached_property
    def pulls(self) -> Floats:
        """(fitted − true)/error."""
        return (self.values - self.true_value) / self.errors


@dataclass(frozen=True)
class Plan:
    """How toys are run. Toy k depends only on the seed, the point's stream and k."""

    toys: int
    seed: int
    errors: Errors
    workers: int | None = None
    keep_data: bool = False

    def __post_init__(self) -> None:
        for name, number in (("toys", self.toys), ("seed", self.seed)):
            if not isinstance(number, int | np.integer):
                raise InputError(f"{name} must be a whole number, such as 1000, not {number!r}")
        if not 1 <= self.toys <= MOST_TOYS:
            raise InputError(
                f"the number of toys must be at least 1 and at most {MOST_TOYS:,}, not {self.toys}"
            )
        if self.seed < 0:
            raise InputError(f"the seed must not be negative, but is {self.seed}")


@dataclass(frozen=True, eq=False)
class Point:
    """A source and the model that fits its toys. Points with one `stream` draw paired toys."""

    model: Likelihood
    source: ToySource
    stream: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", self.model.widened())


@dataclass(frozen=True, eq=False)
class Maker:
    """All that a worker needs to make and fit one point's toys, in blocks of `size`."""

    model: Likelihood
    draw: Callable[[int, np.random.Generator], Any]
    true_values: list[float]
    stream: str
    size: int
    plan: Plan
    inflation: Inflation | None = None
    drawn: DrawnTruths | None = None
    together: Sequence[int] = ()

    def datasets(self, block: int) -> Any:
        """A whole block, even the last, so that toys do not depend on how many are asked for."""
        return self.draw(self.size, self._rng(block))

    def _rng(self, block: int) -> np.random.Generator:
        key = (zlib.crc32(self.stream.encode()), block)
        return np.random.default_rng(np.random.SeedSequence(self.plan.seed, spawn_key=key))

    def _truths(self, block: int, rows: slice) -> dict[str, Floats]:
        if not self.drawn:
            return {}
        names, places = self.model.parameters.names, self.drawn.places
        columns = self.drawn.draw(self.size, self._rng(block))[rows].T[places]
        return {names[i]: column for i, column in zip(places.tolist(), columns, strict=True)}

    def fit(self, toys: range) -> FittedBlock:
        """The fits of some toys of one block."""
        block, skipped = divmod(toys.start, self.size)
        rows = slice(skipped, skipped + len(toys))
        datasets = self.datasets(block)[rows]
        if self.plan.keep_data and not isinstance(datasets, np.ndarray):
            raise InputError("only a workspace's toys can keep their data")
        tested = None if self.plan.errors == "none" else self.true_values
        fits = fit_inflated(
            self.model,
            datasets,
            self.inflation,
            errors=self.plan.errors,
            test=tested,
            together=self.together,
        )
        # Rows are stored column by column, and that is best arranged here, on the workers.
        fits = replace(
            fits,
            values=np.asfortranarray(fits.values),
            errors=np.asfortranarray(fits.errors),
            by_poi=fits.by_poi._replace(
                ends=fits.by_poi.ends[:, :, :0], minima=fits.by_poi.minima[:, :, :0]
            ),
        )
        return fits, datasets if self.plan.keep_data else None, self._truths(block, rows)

    def sensing(self, supply: Supply) -> Sensing | None:
        """Only toys without errors serve shifts. Others let go of their source's events."""
        return (
            partial(RowSensitivity.of, self.model, supply) if self.plan.errors == "none" else None
        )

    def blocks(self, toys: range) -> list[range]:
        """These toys, cut at the ends of blocks."""
        firsts = range(toys.start - toys.start % self.size, toys.stop, self.size)
        return [range(max(f, toys.start), min(f + self.size, toys.stop)) for f in firsts]


def prepare_points(points: Sequence[Point], plan: Plan) -> tuple[list[Maker], list[Supply]]:
    """Make every point's source ready for its model."""
    supplies = map_blocks(
        lambda point: point.source.supply(point.model), points, workers=plan.workers
    )
    pairs = list(zip(points, supplies, strict=True))
    truths = [supply.truth[point.model.parameters.poi_indices].tolist() for point, supply in pairs]
    # A point is known by its first truth, so more points or POIs leave its toys as they were.
    firsts = [truth[0] for truth in truths]
    streams = [
        point.stream or f"{first!r} {firsts[:index].count(first)}"
        for index, (point, first) in enumerate(zip(points, firsts, strict=True))
    ]
    sizes: dict[str, int] = {}
    for stream, (point, supply) in zip(streams, pairs, strict=True):
        sizes[stream] = min(sizes.get(stream, _MOST_IN_A_BLOCK), _block_size(point.model, supply))
    makers = [
        Maker(
            point.model,
            supply.draw,
            truth,
            stream,
            sizes[stream],
            plan,
            None if plan.errors == "none" else supply.inflation(point.model),
            supply.drawn,
            () if plan.errors == "none" else _together(point.model.parameters, supply.truth),
        )
        for (point, supply), truth, stream in zip(pairs, truths, streams, strict=True)
    ]
    return makers, supplies


def fit_blocks(
    makers: Sequence[Maker], blocks: Sequence[tuple[int, range]], label: str
) -> Iterator[FittedBlock]:
    """The fits of each block, which is a maker's place and some of its toys, on all workers."""
    return spread_blocks(_fit_block, makers, blocks, workers=makers[0].plan.workers, label=label)


def run_points(points: Sequence[Point], plan: Plan, label: str) -> list[Toys]:
    """Generate and fit every point's toys, and hold them in memory."""
    makers, supplies = prepare_points(points, plan)
    blocks = [
        (i, toys) for i, maker in enumerate(makers) for toys in maker.blocks(range(plan.toys))
    ]
    done: list[list[FittedBlock]] = [[] for _ in points]
    for (index, _), fitted in zip(blocks, fit_blocks(makers, blocks, label), strict=True):
        done[index].append(fitted)
    return [Toys.joined(*each) for each in zip(makers, supplies, done, strict=True)]


def _together(parameters: Parameters, truth: Floats) -> list[int]:
    """The places of the POIs whose joint region is tested."""
    places = parameters.independent_pois(truth)
    return places if len(places) > 1 else []


def _fit_block(makers: Sequence[Maker], block: tuple[int, range]) -> FittedBlock:
    return makers[block[0]].fit(block[1])


def _block_size(model: Likelihood, supply: Supply) -> int:
    """A power of two that evens out the blocks' work.

    For toys made of events it does not depend on the model, so that all models fit the same.
    """
    work = max(supply.events or model.toy_work, 1)
    fewest = _FEWEST_FROM_EVENTS if supply.events else 1
    return int(np.clip(2 ** np.floor(np.log2(_WORK_IN_A_BLOCK / work)), fewest, _MOST_IN_A_BLOCK))
