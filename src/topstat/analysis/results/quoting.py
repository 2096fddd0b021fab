"""Each parameter's result as it is quoted: calibrated, with its interval, and blind if need be."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.results.cross_calibration import CrossCalibration
from topstat.analysis.results.inference import Inference
from topstat.analysis.results.several import Regions
from topstat.blinding import Blinding, hidden_offsets
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.summary import Summary
from topstat.fitting.single import FitResult, Region
from topstat.model.base import Likelihood
from topstat.plotting.tables import MISSING, Table

_BLIND_UNIFIED = (
    "A Feldman-Cousins interval shows how near the bound is, so it replaces this one only after "
    "unblinding."
)
_WEIGHTED = "The data have weights, which the errors count. Stock pyhf's on the workspace do not."
_NO_UNIFIED = (
    "No Feldman-Cousins interval was found, so this is the profile's, which is not judged."
)


@dataclass(frozen=True, eq=False)
class Quoting:
    """For one `method`. With a `blinding`, which is the first parameter's, all are hidden."""

    pipeline: Pipeline
    method: str
    model: Likelihood
    inference: Inference
    regions: Regions
    blinding: Blinding | None

    def measurements(self, fitted: FitResult, summary: Summary) -> dict[str, Measurement]:
        """Those of the parameters that the file lists. Each holds the same fit."""
        analysis, hidden = self.pipeline.preparer.analysis, dict[str, float]()
        if self.blinding:
            first = {summary.poi: self.blinding.offset(summary.poi)}
            fitted, hidden = (
                fitted.quotable(),
                hidden_offsets(self.model) if summary.other_pois else first,
            )
        own = {name: summary.of_poi(name) for name in analysis.quoted}
        if self.pipeline.plan.calibrates and summary.other_pois and fitted.valid:
            lines = CrossCalibration.of(summary).lines(fitted, blind=bool(hidden))
            own = {name: replace(each, calibration=lines[name]) for name, each in own.items()}
        found = {name: self._measured(fitted, each, hidden.get(name)) for name, each in own.items()}
        if hidden:
            moved = {name: each.value - fitted[name].value for name, each in found.items()}
            fitted = fitted.blinded(hidden | moved)
        return {
            name: replace(each, fit=replace(fitted, regions=_first(name, fitted)))
            for name, each in found.items()
        }

    def _measured(self, fitted: FitResult, summary: Summary, offset: float | None) -> Measurement:
        pipeline, analysis, name = self.pipeline, self.pipeline.preparer.analysis, summary.poi
        parameters, index = self.model.parameters.widened, self.model.parameters.index(name)
        own = self.inference.results.get("feldman_cousins") if name == parameters.poi else None
        ends = (own and (own.lower, own.upper)) or self.regions.by_toys(name, fitted[name].value)
        ends, pseudo = ends if offset is None else None, analysis.pseudo_truth
        lacking = ("fixed", "binomial") if pipeline.plan.fits_totals(self.method) else ("fixed",)
        profiled = set(analysis.fitted(self.method)) - analysis.parameters.keys()
        found = Measurement.of(
            replace(fitted, regions={name: fitted.regions[name]}),
            summary,
            None if pseudo is None else float(parameters.values(pseudo)[index]),
            calibrate=pipeline.plan.calibrates,
            narrow=analysis.ensemble.counts not in lacking and not profiled,
            offset=offset,
            unified=ends,
            limits=(float(parameters.lower[index]), float(parameters.upper[index])),
        )
        remarks = [found.warning, replace(found.fit, poor_fit="").warning]
        if ends and own and len(own.pieces) > 1:
            remarks.append("The Feldman-Cousins region has further pieces: see the inference.")
        if fitted.effective_events:
            remarks.append(_WEIGHTED)
        asked = analysis.inference and analysis.inference.feldman_cousins and name == parameters.poi
        if (asked or name in self.regions.tests) and not ends:
            remarks.append(_NO_UNIFIED if offset is None else _BLIND_UNIFIED)
        return replace(found, warning=" ".join(filter(None, remarks)))


def results_table(
    measurements: Mapping[str, Measurement], summary: Summary, names: list[str]
) -> Table:
    """Each parameter's result, beside what the toys expect of it."""
    rows, warnings = [], []
    for own in map(summary.of_poi, names):
        measured = measurements.get(own.poi)
        cells = measured, own.total_error or own.points[own.reference_point].width, own.verdict
        rows.append([own.poi, *(MISSING if cell is None else str(cell) for cell in cells)])
        if measured and measured.warning and own.poi != summary.poi:
            warnings.append(f"{own.poi}: {measured.warning}")
    headings, note = ["parameter", "result", "expected total", "verdict"], " ".join(warnings)
    return Table("Results of all parameters", headings, rows, note, note)


def _first(name: str, fitted: FitResult) -> dict[str, Region]:
    return {name: fitted.regions[name]} | fitted.regions
