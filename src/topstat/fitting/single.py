"""The result of one fit, with its parameters by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import unknown_name
from topstat.fitting.bounds import BoundNotes
from topstat.plotting.tables import ShownAsTables, Table, decimals, with_error, with_interval

POOR_FIT = 1e-3
WITHHELD = "a fit failed or came near a bound, and a blind result does not say which"


@dataclass(frozen=True)
class Fitted:
    """One parameter's result.

    Attributes
    ----------
    value
        Its best-fit value.
    error
        Its error from the curvature of −2 ln L (the Hessian); None where that means nothing.
    at_bound
        Whether the fit ended on one of its bounds.
    fixed
        Whether it was held constant.
    """

    value: float
    error: float | None
    at_bound: bool
    fixed: bool


@dataclass(frozen=True)
class Region:
    """One POI's 68% profile `interval`, which a bound cuts short if it is `at_bound`.

    `pieces` is the whole accepted region: that interval, and one around any other minimum that is
    low enough. `other_at_bound` says that one of those others ends on a bound.
    """

    interval: tuple[float, float] | None = None
    at_bound: bool = False
    pieces: tuple[tuple[float, float], ...] = ()
    other_at_bound: bool = False

    def moved(self, shift: float) -> "Region":
        """The region, with every end moved."""
        interval = self.interval and (self.interval[0] + shift, self.interval[1] + shift)
        pieces = tuple((low + shift, high + shift) for low, high in self.pieces)
        return replace(self, interval=interval, pieces=pieces)


@dataclass(frozen=True, repr=False)
class FitResult(ShownAsTables):
    """The result of `fit`. `result[name]` is one parameter's `value` and `error`.

    Attributes
    ----------
    valid
        Whether the fit succeeded.
    reason
        Why it did not; otherwise empty.
    twice_nll
        −2 ln L at the minimum.
    parameters
        Every parameter's result, by name.
    intervals
        Each parameter of interest's 68% profile-likelihood interval. `interval` is the first one's.
    regions
        More on each interval: whether a bound cuts it short, and its `pieces` if there are several
        minima. `interval_at_bound` and `pieces` are the first one's.
    blind
        Whether each parameter of interest, with its interval, has a hidden offset.
    bounds
        What the parameters' bounds did to the fit.
    poor_fit
        A remark, if a binned model does not describe the data.
    effective_events
        (Σw)²/Σw², if the data have weights.
    """

    valid: bool
    reason: str
    twice_nll: float
    regions: dict[str, Region]
    parameters: dict[str, Fitted]
    blind: bool = False
    bounds: BoundNotes = field(default_factory=BoundNotes)
    poor_fit: str = ""
    effective_events: float | None = None

    @property
    def pois(self) -> tuple[str, ...]:
        """The parameters of interest."""
        return tuple(self.regions)

    @property
    def intervals(self) -> dict[str, tuple[float, float] | None]:
        """Each POI's interval, with the others profiled; None if it has none."""
        return {name: each.interval for name, each in self.regions.items()}

    @property
    def poi(self) -> str | None:
        return next(iter(self.regions), None)

    @property
    def interval(self) -> tuple[float, float] | None:
        return self._first.interval

    @property
    def interval_at_bound(self) -> bool:
        return self._first.at_bound

    @property
    def pieces(self) -> tuple[tuple[float, float], ...]:
        return self._first.pieces

    @property
    def _first(self) -> Region:
        return next(iter(self.regions.values()), Region())

    def __getitem__(self, name: str) -> Fitted:
        if name not in self.parameters:
            raise unknown_name("parameter", name, self.parameters)
        return self.parameters[name]

    @property
    def values(self) -> Floats:
        """The parameters' values, in the model's order."""
        return np.array([each.value for each in self.parameters.values()])

    @property
    def warning(self) -> str:
        """What a reader must know before quoting the value and its interval; empty if nothing."""
        several = []
        for name, region in self.regions.items():
            if len(pieces := region.pieces) > 1:
                places = decimals(min(high - low for low, high in pieces) / 2)
                listed = ", ".join(f"{a:z.{places}f} to {b:z.{places}f}" for a, b in pieces)
                several.append(f"The 68% region of {name} has {len(pieces)} pieces: {listed}.")
        return " ".join(filter(None, [*several, self.bounds.warning, self.poor_fit]))

    def quotable(self) -> "FitResult":
        """Without what would give a hidden offset away: a POI or an end at a known value.

        So the Hessian's error stands in for an interval that a bound cuts. If one POI cannot be
        shown then none is, since which one it was would tell.
        """
        plain = replace(self, bounds=self.bounds.apart_from(*self.pois, hidden=True))
        regions = dict(self.regions)
        for name, region in self.regions.items():
            own = self[name]
            known = own.at_bound or own.fixed or (region.other_at_bound and not region.at_bound)
            if not self.valid or known or own.error is None:
                hidden = dict.fromkeys(self.pois, Fitted(math.nan, None, False, False))
                return replace(
                    plain,
                    valid=False,
                    reason=WITHHELD,
                    regions=dict.fromkeys(self.pois, Region()),
                    parameters=self.parameters | hidden,
                )
            if region.at_bound:
                interval = own.value - own.error, own.value + own.error
                regions[name] = Region(interval, pieces=(interval,))
        return replace(plain, regions=regions)

    def _remark_on(self, name: str) -> str:
        return "blind" if self.blind and name in self.pois else _remark(self[name])

    def blinded(self, shifts: Mapping[str, float]) -> "FitResult":
        """The quotable fit, with each POI moved by its shift."""
        fit = self.quotable()
        moved = {
            name: replace(fit[name], value=fit[name].value + shifts[name]) for name in fit.pois
        }
        regions = {name: region.moved(shifts[name]) for name, region in fit.regions.items()}
        return replace(fit, regions=regions, parameters=fit.parameters | moved, blind=True)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""
        of_several = {
            "intervals_at_bound": {name: each.at_bound for name, each in self.regions.items()},
            "intervals_pieces": {name: each.pieces for name, each in self.regions.items()},
        }
        return {
            "valid": self.valid,
            **({"reason": self.reason} if self.reason else {}),
            **({"blind": True} if self.blind else {}),
            "twice_nll": _finite_or_none(self.twice_nll),
            "poi": self.poi,
            "interval": self.interval,
            "interval_at_bound": self.interval_at_bound,
            "pieces": self.pieces,
            "intervals": self.intervals,
            **(of_several if len(self.pois) > 1 else {}),
            **self.bounds.to_dict(),
            **({"warning": self.warning} if self.warning else {}),
            **({"effective_events": self.effective_events} if self.effective_events else {}),
            "parameters": {
                name: vars(each) | {"value": _finite_or_none(each.value)}
                for name, each in self.parameters.items()
            },
        }

    def tables(self) -> list[Table]:
        names = [*(name for name in self.parameters if name not in self.regions), *self.pois]
        rows = [
            [name, with_error(each.value, each.error or math.nan), self._remark_on(name)]
            for name, each in zip(names, map(self.__getitem__, names), strict=True)
        ]
        state = "valid" if self.valid else f"FAILED: {self.reason}"
        note = f"The fit is {state}." if self.valid else f"The fit {state}."
        note += f" −2 ln L = {self.twice_nll:.3f}."
        profiles = [
            f"{name} = {with_interval(self[name].value, *region.interval)}"
            + ", cut short by a bound" * region.at_bound
            for name, region in self.regions.items()
            if region.interval
        ]
        if profiles:
            note += f" Profile interval{'s' * (len(profiles) > 1)}: {'; '.join(profiles)}"
        widened = str(BoundNotes(widened=self.bounds.widened))
        weighted = self.effective_events and (
            f"The weighted data count as {self.effective_events:.4g} events, in the errors too."
        )
        if remarks := " ".join(filter(None, [self.warning, widened, weighted or ""])):
            note = f"{note.removesuffix('.')}. {remarks}"
        note = f"{blind_note(*self.pois)} {note}" if self.blind else note
        return [Table("Fit", ["parameter", "value", ""], rows, note)]


def poor_fit_remark(p_value: float) -> str:
    """What stands beside a result with this goodness of fit; nothing unless it is very low."""
    if not p_value < POOR_FIT:
        return ""
    # From toys the p-value can be 0.
    size = f"= {p_value:.1g}" if p_value else f"< {POOR_FIT:g}"
    return (
        f"The model does not describe the data (goodness of fit: p {size}), so the result and "
        "its error cannot be trusted."
    )


def _finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _remark(fitted: Fitted) -> str:
    if fitted.fixed or fitted.at_bound:
        return "fixed" if fitted.fixed else "at a bound"
    return "undetermined" if fitted.error is None else ""


def blind_note(*pois: str | None) -> str:
    """What every blind output says of itself."""
    if len(pois) > 1:
        return f"BLIND: {', '.join(map(str, pois))} each have a hidden offset."
    return f"BLIND: {pois[0]} has a hidden offset."
