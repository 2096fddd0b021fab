"""One subsample of a mixture: its densities, its make-up and its cut."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.events.expressions import passes
from topstat.events.table import Events
from topstat.unbinned import splines
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.responses import Responses, Term

SIGNAL = "signal"
MOST_HYPOTHESES = 10_000
# A column that gives each row's subsample, so that the cuts' columns are not needed. Among n
# subsamples, n + i marks an event of the i-th that only a model which takes rejected events uses.
ASSIGNED = "topstat_subsample"


class Amount(NamedTuple):
    """A fraction or a yield. It is constrained by `error`, fixed if that is 0, free if None."""

    value: float
    error: float | None


AmountLike: TypeAlias = float | tuple[float, float | None]


def as_amount(amount: AmountLike) -> Amount:
    """A number is a fixed amount; a pair is a value and its error."""
    parts: Any = amount
    value, error = parts if np.ndim(parts) else (parts, 0.0)
    return Amount(float(value), None if error is None else float(error))


@dataclass(frozen=True, eq=False)
class Subsample:
    """Signal and backgrounds, for the events that pass `cut`.

    `amounts` holds each background's fraction or, if `extended`, every process's yield.
    Both are counted at the signal's reference hypothesis, and `acceptance`, given at the
    grid's nodes, scales the signal away from it. `events` is a toy's expected size.
    """

    name: str
    signal: Density
    backgrounds: Mapping[str, Density]
    amounts: Mapping[str, Amount]
    extended: bool = False
    cut: str | None = None
    events: float | None = None
    acceptance: Floats | None = None
    responses: Responses | None = None

    def __post_init__(self) -> None:
        if isinstance(self.signal.axes, Axis) or not self.signal.axes:
            raise InputError(
                "the signal density must depend on a parameter or more, with a tuple as its axes"
            )
        for name, density in self.backgrounds.items():
            if density.axes or name == SIGNAL:
                raise InputError(f"background {name!r} must be fitted with no parameter")
        wanted = [SIGNAL] * self.extended + list(self.backgrounds)
        kind = "yield" if self.extended else "fraction"
        if set(self.amounts) != set(wanted):
            raise InputError(f"expected a {kind} for each of {wanted}, got {list(self.amounts)}")
        for name, (value, error) in self.amounts.items():
            if not (0 <= value < math.inf and (error is None or 0 <= error < math.inf)):
                raise InputError(f"the {kind} of {name!r} and its error must not be negative")
        if not self.extended and sum(value for value, _ in self.amounts.values()) >= 1:
            raise InputError("the background fractions must add up to less than 1")
        nodes = tuple(axis.size for axis in self.signal.axes)
        if math.prod(nodes) > MOST_HYPOTHESES:
            raise InputError(f"a grid may have up to {MOST_HYPOTHESES:,} hypotheses, not {nodes}")
        if self.acceptance is not None and (
            self.acceptance.shape != nodes or not np.all(self.acceptance > 0)
        ):
            raise InputError(f"the acceptance needs a positive value at each of {nodes} nodes")
        for each in filter(None, [self.responses, self.responses and self.responses.projection]):
            if (len(each.means), len(each.rates), each.terms) != (
                *nodes,
                len(self.processes),
                self.tilts,
            ):
                raise InputError("the responses need one signal parameter, and its processes")

    @property
    def tilts(self) -> tuple[Term, ...]:
        """The terms of its nuisance parameters."""
        return self.responses.terms if self.responses else ()

    def with_rates(self, shares: Floats, amounts: Floats) -> Floats:
        """The processes' shares, after these amounts of the tilts. Each may be a row of them."""
        if not self.responses:
            return shares
        scaled = shares * np.exp(amounts @ self.responses.rates.T)
        if not self.extended:
            scaled[..., 0] = shares.sum() - scaled[..., 1:].sum(axis=-1)
        return scaled

    @property
    def processes(self) -> list[str]:
        """The signal, then the backgrounds."""
        return [SIGNAL, *self.backgrounds]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Each observable's range."""
        return self.signal.ranges

    def parameter_name(self, process: str) -> str:
        """The name of a process's fraction or yield."""
        parts = (self.name, process, "yield" if self.extended else "fraction")
        return "_".join(part for part in parts if part)

    def selects(self, events: Events) -> Bools:
        """Which events pass the cut."""
        return passes(self.cut, events) if self.cut else np.ones(len(events), dtype=np.bool_)

    def in_range(self, events: Events) -> Bools:
        """Which events lie where the densities are defined."""
        inside = np.ones(len(events), dtype=np.bool_)
        for observable, (low, high) in self.ranges.items():
            values = events.numbers(observable)
            inside &= (values >= low) & (values <= high)
        return inside

    def kept(self, events: Events, chosen: Bools) -> Bools:
        """Those of the `chosen` events that pass the densities' own cuts."""
        kept = chosen.copy()
        for density in (self.signal, *self.backgrounds.values()):
            if type(density).keeps is not Density.keeps:
                kept[kept] = density.keeps(events.take(kept))
        return kept

    def relative_acceptance(self) -> Floats:
        """The acceptance at the nodes, over that at the reference."""
        axes = self.signal.axes
        if self.acceptance is None:
            return np.ones([axis.size for axis in axes])
        reference = np.array([axis.reference for axis in axes])
        return self.acceptance / self.signal_at(
            splines.coefficients(self.acceptance[None]), reference
        )

    def signal_at(self, table: Floats, values: Floats) -> Floats:
        """The signal's entry of each table row, at the hypothesis with which `values` begins."""
        axes = self.signal.axes
        weights = splines.interpolation_weights(axes, values[: len(axes)])
        near = np.flatnonzero(weights)
        return table[:, near] @ weights[near]

    def acceptance_at(self, values: Floats) -> float:
        """The relative acceptance at the hypothesis with which `values` begins."""
        return float(self.signal_at(self.integrals()[None], values)[0])

    def curves(self, events: Events) -> tuple[Floats, Floats]:
        """Table rows, each scaled to a largest density of 1, and the scales' logarithms."""
        signal = self.signal.tabulated(events) + np.log(self.relative_acceptance())
        backgrounds = np.empty((len(events), len(self.backgrounds)))
        for column, density in enumerate(self.backgrounds.values()):
            backgrounds[:, column] = density.tabulated(events)
        grid_axes = tuple(range(1, signal.ndim))
        scale = np.maximum(signal.max(axis=grid_axes), backgrounds.max(axis=1, initial=-np.inf))
        if not np.all(np.isfinite(scale)):
            raise InputError("some events have no finite density under any hypothesis")
        scaled = splines.coefficients(np.exp(signal - np.expand_dims(scale, grid_axes)))
        others = np.maximum(np.exp(backgrounds - scale[:, None]), splines.FLOOR)
        return np.hstack([scaled, others]), scale

    def inner_coefficients(self) -> Bools:
        """Which of a table row's spline coefficients belong to a node of the grid."""
        nodes = np.ones([axis.size for axis in self.signal.axes], dtype=np.bool_)
        return np.pad(nodes, 1).ravel(order="F")

    def integrals(self) -> Floats:
        """The table row of the densities' integrals."""
        signal = splines.coefficients(self.relative_acceptance()[None])[0]
        return np.concatenate([signal, np.ones(len(self.backgrounds))])


