"""One table of a measurement's uncertainties, profiled and external, and the fit's diagnostics."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.storage.files import FORMAT, write_json
from topstat.analysis.build.built import Built
from topstat.analysis.build.toys import Toys
from topstat.analysis.config.schema import Analysis
from topstat.analysis.results.advice import Advice
from topstat.ensembles.measurement import Measurement
from topstat.ensembles.shifts import Shift, quadrature_sum, sides_in_quadrature
from topstat.ensembles.summary import Summary
from topstat.fitting.single import WITHHELD, FitResult, blind_note
from topstat.inference.blind import EXPECTED_NOTE, blind_ranking
from topstat.inference.breakdown import Breakdown, GroupError, breakdown
from topstat.inference.goodness_of_fit import GoodnessOfFit
from topstat.inference.profile import FitError
from topstat.inference.ranking import ranking
from topstat.inference.results import Result
from topstat.inference.yields import yields
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import MISSING, Table, decimals
from topstat.unbinned.mixture import Mixture

_RANKED = 20
_PARABOLIC = 0.1


@dataclass(frozen=True)
class Share:
    """A group's part of the fit's error, its shifts' sum with that sum's error, and both.

    `below` and `above` are the shifts' sums on each side of the result.
    """

    profiled: float | None
    external: float | None
    external_error: float | None
    total: float
    below: float
    above: float

    @classmethod
    def of(cls, profiled: float | None, shifts: list[Shift]) -> "Share":
        """Add them in quadrature."""
        outside = quadrature_sum(each.counted for each in shifts)
        value, error = (outside.value, outside.error) if shifts else (None, None)
        total = math.hypot(profiled or 0.0, outside.value)
        return cls(profiled, value, error, total, *sides_in_quadrature(shifts))


@dataclass(frozen=True, repr=False)
class Budget(Result):
    """Each column adds up in quadrature. `expected` says that it is not the data's."""

    poi: str
    expected: bool
    groups: dict[str, Share]
    systematic: Share
    statistical: float
    total: float

    def tables(self) -> list[Table]:
        places = decimals(self.statistical) + 1

        def text(value: float | None) -> str:
            return MISSING if value is None or math.isnan(value) else f"{value:.{places}f}"

        def sides(share: Share, *others: float) -> str:
            below, above = (text(math.hypot(x, *others)) for x in (share.below, share.above))
            return below if below == above else f"+{above} −{below}"

        rows = [
            [
                name,
                text(each.profiled),
                (MISSING if each.external is None else sides(each))
                + f" ± {text(each.external_error)}" * bool(each.external_error),
                sides(each, each.profiled or 0.0),
            ]
            for name, each in (*self.groups.items(), ("all systematics", self.systematic))
        ]
        total = sides(self.systematic, self.systematic.profiled or 0.0, self.statistical)
        rows += [["statistical", "", "", text(self.statistical)], ["total", "", "", total]]
        note = (
            f"A profiled systematic is in the {'expected ' * self.expected}fit. Its part is how "
            "much the result would scatter if only its constraint were measured again; a free one "
            "is in the statistical error. An external one shifts the result from outside the fit. "
            "The parts add in quadrature. Once the result is unblinded, they are taken at its "
            "fitted value."
        )
        return [
            Table(
                f"Uncertainties of {self.poi}",
                ["group", "profiled", "external", "both"],
                rows,
                note,
            )
        ]


def budget_sections(
    analysis: Analysis,
    built: Built,
    toys: Toys,
    summary: Summary,
    uncounted: Collection[str],
    measurement: Measurement | None,
    folder: Path,
    shift: float | None,
    goodness: GoodnessOfFit | None,
    *,
    brief: bool,
    ranked: bool = True,
) -> tuple[Budget | None, list[Table], list[Section]]:
    """The budget, its tables and the fit's diagnostics, where the shifts do not say it all.

    The `uncounted` shifts are in the fit's own error. It may be `brief` if the ensemble's table
    has the shifts that are quoted. Only one that is `ranked` has diagnostics.
    `shift` is what a blind fit's POI was moved by.
    """
    grouped, model = any(spec.group for spec in analysis.systematics.values()), built.model
    try:
        expected = _expected(model, toys, model.parameters.start)
        parts = cache(partial(breakdown, model, expected, groups=built.profiled))
        budget = _budget(analysis, built, toys, summary, uncounted, measurement, parts)
        advice = Advice(analysis, built, toys, summary, uncounted, expected, parts).tables()
        if brief and not (built.nuisances or built.profiled or grouped):
            return budget, advice, []
        write_json(folder / "uncertainties.json", {"format": FORMAT, **budget.to_dict()})
        dataset = model.asimov(model.parameters.start) if built.dataset is None else built.dataset
        diagnostics = _diagnostics(built, dataset, folder, shift, goodness) if ranked else []
        return budget, [*budget.tables(), *advice], diagnostics
    except FitError as error:
        reason = error if shift is None else WITHHELD
        return None, [Table("Uncertainties", [], [], f"They cannot be split: {reason}.")], []


