"""The result of one fit, with its parameters by name."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import unknown_name
from topstat.fitting.blinding import blind_note
from topstat.fitting.bounds import BoundNotes
from topstat.plotting.tables import ShownAsTables, Table, decimals, with_error, with_interval

POOR_FIT = 1e-3
WITHHELD = "a fit failed or came near a bound, and a blind result does not say which"


@dataclass(frozen=True)
class Fitted:
    """One parameter's result. `error` is the Hessian's, and None where it means nothing."""

    value: float
    error: float | None
    at_bound: bool
    fixed: bool


@dataclass(frozen=True, repr=False)
class FitResult(ShownAsTables):
    """`interval` is the POI's 68% profile interval. `reason` says why a fit is not valid.

    `pieces` is the whole accepted region: that interval, and one around any other minimum that is
    low enough. `bounds` says what bounds did to the fit. `poor_fit` says so if the model does not
    describe the data. `effective_events` is (Σ w)²/Σ w², if the data have weights.

    If it is `blind`, the POI and its intervals have a hidden offset.
    """

    valid: bool
    reason: str
    twice_nll: float
    poi: str | None
    interval: tuple[float, float] | None
    parameters: dict[str, Fitted]
    interval_at_bound: bool = False
    blind: bool = False
    pieces: tuple[tuple[float, float], ...] = ()
    bounds: BoundNotes = field(default_factory=BoundNotes)
    poor_fit: str = ""
    effective_events: float | None = None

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
        several = ""
        if len(self.pieces) > 1:
            places = decimals(min(high - low for low, high in self.pieces) / 2)
            listed = ", ".join(f"{a:z.{places}f} to {b:z.{places}f}" for a, b in self.pieces)
            several = f"The 68% region of {self.poi} has {len(self.pieces)} pieces: {listed}."
        return " ".join(filter(None, [several, self.bounds.warning, self.poor_fit]))

    def quotable(self) -> "FitResult":
        """Without what would give a hidden offset away: a POI or an end at a known value.

        So the Hessian's error stands in for an interval that a bound cuts.
        """
        poi = str(self.poi)
        own, bounds = self[poi], self.bounds.apart_from(poi, hidden=True)
        plain = replace(self, interval_at_bound=False, bounds=bounds)
        if not self.valid or own.at_bound or own.fixed or own.error is None:
            parameters = self.parameters | {poi: Fitted(math.nan, None, False, False)}
            return replace(
                plain, valid=False, reason=WITHHELD, interval=None, pieces=(), parameters=parameters
            )
        if self.interval_at_bound:
            interval = own.value - own.error, own.value + own.error
            return replace(plain, interval=interval, pieces=(interval,))
        return plain

    def blinded(self, shift: float) -> "FitResult":
        """The quotable fit, with its POI moved."""
        fit, poi = self.quotable(), str(self.poi)
        return replace(
            fit,
            interval=fit.interval and (fit.interval[0] + shift, fit.interval[1] + shift),
            pieces=tuple((low + shift, high + shift) for low, high in fit.pieces),
            parameters=fit.parameters | {poi: replace(fit[poi], value=fit[poi].value + shift)},
            blind=True,
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""
        return {
            "valid": self.valid,
            **({"reason": self.reason} if self.reason else {}),
            **({"blind": True} if self.blind else {}),
            "twice_nll": _finite_or_none(self.twice_nll),
            "poi": self.poi,
            "interval": self.interval,
            "interval_at_bound": self.interval_at_bound,
            "pieces": self.pieces,
            **self.bounds.to_dict(),
            **({"warning": self.warning} if self.warning else {}),
            **({"effective_events": self.effective_events} if self.effective_events else {}),
            "parameters": {
                name: vars(each) | {"value": _finite_or_none(each.value)}
                for name, each in self.parameters.items()
            },
        }

    def tables(self) -> list[Table]:
        rows = [
            [name, with_error(each.value, each.error or math.nan), _remark(each)]
            for name, each in sorted(self.parameters.items(), key=lambda item: item[0] == self.poi)
        ]
        state = "valid" if self.valid else f"FAILED: {self.reason}"
        note = f"The fit is {state}." if self.valid else f"The fit {state}."
        note += f" −2 ln L = {self.twice_nll:.3f}."
        if self.poi and self.interval:
            profile = with_interval(self[self.poi].value, *self.interval)
            note += f" Profile interval: {self.poi} = {profile}"
            note += ", cut short by a bound" * self.interval_at_bound
        widened = str(BoundNotes(widened=self.bounds.widened))
        weighted = self.effective_events and (
            f"The weighted data count as {self.effective_events:.4g} events, in the errors too."
        )
        if remarks := " ".join(filter(None, [self.warning, widened, weighted or ""])):
            note = f"{note.removesuffix('.')}. {remarks}"
        note = f"{blind_note(self.poi)} " * self.blind + note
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
