"""Running an ensemble test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from topstat._support.arrays import plain
from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath
from topstat._support.storage.folders import Output, ResultFolder
from topstat._support.storage.shards import ShardDone
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.calibration import Calibration, Slope, fit_line
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.morphing_checks import morphing_checks
from topstat.ensembles.origins import OtherModel, pools
from topstat.ensembles.points import PointSummary, summarise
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
from topstat.ensembles.sources import OwnModel, Source
from topstat.ensembles.summary import Summary
from topstat.ensembles.toys import Plan, Point
from topstat.ensembles.verdict import Tolerances, closure, overall, run_checks
from topstat.events.table import TableLike, is_table
from topstat.fitting.batch import Errors
from topstat.model.base import Likelihood, check_is_model

# With this share of toys on a bound, their median can no longer be relied on.
_CUTS_A_MEDIAN = 0.25
_RECORDED = ("names", "start", "lower", "upper", "scale", "fixed", "constrained", "poi")


def ensemble(
    model: Likelihood,
    source: Source | Sequence[Source] | Likelihood | TableLike | None = None,
    *,
    toys: int = 2000,
    seed: int = 0,
    systematics: Sequence[Systematic] = (),
    reference: float | None = None,
    asimov: bool = False,
    errors: Errors | None = None,
    tolerances: Tolerances | Mapping[str, float] | None = None,
    keep_data: bool = False,
    workers: int | None = None,
    label: str = "toys",
    out: AnyPath | Destination | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Fit `toys` pseudo-experiments from each source, and judge the fit by them.

    A source is a `Pool`, events (see `pools`), another model, or by default the model itself at
    its starting values. Sources at several truths give the linearity line.
    Shifts and the expected error are taken at the point nearest
    `reference`, by default the POI's starting value. `errors` is "profile" or "hessian", by
    default the second for a plain workspace and else the first; coverage is always that of
    the profile interval. The result does not depend on `workers`.

    With `asimov`, one weighted fit of each source gives the line, the expected error and the
    shifts, and toys are run only at the reference.

    With `out`, toys are written to that folder as they finish and need not fit in memory. The
    same call then resumes the run, and one with more toys extends it. Another run's folder is
    refused unless `overwrite` is set.
    """
    check_is_model(model)
    toys, seed, asimov, keep_data = map(plain, (toys, seed, asimov, keep_data))
    changes = vars(tolerances) if isinstance(tolerances, Tolerances) else dict(tolerances or {})
    tolerances = Tolerances.with_changes(plain(changes))
    parameters = model.parameters
    if parameters.fixed[parameters.poi_index]:
        raise InputError(f"the parameter of interest, {parameters.poi}, is fixed")
    if len({systematic.name for systematic in systematics}) < len(systematics):
        raise InputError("two systematics have the same name")
    sources = _as_sources(model, source)
    errors = errors or ("profile" if model.prefers_profile else "hessian")
    plan = Plan(toys, seed, errors, workers, keep_data)

    wanted = parameters.start[parameters.poi_index] if reference is None else reference
    design = Design(model, sources, systematics)
    test = partial(_test, design, plan, wanted, asimov, tolerances, label)
    if out is None or isinstance(out, Destination):
        return test(out)
    settings = {
        "parameters": repr([np.asarray(getattr(parameters, key)).tolist() for key in _RECORDED]),
        "sources": [each.kind for each in sources],
        "systematics": [each.labels for each in systematics],
        "reference": float(wanted),
        "asimov": asimov,
        "seed": seed,
        "errors": errors,
        "keep_data": keep_data,
    }
    folder = ResultFolder.choose(
        Output(out, overwrite), "", entries=ENSEMBLE_ENTRIES, settings=settings, toys=toys
    )
    with folder.writing() as draft:
        result = test(Destination(folder))
        result.save(draft)
    return result


