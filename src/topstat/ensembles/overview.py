"""The tables of an ensemble that have a row for each parameter of interest, or are of them all."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from topstat.ensembles.calibration import Calibration
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.joint import Joint
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.shifts import Shift
from topstat.ensembles.total import TotalError
from topstat.ensembles.verdict import VerdictCheck
from topstat.plotting.tables import MISSING, Table, with_error

_MOST_CHECKS = 12


class Figures(Protocol):
    """What these tables read of one parameter's summary."""

    @property
    def poi(self) -> str: ...
    @property
    def verdict(self) -> str: ...
    @property
    def reference_point(self) -> int: ...
    @property
    def points(self) -> Sequence[PointSummary]: ...
    @property
    def calibration(self) -> Calibration | None: ...
    @property
    def systematics(self) -> Mapping[str, Shift] | None: ...
    @property
    def systematic_total(self) -> Estimate | None: ...
    @property
    def total_error(self) -> TotalError | None: ...


def overview_table(parts: Sequence[Figures], title: str, note: str, warning: str) -> Table:
    """Each parameter's figures at the reference, and its worst at any point."""
    has_points, has_lines = len(parts[0].points) > 1, any(part.calibration for part in parts)
    rows = []
    for part in parts:
        point = part.points[part.reference_point]
        figures = [point.bias, point.pull_width, point.coverage.scaled(100)]
        if has_points:
            figures.append(max((each.bias for each in part.points), key=lambda e: abs(e.value)))
            figures.append(
                min((p.coverage.scaled(100) for p in part.points), key=lambda e: e.value)
            )
        slope = [str(part.calibration.slope) if part.calibration else MISSING] * has_lines
        sizes = f"{point.truth:.4g}", f"{point.median_error.value:#.2g}"
        rows.append([part.poi, *sizes, *map(str, figures), *slope, part.verdict])
    headings = ["parameter", "truth", "error", "bias/error", "pull width", "68% coverage"]
    headings += ["largest bias", "least coverage"] * has_points + ["slope"] * has_lines
    note += " The largest bias and least coverage are over all the points." * has_points
    return Table(title, [*headings, "verdict"], rows, f"{note} {warning}".strip(), warning)


def shifts_overview(parts: Sequence[Figures]) -> Table | None:
    """Each parameter's largest systematic shift, and their total."""
    rows = []
    for part in (each for each in parts if each.systematics):
        name, shift = max((part.systematics or {}).items(), key=lambda pair: abs(pair[1].value))
        totals = (
            str(each) if each else MISSING for each in (part.systematic_total, part.total_error)
        )
        rows.append([part.poi, name, with_error(shift.value, shift.error, signed=True), *totals])
    headings = ["parameter", "largest source", "its shift", "all not profiled", "total error"]
    note = "summary.json has every shift of every parameter."
    return Table("Systematic shifts", headings, rows, note) if rows else None


def joint_table(joint: Joint | None, labels: Sequence[str]) -> Table | None:
    """How often the joint regions hold the truth, at each point."""
    if not (joint and joint.points):
        return None
    on_pools = any(point.expected for point in joint.points)
    rows = [
        [label, f"{point.degrees_of_freedom}", f"{point.toys}"]
        + [str(each.scaled(100)) for each in (point.coverage, point.coverage_95)]
        + [", ".join(f"{100 * e:.1f}" for e in point.expected or ()) or MISSING] * on_pools
        for label, point in zip(labels, joint.points, strict=True)
    ]
    headings = ["truth", "parameters", "toys", "68% region", "95% region"]
    note = "The percentage of toys whose joint region holds every true value."
    note += " A finite pool lowers even a right model's, which its checks allow for." * on_pools
    return Table("Joint coverage", headings + ["a right model's"] * on_pools, rows, note)


def check_row(check: VerdictCheck) -> list[str]:
    """A check's name, what was found, what is allowed, and its outcome."""
    allowed = MISSING if math.isnan(check.low) else f"{check.low:.3g} to {check.high:.3g}"
    return [check.name, str(check.estimate), allowed, check.outcome]


def worst_checks(checks: Sequence[VerdictCheck]) -> list[VerdictCheck]:
    """The first few of those that did not pass: failures, and then the largest deviations."""
    unsettled = [check for check in checks if check.outcome != "pass"]
    unsettled.sort(key=lambda check: (check.outcome != "fail", -abs(check.deviation or 0.0)))
    return unsettled[:_MOST_CHECKS]
