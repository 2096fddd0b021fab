"""Learning the tilt from the same events under a variation's two sides.

With w an event's chance of being signal, tilting the signal by g = β·φ gives the whole mixture
the score w·β·φ. The nearest such score to the true one has

    I β = r,    I = E[w²φφᵀ],    r = d E[wφ]/dk.

These means run over signal and background. So the signal's tilt answers for the background's
change as well, and the background's own density can stay as it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.events.identity import uniform
from topstat.events.table import Events
from topstat.methods.base import Simulation, SubsampleEvents
from topstat.methods.in_situ.tilted import LOG_LIMIT, TiltBasis, Tilted
from topstat.model.base import Likelihood
from topstat.unbinned.density import Axis
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import Amount, Subsample

_HALF_STREAM = 6
_RIDGES = np.logspace(-6, -1, 11)


def with_second_parameter(
    model: Likelihood,
    axis: Axis,
    training: Simulation,
    sides: Mapping[float, Simulation],
    *,
    prior: float | None,
) -> Mixture:
    """The mixture with `axis` as a second parameter, constrained by `prior` or free.

    `sides` are the training events again at two values of that parameter.
    """
    if not isinstance(model, Mixture) or model.is_ratio or len(model.axes) != 1:
        raise InputError("an in-situ fit needs a method with unbinned templates, such as surface")
    parts = []
    for index, part in enumerate(model.subsamples):
        varied = {value: side.subsamples[index] for value, side in sides.items()}
        with located(f"subsample {part.name!r}"):
            signal = _tilted(part, axis, training.subsamples[index], varied)
        acceptance = part.acceptance
        if acceptance is not None:
            acceptance = np.repeat(acceptance[:, None], axis.size, axis=1)
        parts.append(replace(part, signal=signal, acceptance=acceptance))
    mixture = Mixture.of(parts, model.priors | {axis.name: Amount(axis.reference, prior)})
    mixture.takes_rejected = model.takes_rejected
    return mixture


@dataclass(frozen=True, eq=False)
class _Process:
    """Events, with the ratio of their signal and background densities at each node."""

    events: Events
    log_ratios: Floats
    signal: bool

    def at(self, basis: TiltBasis, value: float) -> tuple[Events, Floats, Floats]:
        """Those that a dataset generated at `value` draws from, their ratios there, and φ."""
        axis = basis.axis
        rows = self.events.numbers(axis.name) == value if self.signal else slice(None)
        spline = CubicSpline(axis.nodes, np.eye(axis.size))
        events, logs = self.events.take(rows), self.log_ratios[rows]
        scores = np.outer(logs @ spline(value, 1), [1, basis.scaled(value)])
        return events, np.exp(logs @ spline(value)), np.hstack([scores, basis(events, value)])

    def has(self, name: str, value: float) -> bool:
        """Whether it has events that were generated at `value`."""
        return bool(self.events.weights[self.events.numbers(name) == value].sum() > 0)


def _processes(part: Subsample, members: SubsampleEvents) -> list[_Process]:
    found = []
    for events in filter(None, (members.signal, members.background)):
        inside = events.take(part.in_range(events))
        logs = part.signal.log_density(inside)
        for density in part.backgrounds.values():
            logs = logs - density.log_density(inside)[:, None]
        found.append(
            _Process(inside, np.clip(logs, -LOG_LIMIT, LOG_LIMIT), events is members.signal)
        )
    return found


def _tilted(
    part: Subsample, axis: Axis, nominal: SubsampleEvents, sides: Mapping[float, SubsampleEvents]
) -> Tilted:
    (first,) = part.signal.axes
    basis = TiltBasis.around(nominal.signal, first, list(part.ranges))
    fraction = nominal.background_fraction.value if part.backgrounds else 0.0
    (low, down), (high, up) = sides.items()
    processes = [_processes(part, each) for each in (nominal, up, down)]
    information, responses = np.zeros((basis.size + 2,) * 2), np.zeros((2, basis.size + 2))
    values, counts = np.unique(nominal.signal.numbers(first.name), return_counts=True)
    for value, count in zip(values, counts / counts.sum(), strict=True):
        present = all(side[0].has(first.name, value) for side in processes)
        if not (present and first.low <= value <= first.high):
            continue
        events, _, functions = processes[0][0].at(basis, value)
        centre = np.average(functions, axis=0, weights=events.weights)
        for side, sign in zip(processes, (0, 1, -1), strict=True):
            for process, share in zip(side, (1 - fraction, fraction), strict=False):
                events, ratios, functions = process.at(basis, value)
                chance = (1 - fraction) * ratios / ((1 - fraction) * ratios + fraction)
                scores = (functions - centre) * chance[:, None]
                if sign:
                    responses += sign * count * share * _halves(events) @ scores / (high - low)
                else:
                    weights = count * share * events.weights / events.weights.sum()
                    information += scores.T @ (scores * weights[:, None])
    # The first two functions are θ's own score. They get no ridge, so that θ stays unbiased.
    inverse, shared = np.linalg.pinv(information[:2, :2]), information[:2, 2:]
    coefficients = _solve(
        information[2:, 2:] - shared.T @ inverse @ shared,
        responses[:, 2:] - responses[:, :2] @ inverse @ shared,
    )
    mimicry = inverse @ (responses[:, :2].mean(axis=0) - shared @ coefficients)
    return Tilted(part.signal, axis, basis, coefficients, mimicry)


def _halves(events: Events) -> Floats:
    """Weights that average over each of two halves, split by identifier."""
    second = uniform(events.identifiers, _HALF_STREAM) < 0.5
    weights = events.weights * np.array([~second, second])
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, np.inf)


def _solve(information: Floats, responses: Floats) -> Floats:
    """β, with the ridge under which one half's solution best predicts the other's response.

    Noise in r passes for sensitivity, but not between independent halves. So β is then scaled
    until its score's variance equals the sensitivity that the halves share.
    """
    strengths, directions = np.linalg.eigh(information)
    one, other = responses @ directions
    mean = (one + other) / 2
    inverses = 1 / (strengths + _RIDGES[:, None] * strengths.max())
    shared, variances = inverses @ (one * other), inverses**2 @ (strengths * mean**2)
    best = np.argmax(shared * np.abs(shared) / np.maximum(variances, 1e-300))
    if not shared[best] > 0:
        raise InputError(
            "the variation makes no change to its observables that stands out from the noise; "
            "add an observable that depends on it, or more events"
        )
    return directions @ (inverses[best] * mean) * shared[best] / variances[best]
