"""The fit of one dataset, with its parameters by name."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from topstat.arrays import Floats
from topstat.fitting.batch import fit_batch
from topstat.likelihood.base import Likelihood
from topstat.plotting.tables import ShownAsTables, Table, with_error, with_interval


@dataclass(frozen=True)
class Fitted:
    """One parameter's result. `error` is the Hessian's, and None where it means nothing."""

    value: float
    error: float | None
    at_bound: bool
    fixed: bool


@dataclass(frozen=True, repr=False)
class FitResult(ShownAsTables):
    """`interval` is the POI's 68% profile interval. `reason` says why a fit is not valid."""

    valid: bool
    reason: str
    twice_nll: float
    poi: str | None
    interval: tuple[float, float] | None
    parameters: dict[str, Fitted]
    interval_at_bound: bool = False

    def __getitem__(self, name: str) -> Fitted:
        return self.parameters[name]

    @property
    def values(self) -> Floats:
        """The parameters' values, in the model's order."""
        return np.array([each.value for each in self.parameters.values()])

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""
        return {
            "valid": self.valid,
            **({"reason": self.reason} if self.reason else {}),
            "twice_nll": _finite_or_none(self.twice_nll),
            "poi": self.poi,
            "interval": self.interval,
            "interval_at_bound": self.interval_at_bound,
            "parameters": {name: vars(each) for name, each in self.parameters.items()},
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
        return [Table("Fit", ["parameter", "value", ""], rows, note)]


def fit(model: Likelihood, data: Any = None) -> FitResult:
    """Fit events, one dataset, or the model's own observations."""
    parameters = model.parameters
    fits = fit_batch(model, model.as_dataset(data))
    ends = float(fits.lower[0]), float(fits.upper[0])
    columns = (fits.values[0], fits.errors[0], fits.at_bound[0], parameters.fixed)
    rows = zip(parameters.names, *(column.tolist() for column in columns), strict=True)
    return FitResult(
        valid=bool(fits.valid[0]),
        reason=fits.reason(0, parameters.names),
        twice_nll=float(fits.twice_nll[0]),
        poi=parameters.poi,
        interval=None if math.isnan(sum(ends)) else ends,
        interval_at_bound=parameters.poi is not None
        and bool(
            np.isin(
                ends, [b[parameters.poi_index] for b in (parameters.lower, parameters.upper)]
            ).any()
        ),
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
