"""One subsample as a pyhf channel, with its fractions or yields as modifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.binned.amounts import normfactor_name, total_name
from topstat.unbinned.export.morphing import Morphing
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.subsample import SIGNAL, Amount

Spec: TypeAlias = dict[str, Any]

_LARGEST_PULL = 5.0
_LARGEST_NORMFACTOR = 20.0
_SMALLEST_NORMSYS = 0.05


@dataclass(eq=False)
class Channel:
    """Builds a channel's samples, and collects the `settings` of the parameters they use.

    `amounts` holds the mixture's fractions and yields by parameter name, and `bounds` theirs.
    """

    templates: Templates
    amounts: Mapping[str, Amount]
    bounds: Mapping[str, tuple[float, float]]
    settings: list[Spec] = field(default_factory=list)

    def spec(self, signals: Sequence[Spec]) -> Spec:
        """The channel with these signal samples, and the subsample's backgrounds."""
        subsample, yields = self.templates.subsample, self.templates.yields
        on_signal = self._signal_yield() if subsample.extended else self._signal_fraction()
        samples = [sample(s["name"], s["data"], *s["modifiers"], *on_signal) for s in signals]
        shapes = self.templates.background_shapes
        samples += map(self._background, subsample.backgrounds, yields[1:], shapes)
        if not subsample.extended:
            # A free total leaves the shape alone to be fitted, as in the mixture.
            total = normfactor(total_name(self.templates.name))
            self.settings.append(setting(total["name"], 1.0, 0.0, _LARGEST_NORMFACTOR))
            for each in samples:
                each["modifiers"].append(total)
        return {"name": self.templates.name, "samples": samples}

    def _background(self, process: str, events: float, shape: Floats) -> Spec:
        """A histosys that only scales is exactly linear, and so keeps a Gaussian constraint."""
        name, (_, error) = self._amount(process)
        if error is None:
            nominal = events or 1.0
            return sample(process, nominal * shape, self._free(process, events, nominal))
        if not error:
            return sample(process, events * shape)
        self._bound(name)
        shift = error * (1 if self._extended else self.templates.yields.sum()) * shape
        return sample(process, events * shape, histosys(name, events * shape, shift, 0))

    def _signal_yield(self) -> list[Spec]:
        name, (value, error) = self._amount(SIGNAL)
        if error is None:
            return [self._free(SIGNAL, value or 1.0, value or 1.0)]
        if not (error and value):
            return []
        self._bound(name)
        return [_scaling(name, error / value)]

    def _signal_fraction(self) -> list[Spec]:
        """What a background's fraction gains, the signal's loses."""
        yields = self.templates.yields
        amounts = map(self._amount, self.templates.subsample.backgrounds)
        return [
            _scaling(name, -error * yields.sum() / yields[0])
            for name, (_, error) in amounts
            if error
        ]

    def _amount(self, process: str) -> tuple[str, Amount]:
        name = self.templates.subsample.parameter_name(process)
        return name, self.amounts[name]

    @property
    def _extended(self) -> bool:
        return self.templates.subsample.extended

    def _limits(self, name: str) -> tuple[float, float]:
        return self.bounds.get(name, (0.0, np.inf if self._extended else 1.0))

    def _free(self, process: str, events: float, nominal: float) -> Spec:
        """The factor on a process's `nominal` events, which may grow far beyond the channel's."""
        subsample, total = self.templates.subsample, self.templates.yields.sum()
        name = subsample.parameter_name(process)
        limits = np.array(self._limits(name))
        if not self._extended:
            free = [each for each in subsample.backgrounds if self._amount(each)[1].error is None]
            if len(free) > 1 and limits.tolist() != [0, 1]:
                raise InputError(
                    f"a workspace cannot bound {name} while another fraction is free; "
                    "restore its bounds, fix it, or give the mixture yields"
                )
            with np.errstate(divide="ignore"):
                limits = (total - events) * limits / (1 - limits)
        low, high = limits / nominal
        if np.isinf(high):
            high = _LARGEST_NORMFACTOR * max(total / nominal, 1.0)
        factor = normfactor_name(self.templates.name, process)
        self.settings.append(setting(factor, np.clip(events / nominal, low, high), low, high))
        return normfactor(factor)

    def _bound(self, name: str) -> None:
        """A constrained amount's bounds, as pulls."""
        value, error = self.amounts[name]
        low, high = (np.array(self._limits(name)) - value) / error
        start = np.clip(0, low, high)
        low, high = max(low, start - _LARGEST_PULL), min(high, start + _LARGEST_PULL)
        self.settings.append(setting(name, start, low, high))


def morphing_signal(templates: Templates, morphing: Morphing, poi: str) -> list[Spec]:
    """The two halves of a signal that is cubic in `poi`."""
    nominal, odd, even, cubic = morphing.coefficients(templates) / 2
    return [
        sample(
            f"{SIGNAL}_{half}",
            nominal,
            histosys(poi, nominal, odd, even + sign * cubic),
            normsys(poi, morphing.normsys**sign, morphing.normsys**-sign),
        )
        for half, sign in ((1, 1), (2, -1))
    ]


def sample(name: str, events: Floats, *modifiers: Spec) -> Spec:
    """A sample."""
    return {"name": name, "data": np.asarray(events).tolist(), "modifiers": list(modifiers)}


def histosys(name: str, nominal: Floats, odd: Floats, even: Floats | float) -> Spec:
    """The modifier that adds `odd` × α + `even` × φ(α)."""
    data = {"hi_data": (nominal + even + odd).tolist(), "lo_data": (nominal + even - odd).tolist()}
    return {"name": name, "type": "histosys", "data": data}


def setting(name: str, start: float, low: float, high: float) -> Spec:
    """A parameter's entry in a measurement."""
    return {"name": name, "inits": [float(start)], "bounds": [[float(low), float(high)]]}


def _scaling(name: str, change: float) -> Spec:
    """The normsys that is nearest to 1 + `change` × α."""
    return normsys(name, max(1 + change, _SMALLEST_NORMSYS), max(1 - change, _SMALLEST_NORMSYS))


def staterror_name(channel: str) -> str:
    """The name of a channel's staterror, without the slash that pyhf cannot read."""
    return f"staterror_{channel}".replace("/", "|")


def normfactor(name: str) -> Spec:
    """A free factor."""
    return {"name": name, "type": "normfactor", "data": None}


def normsys(name: str, high: float, low: float) -> Spec:
    """The modifier with these factors at ±1σ."""
    return {"name": name, "type": "normsys", "data": {"hi": float(high), "lo": float(low)}}
