"""The fit to the data, corrected by the ensemble's calibration."""

import math
from dataclasses import dataclass, replace
from typing import Any

from topstat._support.storage.files import FORMAT
from topstat.ensembles.summary import Summary, without_nan
from topstat.fitting.single import FitResult, poor_fit_remark
from topstat.plotting.rounding import Rounding
from topstat.plotting.tables import as_error, with_interval

_CUT_SHORT = (
    "The interval is cut short by a bound of the parameter. Widen its range or, if that bound is "
    "physical, quote a limit or a Feldman-Cousins interval."
)
# Of the interval: a statistical part that is as good as all of it.
_ALL = 0.99


@dataclass(frozen=True)
class Measurement:
    """The calibrated value, with the ends of the fit's own interval.

    The line moves the value and the ends, and the mean pull width scales the interval. It is the
    profile likelihood's unless it is `feldman_cousins`. `statistical` is its part from the data's
    own scatter, without that of any constraint. `calibration` is the line's error at the value.
    `systematic` is the total of the external shifts, and `systematic_sides` those below the value
    and above it. `goodness_of_fit` is the p-value of the fit to the data.
    """

    fit: FitResult
    pseudo_truth: float | None
    value: float
    lower: float
    upper: float
    calibration: float | None
    systematic: float | None
    warning: str
    statistical: float | None = None
    systematic_sides: tuple[float, float] | None = None
    feldman_cousins: bool = False
    goodness_of_fit: float = math.nan

    @classmethod
    def of(
        cls,
        fit: FitResult,
        summary: Summary,
        pseudo_truth: float | None,
        *,
        calibrate: bool = True,
        narrow: bool = True,
        offset: float | None = None,
        unified: tuple[float, float] | None = None,
        limits: tuple[float, float] = (-math.inf, math.inf),
    ) -> "Measurement":
        """Calibrate a fit. Toys from the model itself cannot: leave `calibrate` off for those.

        Leave `narrow` off if the toys lack a fluctuation that data have, or if they try profiled
        systematics only at nominal.
        The ends of a `unified` interval replace the fit's, and stay within its physical `limits`.

        With a blind `offset`, all that depends on the value would give it away. So the line's error
        is that at the reference, and the fit's own POI is moved onto the calibrated value.
        """
        blind = offset is not None
        fit = fit.quotable() if blind else fit
        fitted, line = fit[summary.poi], summary.calibration if calibrate else None
        ends = unified or fit.interval or (math.nan, math.nan)
        value, lower, upper = (line.correct(x) if line else x for x in (fitted.value, *ends))
        width = summary.pull_width.value if calibrate else 1.0
        # A bound narrows the pulls, which must not narrow the interval.
        bounded = calibrate and all(point.is_bounded for point in summary.points)
        width = 1.0 if math.isnan(width) else max(width, 1.0) if bounded or not narrow else width
        truths, warning = [point.truth for point in summary.medians], ""
        if not fit.valid:
            warning = f"The fit failed: {fit.reason}."
        elif unified:
            # Near the physical bound, such an interval is meant to become a limit.
            warning = _CUT_SHORT * (unified[1] >= limits[1])
        elif fitted.at_bound:
            warning = "The fit ended on a bound of the hypotheses, so this is only a limit."
        elif fit.interval_at_bound:
            warning = _CUT_SHORT
        elif bounded:
            warning = "Toys end on a bound at every tested point; widen the hypotheses' range."
        elif line is None:
            warning = (
                "With no calibration line, only the interval's width is corrected." * calibrate
            )
        elif not blind and not min(truths) <= value <= max(truths):
            warning = "The value is outside the tested points, so its calibration is extrapolated."
        if cut := [name for name, shift in (summary.systematics or {}).items() if shift.at_bound]:
            warning += f" A bound cuts {', '.join(cut)} short: the systematic is a lower limit."
        taken_at = line.reference if line and blind else value
        lower, upper = (value + (end - value) * width for end in (lower, upper))
        if unified:
            lower, upper = max(lower, limits[0]), min(upper, limits[1])
        found = cls(
            fit=fit,
            pseudo_truth=pseudo_truth,
            value=value,
            lower=lower,
            upper=upper,
            calibration=line.error_at(taken_at) / abs(line.slope.value) if line else None,
            systematic=summary.systematic_total.value if summary.systematic_total else None,
            warning=warning.strip(),
            feldman_cousins=unified is not None,
        )
        if offset is None:
            return found
        moved = {name: getattr(found, name) + offset for name in ("value", "lower", "upper")}
        return replace(
            found, fit=fit.blinded({summary.poi: moved["value"] - fitted.value}), **moved
        )

    def scaled(self, factor: float) -> "Measurement":
        """In another unit, such as a strength in pb. Its `fit` stays as it is."""
        names = ("value", "lower", "upper", "calibration", "systematic", "statistical")
        figures: dict[str, Any] = {n: (x := getattr(self, n)) and factor * x for n in names}
        sides = self.systematic_sides and tuple(factor * x for x in self.systematic_sides)
        figures["systematic_sides"] = sides
        return replace(self, **figures)

    @property
    def blind(self) -> bool:
        """Whether the value, its interval and its fit have a hidden offset."""
        return self.fit.blind

    @property
    def error(self) -> float:
        """Half the interval or, if a bound may cut it, its longer side."""
        sides = self.value - self.lower, self.upper - self.value
        return max(sides) if self.fit.interval_at_bound else sum(sides) / 2

    @property
    def poor_fit(self) -> str:
        """The remark, if any, that the model does not describe the data."""
        return poor_fit_remark(self.goodness_of_fit)

    def __str__(self) -> str:
        if not self.fit.valid:
            return "no valid fit"
        sizes = {"syst.": self.systematic, "calib.": self.calibration}
        others = {name: (size, size) for name, size in sizes.items() if size is not None}
        if self.systematic_sides and "syst." in others:
            others["syst."] = self.systematic_sides
        own = self.value - self.lower, self.upper - self.value
        rounding = Rounding.of(self.value, *own, *(x for sides in others.values() for x in sides))
        terms = [f"{as_error(*sides, rounding)} ({name})" for name, sides in others.items()]
        kind = f"({interval_kind(self.statistical, self.error, self.feldman_cousins)})"
        return " ".join(
            [
                with_interval(self.value, self.lower, self.upper, rounding),
                kind,
                *terms,
                *["(poor fit)"] * bool(self.poor_fit),
                *["(blind)"] * self.blind,
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        names = ("value", "lower", "upper", "statistical", "calibration", "systematic")
        figures = {name: getattr(self, name) for name in names}
        sides = self.systematic_sides or (None, None)
        figures |= dict(zip(("systematic_below", "systematic_above"), sides, strict=True))
        return {
            "format": FORMAT,
            "data": "real" if self.pseudo_truth is None else "pseudo",
            "blind": self.blind,
            "pseudo_truth": self.pseudo_truth,
            "calibrated": {
                n: x if x is None or math.isfinite(x) else None for n, x in figures.items()
            },
            "interval": "feldman-cousins" if self.feldman_cousins else "profile",
            "goodness_of_fit": without_nan(self.goodness_of_fit),
            "warning": self.warning,
            # A measurement has one parameter, and "interval" is its interval.
            "fit": {key: each for key, each in self.fit.to_dict().items() if key != "intervals"},
        }


def interval_kind(statistical: float | None, error: float, feldman_cousins: bool) -> str:
    """What the fit's own interval is said to hold."""
    profiled = statistical is None or not statistical >= _ALL * error
    return f"stat.{' + profiled' * profiled}{', Feldman-Cousins' * feldman_cousins}"
