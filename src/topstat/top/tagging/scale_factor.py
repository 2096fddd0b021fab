"""The ratio of a cut's b efficiency in data to that in simulation, from flavour templates."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.errors import InputError
from topstat.ensembles.pool import Component, Pool
from topstat.events.table import TableLike
from topstat.formats.pyhf.workspace import Workspace
from topstat.histograms.building import build_workspace
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.samples import Sample
from topstat.histograms.uncertainty import Uncertainty
from topstat.learn.cuts import Cuts, Measured
from topstat.model.binned.binning import ChannelBinning
from topstat.top.tagging.networks import FLAVOURS, by_flavour

POI = "scale_factor"
_LOWEST, _HIGHEST = 0.5, 1.5


def compound(*factors: Measured) -> Measured:
    """The product of independent scale factors. Their relative errors add in quadrature."""
    if not all(factor.value > 0 and factor.error >= 0 for factor in factors):
        raise InputError("a scale factor must be positive, and its error cannot be negative")
    value = math.prod(factor.value for factor in factors)
    return Measured(value, value * math.hypot(*(each.error / each.value for each in factors)))


@dataclass(frozen=True, eq=False)
class FlavourFit:
    """A fit of the jets that pass `cuts` and those that fail, in `bins` that tell flavours apart.

    `templates` are simulated jets, and `expected` is roughly how many the data hold of each
    flavour. The numbers of b and charm jets are free. Mistags look too like the b jets that fail,
    so their number must be known, to a relative `mistag_uncertainty`.

    With ε the simulated b efficiency, a share SF × ε of the b jets pass and the rest fail. The
    other flavours' efficiencies are constrained to `efficiency_uncertainty` of the simulation's,
    or of the share that fails if that is smaller.
    """

    templates: TableLike
    cuts: Cuts
    expected: Mapping[str, float]
    bins: Mapping[str, ArrayLike]
    _: KW_ONLY
    mistag_uncertainty: float = 0.3
    efficiency_uncertainty: float = 0.2

    def __post_init__(self) -> None:
        if set(self.expected) != set(FLAVOURS) or not all(n > 0 for n in self.expected.values()):
            raise InputError(f"expected: give a positive number for each of {', '.join(FLAVOURS)}")
        for name in ("mistag_uncertainty", "efficiency_uncertainty"):
            if not 0 < getattr(self, name) < 1:
                raise InputError(f"{name} must be between 0 and 1, such as 0.2")

    def workspace(self, data: TableLike = None) -> Workspace:
        """The channels `pass` and `fail`, with the POI `scale_factor`. Without data, Asimov's."""
        more = 1 + self.mistag_uncertainty
        samples, uncertainties = {}, [Uncertainty("mistags", {"light": more}, {"light": 1 / more})]
        for name, jets in by_flavour(self.templates).items():
            scale = self.expected[name] / jets.weights.sum()
            shapes = {side: each * scale for side, each in self._histograms(jets).items()}
            if not min(each.total for each in shapes.values()) > 0:
                raise InputError(f"all {name} jets pass {self.cuts}, or none do; change the cuts")
            free = () if name == "light" else f"{name}_jets"
            samples[name] = Sample(_morph(shapes) if name == "b" else shapes, free)
            if name != "b":
                step = self.efficiency_uncertainty * min(1, 1 / _efficiency(shapes) - 1)
                up, down = ({name: _rescaled(shapes, 1 + side * step)} for side in (1, -1))
                uncertainties.append(Uncertainty(f"{name}_efficiency", up, down))
        observed = None if data is None else self._histograms(data)
        return build_workspace(samples, observed, uncertainties)

    def pool(self, jets: TableLike, scale_factor: float) -> Pool:
        """A source of toys: simulated jets, reweighted so that their b efficiency is scaled."""
        flavours = by_flavour(jets)
        b, passed = flavours["b"], self.cuts.passes(flavours["b"])
        efficiency = float(np.average(passed, weights=b.weights))
        if not 0 < scale_factor * efficiency < 1:
            raise InputError(f"the scale factor must be between 0 and {1 / efficiency:.3g}")
        factors = np.where(passed, scale_factor, _of_failing(efficiency, scale_factor))
        flavours["b"] = b.with_columns({"weight": b.weights * factors})
        parts = [
            Component(name, each, self.expected[name], None) for name, each in flavours.items()
        ]
        return Pool(parts, {POI: scale_factor})

    def template_error(self, scale_factor: float = 1.0) -> float:
        """The error that the finite templates give the scale factor, however many data there are.

        To first order, a fluctuation of the templates is the opposite one of the data.
        """
        supply = self.pool(self.templates, scale_factor).supply(self.workspace().model())
        return supply.influence.centre.error

    def _histograms(self, jets: TableLike) -> dict[str, Histogram]:
        sides = {"pass": str(self.cuts), "fail": f"not ({self.cuts})"}
        edges = {name: np.asarray(each, dtype=float) for name, each in self.bins.items()}
        return {
            side: Histogram.fill(jets, ChannelBinning(edges, cut, overflow=True))
            for side, cut in sides.items()
        }


def _efficiency(shapes: Mapping[str, Histogram]) -> float:
    return shapes["pass"].total / (shapes["pass"].total + shapes["fail"].total)


def _of_failing(efficiency: float, scale_factor: float) -> float:
    """The factor on the failing jets that keeps the total as it was."""
    return max(1 - scale_factor * efficiency, 0) / (1 - efficiency)


def _rescaled(shapes: Mapping[str, Histogram], scale_factor: float) -> dict[str, Histogram]:
    failing = _of_failing(_efficiency(shapes), scale_factor)
    return {"pass": shapes["pass"] * scale_factor, "fail": shapes["fail"] * failing}


def _morph(shapes: Mapping[str, Histogram]) -> Morph:
    """The straight line through two scale factors."""
    ends = _LOWEST, min(1 / _efficiency(shapes), _HIGHEST)
    return Morph(POI, 1.0, {each: _rescaled(shapes, each) for each in ends}, degree=1, rate=True)
