"""What a run says of several parameters together: intervals, correlations and contours."""

import math
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from topstat._support.errors import InputError
from topstat.analysis.build.toys import Toys
from topstat.analysis.results.coverage import Coverage, coverage, coverage_table
from topstat.analysis.results.fitted_shifts import with_shifts_at_fit
from topstat.analysis.results.stored_several import StoredParameters
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.estimates import ONE_SIGMA, Estimate
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import quadrature_sum
from topstat.ensembles.summary import Summary
from topstat.ensembles.verdict import Tolerances, VerdictCheck, unified_checks
from topstat.fitting.single import FitResult
from topstat.inference.correlations import correlations
from topstat.inference.poi_intervals import PoiIntervals, intervals
from topstat.inference.profile import FitError
from topstat.inference.scan import scan_2d
from topstat.model.base import Likelihood
from topstat.plotting.parameters import plot_correlations
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table

PARAMETERS = StoredParameters.FILE
_MOST_CONTOURS = 6
# An experiment's own rank is then accepted in 28 of 41 cases, which is 68.3%.
_QUICK_TOYS = 40
_UNTESTED = VerdictCheck(
    "intervals from toys",
    Estimate(),
    math.nan,
    math.nan,
    "inconclusive",
    reason="Wilks's theorem fails, so toys give the intervals. To test how often those cover, "
    "which is slow, set experiments under [inference].",
)


@dataclass(frozen=True, eq=False)
class Regions:
    """Each parameter's intervals, or their `failure`; and any tests of those that toys gave."""

    found: PoiIntervals | None = None
    tests: Mapping[str, list[Coverage]] = field(default_factory=dict)
    failure: str = ""

    def by_toys(self, name: str, value: float) -> tuple[float, float] | None:
        """The piece of a 68% region that is nearest a value, unless Wilks's theorem holds."""
        if not (self.found and name in self.tests):
            return None
        pieces = self.found[name].profiled.regions[0].pieces
        return min(pieces, key=lambda ends: max(ends[0] - value, value - ends[1]))

    def judged(self, summary: Summary, allowed: Tolerances) -> Summary:
        """Where the likelihood is no parabola, only the quoted interval's coverage means much."""

        def checks(own: Summary) -> list[VerdictCheck]:
            if (tests := self.tests.get(own.poi)) is None:
                return own.checks
            others = [c for c in own.checks if c.reason or c.name == "failed fits"]
            if not tests:
                return [_UNTESTED, *others]
            shares = {each.truth: each.covered for each in tests}
            among = len(others) + len(self.tests)
            return [*unified_checks(shares, tests[0].experiments, allowed, among), *others]

        if not self.tests:
            return summary
        others = {n: s.with_checks(checks(s)) for n, s in (summary.other_pois or {}).items()}
        return replace(summary, other_pois=others or None).with_checks(checks(summary))


def regions_of(preparer: Preparer, model: Likelihood, data: Sized | None) -> Regions:
    """Those of the parameters that the file lists. Without `data`, they are the expected ones."""
    analysis, plan = preparer.analysis, preparer.analysis.ensemble
    if not analysis.parameters or analysis.unfolding:
        return Regions()
    dataset = model.asimov(model.parameters.start) if data is None else data
    try:
        found = intervals(model, dataset, **_options(preparer))
    except (FitError, InputError) as error:
        return Regions(failure=f"The intervals could not be found: {error}.")
    asked, tests = analysis.inference and analysis.inference.experiments, {}
    for name in (n for n, each in found.parameters.items() if each.profiled.method == "toys"):
        own = analysis.parameters.get(name)
        truths = [model.start[name], *((own and own.points) or ())] if asked else []
        tests[name] = [
            coverage(
                with_first(model, name),
                "feldman-cousins",
                truth,
                cl=ONE_SIGMA,
                experiments=asked or 0,
                toys=_QUICK_TOYS,
                seed=plan.seed,
                workers=preparer.workers,
            )
            for truth in dict.fromkeys(truths)
        ]
    return Regions(found, tests)


