"""What [inference] asks of a signal strength: a cross-section, a significance and a limit."""

import math
from collections.abc import Sized
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from topstat._support.errors import InputError
from topstat._support.storage.files import FORMAT, write_json
from topstat.analysis.config.schema import Analysis
from topstat.analysis.results.coverage import Coverage, coverage, coverage_table
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.estimates import ONE_SIGMA
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.summary import Summary
from topstat.ensembles.verdict import Tolerances, unified_checks
from topstat.inference.feldman_cousins import feldman_cousins
from topstat.inference.intervals import interval
from topstat.inference.limits import upper_limit
from topstat.inference.profile import FitError
from topstat.inference.results import number
from topstat.inference.significance import significance
from topstat.model.base import Likelihood
from topstat.plotting.sections import Plot, Section
from topstat.plotting.style import Dataset, style
from topstat.plotting.tables import Table, with_interval

_UNIFIED_TOYS = 2000
_LEVEL = 0.95
# For the verdict, unless `experiments` asks for a finer test. With 40 toys an experiment's own
# rank is accepted in 28 of 41 cases, which is 68.3%: so few toys add noise, but no bias.
_QUICK_TOYS = 40
_QUICK_EXPERIMENTS = 1000


@dataclass(frozen=True, eq=False)
class Inference:
    """The results by name, or else their `failure`, and the tests of their coverage."""

    results: dict[str, Any] = field(default_factory=dict)
    tests: list[Coverage] = field(default_factory=list)
    failure: str = ""

    def judged(self, summary: Summary, allowed: Tolerances) -> Summary:
        """The summary with any Feldman-Cousins coverage in place of the profile interval's."""
        tests = [each for each in self.tests if each.test == "feldman-cousins"]
        if not tests:
            return summary
        others = [check for check in summary.checks if not check.is_of_coverage]
        shares = {each.truth: each.covered for each in tests}
        checks = unified_checks(shares, tests[0].experiments, allowed, len(others))
        return summary.with_checks([*checks, *others])


def infer(preparer: Preparer, model: Likelihood, data: Sized | None) -> Inference:
    """All that [inference] asks for. Without `data`, results are expected ones."""
    if preparer.analysis.inference is None or not preparer.analysis.scales_signal:
        return Inference()
    results, failure = {}, ""
    try:
        results = _results(preparer, model, data)
    except (FitError, InputError) as error:
        failure = str(error)
    return Inference(results, _coverages(preparer, model, results), failure)


def strength_sections(
    analysis: Analysis,
    method: str,
    found: Inference,
    data: Sized | None,
    measured: Measurement | None,
    folder: Path,
) -> list[Section]:
    """Write inference.json, and give its section."""
    if analysis.inference is None:
        return []
    text = "These are for Asimov data, since the real data are blind or absent."
    if data is not None and analysis.data:
        text = "For the data." if analysis.data.files else "For the pseudo-dataset, not real data."
    if external := analysis.external(method):
        text += f" They leave out the external systematics: {', '.join(external)}."
    if found.failure:
        table = Table("Inference", [], [], f"It fails: {found.failure}.")
        return [Section("Inference", text, [table])]
    results, tests = found.results, found.tests
    stored = {name: each.to_dict() for name, each in results.items()}
    stored |= {"format": FORMAT, "asimov": data is None, "coverage": [t.to_dict() for t in tests]}
    write_json(folder / "inference.json", stored)
    items: list[Table | Plot] = []
    if size := analysis.inference.cross_section:
        quoted = None if data is None else measured
        table = _cross_section_table(results, size, quoted, asimov=data is None)
        without = f" Limits and plain intervals leave out {', '.join(external)}." * bool(external)
        items.append(replace(table, note=table.note + without))
    for name, result in results.items():
        for table in result.tables():
            # A CSV file has no note.
            rows = [["Asimov", *row[1:]] if row[0] == "observed" else row for row in table.rows]
            table = replace(table, rows=rows) if data is None else table
            items.append(replace(table, note=f"{table.note} {text}".strip()))
        if name in ("limit", "feldman_cousins"):
            draw = partial(_plot, result, "Asimov data" if data is None else None)
            items.append(Plot.single(name, "The test of each strength.", draw))
    return [Section("Inference", "", [*items, *([coverage_table(tests)] if tests else [])])]


def _plot(result: Any, dataset: Dataset | None, *, ax: Any) -> None:
    """A blind run's results are for Asimov data, though the analysis has real ones."""
    with style(dataset=dataset):
        result.plot(ax=ax)


def _results(preparer: Preparer, model: Likelihood, data: Sized | None) -> dict[str, Any]:
    analysis, spec, poi = (
        preparer.analysis,
        preparer.analysis.inference,
        preparer.analysis.parameter,
    )
    assert spec
    with_signal, without = (
        model.asimov(model.parameters.values({poi.name: truth})) if data is None else data
        for truth in (poi.reference, 0.0)
    )
    options: dict[str, Any] = {"seed": analysis.ensemble.seed, "workers": preparer.workers}
    results: dict[str, Any] = {"interval": interval(model, with_signal)}
    if spec.feldman_cousins:
        toys = spec.toys or _UNIFIED_TOYS
        results["feldman_cousins"] = feldman_cousins(model, with_signal, toys=toys, **options)
    options |= spec.choice
    if spec.significance:
        results["significance"] = significance(model, with_signal, **options)
    if spec.limit:
        results["limit"] = upper_limit(model, without, cl=spec.cl, **options)
    return results


def _coverages(preparer: Preparer, model: Likelihood, results: dict[str, Any]) -> list[Coverage]:
    """An interval at each of the ensemble's points, and a limit where it is expected to lie."""
    analysis, spec, plan = (
        preparer.analysis,
        preparer.analysis.inference,
        preparer.analysis.ensemble,
    )
    assert spec
    experiments = spec.experiments or min(plan.toys, _QUICK_EXPERIMENTS)
    test = partial(
        coverage, model, experiments=experiments, seed=plan.seed, workers=preparer.workers
    )
    points = sorted({*(plan.points or ()), analysis.parameter.reference})
    unified = partial(test, cl=ONE_SIGMA, toys=None if spec.experiments else _QUICK_TOYS)
    found = [unified("feldman-cousins", x) for x in points if spec.feldman_cousins]
    if not (spec.experiments and results):
        return found
    if spec.significance:
        found.append(test("significance", 0.0, cl=_LEVEL, **spec.choice))
    if spec.limit and math.isfinite(median := results["limit"].expected[2]):
        found.append(test("limit", median, cl=spec.cl, **spec.choice))
    return found


def _cross_section_table(
    results: dict[str, Any], size: float, measured: Measurement | None, *, asimov: bool
) -> Table:
    (profile,) = results["interval"].parameters.values()
    intervals = {"profile likelihood": profile, "Feldman-Cousins": results.get("feldman_cousins")}
    rows = [
        [f"{name}, 68%", with_interval(size * each.value, size * each.lower, size * each.upper)]
        for name, each in intervals.items()
        if each
    ]
    if measured and measured.systematic is not None:
        rows[int(measured.feldman_cousins)] = ["result", str(measured.scaled(size))]
    if limit := results.get("limit"):
        rows += [[f"{limit.cl:.0%} limit", number(size * limit.observed)]] * (not asimov)
        rows.append([f"expected {limit.cl:.0%} limit", number(size * limit.expected[2])])
    title = "Expected cross-section" if asimov else "Cross-section"
    return Table(title, ["", "pb"], rows, f"A strength of 1 is {size:g} pb.")
