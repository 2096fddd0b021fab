"""An ensemble's figures: what summary.json holds, and how it prints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.files import FORMAT, check_format
from topstat._support.storage.records import SEVERAL_POIS_FORMAT
from topstat.ensembles.asimov import AsimovFit
from topstat.ensembles.calibration import Calibration
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.joint import Joint
from topstat.ensembles.overview import (
    check_row,
    joint_table,
    overview_table,
    shifts_overview,
    worst_checks,
)
from topstat.ensembles.point_statistics import NuisancePull, PointSummary
from topstat.ensembles.shifts import Shift
from topstat.ensembles.total import AtLuminosity, TotalError
from topstat.ensembles.verdict import Closure, Outcome, VerdictCheck, overall
from topstat.fitting.bounds import advice, shortened
from topstat.plotting.tables import MISSING, ShownAsTables, Table, decimals, with_error

_WORST_NUISANCES = 5
# With more parameters of interest than this, each gets a row in place of tables of its own.
_FEW_POIS = 3


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary(ShownAsTables):
    """The figures of an ensemble test. Those that do not apply are None, and not in its JSON.

    Most are estimates, with a `value` and an `error`. With `asimov=True`, the line, the expected
    error and the shifts come from Asimov fits instead of toys.

    Attributes
    ----------
    poi
        The parameter of interest that these figures are for: the model's first.
    verdict
        "pass", "inconclusive" or "fail": the worst outcome of any check, of any parameter of
        interest.
    source
        What the toys were drawn from, in words.
    seed
        The seed of the toys.
    reference_point
        The index in `points` at which shifts and the expected error are taken.
    points
        For each source, its `truth`, and the fits' `median`, `width`, `median_error`, `pull_mean`,
        `pull_width` and `coverage`.
    checks
        The tests behind the verdict, each with its `name`, `estimate` and `outcome`.
    calibration
        The straight line through the medians against the truths, with its `slope` and `offset`.
    expected_error
        The spread of the fitted values at the reference point, divided by that slope.
    total_error
        That, the systematic shifts and the error from the finite simulation, in quadrature. Its
        `sides` are its sizes below the result and above it.
    luminosities
        The expected and total errors with more or less data, by factor, if an analysis asks for
        them.
    closure
        Whether the pull widths and the slope are compatible with 1, for toys of simulated events.
    systematics
        Each systematic's shift, by name.
    systematic_total
        The sum in quadrature of the shifts that are not profiled.
    asimov
        The fit to each source's expected data.
    other_pois
        A summary for each further parameter of interest. `of_poi` gives any one's.
    joint
        With several, the coverage of their joint regions, and their correlations over the toys.
    """

    poi: str
    verdict: Outcome
    source: str
    seed: int
    reference_point: int
    points: list[PointSummary]
    checks: list[VerdictCheck]
    calibration: Calibration | None = None
    expected_error: Estimate | None = None
    total_error: TotalError | None = None
    luminosities: dict[str, AtLuminosity] | None = None
    closure: Closure | None = None
    systematics: dict[str, Shift] | None = None
    systematic_total: Estimate | None = None
    asimov: list[AsimovFit] | None = None
    other_pois: dict[str, "Summary"] | None = None
    joint: Joint | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.reference_point < len(self.points):
            raise InputError("its reference_point is not among its points")
        for name, other in (self.other_pois or {}).items():
            if other.poi != name or name == self.poi or len(other.points) != len(self.points):
                raise InputError(f"its figures of {name} do not match those of {self.poi}")
        if joint := self.joint:
            sizes = {len(joint.correlations), *map(len, joint.correlations)}
            if len(joint.points) not in (0, len(self.points)) or sizes != {len(self.pois)}:
                raise InputError("its joint figures do not match its points and parameters")

    @property
    def pois(self) -> tuple[str, ...]:
        """The parameters of interest."""
        return self.poi, *(self.other_pois or ())

    @property
    def has_many_pois(self) -> bool:
        """Whether there are so many that they share their tables and plots."""
        return len(self.pois) > _FEW_POIS

    def of_poi(self, name: str | None = None) -> "Summary":
        """The figures, checks and verdict of one parameter of interest.

        Parameters
        ----------
        name
            The parameter; by default, the first.

        Returns
        -------
        Summary
            That parameter's alone.
        """
        if name in (None, self.poi):
            alone = replace(self, other_pois=None, joint=None)
            return alone.with_checks(self.checks) if self.other_pois else self
        if name not in (others := self.other_pois or {}):
            raise unknown_name("parameter of interest", str(name), self.pois)
        return others[str(name)]

    @property
    def medians(self) -> Sequence[PointSummary | AsimovFit]:
        """The points that the line goes through."""
        return self.asimov or self.points

    @property
    def reasons(self) -> str:
        """What the verdict owes to other tests than the toys."""
        checks = [*self.checks, *self._other_checks]
        return " ".join(dict.fromkeys(check.reason for check in checks if check.reason))

    @property
    def _other_checks(self) -> list[VerdictCheck]:
        own = [check for each in (self.other_pois or {}).values() for check in each.checks]
        return own + (self.joint.checks if self.joint else [])

    @property
    def pull_width(self) -> Estimate:
        """The mean over the points, or the reference's if they give no line."""
        return (self.closure or self.points[self.reference_point]).pull_width

    def with_checks(self, checks: Sequence[VerdictCheck]) -> Self:
        """This summary, with these checks of its first POI instead."""
        return replace(self, checks=list(checks), verdict=overall([*checks, *self._other_checks]))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""
        content = _adapter().dump_python(self, mode="json", exclude_none=True)
        return {
            "format": SEVERAL_POIS_FORMAT if self.other_pois else FORMAT,
            **without_nan(content),
        }

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """The summary that `to_dict` wrote."""
        if not isinstance(content, dict):
            raise InputError("is not an ensemble's summary")
        check_format(content, newest=SEVERAL_POIS_FORMAT)
        try:
            return _adapter().validate_python(content)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"])) or "points"
            raise InputError(f"is not an ensemble's summary: {place} is wrong") from error

    def tables(self) -> list[Table]:
        if not self.other_pois:
            return self._tables("")
        parts = [self.of_poi(name) for name in self.pois]
        if self.has_many_pois:
            own = [shifts_overview(parts), self.nuisances_table()]
        else:
            own = [table for part in parts for table in part._tables(f" of {part.poi}")]
        return [
            *filter(None, [*own, self.joint_table(), self.shared_checks_table()]),
            self.pois_table(),
        ]

    def _tables(self, subject: str) -> list[Table]:
        optional = (self.calibration_table(subject), self.shifts_table(), self.nuisances_table())
        return [self.points_table(), *filter(None, optional), self.verdict_table(subject)]

    def pois_table(self) -> Table:
        """Each parameter of interest's figures at the reference, and its verdict."""
        title, note = f"Verdict: {self.verdict}", "Each is tested with the others profiled."
        if self.joint and self.joint.checks:
            note += f" Joint coverage: {overall(self.joint.checks)}."
        if self.has_many_pois:
            parts = [self.of_poi(name) for name in self.pois]
            toys, failed = sum(p.toys for p in self.points), sum(p.failed for p in self.points)
            warnings = [self.points_table().warning]
            if bounded := [each.poi for each in parts if any(p.is_bounded for p in each.points)]:
                warnings.append(f"Over 1% of toys end on a bound of {shortened(bounded)}.")
            note = (
                f"{toys:,} toys, of which {failed:,} failed, are drawn from {self.source}. {note}"
            )
            return overview_table(parts, title, note, " ".join(filter(None, warnings)))
        rows = []
        for part in map(self.of_poi, self.pois):
            point = part.points[self.reference_point]
            figures = point.median, point.pull_mean, point.pull_width, point.coverage.scaled(100)
            rows.append([part.poi, f"{point.truth:g}", *map(str, figures), part.verdict])
        headings = ["parameter", "truth", "median", "pull mean", "pull width", "68% coverage"]
        return Table(title, [*headings, "verdict"], rows, note)

    def joint_table(self) -> Table | None:
        """The coverage of the joint regions, at each point."""
        return joint_table(self.joint, [point.label for point in self.points])

    @property
    def shared_checks(self) -> list[VerdictCheck]:
        """Those that are in no one POI's tables: the joint ones, and with many POIs, all."""
        parts = map(self.of_poi, self.pois if self.has_many_pois else ())
        # A reason is no figure of the toys, and holds for every parameter alike.
        named = (
            check if check.reason else replace(check, name=f"{part.poi}: {check.name}")
            for part in parts
            for check in part.checks
        )
        return [
            *{check.name: check for check in named}.values(),
            *(self.joint.checks if self.joint else ()),
        ]

    def shared_checks_table(self) -> Table | None:
        """The `shared_checks`. With many POIs, only the worst of those that did not pass."""
        checks = self.shared_checks
        shown = worst_checks(checks) if self.has_many_pois else checks
        if not shown:
            return None
        together = replace(self, other_pois=None, joint=None).with_checks(checks).verdict_table()
        if not self.has_many_pois:
            return replace(together, title=f"Joint checks: {overall(checks)}")
        count = sum(check.outcome != "pass" for check in checks)
        title = f"Checks that did not pass: {count} of {len(checks)}"
        return replace(together, title=title, rows=[*map(check_row, shown)])

    def points_table(self) -> Table:
        """Each point's figures."""
        rows = [
            [p.label, f"{p.toys}", f"{p.failed}", f"{p.at_bound}"]
            + [str(e) for e in (p.median, p.width, p.median_error, p.pull_mean, p.pull_width)]
            + [str(p.coverage.scaled(100))]
            for p in self.points
        ]
        headings = ["truth", "toys", "failed", "at bound", "median", "width", "median error"]
        headings += ["pull mean", "pull width", "68% coverage"]
        warning = ""
        if reason := next((point.failure for point in self.points if point.failure), None):
            warning += f" In the first failed toy, {reason}."
        if missed := sum(point.missed or 0 for point in self.points):
            warning += f" In {missed:,} toys the search missed a lower minimum, at the truth."
        if any(point.step for point in self.points):
            warning += " The fitted values are discrete, so each is spread over its step."
        remedy = ""
        if held := dict.fromkeys(n for point in self.points for n in point.bounded_nuisances):
            warning += f" Over 1% of toys end against a bound of {shortened(held)}."
            remedy = f" {advice([*held])}"
        note = f"Toys are drawn from {self.source}.{warning}{remedy}"
        return Table(f"Ensemble of {self.poi}", headings, rows, note, warning.strip())

    def calibration_table(self, subject: str = "") -> Table | None:
        """The line through the medians, and what follows from it."""
        if (line := self.calibration) is None:
            return None
        rows = [
            ["slope", str(line.slope)],
            [f"offset at {line.reference:g}", str(line.offset)],
            ["χ²/ndf of the line", f"{line.chi2:.1f}/{line.degrees_of_freedom}"],
            ["expected error, calibrated", str(self.expected_error)],
        ]
        if self.systematics and self.total_error:
            rows.append(["expected total error", str(self.total_error)])
        if closure := self.closure:
            rows += [
                ["mean pull width", str(closure.pull_width)],
                ["farthest point from it", f"{closure.largest_deviation:.1f}σ"],
                ["closure", "holds" if closure.holds else "not shown"],
            ]
        return Table(f"Linearity{subject}", ["figure", "value"], rows)

    def shifts_table(self) -> Table | None:
        """Each systematic shift, and their total."""
        if not self.systematics:
            return None
        quoted = any(shift.quoted is not None for shift in self.systematics.values())
        rows = [
            [name, *(_signed(side) for side in (shift.up, shift.down, shift))]
            + [f"{abs(shift.counted.value):.{decimals(shift.error)}f}"] * quoted
            for name, shift in self.systematics.items()
        ]
        if self.systematic_total:
            rows.append(["total", "", "", *[""] * quoted, str(self.systematic_total)])
        truth = self.points[self.reference_point].truth
        note = f"Each is how far the fit moves at {self.poi} = {truth:g}, so the truth lies the "
        note += "other way."
        note += " Each is one Asimov fit, with its simulation's error." * bool(self.asimov)
        if profiled := [name for name, shift in self.systematics.items() if shift.profiled]:
            note += (
                f" The fit's own error holds these, so that total does not: {', '.join(profiled)}."
            )
        warning = ""
        if cut_short := [name for name, shift in self.systematics.items() if shift.at_bound]:
            warning += f" A bound of {self.poi} cuts these short: {', '.join(cut_short)}."
        if failed := [f"{s.failed} in {name}" for name, s in self.systematics.items() if s.failed]:
            warning += f" Failed toys: {', '.join(failed)}."
        headings = ["source", "up", "down", "shift", *["quoted"] * quoted]
        title = f"Systematic shifts of {self.poi}"
        return Table(title, headings, rows, (note + warning).strip(), warning.strip())

    def nuisances_table(self) -> Table | None:
        """The nuisance parameters whose pulls are farthest from a unit Gaussian."""
        worst: dict[str, tuple[str, NuisancePull]] = {}
        pulls = [(p.label, name, pull) for p in self.points for name, pull in p.nuisances.items()]
        for truth, name, pull in sorted(pulls, key=lambda entry: -_badness(entry[2])):
            worst.setdefault(name, (truth, pull))
        rows = [
            [name, truth, str(pull.pull_mean), str(pull.pull_width)]
            for name, (truth, pull) in list(worst.items())[:_WORST_NUISANCES]
        ]
        headings = ["parameter", "true POI", "pull mean", "pull width"]
        return Table("Worst nuisance parameters", headings, rows) if rows else None

    def verdict_table(self, subject: str = "") -> Table:
        """Each check, and what would settle those that are inconclusive."""
        rows = [check_row(check) for check in self.checks]
        notes = [self.reasons]
        unsettled = [c for c in self.checks if c.outcome == "inconclusive" and not c.reason]
        if self.verdict == "inconclusive" and unsettled:
            measured = [check for check in unsettled if math.isfinite(check.estimate.error)]
            stuck = [c.name for c in measured if c.toys_needed is None and c.estimate.pool_error]
            needed = max(check.toys_needed or 0 for check in unsettled)
            note = f"About {needed:,} toys a point are needed." if needed else "Run more toys."
            if stuck:
                note = f"More toys cannot settle {shortened(stuck)}: simulate more events."
            elif not needed and any(point.step for point in self.points):
                note = "With so few events a median says little of the bias."
            notes.append(note)
        headings = ["check", "found", "allowed", "outcome"]
        title = f"{'Checks' if subject else 'Verdict'}{subject}: {self.verdict}"
        return Table(title, headings, rows, " ".join(filter(None, notes)))


@cache
def _adapter() -> TypeAdapter[Any]:
    return TypeAdapter(Summary)


def without_nan(content: Any) -> Any:
    """JSON content with null for every number that is not finite."""
    if isinstance(content, dict):
        return {key: without_nan(value) for key, value in content.items()}
    if isinstance(content, list):
        return [without_nan(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _signed(estimate: Estimate | None) -> str:
    return MISSING if estimate is None else with_error(estimate.value, estimate.error, signed=True)


def _badness(pull: NuisancePull) -> float:
    distance = math.hypot(pull.pull_mean.value, pull.pull_width.value - 1)
    return 0.0 if math.isnan(distance) else distance
