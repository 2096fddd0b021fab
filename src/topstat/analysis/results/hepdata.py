"""A finished analysis as a HEPData submission."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import yaml

from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath, read_json, read_text
from topstat.analysis.results.hepdata_folder import FIRST_LINE, SUBMISSION, write_submission
from topstat.analysis.results.hepdata_several import parameter_tables, spectrum_tables
from topstat.analysis.results.hepdata_tables import (
    DataTable,
    Json,
    rounded,
    rounding_of,
    value_cell,
)
from topstat.analysis.results.stored import Part, StoredAnalysis, StoredMethod
from topstat.inference.profile import FitError
from topstat.inference.signal import BAND_LABELS
from topstat.plotting.cells import Labels
from topstat.plotting.rounding import Rounding
from topstat.report.spreadsheet import numbered
from topstat.report.table_files import file_name

# HEPData takes 10 MB in a table, and 64 letters in its name.
_MOST_CORRELATED, _LONGEST_METHOD = 200, 36


def export_hepdata(
    folder: AnyPath, out: AnyPath, *, method: str | None = None, overwrite: bool = False
) -> list[str]:
    r"""Write a finished analysis as a HEPData submission.

    It holds each method's quoted result, the parts of its error, the fitted parameters and their
    correlations, any spectra with their covariances, any significance and limit, and the pyhf
    workspace. It applies to a run that fitted data and is not blind. A fit to pseudo-data is marked
    as such in every table.

    Parameters
    ----------
    folder : path
        What `run` wrote, or one method's folder in it.
    out : path
        The folder for the submission. HEPData allows no other file in it.
    method : str, optional
        The one method to export. By default, all whose fit is valid.
    overwrite : bool
        Replace a different submission that this function wrote to `out`, with any edits to it.

    Returns
    -------
    list of str
        What to know before submitting it: the results' warnings, and whatever is left out.

    Raises
    ------
    InputError
        If the result is blind or there is none, or if `out` holds other files.

    Examples
    --------
    >>> import pathlib, topstat
    >>> analysis = '''
    ... parameter = { name = "mu", strength = true }
    ... samples.top = { role = "signal", files = "top.csv" }
    ... observables.x = { range = [0, 2] }
    ... methods.template = { edges = { x = 2 } }
    ... data.pseudo = 1
    ... '''
    >>> _ = pathlib.Path("top.csv").write_text("\n".join(["x", *(str(i / 50) for i in range(100))]))
    >>> _ = pathlib.Path("analysis.toml").write_text(analysis)
    >>> result = topstat.run("analysis.toml", toys=50, cache=False)
    >>> warnings = topstat.export_hepdata(result.folder, "hepdata")
    >>> [pathlib.Path("hepdata", name).is_file() for name in ("result.yaml", "workspace.json")]
    [True, True]
    """
    submission = _Submission(StoredAnalysis.load(Path(folder), method))
    write_submission(Path(out), submission.files(), overwrite=overwrite)
    return submission.warnings


@dataclass(frozen=True)
class _Submission:
    stored: StoredAnalysis
    warnings: list[str] = field(default_factory=list)

    def files(self) -> dict[str, str]:
        """Each file's text. Making them fills the `warnings`."""
        analysis, files, resources = self.stored.analysis, dict[str, str](), []
        self.warnings.extend(filter(None, [self._pseudo]))
        self.warnings.extend(f"{n} is left out: its fit failed." for n in self.stored.failed)
        tables = [self._result()]
        for name, method in self.stored.methods.items():
            tables += self._of_method(name, method)
            if method.workspace.is_file():
                file = numbered(
                    file_name(f"workspace{self._suffix(name)}"), [*map(_stem, files)], "-"
                )
                resources.append(self._resource(name, method, f"{file}.json"))
                files[f"{file}.json"] = read_text(method.workspace)
            else:
                self.warnings.append(f"The likelihood is left out: there is no {method.workspace}.")
        if rows := self.stored.method_correlations():
            text = "The correlations of the methods' fitted values, in the same pseudo-experiments."
            matrix = [list(row.values()) for row in rows.values()]
            tables.append(
                self._matrix("Correlations of the methods", text, "method", [*rows], matrix)
            )
        words = [f"{analysis.title}." * bool(analysis.title), analysis.description]
        comment = _sentences(self._pseudo, *words, f"Made with topstat {version('topstat')}.")
        documents: list[Json] = [{"comment": comment, "additional_resources": resources}]
        energy = self.stored.style.energy
        for table in tables:
            file = numbered(file_name(table.name), [*map(_stem, files)], "-") + ".yaml"
            files[file] = _yaml([table.content()])
            documents.append(
                {
                    "name": numbered(table.name, [each.get("name", "") for each in documents], " "),
                    "description": _sentences(self._pseudo, table.description),
                    "keywords": [{"name": "cmenergies", "values": [1000 * energy]}]
                    if energy
                    else [],
                    "data_file": file,
                }
            )
        return files | {SUBMISSION: FIRST_LINE + _yaml(documents)}

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.stored.labels)

    @property
    def _first(self) -> StoredMethod:
        return next(iter(self.stored.methods.values()))

    @property
    def _unit(self) -> str:
        return self.stored.analysis.parameter.unit

    @property
    def _poi(self) -> str:
        """Its label, without the unit."""
        return self._label(self._first.summary.poi).removesuffix(f" [{self._unit}]")

    @property
    def _pseudo(self) -> str:
        result = self._first.result
        at = "" if result.pseudo_truth is None else f" at {result.pseudo_truth:g} {self._unit}"
        text = f"PSEUDO-DATA: this is a fit to a dataset simulated{at.rstrip()}, not a measurement."
        return text * (result.data == "pseudo")

    def _label(self, name: str) -> str:
        return self._labels.cell(name).web

    def _suffix(self, method: str) -> str:
        return f" ({method[:_LONGEST_METHOD]})" * (len(self.stored.methods) > 1)

    def _column(self, name: str, unit: str, values: Sequence[Json]) -> Json:
        style = self.stored.style
        qualifiers: list[Json] = [{"name": "data", "value": "pseudo-data"}] * bool(self._pseudo)
        if style.energy:
            qualifiers.append({"name": "SQRT(S)", "units": "GeV", "value": 1000 * style.energy})
        if style.luminosity:
            qualifiers.append(
                {"name": "luminosity", "units": "fb$^{-1}$", "value": style.luminosity}
            )
        header = {"name": name} | ({"units": unit} if unit else {})
        return {"header": header, "qualifiers": qualifiers, "values": list(values)}

    def _result(self) -> DataTable:
        methods, asked = self.stored.methods, self.stored.analysis.inference
        scales = [(self._poi, self._unit, 1.0)]
        if asked and asked.cross_section:
            scales.append(("cross-section", "pb", asked.cross_section))
        columns = [
            self._column(name, unit, [_quoted(each, scale) for each in methods.values()])
            for name, unit, scale in scales
        ]
        remarks = []
        for name, each in methods.items():
            verdict = f"The verdict of the test with pseudo-experiments is: {each.summary.verdict}."
            own = [each.result.warning, verdict * (each.summary.verdict != "pass")]
            remarks += [f"{name}: " * (len(methods) > 1) + text for text in own if text]
        self.warnings.extend(remarks)
        text = _sentences(
            f"The result for {self._poi}, after any calibration, with its 68% interval.",
            "The errors add in quadrature.",
            "All methods fit the same events, so they are not independent." * (len(methods) > 1),
            *remarks,
        )
        return DataTable("Result", text, {"method": [*methods]}, columns)

    def _of_method(self, name: str, method: StoredMethod) -> Iterator[DataTable]:
        suffix, poi = self._suffix(name), method.summary.poi
        with self.stored.style.applied():
            several = [
                *parameter_tables(method, self._label, self._column),
                *spectrum_tables(method, self._label, self._column),
            ]
        yield from (replace(each, name=each.name + suffix) for each in several)
        yield self._breakdown(f"Uncertainties{suffix}", method)
        fitted = {n: each for n, each in method.result.fit.parameters.items() if not each.fixed}
        values = [
            value_cell(each.value, [Part.of("fit", "fit", each.error)] * (each.error > 0))
            for each in fitted.values()
        ]
        yield DataTable(
            f"Fitted parameters{suffix}",
            "The best fit before any calibration, with the errors of its Hessian.",
            {"parameter": [*map(self._label, fitted)]},
            [self._column("value", "", values)],
        )
        try:
            found = method.correlations()
        except (InputError, FitError) as error:
            self.warnings.append(f"The correlations{suffix} are left out: {error}.")
        else:
            names = list(found.names)
            text = "The correlations of the fitted parameters, from the Hessian."
            if len(names) > _MOST_CORRELATED:
                if poi in names:
                    names.sort(key=lambda each: -abs(found[poi, each]))
                text += f" Of {len(names)}, these are most correlated with {self._poi}."
            names = names[:_MOST_CORRELATED]
            if found.left_out:
                text += (
                    f" On a bound or undetermined: {', '.join(map(self._label, found.left_out))}."
                )
            places = [found.names.index(each) for each in names]
            matrix = found.matrix[np.ix_(places, places)].tolist()
            yield self._matrix(f"Correlations{suffix}", text, "parameter", names, matrix)
        yield from self._tests(suffix, method)

    def _breakdown(self, name: str, method: StoredMethod) -> DataTable:
        parts = method.breakdown()
        rows = [*parts, Part.total(parts)]
        rounding = rounding_of(method.result.calibrated.value, method.errors)
        columns = [
            self._column(
                f"error {word} {self._poi}",
                self._unit,
                [{"value": rounded(getattr(row, side), rounding)} for row in rows],
            )
            for side, word in {"size": "on", "above": "above", "below": "below"}.items()
        ]
        text = (
            f"The parts of the error on {self._poi}. Each column adds up in quadrature to its "
            "total. The statistical and profiled parts are the scatter that the data and each "
            "constraint give the fit; above and below, they are scaled to that side of its "
            "interval. External parts are shifts of the result, which the fit does not hold."
        )
        sources = {
            "source": [self._label(row.source) for row in rows],
            "kind": [r.kind for r in rows],
        }
        return DataTable(name, text, sources, columns)

    def _matrix(
        self, name: str, text: str, kind: str, names: list[str], matrix: Sequence[Sequence[float]]
    ) -> DataTable:
        labels = [*map(self._label, names)]
        # Two names with one label would make two rows that cannot be told apart.
        labels = labels if len(set(labels)) == len(labels) else names
        first, second = zip(*itertools.product(labels, repeat=2), strict=True)
        values = [{"value": rounded(value, Rounding(4))} for row in matrix for value in row]
        column = self._column("correlation", "", values)
        return DataTable(name, text, {f"{kind} 1": first, f"{kind} 2": second}, [column])

    def _tests(self, suffix: str, method: StoredMethod) -> Iterator[DataTable]:
        found, rows = method.inference(), {"result": ["observed", *BAND_LABELS]}
        external = any(part.kind == "external" for part in method.errors)
        note = "External systematics are not in it." * external

        def column(name: str, unit: str, values: Sequence[float]) -> Json:
            cells = [{"value": float(f"{x:.4g}") if math.isfinite(x) else "-"} for x in values]
            return self._column(name, unit, cells)

        if excess := found.significance:
            sigmas = [each.sigmas for each in (excess.observed, *excess.expected)]
            text = _sentences("The significance of the signal, in standard deviations.", note)
            yield DataTable(
                f"Significance{suffix}", text, rows, [column("significance", "", sigmas)]
            )
        if limit := found.limit:
            limits, asked = (
                np.array([limit.observed, *limit.expected]),
                self.stored.analysis.inference,
            )
            columns = [column(self._poi, self._unit, limits.tolist())]
            if asked and asked.cross_section:
                columns.append(
                    column("cross-section", "pb", (asked.cross_section * limits).tolist())
                )
            text = _sentences(f"CLs upper limits at {100 * limit.cl:.4g}% confidence.", note)
            yield DataTable(f"Upper limits{suffix}", text, rows, columns)

    def _resource(self, name: str, method: StoredMethod, file: str) -> Json:
        content = read_json(method.workspace)
        try:
            poi = content["measurements"][0]["config"]["poi"]
        except (TypeError, LookupError) as error:
            raise InputError(f"{method.workspace}: is not a pyhf workspace") from error
        text = _sentences(
            self._pseudo,
            f"The binned likelihood of the method {name}, as a pyhf workspace.",
            f"Its parameter of interest is {poi}.",
            "That is (x − A)/B for a name x_minus_A_over_B, where p is the decimal point."
            * ("_over_" in str(poi)),
            "It holds no calibration and no external systematic.",
            "Where the method's own fit is unbinned, it approximates that.",
        )
        return {"location": file, "description": text, "type": "HistFactory"}


def _quoted(method: StoredMethod, scale: float) -> Json:
    errors = [e._replace(below=scale * e.below, above=scale * e.above) for e in method.errors]
    return value_cell(scale * method.result.calibrated.value, errors)


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _stem(file: str) -> str:
    return Path(file).stem


def _yaml(documents: Sequence[Json]) -> str:
    class Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
        def ignore_aliases(self, data: object) -> bool:
            return True

    return yaml.dump_all(
        documents, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=100
    )
