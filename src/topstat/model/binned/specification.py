"""What a binned model is, in arrays. Every file format is a reader and a writer of this.

A bin expects Σ over samples of (nominal + morphing + Σ shapes) × Π factors × Π rates × Π per-bin
factors. A factor, rate or shape is keyed by the name of the parameter or formula that drives it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, unknown_name
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.interpolation import HistosysCode, NormsysCode
from topstat.model.binned.joint_counts import JointCounts
from topstat.model.binned.morphing import Morphing
from topstat.model.formulas.parsing import Formulas

SIGNAL = "signal"

PerBinKind: TypeAlias = Literal["shapefactor", "shapesys", "staterror", "added", "pooled"]
Shaping: TypeAlias = Literal["linear", "floored", "renormalised", "logarithmic"]


@dataclass(frozen=True, eq=False)
class Parameter:
    """A parameter of `build_model`. Whatever is left out follows from how the model uses it.

    A factor starts at 1 and stays at zero or above. A morph's parameter starts at its reference,
    and stays within the generated values. One that only formulas read starts at 0, and is
    unbounded. All three are free. A systematic starts at 0, and is measured as 0 ± 1.

    Under a formula's name it makes that formula a derived quantity, which the fit then keeps within
    the `bounds`, or at a `fixed` value, or which is `measured`.

    Parameters
    ----------
    start
        Where fits start, and the truth of Asimov data and toys.
    bounds
        Its lowest and highest value. Where yields are not linear in it, fits search this range.
    fixed
        Whether it is held at `start`.
    measured, error
        A Gaussian constraint. `measured` is by default `start`, and `start` by default `measured`.
    group
        The row of `breakdown` that it counts in.
    penalty
        For a formula: ((formula − `measured`)/`error`)² regularises the fit, by default around
        zero. That is no measurement, so toys do not redraw it, and it is no systematic.

    Examples
    --------
    400 events, seen with an efficiency of 0.8 ± 0.04, are 500 with an error of 5% ⊕ 5%:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> samples = {"top": topstat.Sample(count(500), ["mu", "efficiency"], statistics=False)}
    >>> known = {"efficiency": topstat.Parameter(measured=0.8, error=0.04)}
    >>> mu = topstat.fit(topstat.build_model(samples, count(400), poi="mu", parameters=known))["mu"]
    >>> print(f"{mu.value:.2f} ± {mu.error:.2f}")
    1.00 ± 0.07
    """

    start: ArrayLike | None = None
    bounds: ArrayLike | None = None
    _: KW_ONLY
    fixed: bool | None = None
    measured: ArrayLike | None = None
    error: ArrayLike | None = None
    group: str | None = None
    penalty: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Declaration(Parameter):
    """What a file may also say of a parameter, or of all the bins of a per-bin factor.

    With `tau`, a factor has a Poisson constraint, whose mean is that when the factor is 1. With
    `error_below`, a Gaussian one has that width below its centre, and `error` above. A `flat`
    systematic has none: its prior is uniform within its bounds. A `placeholder` constraint counts
    in −2 ln L and measures nothing.

    Factors, rates, shapes and the constraint see (x − `origin`)/`unit`. The model holds only within
    the bounds of a `confined` parameter, while `soft` bounds are a format's defaults, and give way.
    A per-bin factor with `bins` has parameters in those bins alone, with those names.
    """

    tau: ArrayLike | None = None
    origin: float = 0.0
    unit: float = 1.0
    placeholder: bool = False
    confined: bool = False
    error_below: float | None = None
    flat: bool = False
    soft: bool = False
    bins: Mapping[int, str] | None = None

    @property
    def is_rescaled(self) -> bool:
        return (self.origin, self.unit) != (0, 1)


class PerBin(NamedTuple):
    """A factor with one parameter for each bin, and the sample's `errors` if it has a constraint.

    A shapefactor is free, and a shapesys has a Poisson constraint. A staterror has a Gaussian one,
    from all the samples that carry it, and new parameters in each channel.

    The other two kinds are no factors. Each is a unit Gaussian x that adds x σ events to its bin.
    With e = `errors` × the sample's factors and rates, σ is e for an "added" one, and √(Σ e²) over
    the samples that carry a "pooled" one.
    """

    kind: PerBinKind
    errors: Floats | None = None


@dataclass(frozen=True, eq=False)
class Template:
    """One sample in one channel. It may be one of several pieces of a `process`.

    `rates` are factors at +1σ and −1σ. `shapes` are the odd and the even part of a shift, a row
    each: see `interpolation`. `shape_morphings` make some of them follow the morph's parameters:
    each changes both rows, end to end. A shape's even part is rounded within ±1 of zero, or within
    its entry of `widths`.

    With "floored" `shaping`, no bin goes below zero. If "renormalised", what that floor adds is
    also taken back from all bins in proportion. "logarithmic" shapes change the bins' logarithms,
    and the sample is then scaled back to its nominal sum.
    """

    name: str
    nominal: Floats
    factors: Sequence[str] = ()
    rates: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    shapes: Mapping[str, Floats] = field(default_factory=dict)
    per_bin: Mapping[str, PerBin] = field(default_factory=dict)
    morphing: Morphing | None = None
    process: str | None = None
    shape_morphings: Mapping[str, Morphing] = field(default_factory=dict)
    shaping: Shaping = "linear"
    widths: Mapping[str, float] = field(default_factory=dict)

    def scaled(self, factor: float | Floats) -> Self:
        """With `factor` times the events, or each bin's, and the same relative uncertainties."""
        twice = np.tile(np.broadcast_to(factor, self.nominal.shape), 2)
        of_shapes = 1.0 if self.shaping == "logarithmic" else factor
        return replace(
            self,
            nominal=factor * self.nominal,
            shapes={name: of_shapes * shift for name, shift in self.shapes.items()},
            per_bin={
                name: PerBin(kind, None if errors is None else factor * errors)
                for name, (kind, errors) in self.per_bin.items()
            },
            morphing=self.morphing and self.morphing.scaled(factor),
            shape_morphings={n: each.scaled(twice) for n, each in self.shape_morphings.items()},
        )


