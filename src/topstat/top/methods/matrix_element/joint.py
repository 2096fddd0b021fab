"""A likelihood tabulated in several parameters, and one parameter's result under priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, unknown_name
from topstat.ensembles.estimates import ONE_SIGMA
from topstat.unbinned.density import Axis

_POI_POINTS, _NUISANCE_POINTS = 601, 41
_PRIOR_REACH = 5.0
_BISECTIONS = 30


class Interval(NamedTuple):
    """The likeliest value, and its 68% interval. `at_bound` says that the grid cuts it short."""

    value: float
    low: float
    high: float
    at_bound: bool

    @property
    def error(self) -> float:
        """Half the interval."""
        return (self.high - self.low) / 2


@dataclass(frozen=True, eq=False)
class JointLikelihood:
    """ln L at each hypothesis, and the signal's fraction that was fitted there.

    `priors` give each other axis the width of a Gaussian around its reference. A width of 0
    holds it there, and an axis that is not named is flat over its range.
    """

    axes: tuple[Axis, ...]
    logs: Floats
    signal_fractions: Floats

    @classmethod
    def of(cls, axes: Sequence[Axis], signal: Floats, background: Floats | None) -> Self:
        """From each event's log-densities: L = Π [f·signal + (1 − f)·background]."""
        if background is None:
            return cls(tuple(axes), signal.sum(axis=0), np.ones(signal.shape[1:]))
        excess = np.expm1(np.minimum(signal.T - background, 500).T)
        # ln L is concave in f, so its slope tells on which side the maximum lies.
        fractions = np.full(signal.shape[1:], 0.5)
        for step in 0.5 ** np.arange(2, _BISECTIONS):
            fractions += step * np.sign(np.sum(excess / (1 + fractions * excess), axis=0))
        logs = np.log1p(fractions * excess).sum(axis=0) + background.sum()
        return cls(tuple(axes), logs, fractions)

    def profiled(self, name: str, priors: Mapping[str, float] | None = None) -> Interval:
        """With the others fitted at each value. The interval is where ln L falls by ½."""
        values, logs = self._with_priors(name, priors or {})
        curve = logs.max(axis=1)
        inside = np.flatnonzero(curve >= curve.max() - 0.5)
        ends = []
        for last, step in ((inside[0], -1), (inside[-1], 1)):
            pair = np.clip([last + step, last], 0, len(values) - 1)
            ends.append(float(np.interp(curve.max() - 0.5, curve[pair], values[pair])))
        at_bound = inside[0] == 0 or inside[-1] == len(values) - 1
        return Interval(float(values[curve.argmax()]), ends[0], ends[1], bool(at_bound))

    def integrated(self, name: str, priors: Mapping[str, float] | None = None) -> Interval:
        """With the others integrated out. The interval is the posterior's central 68%."""
        values, logs = self._with_priors(name, priors or {})
        density = np.exp(logsumexp(logs - logs.max(), axis=1))
        below = (np.cumsum(density) - density / 2) / density.sum()
        low, high = np.interp([(1 - ONE_SIGMA) / 2, (1 + ONE_SIGMA) / 2], below, values).tolist()
        at_bound = density[[0, -1]].max() > np.exp(-2) * density.max()
        return Interval(float(values[density.argmax()]), low, high, bool(at_bound))

    def _with_priors(self, name: str, priors: Mapping[str, float]) -> tuple[Floats, Floats]:
        """Fine values of one parameter, and for each a row of ln(L × priors) over the others."""
        names = [axis.name for axis in self.axes]
        for unknown in {name, *priors} - set(names):
            raise unknown_name("axis", unknown, names)
        if name in priors or not all(0 <= width < np.inf for width in priors.values()):
            raise InputError(f"priors are finite widths, 0 or more, for axes other than {name}")
        logs = self.logs
        for place, axis in enumerate(self.axes):
            width = priors.get(axis.name, np.inf)
            low, high = np.clip(
                axis.reference + _PRIOR_REACH * np.array([-width, width]), axis.low, axis.high
            )
            count = _POI_POINTS if axis.name == name else _NUISANCE_POINTS if width else 1
            fine = np.linspace(low, high, count)
            penalty = 0.5 * ((fine - axis.reference) / (width or 1)) ** 2
            logs = CubicSpline(axis.nodes, np.moveaxis(logs, place, -1), axis=-1)(fine) - penalty
            logs = np.moveaxis(logs, -1, place)
        axis = self.axes[names.index(name)]
        rows = np.moveaxis(logs, names.index(name), 0).reshape(_POI_POINTS, -1)
        return np.linspace(axis.low, axis.high, _POI_POINTS), rows
