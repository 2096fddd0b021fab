"""One subsample as a channel, with its fractions or yields as parameters that pyhf can have."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.formats.pyhf.names import normfactor_name, staterror_name, total_name
from topstat.model.binned.specification import Declaration, PerBin, Template
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.subsample import SIGNAL, Amount

_LARGEST_PULL = 5.0
_LARGEST_NORMFACTOR = 20.0
_SMALLEST_NORMSYS = 0.05


@dataclass(eq=False)
class ChannelBuilder:
    """Builds a channel's samples, and collects the `parameters` that they use.

    `amounts` holds the mixture's parameters by name, and `bounds` theirs.
    """

    templates: Templates
    amounts: Mapping[str, Amount]
    bounds: Mapping[str, tuple[float, float]]
    parameters: dict[str, Declaration] = field(default_factory=dict)

    def samples(self) -> list[Template]:
        """The morphed signal, and the subsample's backgrounds."""
        subsample, yields = self.templates.subsample, self.templates.yields
        signal = self.templates.morphed([self.amounts[a.name].value for a in subsample.signal.axes])
        samples = [self._signal_yield(signal) if self._extended else self._signal_fraction(signal)]
        shapes = self.templates.background_shapes
        samples += map(self._background, subsample.backgrounds, yields[1:], shapes)
        if self.templates.errors is not None:
            samples = list(map(self._with_errors, samples, self.templates.errors))
        if self._extended:
            return samples
        # A free total leaves the shape alone to be fitted, as in the mixture.
        total = total_name(self.templates.name)
        self.parameters[total] = Declaration(1.0, (0.0, _LARGEST_NORMFACTOR))
        return [replace(each, factors=[*each.factors, total]) for each in samples]

    def _with_errors(self, sample: Template, errors: Floats) -> Template:
        own = PerBin("staterror", errors * sample.nominal.sum())
        return replace(sample, per_bin={staterror_name(self.templates.name): own})

    def _background(self, process: str, events: float, shape: Floats) -> Template:
        """A histosys that only scales is exactly linear, and so keeps a Gaussian constraint."""
        name, (_, error) = self._amount(process)
        if error is None:
            nominal = events or 1.0
            return Template(process, nominal * shape, [self._free(process, events, nominal)])
        if not error:
            return Template(process, events * shape)
        self._bound(name)
        shift = error * (1 if self._extended else self.templates.yields.sum()) * shape
        return Template(process, events * shape, shapes={name: np.array([shift, 0 * shift])})

    def _signal_yield(self, signal: Template) -> Template:
        name, (value, error) = self._amount(SIGNAL)
        if error is None:
            return replace(signal, factors=[self._free(SIGNAL, value or 1.0, value or 1.0)])
        if not (error and value):
            return signal
        self._bound(name)
        return replace(signal, rates={name: _scaling(error / value)})

    def _signal_fraction(self, signal: Template) -> Template:
        """What a background's fraction gains, the signal's loses."""
        yields = self.templates.yields
        amounts = map(self._amount, self.templates.subsample.backgrounds)
        rates = {
            n: _scaling(-error * yields.sum() / yields[0]) for n, (_, error) in amounts if error
        }
        return replace(signal, rates=rates)

    def _amount(self, process: str) -> tuple[str, Amount]:
        name = self.templates.subsample.parameter_name(process)
        return name, self.amounts[name]

    @property
    def _extended(self) -> bool:
        return self.templates.subsample.extended

    def _limits(self, name: str) -> tuple[float, float]:
        return self.bounds.get(name, (0.0, np.inf if self._extended else 1.0))

    def _free(self, process: str, events: float, nominal: float) -> str:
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
        self.parameters[factor] = Declaration(np.clip(events / nominal, low, high), (low, high))
        return factor

    def _bound(self, name: str) -> None:
        """A constrained amount's bounds, as pulls."""
        value, error = self.amounts[name]
        low, high = (np.array(self._limits(name)) - value) / error
        start = np.clip(0, low, high)
        low, high = max(low, start - _LARGEST_PULL), min(high, start + _LARGEST_PULL)
        self.parameters[name] = Declaration(start, (low, high))


def _scaling(change: float) -> tuple[float, float]:
    """The rate that is nearest to 1 + `change` × α."""
    return max(1 + change, _SMALLEST_NORMSYS), max(1 - change, _SMALLEST_NORMSYS)
