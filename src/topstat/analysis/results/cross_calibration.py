"""Calibrating several parameters together, where each one's fit follows the others' truths too.

The medians are reference + offset + S (truth − reference), with the cross slopes in the matrix S.
An ensemble divides each parameter's figures by its own slope alone. So what is left to do is to mix
them by M = S⁻¹ diag(S), which is the identity if there are no cross slopes.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat.ensembles.calibration import Calibration
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.shifts import Shift, quadrature_sum
from topstat.ensembles.summary import Summary
from topstat.ensembles.total import total_error
from topstat.fitting.single import FitResult
from topstat.histograms.noise import without_noise
from topstat.plotting.tables import MISSING, Table

# A trend of the pull widths is followed this many times as far as it was tested.
_REACH = 2.0


@dataclass(frozen=True, eq=False)
class CrossCalibration:
    """`parts` are each parameter's own summary. One with no line stays as it is fitted."""

    whole: Summary
    parts: Sequence[Summary]

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """From an ensemble whose points vary the parameters separately."""
        return cls(summary, [summary.of_poi(name) for name in summary.pois])

    def lines(self, fitted: FitResult, *, blind: bool) -> dict[str, Calibration | None]:
        """For each parameter, a line that takes this fit's value and errors to calibrated ones.

        A `blind` one's errors do not depend on the fit: they are those at the references, for the
        largest pull width.
        """
        own = [each.calibration for each in self.parts]
        references = np.array([p.points[p.reference_point].truth for p in self.parts])
        away = np.array([fitted[name].value for name in self.whole.pois]) - references
        offsets = np.array([line.offset.value if line else 0.0 for line in own])
        truths = np.linalg.solve(self._slopes[0], away - offsets)
        doubts = np.linalg.norm(self._slopes[1] * truths * ~np.eye(len(own), dtype=bool), axis=1)
        found: dict[str, Calibration | None] = dict.fromkeys(self.whole.pois)
        for i, line in enumerate(own):
            if line:
                # A shallower line widens the interval; but the line's own error is to stay.
                local = self._relative_pull_width(i, None if blind else truths)
                slope = line.slope.scaled(1 / local)
                slope = replace(slope, value=slope.value / self._widening[i])
                offset = line.offset.scaled(1 / local)
                offset = replace(offset, value=float(away[i] - slope.value * truths[i]))
                misfit = math.hypot(line.misfit, 0.0 if blind else doubts[i]) / local
                found[self.whole.pois[i]] = replace(line, slope=slope, offset=offset, misfit=misfit)
        return found

    def summary(self, counted: Collection[str]) -> Summary:
        """With mixed shifts and errors. The `counted` shifts are those in the total error."""
        first, *others = (self._mixed(i, counted) for i in range(len(self.parts)))
        figures = ("expected_error", "total_error", "systematics", "systematic_total")
        return replace(
            self.whole,
            other_pois={each.poi: each for each in others},
            **{name: getattr(first, name) for name in figures},
        )

    def table(self) -> Table:
        """The slopes."""
        rows = [
            [part.poi, *(str(each or MISSING) for each in self._row(part))] for part in self.parts
        ]
        note = (
            "How far each fit moves for one unit of each true value, in held-out events. The "
            "results, their errors and their shifts are corrected by the inverse of this matrix."
        )
        headings = ["fitted", *(f"true {name}" for name in self.whole.pois)]
        return Table("Slopes of the calibration", headings, rows, note)

    def _relative_pull_width(self, place: int, truths: Floats | None) -> float:
        """Over its mean, at these distances from the references; or else the largest tested.

        A learned response keeps the variance that it has at the reference, so the fit's errors
        are too small on one side of it, and too large on the other.
        """
        widths = [point.pull_width for point in self.parts[place].points]
        values, errors = np.array([(each.value, each.error) for each in widths]).T
        moves = np.array([[point.truth for point in part.points] for part in self.parts]).T
        moves -= moves[self.whole.reference_point].copy()
        if len(values) <= len(self.parts) + 1 or not np.all((values > 0) & (errors > 0)):
            return 1.0
        design = np.column_stack([np.ones(len(values)), moves]) * (values / errors)[:, None]
        weights = np.linalg.pinv(design)[1:]
        found = weights @ (np.log(values) * values / errors), np.linalg.norm(weights, axis=1)
        slopes = np.array([without_noise(float(x), float(e)) for x, e in zip(*found, strict=True)])
        at = moves if truths is None else truths.clip(_REACH * moves.min(0), _REACH * moves.max(0))
        return math.exp(np.max((at - moves.mean(axis=0)) @ slopes))

    def _row(self, part: Summary) -> list[Estimate | None]:
        line = part.calibration
        slopes = {**(line.cross_slopes or {}), part.poi: line.slope} if line else {}
        return [slopes.get(name) for name in self.whole.pois]

    @cached_property
    def _slopes(self) -> tuple[Floats, Floats]:
        """S, and its errors."""
        values, errors = np.eye(len(self.parts)), np.zeros((len(self.parts),) * 2)
        for i, row in enumerate(map(self._row, self.parts)):
            for j, slope in enumerate(row):
                if slope:
                    values[i, j], errors[i, j] = slope.value, slope.error
        return values, errors

    @cached_property
    def _mixing(self) -> Floats:
        return np.linalg.inv(self._slopes[0]) * np.diag(self._slopes[0])

    @cached_property
    def _widening(self) -> list[float]:
        """The factor by which mixing changes each parameter's spread."""
        widths = [part.points[part.reference_point].width.value for part in self.parts]
        spreads = self._mixing * (own := np.array(widths) / np.diag(self._slopes[0]))
        correlations = self.whole.joint.correlations if self.whole.joint else np.eye(len(own))
        with np.errstate(invalid="ignore", divide="ignore"):
            factors = np.sqrt(np.diag(spreads @ correlations @ spreads.T)) / np.abs(own)
        return [float(each) if 0 < each < math.inf else 1.0 for each in factors]

    def _mixed(self, place: int, counted: Collection[str]) -> Summary:
        part, factor = self.parts[place], self._widening[place]
        before = part.systematics or {}
        shifts = {name: self._shift(place, name) for name in before}
        external = [s.counted for n, s in shifts.items() if n in counted and not s.profiled]
        total = part.total_error
        if total:
            # The spread and the finite simulation, which are mixed as the fitted values are.
            rest = total.value**2 - sum(before[n].counted.value ** 2 for n in counted)
            spread = Estimate(math.sqrt(max(rest, 0.0)), total.error, total.pool_error)
            total = total_error(spread.scaled(factor), [shifts[name] for name in counted])
            total = replace(
                total, error=spread.error * factor, pool_error=spread.pool_error * factor
            )
        return replace(
            part,
            expected_error=part.expected_error and part.expected_error.scaled(factor),
            total_error=total,
            systematics=shifts or None,
            systematic_total=quadrature_sum(external) if external else None,
        )

    def _shift(self, place: int, name: str) -> Shift:
        shifts, weights = [(p.systematics or {})[name] for p in self.parts], self._mixing[place]

        def mixed(figures: Sequence[Estimate | None]) -> Estimate:
            rows = np.array([(e.value, e.error, e.pool_error) for e in figures if e])
            errors = np.linalg.norm(weights[:, None] * rows[:, 1:], axis=0)
            return Estimate(float(weights @ rows[:, 0]), *errors.tolist())

        own, whole = shifts[place], mixed(shifts)
        up, down = (
            getattr(own, side) and mixed([getattr(each, side) for each in shifts])
            for side in ("up", "down")
        )
        if not up:
            # A family has only sizes, which at worst add up.
            value = float(np.abs(weights) @ [abs(each.value) for each in shifts])
        elif down and not up.value * down.value > 0:
            value = (up.value - down.value) / 2
        else:
            value = max((side.value for side in (up, down) if side), key=abs)
        quoted = None if own.quoted is None else max(abs(value), whole.error)
        own = replace(own, error=whole.error, pool_error=whole.pool_error)
        return replace(own, value=value, up=up, down=down, quoted=quoted)