@dataclass(frozen=True, eq=False)
class Channel:
    """Samples and observed counts in the same bins. Weighted data have `squared_weights`.

    `amounts` names the free factors that only count a pool's events here, each with its process,
    or with None if it is on them all.
    """

    name: str
    templates: Sequence[Template]
    observed: Floats
    squared_weights: Floats | None = None
    binning: ChannelBinning | None = None
    amounts: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def bins(self) -> int:
        return len(self.observed)


@dataclass(frozen=True, eq=False)
class Specification:
    """A binned model. `asimov` describes observations that are not real data.

    `notes` are plain JSON on how it was made, which travel with it. `same_events` records the
    events that are in several channels; it may name channels that have since been dropped. `groups`
    are named sets of parameters, which may overlap.
    """

    channels: Sequence[Channel]
    parameters: Mapping[str, Declaration] = field(default_factory=dict)
    formulas: Mapping[str, str] = field(default_factory=dict)
    pois: tuple[str, ...] = ()
    histosys: HistosysCode = "code4p"
    normsys: NormsysCode = "code4"
    asimov: str | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    same_events: tuple[JointCounts, ...] = ()
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def ordered(self) -> list[Channel]:
        """The channels in a dataset's order."""
        return sorted(self.channels, key=lambda channel: channel.name)

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each channel's bins in a dataset."""
        ends = np.cumsum([channel.bins for channel in self.ordered]).tolist()
        return {c.name: slice(end - c.bins, end) for c, end in zip(self.ordered, ends, strict=True)}

    @cached_property
    def overlapping(self) -> tuple[JointCounts, ...]:
        """`same_events`, in the channels that are still there."""
        present = (each.within(self.slices) for each in self.same_events)
        return tuple(each for each in present if len(each.channels) > 1)

    @cached_property
    def parsed(self) -> Formulas:
        return Formulas(self.formulas)

    @cached_property
    def derived(self) -> tuple[str, ...]:
        """The formulas that are parameters too: measured ones first, then the POIs, and others."""
        own = {n: self.declared(n) for n in (*self.pois, *self.formulas) if n in self.formulas}
        names = [
            name
            for name, each in own.items()
            if name in self.pois or each.fixed or not (each.error is None and each.bounds is None)
        ]
        measured = [name for name in self.formulas if name in names and own[name].error is not None]
        return tuple(name for name in dict.fromkeys(measured + names) if not own[name].penalty)

    @cached_property
    def penalties(self) -> tuple[str, ...]:
        """The formulas that regularise the fit."""
        return tuple(name for name in self.formulas if self.declared(name).penalty)

    @cached_property
    def drivers(self) -> frozenset[str]:
        """The parameters and formulas that drive a factor, a rate or a shape."""
        return frozenset(n for t in self.templates() for n in (*t.factors, *t.rates, *t.shapes))

    def templates(self) -> Iterator[Template]:
        """Those of all channels."""
        return (template for channel in self.ordered for template in channel.templates)

    def declared(self, name: str) -> Declaration:
        return self.parameters.get(name, _UNDECLARED)

    def scaled(self, factor: float) -> Self:
        """With `factor` times the expected events, and the same relative uncertainties."""
        channels = [
            replace(c, templates=[t.scaled(factor) for t in c.templates]) for c in self.channels
        ]
        return replace(self, channels=channels)

    def with_observations(self, counts: Floats, squares: Floats | None = None) -> Self:
        """With real data, whose bins are in a dataset's order."""
        bins = self.slices
        channels = [
            replace(
                channel,
                observed=counts[bins[channel.name]],
                squared_weights=None if squares is None else squares[bins[channel.name]],
            )
            for channel in self.channels
        ]
        return replace(self, channels=channels, asimov=None)


_UNDECLARED = Declaration()


def check_dropped(dropped: Collection[str], channels: Collection[str]) -> None:
    """Refuse to drop a channel that is not there, or all that are."""
    if unknown := sorted(set(dropped).difference(channels)):
        raise unknown_name("channel", unknown[0], channels)
    if dropped and set(dropped) == set(channels):
        raise InputError("dropping every channel leaves nothing to fit")
