"""What the terminal shows of a run: the answer on one screen, or every table."""

from dataclasses import replace

from topstat.ensembles.result import Ensemble
from topstat.ensembles.summary import Summary
from topstat.inference.signal import BAND_LABELS
from topstat.plotting.cells import Labels
from topstat.plotting.style import current
from topstat.plotting.tables import MISSING, Table, table_text, wrapped
from topstat.report.attention import analysis_warnings, ensemble_warnings, without_repeats
from topstat.report.result import AnalysisResult, leader_of

_SCREEN_LINES = 30
_FEW_SHIFTS = 8
_SHOWN = ("Inference", "Parameters", "Spectrum")
_OUTER_BANDS = (*BAND_LABELS[:2], *BAND_LABELS[3:])


def screen_text(result: Ensemble | AnalysisResult, width: int, *, verbose: bool = False) -> str:
    """The main tables, or with `verbose` all of them, and then whatever needs attention."""
    labels = Labels(current().labels if isinstance(result, Ensemble) else result.labels)

    def shown(tables: list[Table]) -> str:
        return "\n\n".join(table_text(table, labels, width) for table in tables)

    if verbose:
        return shown(result.tables())
    verdict = ""
    if isinstance(result, Ensemble):
        if (whole := shown(result.tables())).count("\n") < _SCREEN_LINES:
            return whole
        tables, warnings = _ensemble_tables(result.summary), ensemble_warnings(result.summary)
    else:
        tables, warnings = _analysis_tables(result), analysis_warnings(result)
        first, *others = result.methods.values()
        verdict = f"Verdict: {first.ensemble.summary.verdict}. " * (not others)
    lines = [line for x in warnings for line in wrapped(f"- {labels.prose(x).text}", width, "  ")]
    attention = ["\n".join(["Needs attention", *lines])] if lines else []
    return "\n\n".join([shown(tables), *attention, f"{verdict}For every table, add --verbose."])


def _ensemble_tables(summary: Summary) -> list[Table]:
    verdict, joint = summary.pois_table(), summary.joint_table()
    if summary.has_many_pois:
        return [*filter(None, [joint, verdict])]
    notes = [f"Toys are drawn from {summary.source}.", *[verdict.note] * bool(summary.other_pois)]
    tables = []
    for part in map(summary.of_poi, summary.pois):
        tables.append(part.calibration_table(f" of {part.poi}" * bool(summary.other_pois)))
        if shifts := part.shifts_table():
            few = len(shifts.rows) * len(summary.pois) <= _FEW_SHIFTS
            tables.append(replace(shifts, rows=shifts.rows[0 if few else -1 :], note=""))
    return [*filter(None, [*tables, joint]), replace(verdict, note=" ".join(notes))]


def _analysis_tables(result: AnalysisResult) -> list[Table]:
    closing = replace(result.closing_table(), note=result.fitted_to)
    if len(result.methods) == 1:
        return [*_inference_tables(result), closing]
    tests = [heading for heading in closing.headings if heading in ("closure", "verdict")]
    outcomes = {row[0]: row[-len(tests) :] for row in closing.rows}
    errors = result.comparison.error_table()
    compared = replace(
        errors,
        headings=[*errors.headings, *tests],
        rows=[[*row, *outcomes.get(row[0], [MISSING] * len(tests))] for row in errors.rows],
    )
    values = replace(closing, headings=closing.headings[:2], rows=[r[:2] for r in closing.rows])
    return [*[values] * bool(result.fitted_to), compared, *_inference_tables(result)]


def _inference_tables(result: AnalysisResult) -> list[Table]:
    """The best method's parameters, spectra, significance and limit, without the expected bands."""
    name, tables, seen = leader_of(result), [], set[str]()
    sections = (each for each in result.methods[name].sections if each.title in _SHOWN)
    for item in (item for section in sections for item in section.items):
        # The result itself is the profile interval, and a poor coverage is among the warnings.
        if isinstance(item, Table) and item.rows:
            if "likelihood intervals" in item.title or "coverage" in item.headings:
                continue
            if item.title.startswith(("Uncertainties of the", "Correlations")):
                continue
            title = f"{name}: " * (len(result.methods) > 1) + item.title
            rows = [row for row in item.rows if row[0] not in _OUTER_BANDS]
            tables.append(
                Table(title, item.headings, rows, "".join(without_repeats([item.note], seen)))
            )
    return tables
