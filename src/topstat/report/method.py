"""What an analysis finds with one method."""

from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import NamedTuple

from topstat.ensembles.estimates import Estimate
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.result import Ensemble
from topstat.ensembles.shifts import Shift
from topstat.inference.scan import Scan
from topstat.inference.unfolding import Unfolded
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table


class Figures(NamedTuple):
    """The calibrated errors and the pull width, at the reference."""

    total_error: Estimate
    expected_error: Estimate
    pull_width: Estimate


@dataclass(frozen=True, eq=False)
class MethodResult:
    """One method's model and ensemble, and its fit to the data if there are any.

    `seconds` are those of its "training" and its "toys". `larger` has its toys at the reference
    with more data, by the factor on the luminosity. A blind result has no `dataset`, from which
    its true value would follow, and a `blind_scan` in its place. `predictions` are its figures of
    the data against the model. `measurement` is the first parameter's, and `measurements` has every
    one's by name. `unfolded` holds any spectra.
    """

    model: Likelihood
    ensemble: Ensemble
    sections: Sequence[Section]
    dataset: Sized | None = None
    measurement: Measurement | None = None
    tables: Sequence[Table] = ()
    seconds: Mapping[str, float] = field(default_factory=dict)
    larger: Mapping[float, PointSummary] = field(default_factory=dict)
    blind_scan: Scan | None = None
    not_in_total: Collection[str] = ()
    predictions: Sequence[Section] = ()
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    unfolded: Unfolded | None = None

    @property
    def pull_width(self) -> Estimate:
        """The mean over the points."""
        return self.ensemble.summary.pull_width

    @property
    def shifts(self) -> dict[str, Estimate]:
        """The systematic shifts by name."""
        return dict(self.ensemble.summary.systematics or {})

    @property
    def counted_shifts(self) -> dict[str, Shift]:
        """Those that make up its systematic total."""
        shifts = self.ensemble.summary.systematics or {}
        return {name: shift for name, shift in shifts.items() if name not in self.not_in_total}

    @property
    def profiled_shifts(self) -> dict[str, Shift]:
        """Those of the systematics that the fit's own error holds."""
        return {
            n: each
            for n, each in (self.ensemble.summary.systematics or {}).items()
            if each.profiled
        }

    def by_luminosity(self) -> dict[float, Figures]:
        """By the factor on the data."""
        summary = self.ensemble.summary
        point = summary.points[self.ensemble.reference_point]
        error = summary.expected_error or point.width
        found = {1.0: Figures(summary.total_error or Estimate(), error, point.pull_width)}
        for (factor, point), each in zip(
            self.larger.items(), (summary.luminosities or {}).values(), strict=True
        ):
            found.setdefault(
                factor, Figures(each.total_error, each.expected_error, point.pull_width)
            )
        return dict(sorted(found.items()))
