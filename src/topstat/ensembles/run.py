"""Running an ensemble test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import cast

import numpy as np

from topstat._support.arrays import Floats, plain
from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.files import AnyPath
from topstat._support.storage.folders import Output, ResultFolder
from topstat._support.storage.shards import ShardDone
from topstat.ensembles.asimov import AsimovFit, asimov_fits_by_poi
from topstat.ensembles.calibration import Calibration, Slope
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.from_priors import FromPriors
from topstat.ensembles.joint import JointToys, joint_of
from topstat.ensembles.linearity import labelled, line_among_others, nearest, other_truths
from topstat.ensembles.morphing_checks import morphing_checks
from topstat.ensembles.point_statistics import PointSummary, summarise
from topstat.ensembles.pool_errors import Effects, Influence
from topstat.ensembles.recording import Destination, Recorded, Recorder
from topstat.ensembles.replay import Design
from topstat.ensembles.result import ENSEMBLE_ENTRIES, TOYS, VARIED_TOYS, Ensemble
from topstat.ensembles.shifts import (
    Centre,
    Shift,
    Systematic,
    centres_of,
    measure_shift,
    quadrature_sum,
)
from topstat.ensembles.sources import OwnModel, ToySource
from topstat.ensembles.summary import Summary
from topstat.ensembles.total import TotalError, change_at_rest, moved, total_error, toys_at_rest
from topstat.ensembles.toys import Plan, Point
from topstat.ensembles.user_sources import OtherModel, pools
from topstat.ensembles.verdict import Tolerances, closure, count_checks, overall, run_checks
from topstat.events.table import TableLike, is_table
from topstat.fitting.batch import Errors
from topstat.model.base import Likelihood, check_is_model

# With this share of toys on a bound, their median or their width can no longer be relied on.
_CUTS_A_MEDIAN, _CUTS_A_WIDTH = 0.25, 0.15
_RECORDED = ("names", "start", "lower", "upper", "scale", "fixed", "constrained", "poi")


def ensemble(
    model: Likelihood,
    source: ToySource | Sequence[ToySource] | Likelihood | TableLike | None = None,
    *,
    toys: int = 2000,
    seed: int = 0,
    systematics: Sequence[Systematic] = (),
    reference: float | Mapping[str, float] | None = None,
    asimov: bool = False,
    errors: Errors | None = None,
    tolerances: Tolerances | Mapping[str, float] | None = None,
    keep_data: bool = False,
    workers: int | None = None,
    label: str = "toys",
    out: AnyPath | Destination | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Test a fit on many pseudo-experiments (toys), whose true values are known.

    The toys show whether the fit is biased, whether its intervals cover the truth as often as they
    should, and what error to expect. Sources at several true values give the calibration line: the
    median fitted value against the true one. Each parameter of interest gets its own figures and
    checks, with the others profiled: see `Summary.of_poi`. Their joint regions are tested too.

    Parameters
    ----------
    model
        The likelihood that fits every toy.
    source
        What the toys are drawn from: a `Pool`, `OwnModel`, `FromPriors` or `OtherModel`, or a list
        of them with one for each true value; a table of simulated events (see `pools`); or another
        model. By default it is the model itself at its starting values, which tests the fit but not
        the model.
    toys
        The number of pseudo-experiments from each source.
    seed
        The seed of the random numbers. The same seed gives the same result.
    systematics
        Variations of the source, each a `Systematic`, whose shifts are measured.
    reference
        Shifts and the expected error are taken at the source whose truth is nearest this; by
        default, the starting value. With several parameters of interest, give values by name; a
        plain number is the first one's.
    asimov
        Take the line, the expected error and the shifts from one fit to each source's expected data
        (its Asimov dataset), and run toys only at the reference. This is much quicker.
    errors
        Where each toy's error comes from: "profile", the profile likelihood's interval, or
        "hessian", the curvature at the minimum. The default is "hessian" for a binned model without
        flat priors, and else "profile". Coverage is always that of the profile interval.
    tolerances
        How far from ideal the figures may be: `Tolerances`, or a dict of those to change.
    keep_data
        Keep each toy's bin counts and auxiliary data too, in the column `data`. For binned models.
    workers
        The number of threads; by default, one for each core. It does not change the result.
    label
        The name of the progress bar.
    out
        A folder to which toys are written as they finish, so that they need not fit in memory. The
        same call then resumes the run, and one with more toys extends it.
    overwrite
        Replace another run's results in `out`, which are otherwise refused.

    Returns
    -------
    Ensemble
        Its `summary` holds the `verdict`, the figures of each of the `points`, the `calibration`
        line and the shifts of the `systematics`. `toys` is a table with a row for each toy.

    Examples
    --------
    With 50 signal events over a background of 100, the error on the signal strength is √150/50 =
    0.24, and the pulls, (fitted − true)/error, have a width of 1:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> result = topstat.ensemble(topstat.build_model(samples, poi="mu"), toys=4000)
    >>> (point,) = result.summary.points
    >>> print(f"{point.median_error.value:.2f} {point.pull_width.value:.1f}")
    0.24 1.0
    >>> result.summary.verdict
    'pass'
    """
    check_is_model(model)
    toys, seed, asimov, keep_data = map(plain, (toys, seed, asimov, keep_data))
    changes = vars(tolerances) if isinstance(tolerances, Tolerances) else dict(tolerances or {})
    tolerances = Tolerances.with_changes(plain(changes))
    parameters = model.parameters
    for poi in parameters.poi_indices:
        if parameters.still[poi]:
            raise InputError(f"the parameter of interest, {parameters.names[poi]}, is fixed")
    if len({systematic.name for systematic in systematics}) < len(systematics):
        raise InputError("two systematics have the same name")
    sources = _as_sources(model, source)
    if any(from_priors := [isinstance(each, FromPriors) for each in sources]):
        if systematics:
            raise InputError(
                "toys from the priors already vary every systematic; measure shifts in a run of "
                "the usual toys"
            )
        if not all(from_priors):
            raise InputError("toys from the priors are an ensemble of their own; run them apart")
    errors = errors or ("profile" if model.prefers_profile else "hessian")
    plan = Plan(toys, seed, errors, workers, keep_data)

    wanted = _reference_values(model, reference)
    design = Design(model, sources, systematics)
    test = partial(_test, design, plan, wanted, asimov, tolerances, label)
    if out is None or isinstance(out, Destination):
        return test(out)
    settings = {
        "parameters": repr([np.asarray(getattr(parameters, key)).tolist() for key in _RECORDED]),
        "sources": [each.kind for each in sources],
        "systematics": [each.labels for each in systematics],
        "reference": wanted[0],
        "asimov": asimov,
        "seed": seed,
        "errors": errors,
        "keep_data": keep_data,
    }
    if others := list(zip(parameters.pois, wanted, strict=True))[1:]:
        settings["parameters of interest"] = repr(others)
    folder = ResultFolder.choose(
        Output(out, overwrite),
        "",
        entries=ENSEMBLE_ENTRIES,
        settings=settings,
        toys=toys,
        several_pois=bool(others),
    )
    with folder.writing() as draft:
        result = test(Destination(folder))
        result.save(draft)
    return result


