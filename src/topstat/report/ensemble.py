"""What a report says of an ensemble."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from topstat.ensembles.overview import shifts_overview
from topstat.ensembles.result import Ensemble
from topstat.ensembles.summary import Summary
from topstat.fitting.bounds import shortened
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table
from topstat.report.contents import Contents, Headline, draw_sections
from topstat.report.figures import PLOTS, save_style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_SHIFTS = 15
_CHECKS = (
    "A check of the toys passes if its 90% interval is inside the allowed range. It fails if "
    "that is outside, and the figure is too far from ideal to be chance among so many checks."
)


def verdict_headlines(summary: Summary) -> list[Headline]:
    """The verdict and, where it was tested, closure."""
    toys, failed = sum(p.toys for p in summary.points), sum(p.failed for p in summary.points)
    detail = f"{toys:,} toys, {failed:,} failed. {summary.reasons}".rstrip(". ")
    headlines = [Headline(label="Bias and coverage", value=summary.verdict, detail=detail)]
    if summary.joint and summary.joint.points:
        point = summary.joint.points[summary.reference_point]
        value, detail = (
            f"{point.coverage.scaled(100)}%",
            f"of {point.degrees_of_freedom} parameters",
        )
        headlines.append(Headline(label="Joint 68% coverage", value=value, detail=detail))
    for part in map(summary.of_poi, () if summary.has_many_pois else summary.pois):
        if part.closure and part.calibration:
            detail = f"slope {part.calibration.slope}, pull width {part.closure.pull_width}"
            value = "holds" if part.closure.holds else "not shown"
            label = f"Closure of {part.poi}" if summary.other_pois else "Closure"
            headlines.append(Headline(label=label, value=value, detail=detail))
    return headlines


def ensemble_sections(
    result: Ensemble, *, observed_error: float | None = None, saved_in: str | None = None
) -> list[Section]:
    """Pulls, linearity, systematics and the verdict, for each parameter of interest.

    The folder `saved_in` holds the ensemble's own report, whose figures need not be drawn again.
    """
    if len(pois := result.summary.pois) == 1:
        return _sections_of(result, result.summary, observed_error, saved_in)
    sections = _shared_sections(result)
    for number, poi in enumerate(() if result.summary.has_many_pois else pois, start=1):
        for section in _sections_of(result, result.summary.of_poi(poi), None, None):
            # A parameter's name need not suit a file, so the plots are numbered.
            items = [
                replace(item, name=f"{item.name}-{number}") if isinstance(item, Plot) else item
                for item in section.items
            ]
            sections.append(Section(f"{poi}: {section.title}", section.text, items))
    return sections


def _shared_sections(result: Ensemble) -> list[Section]:
    """What is of all the parameters of interest. If they are many, that is everything."""
    summary, many = result.summary, result.summary.has_many_pois

    def draw(figure: "Figure") -> None:
        kinds: list[Literal["bias", "pull_width", "coverage"]] = ["bias", "pull_width", "coverage"]
        for kind, ax in zip(kinds, figure.subplots(len(kinds), sharex=True), strict=True):
            result.plot_by_poi(kind, ax=ax)

    caption = "Each parameter's bias, pull width and coverage at the reference."
    caption += " The other points are grey." * (len(summary.points) > 1)
    each: list[Table | Plot] = [summary.pois_table()]
    each += [Plot("by-parameter", caption, draw, (2, 3), aspect=0.6)] * many
    together: list[Table | Plot | None] = [summary.joint_table()]
    if summary.joint:
        caption = "Correlations of the fitted values over the toys, at the reference."
        plot = Plot.single("toy-correlations", caption, result.plot_correlations)
        together.append(replace(plot, panels=(2, 2), aspect=0.9) if many else plot)
    shifts, checks = [], list[Table | Plot | None]([summary.shared_checks_table()])
    if not many:
        together, checks = together + checks, []
    else:
        shifts.append(shifts_overview([summary.of_poi(name) for name in summary.pois]))
        if table := summary.nuisances_table():
            caption = "Nuisance parameters' pulls at the reference."
            checks += [table, Plot.single("nuisances", caption, result.plot_nuisances)]
    sections = [
        Section("Parameters of interest", "", each),
        Section("Together", "", [*filter(None, together)]),
        Section("Systematics", "", [*filter(None, shifts)]),
        Section("Checks", _CHECKS, [*filter(None, checks)]),
    ]
    return [section for section in sections if section.items]


def _sections_of(
    result: Ensemble, summary: Summary, observed_error: float | None, saved_in: str | None
) -> list[Section]:
    def single(name: str, caption: str, draw: Callable[..., Any]) -> Plot:
        is_same = saved_in and not (name == "errors" and observed_error is not None)
        saved_as = f"{saved_in}/{PLOTS}/{name}" if is_same else None
        return replace(Plot.single(name, caption, draw), saved_as=saved_as)

    def plot(name: str, caption: str, draw: Callable[..., Any]) -> Plot:
        return single(name, caption, partial(draw, poi=summary.poi))

    truth = f"{summary.poi} = {summary.points[result.reference_point].truth:g}"
    errors = partial(result.plot_errors, observed=observed_error)
    pulls: list[Table | Plot] = [
        plot("values", f"Fitted values at {truth}.", result.plot_values),
        plot("errors", f"Fitted errors at {truth}.", errors),
        plot("pulls", "Pulls of all toys.", result.plot_pulls),
        summary.points_table(),
    ]
    text = (
        "Widths are half the central 68% interval, and coverage is that of the profile-likelihood "
        "interval. Errors count the toys and, where there is one, the finite pool of events."
    )
    sections = [Section("Pulls", text, pulls)]
    if table := summary.calibration_table():
        items: Sequence[Table | Plot] = [
            plot("linearity", "Bias of the median, with the fitted line.", result.plot_linearity),
            plot("pull-trend", "Pull mean and width at each point.", result.plot_pull_trend),
            table,
        ]
        sections.append(Section("Linearity", "The fit as it is, before calibration.", items))
    if table := summary.shifts_table():
        text = (
            f"The change of the median fit at {truth}, over the calibration slope. Two sides "
            "give half their difference or, if both move the same way, the larger."
        )
        shifts = plot("systematics", "Each shift, with its own error.", result.plot_systematics)
        if len(table.rows) > _FEW_SHIFTS:
            shifts = replace(shifts, panels=(2, 2))
        sections.append(Section("Systematics", text, [table, shifts]))
    verdict: list[Table | Plot] = [summary.verdict_table()]
    if table := summary.nuisances_table():
        caption = f"Nuisance parameters' pulls at {truth}."
        verdict += [table, single("nuisances", caption, result.plot_nuisances)]
    return [*sections, Section("Verdict", _CHECKS, verdict)]


def ensemble_contents(result: Ensemble, folder: Path) -> Contents:
    """The report of one ensemble, with its plots drawn into the folder."""
    save_style(folder)
    summary = result.summary
    headlines = verdict_headlines(summary)
    parts = [summary.of_poi(name) for name in summary.pois]
    if summary.has_many_pois:
        pairs = [(point, f"of {part.poi}") for part in parts for point in part.points]
        biased, where = max(pairs, key=lambda pair: abs(pair[0].bias.value))
        headlines.append(Headline(label="Largest bias/error", value=str(biased.bias), detail=where))
        least, where = min(pairs, key=lambda pair: pair[0].coverage.value)
        value = f"{least.coverage.scaled(100)}%"
        headlines.append(Headline(label="Least 68% coverage", value=value, detail=where))
    for part in () if summary.has_many_pois else parts:
        point = part.points[result.reference_point]
        at = f"at {part.poi} = {point.truth:g}"
        headlines += [
            Headline(label="Median fit", value=str(point.median), detail=at),
            Headline(label="Pull width", value=str(point.pull_width), detail=at),
            Headline(label="68% coverage", value=f"{point.coverage.scaled(100)}%", detail=at),
        ]
    return Contents(
        title=f"Ensemble test of {shortened(summary.pois)}",
        subtitle=f"Toys are drawn from {summary.source}. Seed {summary.seed}.",
        headlines=headlines,
        sections=draw_sections(ensemble_sections(result), folder),
    )
