"""What an analysis finds with one method."""

from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, field

from topstat.ensembles.estimates import Estimate
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.result import Ensemble
from topstat.ensembles.shifts import Shift
from topstat.inference.scan import Scan
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table


@dataclass(frozen=True, eq=False)
class MethodResult:
    """One method's model and ensemble, and its fit to the data if there are any.

    `seconds` are those of its "training" and its "toys". `larger` has its toys at the reference
    with more data, by the factor on the luminosity. A blind result has no `dataset`, from which
    its true value would follow, and a `blind_scan` in its place.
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

    def by_luminosity(self) -> dict[float, tuple[Estimate, Estimate]]:
        """The calibrated expected error and the pull width at the reference."""
        summary = self.ensemble.summary
        points = {**self.larger, 1.0: summary.points[self.ensemble.reference_point]}
        scale = 1 / summary.calibration.slope.value if summary.calibration else 1.0
        return {x: (points[x].width.scaled(scale), points[x].pull_width) for x in sorted(points)}