def _reference_values(model: Likelihood, given: float | Mapping[str, float] | None) -> list[float]:
    """Each POI's, which is by default its start."""
    pois = model.parameters.pois
    named = given if isinstance(given, Mapping) else {} if given is None else {pois[0]: given}
    for name in named.keys() - set(pois):
        raise unknown_name("parameter of interest", name, pois)
    return [float(named.get(name, model.start[name])) for name in pois]


@dataclass(eq=False)
class _Findings:
    """What a run has found so far of one parameter of interest."""

    asimov: list[AsimovFit] | None = None
    asimov_error: float | None = None
    line: Calibration | None = None
    slope: Slope = field(default_factory=Slope)
    points: list[PointSummary] = field(default_factory=list)
    influences: list[Influence] = field(default_factory=list)
    shifts: dict[str, Shift] = field(default_factory=dict)

    def add_asimov(
        self,
        found: Sequence[tuple[AsimovFit, Effects]],
        central: int,
        others: dict[str, Floats] | None,
    ) -> None:
        self.asimov, effects = [fit for fit, _ in found], [each for _, each in found]
        self.asimov_error, reference = self.asimov[central].error, self.asimov[central].truth
        line = line_among_others(self.asimov, effects, reference, self.asimov_error, others)
        self.line, self.slope = line or (None, Slope())

    def add_toys(
        self, results: Sequence[Recorded], central: int, others: dict[str, Floats] | None
    ) -> None:
        self.points = points = labelled([summarise(result) for result in results], results, central)
        self.influences = [result.influence for result in results]
        clear = [i for i, p in enumerate(points) if p.at_bound <= _CUTS_A_MEDIAN * p.toys]
        used = clear if len(clear) > 1 else range(len(points))
        effects, reference = [self.influences[i].centre for i in used], points[central].truth
        others = others and {name: moves[list(used)] for name, moves in others.items()}
        error = points[central].median_error.value
        if line := line_among_others([points[i] for i in used], effects, reference, error, others):
            self.line, self.slope = line

    def add_shift(self, systematic: Systematic, sides: Sequence[Recorded], central: int) -> None:
        point = self.points[central]
        self.shifts[systematic.name] = replace(
            measure_shift(systematic, centres_of(sides, point.median_error.value), self.slope),
            at_bound=any(side.at_bound > _CUTS_A_MEDIAN * point.toys for side in sides) or None,
            failed=sum(side.failed for side in sides),
        )

    def add_asimov_shift(
        self, systematic: Systematic, sides: Sequence[tuple[AsimovFit, Effects]]
    ) -> None:
        centres = [Centre(fit.median.value - fit.truth, effects) for fit, effects in sides]
        self.shifts[systematic.name] = replace(
            measure_shift(systematic, centres, self.slope),
            at_bound=any(fit.at_bound for fit, _ in sides) or None,
        )

    def expected_error(self, central: int) -> Estimate | None:
        """The width at the reference, over the slope. Toys at one truth give none."""
        error = self.asimov_error
        if self.line is None:
            return None if error is None else Estimate(error)
        width = self.points[central].width if error is None else Estimate(error, 0.0)
        return _expected_error(width, self.line)

    def total_error(
        self, central: int, spread: Estimate | None, names: Sequence[str]
    ) -> TotalError | None:
        """With the named shifts. `spread` replaces the toys' own, where that holds systematics."""
        line, expected = self.line, self.expected_error(central)
        if expected is None:
            return None
        if spread:
            expected = _expected_error(spread, line) if line else spread
        on_pools = line and any(point.median.pool_error for point in self.points)
        simulation = (
            line.error_at(line.reference) / abs(line.slope.value) if line and on_pools else 0.0
        )
        return total_error(expected, [self.shifts[name] for name in names], simulation)