def _budget(
    analysis: Analysis,
    built: Built,
    toys: Toys,
    summary: Summary,
    uncounted: Collection[str],
    measurement: Measurement | None,
    at_start: Callable[[], Breakdown],
) -> Budget:
    group_of = analysis.group_of
    members, shifts = defaultdict[str, list[str]](list), defaultdict(list)
    for name, own in built.profiled.items():
        members[group_of(name)] += own
    for name, shift in (summary.systematics or {}).items():
        if name not in uncounted:
            shifts[group_of(name)].append(shift)
    if measurement and measurement.calibration:
        shifts["calibration"].append(Shift(measurement.calibration, 0.0))
    valid = measurement if measurement and measurement.fit.valid else None
    # A strength's parts grow with it, so the reference's cannot be scaled to a blind one's error.
    valid = None if valid and valid.blind and analysis.parameter.strength else valid
    if valid and not valid.blind:
        parts, groups_of = _at_fit(built, toys, valid.fit, members), {}
    else:
        parts, groups_of = at_start(), {name: group_of(name) for name in built.profiled}
    error = valid.error if valid else None
    error = error or (summary.expected_error.value if summary.expected_error else None)
    statistical, sizes = _parts_of(parts, error)
    profiled = dict[str, float]()
    for name, size in sizes.items():
        group = groups_of.get(name, name)
        profiled[group] = math.hypot(profiled.get(group, 0.0), size)
    groups = {
        name: Share.of(profiled.get(name), shifts.get(name, [])) for name in {**profiled, **shifts}
    }
    everything = [shift for group in shifts.values() for shift in group]
    systematic = Share.of(math.hypot(*sizes.values()), everything)
    return Budget(
        poi=summary.poi,
        expected=valid is None,
        groups=dict(sorted(groups.items(), key=lambda item: -item[1].total)),
        systematic=systematic,
        statistical=statistical,
        total=math.hypot(statistical, systematic.total),
    )


def _parts_of(parts: Breakdown, error: float | None) -> tuple[float, dict[str, float]]:
    """The statistical part of a quoted error, and each group's. A free one has none of its own.

    A lopsided systematic widens the interval beyond the Hessian's error. That rest goes to the
    groups whose holding narrows the interval by more than their parts explain.
    """
    groups = {name: each for name, each in parts.groups.items() if not math.isnan(each.additive)}
    whole, interval = parts.total.additive, (parts.total.up + parts.total.down) / 2
    variances = np.array([each.additive**2 for each in groups.values()])
    held = np.array([(each.up**2 + each.down**2) / 2 for each in groups.values()])
    beyond = np.maximum(held - variances, 0.0)
    if interval > (1 + _PARABOLIC) * whole and beyond.sum() > 0 and not parts.at_bound:
        rest = min(interval**2 - whole**2, beyond.sum())
        variances, whole = variances + rest * beyond / beyond.sum(), math.sqrt(whole**2 + rest)
    scale = error / whole if error else 1.0
    sizes = (scale * np.sqrt(variances)).tolist()
    return scale * parts.statistical.additive, dict(zip(groups, sizes, strict=True))


def _at_fit(built: Built, toys: Toys, fit: FitResult, groups: Mapping[str, list[str]]) -> Breakdown:
    """The data's; or, if their Hessian is far from their interval, that of the data expected there.

    It can be so where templates have kinks.
    """
    model, at = built.model, fit.values
    with suppress(FitError):
        found = breakdown(model, built.dataset, groups=groups)
        # If only the statistical error agrees, a systematic is lopsided, and the Hessian is sound.
        if not found.at_bound and any(map(_is_parabolic, (found.total, found.statistical))):
            return found
    if fit.interval and fit[poi := str(model.parameters.poi)].at_bound:
        # On its bound the POI follows no constraint.
        at = model.parameters.widened.values({poi: sum(fit.interval) / 2}, base=at)
    return breakdown(model, _expected(model, toys, at), groups=groups)


def _is_parabolic(error: GroupError) -> bool:
    return math.isclose(error.additive, (error.up + error.down) / 2, rel_tol=_PARABOLIC)


def _expected(model: Likelihood, toys: Toys, values: Floats) -> Sized:
    """A ratio's own Asimov data are of its summaries, which say less than the pool's events."""
    is_ratio = isinstance(model, Mixture) and model.is_ratio
    return toys.reference.supply(model).asimov() if is_ratio else model.asimov(values)


def _diagnostics(
    built: Built,
    dataset: Sized,
    folder: Path,
    shift: float | None,
    goodness: GoodnessOfFit | None,
) -> list[Section]:
    model, sections = built.model, []
    if not (isinstance(model, BinnedModel) or (built.profiled and built.dataset is not None)):
        return []
    blind = shift is not None
    if shift is not None and math.isnan(shift):
        return []
    ranked = ranking(model, dataset) if shift is None else blind_ranking(model, dataset, shift)
    if ranked.impacts:
        write_json(folder / "ranking.json", {"format": FORMAT, "blind": blind, **ranked.to_dict()})
        (table,) = ranked.tables()
        plot = Plot(
            "ranking",
            "The largest impacts, with their parameters' pulls.",
            lambda figure: ranked.plot(ax=figure.add_subplot()),
            (2, 2),
        )
        sections.append(
            Section(
                "Ranking",
                f"{blind_note(ranked.poi)} {EXPECTED_NOTE}" * blind,
                [plot, replace(table, rows=table.rows[:_RANKED])],
            )
        )
    tables = goodness.tables() if goodness else []
    if blind:
        sections += [Section("After the fit", "", tables)] if tables else []
    elif built.dataset is not None and isinstance(model, BinnedModel):
        fitted = yields(model, dataset)
        sections.append(Section("After the fit", "", [*tables, *fitted.tables()]))
    return sections
