"""What a report says of an ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from topstat.ensembles.result import Ensemble
from topstat.ensembles.summary import Summary
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table
from topstat.report.contents import Contents, Headline, draw_sections

_FEW_SHIFTS = 15


def verdict_headlines(summary: Summary) -> list[Headline]:
    """The verdict and, where it was tested, closure."""
    toys, failed = sum(p.toys for p in summary.points), sum(p.failed for p in summary.points)
    detail = f"{toys:,} toys, {failed:,} failed. {summary.reasons}".rstrip(". ")
    headlines = [Headline(label="Bias and coverage", value=summary.verdict, detail=detail)]
    if summary.closure and summary.calibration:
        detail = f"slope {summary.calibration.slope}, pull width {summary.closure.pull_width}"
        value = "holds" if summary.closure.holds else "not shown"
        headlines.append(Headline(label="Closure", value=value, detail=detail))
    return headlines


def ensemble_sections(result: Ensemble, *, observed_error: float | None = None) -> list[Section]:
    """Pulls, linearity, systematics and the verdict."""
    summary = result.summary
    truth = f"{summary.poi} = {summary.points[result.reference_point].truth:g}"
    errors = partial(result.plot_errors, observed=observed_error)
    pulls: list[Table | Plot] = [
        Plot.single("values", f"Fitted values at {truth}.", result.plot_values),
        Plot.single("errors", f"Fitted errors at {truth}.", errors),
        Plot.single("pulls", "Pulls of all toys.", result.plot_pulls),
        summary.points_table(),
    ]
    text = (
        "Widths are half the central 68% interval, and coverage is that of the profile-likelihood "
        "interval. Errors count the toys and, where there is one, the finite pool of events."
    )
    sections = [Section("Pulls", text, pulls)]
    if table := summary.calibration_table():
        items: Sequence[Table | Plot] = [
            Plot.single(
                "linearity", "Bias of the median, with the fitted line.", result.plot_linearity
            ),
            Plot.single("pull-trend", "Pull mean and width at each point.", result.plot_pull_trend),
            table,
        ]
        sections.append(Section("Linearity", "The fit as it is, before calibration.", items))
    if table := summary.shifts_table():
        text = (
            f"The change of the median fit at {truth}, over the calibration slope. Two sides "
            "give half their difference or, if both move the same way, the larger."
        )
        shifts = Plot.single(
            "systematics", "Each shift, with its own error.", result.plot_systematics
        )
        if len(table.rows) > _FEW_SHIFTS:
            shifts = replace(shifts, panels=(2, 2))
        sections.append(Section("Systematics", text, [table, shifts]))
    verdict: list[Table | Plot] = [summary.verdict_table()]
    if table := summary.nuisances_table():
        caption = f"Nuisance parameters' pulls at {truth}."
        verdict += [table, Plot.single("nuisances", caption, result.plot_nuisances)]
    text = (
        "A check of the toys passes if its 90% interval is inside the allowed range. It fails if "
        "that is outside, and the figure is too far from ideal to be chance among so many checks."
    )
    return [*sections, Section("Verdict", text, verdict)]


def ensemble_contents(result: Ensemble, folder: Path) -> Contents:
    """The report of one ensemble, with its plots drawn into the folder."""
    summary = result.summary
    point = summary.points[result.reference_point]
    at = f"at {summary.poi} = {point.truth:g}"
    return Contents(
        title=f"Ensemble test of {summary.poi}",
        subtitle=f"Toys are drawn from {summary.source}. Seed {summary.seed}.",
        headlines=[
            *verdict_headlines(summary),
            Headline(label="Median fit", value=str(point.median), detail=at),
            Headline(label="Pull width", value=str(point.pull_width), detail=at),
            Headline(label="68% coverage", value=f"{point.coverage.scaled(100)}%", detail=at),
        ],
        sections=draw_sections(ensemble_sections(result), folder),
    )
