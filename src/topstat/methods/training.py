"""What methods ask of their training events."""

from collections.abc import Mapping, Sequence

import numpy as np

from topstat._support.arrays import Bools
from topstat._support.errors import InputError
from topstat.ensembles.pool import Component, Pool, default_counts
from topstat.events.table import Events
from topstat.methods.base import Simulation
from topstat.methods.slices import Slice, slices
from topstat.unbinned.density import Axis

Ranges = Mapping[str, tuple[float, float]]

_FEWEST_EVENTS = 20
# Continuous values stop just short of the ends between which they were drawn.
_LARGEST_EXTRAPOLATION = 0.02


def inside(events: Events, ranges: Ranges) -> Bools:
    """Which events lie within all the ranges, ends included."""
    mask = np.ones(len(events), dtype=bool)
    for name, (low, high) in ranges.items():
        values = events.numbers(name)
        mask &= (values >= low) & (values <= high)
    return mask


def usable(
    events: Events,
    ranges: Ranges,
    parameter: str | None = None,
    span: tuple[float, float] | None = None,
) -> Events:
    """The events that have a weight, lie within the ranges, and were generated within `span`."""
    limits = {**ranges, parameter: span} if parameter and span is not None else ranges
    kept = events.take(inside(events, limits) & (events.weights != 0))
    if len(kept) < _FEWEST_EVENTS:
        raise InputError(
            f"at least {_FEWEST_EVENTS} events are needed, but {len(kept)} of {len(events)} have "
            f"a weight and lie within {dict(limits)}; check the ranges and units"
        )
    return kept


def hypotheses(
    events: Events,
    parameter: str,
    span: tuple[float, float] | None,
    reference: float | None,
    nodes: int,
) -> Axis:
    """An even grid, by default over the generated values and with fits starting in its middle."""
    values = events.numbers(parameter)
    first, last = float(values.min()), float(values.max())
    low, high = map(float, (first, last) if span is None else span)
    if max(first - low, high - last) > _LARGEST_EXTRAPOLATION * (last - first):
        raise InputError(
            f"the span of {parameter}, {low:g} to {high:g}, goes beyond the generated values, "
            f"{first:g} to {last:g}; narrow it, or add samples"
        )
    start = (low + high) / 2 if reference is None else float(reference)
    return Axis(parameter, low, high, nodes, start)


def slices_of(events: Events, columns: Sequence[str], parameter: str | None) -> list[Slice]:
    """The columns of the events at each generated value; for a background, of them all."""
    values = events.numbers(parameter) if parameter else np.zeros(len(events))
    points = np.column_stack([events.numbers(name) for name in columns])
    return slices(points, values, events.weights, events.identifiers)


def by_value(events: Events, parameter: str) -> list[Events]:
    """The events at each generated value, or in each narrow interval of a continuous one."""
    values = events.numbers(parameter)
    parts = slices_of(events, [parameter], parameter)
    return [events.take((values >= p.values.min()) & (values <= p.values.max())) for p in parts]


def generated_span(simulation: Simulation) -> tuple[float, float]:
    """The lowest and highest generated value, in all subsamples together."""
    values = np.hstack(
        [part.signal.numbers(simulation.parameter) for part in simulation.subsamples]
    )
    return float(values.min()), float(values.max())


def span_around_points(
    simulation: Simulation, span: tuple[float, float] | None, margin: float
) -> tuple[float, float]:
    """`span`, or else the test points and `margin` of their range more on each side.

    It is widened to the next generated values, since those are the histograms that are fitted.
    """
    values = simulation.subsamples[0].signal.numbers(simulation.parameter)
    return span_around(
        np.append(values, generated_span(simulation)), simulation.points, span, margin
    )


def span_around(
    generated: np.ndarray, points: Sequence[float], span: tuple[float, float] | None, margin: float
) -> tuple[float, float]:
    """`span_around_points`, for these generated values and test points."""
    first, last, tested = float(generated.min()), float(generated.max()), np.array(points)
    if span is None and len(tested) < 2:
        return first, last
    reach = margin * np.ptp(tested) if len(tested) else 0.0
    low, high = (tested.min() - reach, tested.max() + reach) if span is None else span
    below, above = generated[generated <= low], generated[generated >= high]
    return float(below.max(initial=first)), float(above.min(initial=last))


def pool_at(simulation: Simulation, value: float) -> Pool:
    """Toys of the expected size, with the signal that was generated at `value`."""
    components = []
    for part in simulation.subsamples:
        signal = part.signal.at(simulation.parameter, value)
        fraction = part.background_fraction.value
        components.append(Component("signal", signal, part.events * (1 - fraction), 0, part.name))
        if events := part.background:
            components.append(Component("background", events, part.events * fraction, 1, part.name))
    return Pool(
        components, {simulation.parameter: value}, default_counts(extended=simulation.extended)
    )
