"""The fit of one dataset, with its parameters by name."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topstat.arrays import Floats
from topstat.errors import InputError, unknown_name
from topstat.fitting.batch import fit_batch
from topstat.fitting.blinding import ASIMOV_NOTE, blind_note, has_asimov_observations, hidden_offset
from topstat.likelihood.base import Likelihood, check_is_model
from topstat.plotting.tables import ShownAsTables, Table, with_error, with_interval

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

    If it is `blind`, the POI and its interval have a hidden offset.
    """

    valid: bool
    reason: str
    twice_nll: float
    poi: str | None
    interval: tuple[float, float] | None
    parameters: dict[str, Fitted]
    interval_at_bound: bool = False
    blind: bool = False

    def __getitem__(self, name: str) -> Fitted:
        if name not in self.parameters:
            raise unknown_name("parameter", name, self.parameters)
        return self.parameters[name]

    @property
    def values(self) -> Floats:
        """The parameters' values, in the model's order."""
        return np.array([each.value for each in self.parameters.values()])

    def quotable(self) -> "FitResult":
        """Without what would give a hidden offset away: a POI or an end at a known value.

        So the Hessian's error stands in for an interval that a bound cuts.
        """
        poi = str(self.poi)
        own, plain = self[poi], replace(self, interval_at_bound=False)
        if not self.valid or own.at_bound or own.fixed or own.error is None:
            parameters = self.parameters | {poi: Fitted(math.nan, None, False, False)}
            return replace(
                plain, valid=False, reason=WITHHELD, interval=None, parameters=parameters
            )
        if self.interval_at_bound:
            return replace(plain, interval=(own.value - own.error, own.value + own.error))
        return self

    def blinded(self, shift: float) -> "FitResult":
        """The quotable fit, with its POI moved."""
        fit, poi = self.quotable(), str(self.poi)
        return replace(
            fit,
            interval=fit.interval and (fit.interval[0] + shift, fit.interval[1] + shift),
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
        note = f"{blind_note(self.poi)} " * self.blind + note
        return [Table("Fit", ["parameter", "value", ""], rows, note)]


def fit(model: Likelihood, data: Any = None, *, blind: bool = False) -> FitResult:
    """Fit events, one dataset, or the model's own observations.

    With `blind`, the POI has a hidden offset. Keep that for real data: a fit whose answer is
    known gives the offset away.
    """
    check_is_model(model)
    parameters = model.parameters
    if blind:
        offset = hidden_offset(model)
        if data is None and has_asimov_observations(model):
            raise InputError(f"{ASIMOV_NOTE} Give it data, or do not blind it.")
        return fit(model, data).blinded(offset)
    fits = fit_batch(model, model.as_dataset(data), thorough=True)
    ends = float(fits.lower[0]), float(fits.upper[0])
    columns = (fits.values[0], fits.errors[0], fits.at_bound[0], parameters.fixed)
    rows = zip(parameters.names, *(column.tolist() for column in columns), strict=True)
    return FitResult(
        valid=bool(fits.valid[0]),
        reason=fits.reason(0, parameters.names),
        twice_nll=float(fits.twice_nll[0]),
        poi=parameters.poi,
        interval=None if math.isnan(sum(ends)) else ends,
        interval_at_bound=parameters.poi is not None and any(parameters.cut(parameters.poi, *ends)),
        parameters={
            name: Fitted(value, _finite_or_none(error), at_bound, fixed)
            for name, value, error, at_bound, fixed in rows
        },
    )


def _finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _remark(fitted: Fitted) -> str:
    if fitted.fixed or fitted.at_bound:
        return "fixed" if fitted.fixed else "at a bound"
    return "undetermined" if fitted.error is None else ""
