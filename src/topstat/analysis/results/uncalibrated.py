"""The expected errors where toys at a single true value give no calibration line."""

from dataclasses import replace

from topstat.analysis.build.toys import Toys
from topstat.ensembles.shifts import Shift, quadrature_sum
from topstat.ensembles.summary import Summary
from topstat.ensembles.total import total_error, toys_at_rest
from topstat.ensembles.toys import Plan
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.plotting.tables import Table

# With this share of the toys on a bound, one end of their central 68% may be too.
_CUTS_THE_SPREAD = 0.15
# It stands for the line's error in the result.
_ROW = "finite_simulation"


def with_uncalibrated_errors(
    summary: Summary, model: Likelihood, toys: Toys, plan: Plan
) -> tuple[Summary, list[Table]]:
    """With those of the result as it is quoted, at a slope of 1; or with the reason for none."""
    if summary.total_error:
        return summary, []
    point = summary.points[summary.reference_point]
    if point.at_bound >= _CUTS_THE_SPREAD * point.toys:
        note = (
            f"It cannot be found, since {point.at_bound / point.toys:.0%} of the toys at the "
            f"reference end on a bound. Generate values of {summary.poi} on both sides of the "
            "reference, at least two errors away."
        )
        return summary, [Table("Total error", [], [], note)]
    spread = (toys_at_rest(model, toys.nominal, toys.systematics, plan) or [point])[0].width
    shifts = [(summary.systematics or {})[each.name] for each in toys.systematics if each.in_total]
    # No line corrects the bias that toys of events show, so it counts.
    pool = point.median.pool_error
    simulation = pool and max(pool, abs(point.median.value - point.truth))
    total = total_error(spread, shifts, simulation)
    summary = replace(summary, expected_error=point.width, total_error=total)
    # A workspace's staterror already puts the simulation into the fit's own error.
    if not simulation or isinstance(model, BinnedModel) or summary.other_pois:
        return summary, []
    row = Shift(simulation, pool, pool)
    systematics = {**(summary.systematics or {}), _ROW: row}
    external = quadrature_sum(filter(None, [summary.systematic_total, row]))
    return replace(summary, systematics=systematics, systematic_total=external), []
