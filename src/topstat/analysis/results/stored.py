"""A finished analysis's quoted results, read back from its folder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import pydantic

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import check_format, read_json
from topstat._support.storage.records import RECORD, RunRecord
from topstat._support.storage.settings import Settings
from topstat.ensembles.estimates import Number
from topstat.ensembles.measurement import interval_kind
from topstat.ensembles.result import SUMMARY
from topstat.ensembles.summary import Summary
from topstat.inference.correlations import Correlations, correlations
from topstat.inference.fit import fit
from topstat.loading import dataset_for, load
from topstat.plotting.style import Style
from topstat.report.contents import CONTENTS, Contents
from topstat.report.figures import saved_style

_RESULT, _WORKSPACE, _MODEL, _DATA = "result.json", "workspace.json", "model.json", "data.parquet"
# Of an error: how closely its parts must add up to it, and a repeated fit must match the stored.
_CLOSED, _SAME_FIT = 1e-3, 0.02


class Stored(Settings):
    """The keys that are needed, of a file to which releases add others."""

    model_config = pydantic.ConfigDict(extra="ignore", allow_inf_nan=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, content: Any) -> Any:
        return content


_File = TypeVar("_File", bound=Stored)


class Quoted(Stored):
    """One parameter's result."""

    value: Number
    lower: Number
    upper: Number
    statistical: float | None = None
    calibration: float | None = None
    systematic: float | None = None
    systematic_below: float | None = None
    systematic_above: float | None = None

    def errors(self, kind: str = "fit", size: float | None = None) -> list["Part"]:
        """The fit's own, which is of some `kind` and `size`; and any systematic and calibration."""
        own = self.value - self.lower, self.upper - self.value
        parts = [Part(kind, "fit", size or sum(own) / 2, *own)]
        if self.systematic is not None:
            sides = self.systematic_below, self.systematic_above
            parts.append(Part.of("syst.", "external", self.systematic, *sides))
        if self.calibration is not None:
            parts.append(Part.of("calib.", "external", self.calibration))
        return parts


class _Fitted(Stored):
    value: Number
    error: Number
    fixed: bool = False


class _Fit(Stored):
    valid: bool
    blind: bool = False
    interval_at_bound: bool = False
    parameters: dict[str, _Fitted]


class _Result(Stored):
    data: Literal["real", "pseudo"]
    blind: bool = False
    pseudo_truth: float | None = None
    calibrated: Quoted
    interval: str = "profile"
    warning: str = ""
    fit: _Fit


class _Share(Stored):
    profiled: float | None
    external: float | None
    below: float | None = None
    above: float | None = None


class _Budget(Stored):
    groups: dict[str, _Share]


class _Excess(Stored):
    sigmas: Number


class _Significance(Stored):
    observed: _Excess
    expected: tuple[_Excess, _Excess, _Excess, _Excess, _Excess]


class _Limit(Stored):
    cl: float
    observed: Number
    expected: tuple[Number, Number, Number, Number, Number]


class _Inference(Stored):
    significance: _Significance | None = None
    limit: _Limit | None = None


class _Parameter(Stored):
    unit: str = ""


class _Asked(Stored):
    cross_section: float | None = None


class _Analysis(Stored):
    title: str = ""
    description: str = ""
    parameter: _Parameter
    inference: _Asked | None = None


class _Run(Stored):
    methods: list[Annotated[str, pydantic.StringConstraints(pattern=r"^[^./\\][^/\\]*$")]]
    analysis: _Analysis


class _Comparison(Stored):
    class Method(Stored):
        correlations: dict[str, Number] | None = None

    methods: dict[str, Method]


class Part(NamedTuple):
    """A source's part of the error: its symmetric `size`, and its sides `below` and `above`."""

    source: str
    kind: str
    size: float
    below: float
    above: float

    @classmethod
    def of(
        cls,
        source: str,
        kind: str,
        size: float,
        below: float | None = None,
        above: float | None = None,
    ) -> Self:
        """A side that is not given has the size."""
        return cls(source, kind, size, *(size if side is None else side for side in (below, above)))

    @classmethod
    def total(cls, parts: Sequence["Part"]) -> Self:
        """Their sum in quadrature."""
        return cls("total", "all", *(math.hypot(*(p.numbers[i] for p in parts)) for i in range(3)))

    @property
    def numbers(self) -> tuple[float, float, float]:
        """The size, and the sides below and above."""
        return self.size, self.below, self.above