def assign(members: Mapping[str, Bools]) -> Ints:
    """Each event's subsample, or −1, from each subsample's members."""
    found = np.full(len(next(iter(members.values()))), -1, dtype=np.int16)
    for index, (name, rows) in enumerate(members.items()):
        if (other := found[rows].max(initial=-1)) >= 0:
            raise InputError(
                f"subsamples {list(members)[other]!r} and {name!r} share events, "
                "which would count twice; make their cuts exclusive"
            )
        found[rows] = index
    return found


def on_common_ranges(subsample: Subsample) -> Subsample:
    """Densities can be mixed only if they are normalised over the same region."""
    ranges = {name: (low, high) for name, (low, high) in subsample.signal.ranges.items()}
    for name, density in subsample.backgrounds.items():
        if set(density.ranges) != set(ranges):
            raise InputError(
                f"the signal's observables are {list(ranges)}, "
                f"but those of {name!r} are {list(density.ranges)}"
            )
        for observable, (low, high) in density.ranges.items():
            ranges[observable] = max(low, ranges[observable][0]), min(high, ranges[observable][1])
            if not ranges[observable][0] < ranges[observable][1]:
                raise InputError(f"the signal and {name!r} do not overlap in {observable}")
    backgrounds = {name: density.within(ranges) for name, density in subsample.backgrounds.items()}
    return replace(subsample, signal=subsample.signal.within(ranges), backgrounds=backgrounds)