def _test(
    design: Design,
    plan: Plan,
    wanted: Sequence[float],
    asimov: bool,
    tolerances: Tolerances,
    label: str,
    out: Destination | None,
) -> Ensemble:
    model, sources, systematics = design.model, design.sources, design.systematics
    parameters, findings = model.parameters, [_Findings() for _ in wanted]
    nominal, varied = (out.recorder(name) if out else Recorder() for name in (TOYS, VARIED_TOYS))
    if asimov:
        by_poi = asimov_fits_by_poi([Point(model, each) for each in sources], workers=plan.workers)
        truths = np.transpose([[fit.truth for fit, _ in each] for each in by_poi])
        central = nearest(parameters, truths, wanted)
        for place, (found, fits) in enumerate(zip(findings, by_poi, strict=True)):
            found.add_asimov(fits, central, other_truths(parameters, truths, central, place))
        sources = [sources[central]]
    results = nominal.run(
        [Point(model, each) for each in sources], range(len(sources)), plan, label
    )
    truths = np.array([result.truth[parameters.poi_indices] for result in results])
    central = nearest(parameters, truths, wanted)

    def run_sides(systematic: Systematic) -> list[Recorded]:
        sides, bare = systematic.points(model, sources[central]), replace(plan, keep_data=False)
        named = f"{label}: {systematic.name}"
        return varied.run(sides, systematic.labels, replace(bare, errors="none"), named)

    if nominal.shard:
        for systematic in () if asimov else systematics:
            run_sides(systematic)
        raise ShardDone
    for place, found in enumerate(findings):
        own = [result.of_poi(place) for result in results]
        found.add_toys(own, central, other_truths(parameters, truths, central, place))
    if asimov and systematics:
        _add_asimov_shifts(findings, design, sources[central], plan.workers, label)
    for systematic in () if asimov else systematics:
        sides = run_sides(systematic)
        for place, found in enumerate(findings):
            found.add_shift(systematic, [side.of_poi(place) for side in sides], central)

    together = [JointToys.of(result) for result in results if len(findings) > 1]
    among = sum(count_checks(found.points, found.line) for found in findings)
    among += JointToys.count_checks(together)
    own_toys = all(isinstance(source, OwnModel) for source in sources)
    resting = cache(lambda point: toys_at_rest(model, sources[point], systematics, plan))

    def summary_of(name: str, found: _Findings) -> Summary:
        points, influences, line = found.points, found.influences, found.line
        alone = model.with_parameters(parameters.with_poi(name))
        typical = _unbounded(points, central) if line and line.offset.pool_error else central
        at_rest = resting(typical)[parameters.pois.index(name)] if resting(typical) else None
        judged = points
        if at_rest and (change := change_at_rest(points[typical], at_rest)):
            judged = [replace(each, median=moved(each.median, change)) for each in points]
            if line and not asimov:
                found.line = line = replace(line, offset=moved(line.offset, change))
        checks = run_checks(judged, influences, line, tolerances, among)
        checks += morphing_checks(alone, own_toys=own_toys)
        counted = [each.name for each in systematics if each.in_total]
        summed = [found.shifts[n].counted for n in counted if not found.shifts[n].profiled]
        on_pools = any(point.median.pool_error for point in points)
        return Summary(
            poi=name,
            verdict=overall(checks),
            source=sources[central].kind,
            seed=plan.seed,
            reference_point=central,
            points=points,
            checks=checks,
            calibration=line,
            expected_error=found.expected_error(typical),
            total_error=found.total_error(typical, at_rest.width if at_rest else None, counted),
            closure=closure(points, influences, line) if line and on_pools else None,
            systematics=found.shifts or None,
            systematic_total=quadrature_sum(summed) if summed else None,
            asimov=found.asimov,
        )

    first, *others = map(summary_of, parameters.pois, findings)
    labels = [point.label for point in first.points]
    joint = joint_of(together, labels, central, tolerances, among) if together else None
    summary = replace(first, other_pois={each.poi: each for each in others} or None, joint=joint)
    summary = summary.with_checks(first.checks)
    return Ensemble(summary, nominal.rows, varied.rows, findings[0].influences, design)