@dataclass(frozen=True)
class StoredMethod:
    """One method's result, in its own folder."""

    folder: Path
    result: _Result
    summary: Summary

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Refuse a blind result."""
        result = read_stored(_Result, folder / _RESULT)
        if result.blind or result.fit.blind:
            raise InputError(
                f"{folder}: the result is blind, so its value is not the real one; "
                "when the analysis is final, run it again with --unblind"
            )
        content = read_json(folder / SUMMARY)
        with located(folder / SUMMARY):
            summary = Summary.from_dict(content)
        if summary.poi not in result.fit.parameters:
            raise InputError(f"{folder}: {_RESULT} and {SUMMARY} are not of one run")
        return cls(folder, result, summary)

    @property
    def is_valid(self) -> bool:
        """Whether there is a value and an interval to quote."""
        quoted = self.result.calibrated
        finite = math.isfinite(quoted.value + quoted.lower + quoted.upper)
        return self.result.fit.valid and finite and quoted.lower < quoted.upper

    @property
    def errors(self) -> list[Part]:
        """The errors as they are quoted: the fit's own, and any systematic and calibration."""
        quoted, unified = self.result.calibrated, self.result.interval == "feldman-cousins"
        kind = interval_kind(quoted.statistical, self._error, unified)
        return quoted.errors(kind, self._error)

    def breakdown(self) -> list[Part]:
        """Parts that add up in quadrature to the `errors`.

        The parts of the fit's own error are symmetric, and share each side of its interval. Where
        the folder's finer parts do not add up to a quoted error, that error stands whole.
        """
        path = self.folder / "uncertainties.json"
        groups = read_stored(_Budget, path).groups if path.is_file() else {}
        own, *external = self.errors
        return [*self._fit_parts(own, groups), *self._external_parts(external, groups)]

    def _fit_parts(self, own: Part, groups: dict[str, _Share]) -> list[Part]:
        if (statistical := self.result.calibrated.statistical) is None:
            return [own]
        rest = math.sqrt(max(self._error**2 - statistical**2, 0.0))
        sizes = {name: each.profiled for name, each in groups.items() if each.profiled}
        if not math.isclose(math.hypot(statistical, *sizes.values()), self._error, rel_tol=_CLOSED):
            sizes = {"all constraints": rest}
        parts = [
            ("statistical", "fit", statistical),
            *((n, "profiled", x) for n, x in sizes.items()),
        ]
        whole = math.hypot(*(size for *_, size in parts))
        return [
            Part(name, kind, size, size / whole * own.below, size / whole * own.above)
            for name, kind, size in parts
        ]

    def _external_parts(self, quoted: list[Part], groups: dict[str, _Share]) -> list[Part]:
        calibration = [p._replace(source="calibration") for p in quoted if p.source == "calib."]
        grouped = [
            Part.of(name, "external", each.external, each.below, each.above)
            for name, each in groups.items()
            if each.external is not None
        ]
        single = [
            Part(name, "external", abs(each.counted.value), *each.sides)
            for name, each in (self.summary.systematics or {}).items()
            if not each.profiled
        ]
        for parts in (grouped, [*single, *calibration]):
            pairs = zip(Part.total(parts).numbers, Part.total(quoted).numbers, strict=True)
            if all(math.isclose(*pair, rel_tol=_CLOSED) for pair in pairs):
                return parts
        whole = [
            p._replace(source="all external systematics") for p in quoted if p.source == "syst."
        ]
        return [*whole, *calibration]

    @property
    def _error(self) -> float:
        """As `Measurement.error`."""
        quoted = self.result.calibrated
        sides = quoted.value - quoted.lower, quoted.upper - quoted.value
        return max(sides) if self.result.fit.interval_at_bound else sum(sides) / 2

    @property
    def workspace(self) -> Path:
        """Its pyhf workspace."""
        return self.folder / _WORKSPACE

    def inference(self) -> _Inference:
        """Any significance and limit."""
        path = self.folder / "inference.json"
        return read_stored(_Inference, path) if path.is_file() else _Inference()

    def correlations(self) -> Correlations:
        """Those of the quoted fit, which is done again from the stored model and data."""
        path, data = self.folder / _MODEL, self.folder.parent / _DATA
        model = load(path if path.is_file() else self.workspace)
        dataset = dataset_for(model, data if data.is_file() else None)
        poi = self.summary.poi
        moved = fit(model, dataset)[poi].value - self.result.fit.parameters[poi].value
        if not abs(moved) <= _SAME_FIT * self._error:
            raise InputError("the stored model and data do not give the stored fit again")
        return correlations(model, dataset)


@dataclass(frozen=True)
class StoredAnalysis:
    """The `methods` with a result to quote. `failed` are those whose fit gave none."""

    folder: Path
    analysis: _Analysis
    labels: dict[str, str]
    style: Style
    methods: dict[str, StoredMethod]
    failed: list[str]

    @classmethod
    def load(cls, folder: Path, method: str | None = None) -> Self:
        """From the folder of `topstat run`, or that of one of its methods."""
        if not (folder / RECORD).is_file() and (folder / SUMMARY).is_file():
            own = folder.resolve()
            if (own.parent / RECORD).is_file():
                folder, method = own.parent, method or own.name
        record = RunRecord.load(folder)
        if record.shard:
            raise InputError(f"{folder}: holds one shard; join them all with `topstat merge`")
        if "methods" not in record.settings:
            raise InputError(f"{folder}: holds no fit to data; give a folder that `run` wrote")
        with located(folder / RECORD):
            run = _Run.from_dict(record.settings)
        if method is not None and method not in run.methods:
            raise unknown_name("method", method, run.methods)
        names = [name for name in run.methods if method in (None, name)]
        found = {
            n: StoredMethod.load(folder / n) for n in names if (folder / n / _RESULT).is_file()
        }
        if not found:
            raise InputError(f"{folder}: holds no result; add [data] to the analysis, and run it")
        valid = {name: each for name, each in found.items() if each.is_valid}
        if not valid:
            raise InputError(f"{folder}: holds no result, since the fit to the data failed")
        labels = Contents.load(folder).labels if (folder / CONTENTS).is_file() else {}
        failed = [name for name in found if name not in valid]
        return cls(folder, run.analysis, labels, saved_style(folder) or Style(), valid, failed)

    def method_correlations(self) -> dict[str, dict[str, float]]:
        """Those of the methods' fitted values, if they fitted the same toys."""
        path = self.folder / "comparison.json"
        stored = read_stored(_Comparison, path).methods if path.is_file() else {}
        rows = {n: each.correlations or {} for n, each in stored.items() if n in self.methods}
        complete = len(rows) > 1 and all(rows.keys() <= row.keys() for row in rows.values())
        return {a: {b: row[b] for b in rows} for a, row in rows.items()} if complete else {}


def read_stored(schema: type[_File], path: Path) -> _File:
    """A file of a run's folder."""
    content = read_json(path)
    with located(path):
        check_format(content)
        return schema.from_dict(content)