def _test(
    design: Design,
    plan: Plan,
    wanted: float,
    asimov: bool,
    tolerances: Tolerances,
    label: str,
    out: Destination | None,
) -> Ensemble:
    model, sources, systematics = design.model, design.sources, design.systematics
    parameters, toys, workers = model.parameters, plan.toys, plan.workers
    nominal, varied = (out.recorder(name) if out else Recorder() for name in (TOYS, VARIED_TOYS))
    fitted, linearity = None, None
    if asimov:
        found = asimov_fits([Point(model, each) for each in sources], workers=workers)
        fitted, effects = [fit for fit, _ in found], [each for _, each in found]
        nearest = _nearest([fit.truth for fit in fitted], wanted)
        linearity, sources = fit_line(fitted, effects, fitted[nearest].truth), [sources[nearest]]
    results = nominal.run(
        [Point(model, each) for each in sources], range(len(sources)), plan, label
    )
    central = _nearest([result.true_value for result in results], wanted)

    def run_sides(systematic: Systematic) -> list[Recorded]:
        sides, bare = systematic.points(model, sources[central]), replace(plan, keep_data=False)
        named = f"{label}: {systematic.name}"
        return varied.run(sides, systematic.labels, replace(bare, errors="none"), named)

    if nominal.shard:
        for systematic in () if asimov else systematics:
            run_sides(systematic)
        raise ShardDone
    points = _labelled([summarise(result) for result in results], results)
    influences = [result.influence for result in results]
    clear = [i for i, point in enumerate(points) if point.at_bound <= _CUTS_A_MEDIAN * toys]
    on_line = clear if len(clear) > 1 else range(len(points))
    linearity = linearity or fit_line(
        [points[i] for i in on_line], [influences[i].centre for i in on_line], points[central].truth
    )
    line, slope = linearity or (None, Slope())
    checks = run_checks(points, influences, line, tolerances)
    checks += morphing_checks(model, own_toys=all(isinstance(s, OwnModel) for s in sources))
    width = Estimate(fitted[nearest].error, 0.0) if fitted else points[central].width

    shifts = {}
    if asimov:
        shifts = _asimov_shifts(model, sources[central], systematics, slope, workers, label)
    for systematic in () if asimov else systematics:
        sides = run_sides(systematic)
        shifts[systematic.name] = replace(
            measure_shift(systematic, centres_of(sides, points[central].median_error.value), slope),
            at_bound=any(side.at_bound > _CUTS_A_MEDIAN * toys for side in sides) or None,
            failed=sum(side.failed for side in sides),
        )
    summed = [shifts[each.name].counted for each in systematics if each.in_total]

    alone = Estimate(width.value) if asimov else None
    on_pools = any(point.median.pool_error for point in points)
    summary = Summary(
        poi=parameters.names[parameters.poi_index],
        verdict=overall(checks),
        source=sources[central].kind,
        seed=plan.seed,
        reference_point=central,
        points=points,
        checks=checks,
        calibration=line,
        expected_error=_expected_error(width, line) if line else alone,
        closure=closure(points, influences, line) if line and on_pools else None,
        systematics=shifts or None,
        systematic_total=quadrature_sum(summed) if summed else None,
        asimov=fitted,
    )
    return Ensemble(summary, nominal.rows, varied.rows, influences, design)


def _as_sources(
    model: Likelihood, source: Source | Sequence[Source] | Likelihood | TableLike | None
) -> list[Source]:
    if isinstance(source, Likelihood):
        return [OtherModel(source)]
    if is_table(source):
        return list(pools(model, source))
    sources = list(source) if isinstance(source, list | tuple) else [source or OwnModel()]
    if not sources or not all(isinstance(each, Source) for each in sources):
        raise InputError(
            "the source must be a table of events, a model, a Source or a list of Sources; "
            "read several files with topstat.read, and make pools with topstat.pools"
        )
    return cast(list[Source], sources)


def _labelled(points: list[PointSummary], results: Sequence[Recorded]) -> list[PointSummary]:
    """Where the POI does not tell the points apart, name the parameters that do."""
    if len({point.truth for point in points}) == len(points):
        return points
    names = results[0].parameters.names
    scanned = np.ptp([result.truth for result in results], axis=0) > 0
    scanned[results[0].parameters.poi_index] = False
    return [
        replace(point, at={names[i]: float(toys.truth[i]) for i in np.flatnonzero(scanned)})
        for point, toys in zip(points, results, strict=True)
    ]


def _nearest(truths: Sequence[float], wanted: float) -> int:
    return int(np.abs(np.subtract(truths, wanted)).argmin())


def _asimov_shifts(
    model: Likelihood,
    reference: Source,
    systematics: Sequence[Systematic],
    slope: Slope,
    workers: int | None,
    label: str,
) -> dict[str, Shift]:
    groups = [systematic.points(model, reference, paired=False) for systematic in systematics]
    points = [point for group in groups for point in group]
    found = iter(asimov_fits(points, workers=workers, label=f"{label}: shifts" if points else None))
    shifts = {}
    for systematic, group in zip(systematics, groups, strict=True):
        fits = [next(found) for _ in group]
        centres = [Centre(fit.median.value - fit.truth, effects) for fit, effects in fits]
        at_bound = any(fit.at_bound for fit, _ in fits) or None
        shifts[systematic.name] = replace(
            measure_shift(systematic, centres, slope), at_bound=at_bound
        )
    return shifts


def _expected_error(width: Estimate, line: Calibration) -> Estimate:
    width, slope = width.scaled(1 / abs(line.slope.value)), line.slope
    from_slope = slope.scaled(width.value / slope.value)
    error = (width.error**2 + from_slope.error**2) ** 0.5
    return Estimate(width.value, error, (width.pool_error**2 + from_slope.pool_error**2) ** 0.5)
