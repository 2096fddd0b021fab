"""A mixture whose signal reaches as far as its nuisance parameters can shift it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.pool import Pool
from topstat.events.table import Events
from topstat.methods.nuisances.sample import components_of
from topstat.unbinned.continued import SHORTEST_CHORD, Continued, Line, continuation, floored, lines
from topstat.unbinned.density import MOST_NODES, Axis
from topstat.unbinned.integration import Integration
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Responses
from topstat.unbinned.splines import through_nodes
from topstat.unbinned.subsample import SIGNAL, Subsample

# In standard deviations of all the shifts together.
_WANTED, _LIKELY, _NEEDED = 3.0, 2.0, 1.5
# Of one signal event's error: how far a continuation holds, the range over which a learned
# curvature is largely noise, a chord's length, and a spacing that is fine enough.
_FARTHEST, _NOISY, _CHORD, _FINE = 0.75, 1.0, 0.5, 0.1
# Of each component, for that error.
_MOST_EVENTS = 2000


def with_reach(model: Mixture, pools: Sequence[Pool]) -> Mixture:
    """The parameter keeps its bounds."""
    resolution = _resolution(model, pools)
    old, terms, priors = model.axes[0], model.subsamples[0].tilts, model.priors
    # A free parameter counts by its sides.
    widths = {name: prior.error for name, prior in priors.items() if prior.error}
    shift = math.hypot(
        *(t.shift * (widths.get(t.parameter, t.unit) / t.unit) ** t.power for t in terms)
    )
    margin = min(_WANTED * shift, _FARTHEST * resolution)
    if _NEEDED * shift > margin + (old.high - old.low) / 2:
        raise InputError(
            f"the systematics shift {old.name} by {shift:.3g}, which is too far beyond its "
            f"hypotheses, {old.low:g} to {old.high:g}; generate a wider range, or make the largest "
            "external"
        )
    if margin < old.spacing / 2:
        return model
    span = old.high - old.low + 2 * margin
    size = max(old.size, math.ceil(span / max(old.spacing, _FINE * resolution)) + 1)
    new = replace(old, low=old.low - margin, high=old.high + margin, size=min(size, MOST_NODES))
    width = (old.high - old.low) / resolution
    # A square that follows a noisy curvature does harm only beyond the hypotheses.
    is_straight = width < _NOISY and _LIKELY * shift > (old.high - old.low) / 2
    chord = 1.0 if is_straight else min(max(_CHORD / width, SHORTEST_CHORD), 1.0)
    parts = [_continued(model, i, new, chord, pools) for i in range(len(model.subsamples))]
    wider, parameters = model.with_subsamples(parts), model.parameters
    bounds = {old.name: (float(parameters.lower[0]), float(parameters.upper[0]))}
    wider.parameters = wider.parameters.with_bounds(bounds)
    return wider


def needs_relearning(before: Mixture, after: Mixture) -> bool:
    """Whether a shift may land where `with_reach` has changed the density, or first gives one.

    The responses' means bend there, which a straight continuation would miss.
    """
    signal, responses = after.subsamples[0].signal, after.subsamples[0].responses
    if not (isinstance(signal, Continued) and responses):
        return False
    old, farthest = before.axes[0], _WANTED * max(abs(term.shift) for term in responses.terms)
    return signal.chord == 1 or not old.low + farthest < responses.hypothesis < old.high - farthest


def unbounded(model: Mixture) -> Mixture:
    """With all of the signal's reach. A bound at a generated value would hold the fits there."""
    axis = model.axes[0]
    return model.with_parameters(model.parameters.with_bounds({axis.name: (axis.low, axis.high)}))


def _resolution(model: Mixture, pools: Sequence[Pool]) -> float:
    """One signal event's error, which is about the width of its peak."""
    axis, squares, total = model.axes[0], 0.0, 0.0
    pool = min(pools, key=lambda each: abs(each.truth[axis.name] - axis.reference))
    steps = np.array([-0.5, 0.5]) * axis.spacing
    low, high = np.clip(pool.truth[axis.name] + steps, axis.low, axis.high)
    slope = (through_nodes(axis, high) - through_nodes(axis, low)) / (high - low)
    for index, part in enumerate(model.subsamples):
        if len(events := _signal_events(model, index, pool, _MOST_EVENTS)):
            squares += events.weights @ (floored(part.signal.tabulated(events)) @ slope) ** 2
            total += events.weights.sum()
    return math.sqrt(total / squares) if squares > 0 else axis.high - axis.low


def _signal_events(model: Mixture, index: int, pool: Pool, most: int | None = None) -> Events:
    """A subsample's. With `most`, they are thinned evenly."""
    parts = [each.events for each in components_of(model, pool) if not each.process]
    events = Events.concatenate(
        [each.take(slice(None, None, 1 + len(each) // (most or 2**62))) for each in parts]
    )
    return events.take(model.subsample_of(events) == index)


def _continued(
    model: Mixture, index: int, new: Axis, chord: float, pools: Sequence[Pool]
) -> Subsample:
    part = model.subsamples[index]
    weights, signal = continuation(model.axes[0], new, chord), part.signal

    def carried(responses: Responses | None) -> Responses | None:
        return responses and replace(
            responses, means=weights @ responses.means, projection=carried(responses.projection)
        )

    logs = np.zeros((1 + (signal.projection is not signal), new.size))
    for line in lines(model.axes[0], new, chord):
        logs[-1, line.nodes] = _log_integrals(model.projected().subsamples[index], line)
        if len(logs) > 1:
            logs[0, line.nodes] = _log_means(model, index, line, pools)
    return replace(
        part,
        signal=Continued(signal, new, logs, chord),
        acceptance=None if part.acceptance is None else np.exp(weights @ np.log(part.acceptance)),
        responses=carried(part.responses),
    )


def _log_integrals(part: Subsample, line: Line) -> Floats:
    """At the line's nodes, over the integral at its end."""
    found, node = Integration.of(part), 0 if line.end < line.start else -1
    logs = floored(part.signal.tabulated(found.points))
    return _log_mean_ratio(part.signal.axes[0], logs, found.shares[SIGNAL][:, node], line)


def _log_means(model: Mixture, index: int, line: Line, pools: Sequence[Pool]) -> Floats:
    """A ratio has no integral, but simulated events near the end stand for its density there."""
    old = model.axes[0]
    pool = min(pools, key=lambda each: abs(each.truth[old.name] - line.end))
    if not len(events := _signal_events(model, index, pool)):
        return np.zeros(len(line.lengths))
    logs = floored(model.subsamples[index].signal.tabulated(events))
    at = np.clip(pool.truth[old.name], old.low, old.high)
    ratios = np.exp(logs @ (through_nodes(old, line.end) - through_nodes(old, at)))
    return _log_mean_ratio(old, logs, events.weights * ratios, line)


def _log_mean_ratio(old: Axis, logs: Floats, weights: Floats, line: Line) -> Floats:
    """That of the density at the line's nodes to that at its end.

    The density is normalised at the line's start too, which takes most of the events' noise out.
    """
    rises = logs @ (through_nodes(old, line.end) - through_nodes(old, line.start))
    shares = (weights / weights.sum())[:, None]
    at_start, *found = logsumexp(np.outer(rises, [-1, *line.lengths]), axis=0, b=shares)
    return np.array(found) + at_start * line.lengths
