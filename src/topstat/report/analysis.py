"""What a report says of an analysis."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from topstat.inference.profile import FitError
from topstat.inference.scan import scan, scan_2d
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import with_interval
from topstat.report.contents import Contents, Headline, draw_sections
from topstat.report.ensemble import ensemble_sections, verdict_headlines
from topstat.report.method import MethodResult
from topstat.report.result import AnalysisResult, data_label, leader_of
from topstat.unbinned.mixture import Mixture


def analysis_contents(result: AnalysisResult, folder: Path) -> Contents:
    """The analysis's report, with its plots drawn into the folder."""
    several = len(result.methods) > 1
    sections = [Section("Result", "", [result.closing_table()])]
    leader = leader_of(result)
    for name in sorted(result.methods, key=lambda name: name != leader):
        method = result.methods[name]
        parts = [*method.sections, *_data_sections(method, result), *method.predictions]
        measured = method.measurement and method.measurement.fit.interval
        observed = (measured[1] - measured[0]) / 2 if measured else None
        parts += ensemble_sections(method.ensemble, observed_error=observed, saved_in=name)
        for part in parts:
            items = [
                replace(i, name=f"{name}-{i.name}") if isinstance(i, Plot) else i
                for i in part.items
            ]
            sections.append(
                Section(f"{name}: {part.title}" if several else part.title, part.text, items)
            )
        if name == leader:
            sections += result.comparison.sections()
    sections.append(Section("Selection", "", result.selection))
    sections.append(Section("Plan", "", [result.plan]))
    return Contents(
        title=result.title,
        subtitle=result.description,
        headlines=_headlines(result),
        labels=dict(result.labels),
        sections=draw_sections(sections, folder),
    )


def _headlines(result: AnalysisResult) -> list[Headline]:
    name = leader_of(result)
    summary, measured = result.methods[name].ensemble.summary, result.methods[name].measurement
    headlines = []
    if measured:
        detail = f"{data_label(measured, result.unit)} {measured.warning}"
        value = f"{summary.poi} = {measured} {result.unit}"
        kind = "Result" if measured.calibration is None else "Calibrated result"
        kind = "Blind result" if measured.blind else kind
        headlines.append(Headline(label=f"{kind} ({name})", value=value, detail=detail))
    for other, method in result.methods.items():
        if method.measurement and (remark := method.measurement.poor_fit):
            label = f"Goodness of fit ({other})"
            headlines.append(Headline(label=label, value="fail", detail=remark))
    if summary.expected_error and (summary.calibration or not summary.asimov):
        at = f"at {summary.points[summary.reference_point].truth:g} {result.unit}"
        at += f"; the fit's own is {summary.expected_error} {result.unit}"
        value = f"{summary.total_error} {result.unit}"
        headlines.append(Headline(label="Expected total error", value=value, detail=at))
    return headlines + verdict_headlines(summary)


def _data_sections(method: MethodResult, result: AnalysisResult) -> list[Section]:
    measured = method.measurement
    if measured is None:
        return []
    fit, text = measured.fit, f"{data_label(measured, result.unit)} {measured.warning}"
    if not (fit.valid and fit.poi and fit.interval):
        return [Section("Fit to the data", text, fit.tables())]
    if measured.blind:
        caption, shown = "The profile likelihood, moved onto the blind result.", method.blind_scan
        plots = [Plot.single("likelihood", caption, shown.plot)] if shown else []
        return [Section("Fit to the data", text, [*plots, *fit.tables()])]
    raw = with_interval(fit[fit.poi].value, *fit.interval)
    plots = []
    # The result stands even if the likelihood cannot be scanned far from it.
    with suppress(FitError):
        caption = f"The profile likelihood, before calibration: {raw}."
        plots.append(Plot.single("likelihood", caption, scan(method.model, method.dataset).plot))
        if isinstance(method.model, Mixture) and len(second := [*method.profiled_shifts]) == 1:
            contours = scan_2d(method.model, method.dataset, y=second[0], asymptotic=True)
            caption = "The 68% and 95% regions, with any prior and before calibration."
            plots.append(Plot.single("contour", caption, contours.plot))
    return [Section("Fit to the data", text, [*plots, *fit.tables()])]
