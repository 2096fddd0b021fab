"""One subsample as a pyhf channel, with its fractions or yields as modifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from topstat.arrays import Floats
from topstat.likelihood.export.morphing import Morphing
from topstat.likelihood.export.templates import Templates
from topstat.likelihood.unbinned.subsample import SIGNAL, Amount

Spec: TypeAlias = dict[str, Any]

_LARGEST_PULL = 5.0
_LARGEST_NORMFACTOR = 20.0
_SMALLEST_NORMSYS = 0.05


@dataclass(eq=False)
class Channel:
    """Builds a channel's samples, and collects the `settings` of the parameters they use.

    `amounts` holds the mixture's fractions and yields, by parameter name.
    """

    templates: Templates
    amounts: Mapping[str, Amount]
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
            total = self._normfactor(f"{self.templates.name}_total", 1.0)
            for each in samples:
                each["modifiers"].append(total)
        return {"name": self.templates.name, "samples": samples}

    def _background(self, process: str, events: float, shape: Floats) -> Spec:
        """A histosys that only scales is exactly linear, and so keeps a Gaussian constraint."""
        name, (value, error) = self._amount(process)
        extended = self.templates.subsample.extended
        if error is None:
            nominal = events or 1.0
            return sample(process, nominal * shape, self._normfactor(name, events / nominal))
        if not error:
            return sample(process, events * shape)
        highest = _LARGEST_PULL if extended else (1 - value) / error
        self._bound(name, -value / error, highest)
        shift = error * (1 if extended else self.templates.yields.sum()) * shape
        return sample(process, events * shape, histosys(name, events * shape, shift, 0))

    def _signal_yield(self) -> list[Spec]:
        name, (value, error) = self._amount(SIGNAL)
        if error is None:
            return [self._normfactor(name, 1.0)]
        return [_scaling(name, error / value)] if error and value else []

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

    def _normfactor(self, name: str, start: float) -> Spec:
        self.settings.append(setting(name, start, 0.0, _LARGEST_NORMFACTOR))
        return normfactor(name)

    def _bound(self, name: str, low: float, high: float) -> None:
        self.settings.append(setting(name, 0.0, max(low, -_LARGEST_PULL), min(high, _LARGEST_PULL)))


def morphing_signal(
    templates: Templates, morphing: Morphing, poi: str, others: Mapping[str, Floats]
) -> list[Spec]:
    """The two halves of a signal that is cubic in `poi`. See `signal` for `others`."""
    nominal, odd, even, cubic = morphing.coefficients(templates) / 2
    shifts = [histosys(name, nominal, *(parts / 2)) for name, parts in others.items()]
    return [
        sample(
            f"{SIGNAL}_{half}",
            nominal,
            histosys(poi, nominal, odd, even + sign * cubic),
            normsys(poi, morphing.normsys**sign, morphing.normsys**-sign),
            *shifts,
        )
        for half, sign in ((1, 1), (2, -1))
    ]


def signal(nominal: Floats, others: Mapping[str, Floats]) -> list[Spec]:
    """The signal at one value. `others` holds the odd and even parts of further histosys."""
    return [sample(SIGNAL, nominal, *(histosys(n, nominal, *parts) for n, parts in others.items()))]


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