def _as_sources(
    model: Likelihood, source: ToySource | Sequence[ToySource] | Likelihood | TableLike | None
) -> list[ToySource]:
    if isinstance(source, Likelihood):
        return [OtherModel(source)]
    if is_table(source):
        return list(pools(model, source))
    sources = list(source) if isinstance(source, list | tuple) else [source or OwnModel()]
    if not sources or not all(isinstance(each, ToySource) for each in sources):
        raise InputError(
            "the source must be a table of events, a model, a ToySource or a list of Sources; "
            "read several files with topstat.read, and make pools with topstat.pools"
        )
    return cast(list[ToySource], sources)


def _add_asimov_shifts(
    findings: Sequence[_Findings],
    design: Design,
    reference: ToySource,
    workers: int | None,
    label: str,
) -> None:
    groups = [each.points(design.model, reference, paired=False) for each in design.systematics]
    points = [point for group in groups for point in group]
    by_poi = asimov_fits_by_poi(points, workers=workers, label=f"{label}: shifts")
    for found, fits in zip(findings, map(iter, by_poi), strict=True):
        for systematic, group in zip(design.systematics, groups, strict=True):
            found.add_asimov_shift(systematic, [next(fits) for _ in group])


def _unbounded(points: Sequence[PointSummary], central: int) -> int:
    """The point nearest the reference whose spread no bound cuts short; or else the reference."""
    free = [i for i, point in enumerate(points) if point.at_bound < _CUTS_A_WIDTH * point.toys]
    free = free or [central]
    return min(free, key=lambda i: (abs(points[i].truth - points[central].truth), i != central))


def _expected_error(width: Estimate, line: Calibration) -> Estimate:
    width, slope = width.scaled(1 / abs(line.slope.value)), line.slope
    from_slope = slope.scaled(width.value / slope.value)
    error = (width.error**2 + from_slope.error**2) ** 0.5
    return Estimate(width.value, error, (width.pool_error**2 + from_slope.pool_error**2) ** 0.5)
