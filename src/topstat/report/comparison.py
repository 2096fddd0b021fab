"""The methods of an analysis side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from topstat._support.plugins import built_in
from topstat._support.storage.files import FORMAT
from topstat.ensembles.comparison import Calibrated, can_compare, correlations
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.summary import without_nan
from topstat.ensembles.total import TotalError
from topstat.plotting.ensemble import plot_luminosity
from topstat.plotting.rounding import Rounding
from topstat.plotting.sections import Plot, Section
from topstat.plotting.style import worded
from topstat.plotting.tables import MISSING, ShownAsTables, Table, as_error, decimals, with_error
from topstat.report.combination import CombinedMethods
from topstat.report.method import MethodResult

_BASELINE = built_in("comparison")["baseline"]
_PAIR = tuple(built_in("comparison")["pair"].split(" + "))
_MOST_FAILED = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparison(ShownAsTables):
    """Methods that fitted the same toys. `label` names the parameter, with its unit."""

    methods: Mapping[str, MethodResult]
    label: str

    @cached_property
    def fits(self) -> dict[str, Calibrated]:
        """Each method's calibrated fits, if all have the same toys at several points."""
        if not can_compare([entry.ensemble for entry in self.methods.values()]):
            return {}
        return {name: Calibrated.of(entry.ensemble) for name, entry in self.methods.items()}

    @property
    def baseline(self) -> str:
        """The method with which the others' errors are compared."""
        return _BASELINE if _BASELINE in self.methods else next(iter(self.methods))

    @cached_property
    def combinations(self) -> dict[str, CombinedMethods]:
        """The best linear combination of all the methods, and that of the built-in pair."""
        # The toys that a method can fit are not a fair sample, if it fails many.
        sound = tuple(
            name
            for name, each in self.fits.items()
            if np.isnan(each.residuals).mean(axis=1).max() <= _MOST_FAILED
        )
        groups = {"all combined": sound} if len(sound) > 1 else {}
        if set(_PAIR) < set(sound):
            groups = {" + ".join(_PAIR): _PAIR} | groups
        return {
            label: CombinedMethods.of({name: self.methods[name] for name in names}, self.fits)
            for label, names in groups.items()
        }

    @cached_property
    def correlations(self) -> dict[str, dict[str, float]]:
        """Those of the methods' fitted values, at the reference."""
        rows = correlations(list(self.fits.values())).tolist() if self.fits else []
        named = (dict(zip(self.fits, row, strict=True)) for row in rows)
        return dict(zip(self.fits, named, strict=True))

    def data_ratio(self, fits: Calibrated) -> Estimate:
        """How many times more data the baseline needs for the same error."""
        return fits.data_ratio(self.fits[self.baseline])

    def _gain(self, method: str) -> Estimate:
        """Without paired toys, the squared ratio of expected errors has no error of its own."""
        if self.fits:
            return self.data_ratio(self.fits[method])
        base, own = (
            self.methods[name].ensemble.summary.expected_error for name in (self.baseline, method)
        )
        return Estimate((base.value / own.value) ** 2) if base and own and own.value else Estimate()

    def tables(self) -> list[Table]:
        if len(self.methods) < 2:
            return []
        return list(filter(None, [self._precision_table(), self._systematics_table()]))

    def sections(self) -> list[Section]:
        """The report's part."""
        sections = []
        if tables := self.tables():
            text = (
                "Correlations and combinations need toys at the same two or more true values, of "
            )
            text += "which few fail."
            if self.combinations:
                text = "Every method fitted the same toys, and was then calibrated."
                tables += [self._correlation_table(), self._combination_table()]
            sections.append(Section("Comparison", text, tables))
        if any(entry.larger for entry in self.methods.values()):
            sections.append(self._luminosity_section())
        return sections

    def to_dict(self) -> dict[str, Any]:
        """The contents of comparison.json."""
        methods = {
            name: {
                "expected_error": _plain(entry.ensemble.summary.expected_error),
                "total_error": _plain(entry.ensemble.summary.total_error),
                "data_ratio": _plain(self._gain(name)),
                "pull_width": _plain(entry.pull_width),
                "systematics": {source: _plain(shift) for source, shift in entry.shifts.items()},
                "systematic_total": _plain(entry.ensemble.summary.systematic_total),
                "correlations": self.correlations.get(name),
                "seconds": dict(entry.seconds),
                "luminosities": [
                    {"factor": x, **{key: _plain(each) for key, each in figures._asdict().items()}}
                    for x, figures in entry.by_luminosity().items()
                ],
            }
            for name, entry in self.methods.items()
        }
        combinations = {
            label: {
                "weights": each.best.weights,
                "expected_error": _plain(each.best.fits.expected_error),
                "total_error": _plain(each.total_error),
                "data_ratio": _plain(self.data_ratio(each.best.fits)),
                "systematics": each.shifts,
                "systematic_total": each.systematic_total,
                "value": each.value,
            }
            for label, each in self.combinations.items()
        }
        content = {
            "baseline": self.baseline,
            "blind": self._blind,
            "methods": methods,
            "combinations": combinations,
        }
        return {"format": FORMAT, **without_nan(content)}

    def error_table(self) -> Table:
        """The expected errors of each method and combination."""
        rows = [
            [
                name,
                str(entry.ensemble.summary.total_error or MISSING),
                str(entry.ensemble.summary.expected_error or MISSING),
                "1" if name == self.baseline else str(self._gain(name)),
            ]
            for name, entry in self.methods.items()
        ]
        for label, each in self.combinations.items():
            fits = each.best.fits
            figures = each.total_error, fits.expected_error, self.data_ratio(fits)
            rows.append([label, *map(str, figures)])
        headings = ["method", "total error", "fit's own error", "equivalent data"]
        note = f"Equivalent data is how many times more {self.baseline} needs for the same "
        note += "own error. That error holds any profiled systematics."
        return Table(f"Expected errors on {self.label}", headings, rows, note)

    def _precision_table(self) -> Table:
        table = self.error_table()
        more = {
            name: [str(entry.pull_width), *(f"{x:.1f}" for x in entry.seconds.values())]
            for name, entry in self.methods.items()
        }
        return replace(
            table,
            headings=[*table.headings, "pull width", "training [s]", "toys [s]"],
            rows=[[*row, *more.get(row[0], [MISSING] * 3)] for row in table.rows],
        )

    def _systematics_table(self) -> Table | None:
        sources = list(dict.fromkeys(s for entry in self.methods.values() for s in entry.shifts))
        if not sources:
            return None
        rows = []
        for name, entry in self.methods.items():
            shifts = {source: entry.shifts.get(source, Estimate()) for source in sources}
            cells = [
                with_error(shift.value, shift.error, signed=True)
                + "*" * (source in entry.profiled_shifts)
                for source, shift in shifts.items()
            ]
            rows.append([name, *cells, str(entry.ensemble.summary.systematic_total or MISSING)])
        note = "* Profiled: the fit's own error holds it, so this total does not."
        note *= any(entry.profiled_shifts for entry in self.methods.values())
        return Table(
            f"Systematic shifts of {self.label}", ["method", *sources, "total"], rows, note
        )

    def _correlation_table(self) -> Table:
        rows = [[n, *(f"{x:.3f}" for x in row.values())] for n, row in self.correlations.items()]
        return Table("Correlations of the fitted values", ["", *self.fits], rows)

    def _combination_table(self) -> Table:
        columns = []
        for each in self.combinations.values():
            error, total = each.best.fits.expected_error.value, each.systematic_total
            places = decimals(error) + 1
            rounding = Rounding.of(each.value or 0.0, error, total or 0.0)
            cells = {f"weight of {name}": f"{w:+.2f}" for name, w in each.best.weights.items()}
            cells |= {f"shift: {s}": f"{x:+.{places}f}" for s, x in each.shifts.items()}
            result = (
                ""
                if each.value is None
                else f"{with_error(each.value, error, rounding=rounding)} (fit)"
            )
            if total is not None:
                cells["systematic total"] = f"{total:.{places}f}"
                result += f" {as_error(total, total, rounding)} (syst.)" * bool(result)
            columns.append(cells | ({"blind " * self._blind + "result": result} if result else {}))
        keys = dict.fromkeys(key for cells in reversed(columns) for key in cells)
        rows = [[key, *(cells.get(key, MISSING) for cells in columns)] for key in keys]
        note = (
            "The weights minimise the total error, with toys at the other test points. If they are "
            "so noisy that one member clearly does better, it gets them all. A result has the "
            "expected error. A signed shift is combined with the weights. One with no sign, such "
            "as a family's or the templates' statistics, is given the largest size that it could "
            "have."
        )
        return Table("Best linear combinations", ["", *self.combinations], rows, note)

    @property
    def _blind(self) -> bool:
        return any(each.measurement and each.measurement.blind for each in self.methods.values())

    def _luminosity_section(self) -> Section:
        figures = {name: entry.by_luminosity() for name, entry in self.methods.items()}
        factors = list(figures[self.baseline])
        curves = {n: [(e.value, e.error) for e, *_ in each.values()] for n, each in figures.items()}
        draw = partial(
            plot_luminosity, factors, curves, worded("expected total error on {}", self.label)
        )
        headings = ["method", *(f"× {factor:g}" for factor in factors)]
        tables = [
            Table(
                f"{title} against luminosity",
                headings,
                [[n, *(str(x[i]) for x in f.values())] for n, f in figures.items()],
            )
            for i, title in enumerate(("Total error", "The fit's own error", "Pull width"))
        ]
        text = (
            "Toys with more events, fitted with the same templates and calibration slope. The "
            "constraints on the background keep their relative widths. Shifts are those of "
            "Asimov fits."
        )
        plot = Plot.single("luminosity", "The total error against luminosity.", draw)
        return Section("Luminosity", text, [plot, *tables])


def _plain(estimate: Estimate | None) -> dict[str, float] | None:
    if estimate is None:
        return None
    found = {"value": estimate.value, "error": estimate.error}
    if isinstance(estimate, TotalError) and estimate.below and estimate.above:
        found |= {"below": estimate.below, "above": estimate.above}
    return found