def with_all_shifts_at_fit(
    summary: Summary,
    preparer: Preparer,
    model: Likelihood,
    toys: Toys,
    fitted: FitResult,
    counted: Sequence[str],
) -> Summary:
    """`with_shifts_at_fit`, for every parameter: by Asimov fits, where toys are drawn in bins."""
    of_first = not preparer.analysis.parameter.strength
    if of_first:
        summary = with_shifts_at_fit(summary, preparer, model, toys, fitted, counted)
    if not (toys.systematics and toys.at and fitted.valid):
        return summary
    parameters, plan = model.parameters, preparer.analysis.ensemble
    free = np.flatnonzero(~(parameters.constrained | parameters.derived))
    there = toys.at({parameters.names[i]: float(fitted.values[i]) for i in free})
    options: dict[str, Any] = {"asimov": True, "workers": preparer.workers, "label": ""}
    found = ensemble(
        model.widened(),
        there.reference,
        toys=min(plan.toys, 100),
        systematics=there.systematics,
        **options,
    ).summary

    def moved(own: Summary) -> Summary:
        shifts = {**(own.systematics or {}), **(found.of_poi(own.poi).systematics or {})}
        total = quadrature_sum(shifts[name].counted for name in counted if name in shifts)
        return replace(own, systematics=shifts, systematic_total=total)

    others = {name: moved(each) for name, each in (summary.other_pois or {}).items()}
    return replace(summary if of_first else moved(summary), other_pois=others)


def with_first(model: Likelihood, name: str) -> Likelihood:
    """With this one as the first of its parameters of interest."""
    pois = dict.fromkeys([name, *model.parameters.pois])
    return model.with_parameters(model.parameters.with_poi(pois))


def joint_section(
    preparer: Preparer,
    model: Likelihood,
    data: Sized | None,
    regions: Regions,
    expected: Sized | None = None,
) -> tuple[Section, dict[str, Any]]:
    """It, and its numbers as JSON. Without `data`, all is as expected at the references."""
    analysis, items, content = preparer.analysis, list[Table | Plot](), dict[str, Any]()
    dataset = expected if data is None else data
    dataset = model.asimov(model.parameters.start) if dataset is None else dataset
    if regions.failure:
        items.append(Table("Confidence intervals", [], [], regions.failure, regions.failure))
    if found := regions.found:
        caption = "The 68% and 95% regions of each parameter."
        items += [*found.tables(), Plot.single("intervals", caption, found.plot)]
        content["intervals"] = found.to_dict()
    for name, tests in ((name, each) for name, each in regions.tests.items() if each):
        table = coverage_table(tests)
        items.append(replace(table, title=f"How often the true {name} is kept"))
    with suppress(FitError, InputError):
        whole = correlations(model, dataset)
        names = [name for name in analysis.quoted if name in whole.names]
        matrix = np.array([[whole[a, b] for b in names] for a in names])
        content["correlations"] = {"names": names, "matrix": matrix.tolist()}
        rows = [[a, *(f"{x:z.2f}" for x in row)] for a, row in zip(names, matrix, strict=True)]
        if len(names) > 1:
            items.append(Table("Correlations of the parameters", ["", *names], rows))
            caption = "The parameters' correlations, in per cent."
            draw = lambda ax: plot_correlations(names, matrix, ax=ax)  # noqa: E731
            items.append(Plot.single("correlations", caption, draw))
    pairs = [*combinations((n for n in analysis.quoted if n in analysis.references), 2)]
    if "correlations" in content and len(pairs) > _MOST_CONTOURS:
        pairs.sort(key=lambda pair: -abs(whole[pair]) if {*pair} <= {*names} else 0.0)
    panels = []
    for x, y in pairs[:_MOST_CONTOURS]:
        with suppress(FitError):
            panels.append(scan_2d(model, dataset, x=x, y=y, **_options(preparer)).plot)
    if panels:
        caption = "The 68% and 95% regions of each pair, with the other parameters profiled."
        items.append(Plot.grid("contours", caption, panels, 3))
    text = "These are expected results, with every parameter at its reference." * (data is None)
    if external := ", ".join(n for n in analysis.systematics if n not in analysis.fitted()):
        text += f" They leave out the external systematics: {external}."
    return Section(
        "Parameters", text.strip(), as_expected(items) if data is None else items
    ), content | {"expected": data is None}


def as_expected(items: Sequence[Table | Plot]) -> list[Table | Plot]:
    """With titles that say so, since the terminal shows tables without their section's text."""
    return [
        replace(each, title=f"{each.title} (expected)") if isinstance(each, Table) else each
        for each in items
    ]


def _options(preparer: Preparer) -> dict[str, Any]:
    analysis = preparer.analysis
    choice = analysis.inference.choice if analysis.inference else {}
    return {"seed": analysis.ensemble.seed, "workers": preparer.workers, **choice}
