"""Running an ensemble test."""

from collections.abc import Sequence
from dataclasses import replace

from topstat.ensembles.calibration import Calibration, fit_line
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.origins import OtherModel, pools
from topstat.ensembles.points import PointSummary, summarise
from topstat.ensembles.result import Ensemble
from topstat.ensembles.rows import toy_table
from topstat.ensembles.shifts import Systematic, measure_shift, quadrature_sum
from topstat.ensembles.sources import OwnModel, Source
from topstat.ensembles.summary import Summary
from topstat.ensembles.toys import Plan, Point, run_points
from topstat.ensembles.verdict import Tolerances, closure, overall, run_checks
from topstat.errors import InputError
from topstat.events.table import Events
from topstat.fitting.batch import Errors
from topstat.likelihood.base import Likelihood
from topstat.likelihood.unbinned.mixture import Mixture

_SIDES = ("nominal", "up", "down")


def ensemble(
    model: Likelihood,
    source: Source | Sequence[Source] | Likelihood | Events | None = None,
    *,
    toys: int = 2000,
    seed: int = 0,
    systematics: Sequence[Systematic] = (),
    reference: float | None = None,
    errors: Errors | None = None,
    tolerances: Tolerances | None = None,
    keep_data: bool = False,
    workers: int | None = None,
    label: str = "toys",
) -> Ensemble:
    """Fit `toys` pseudo-experiments from each source, and judge the fit by them.

    A source is a `Pool`, events (see `pools`), another model, or by default the model itself at
    its starting values. Sources at several truths give the linearity line.
    Shifts and the expected error are taken at the point nearest
    `reference`, by default the POI's starting value. `errors` is "profile" or "hessian", by
    default the first for a mixture and the second for a workspace; coverage is always that of
    the profile interval. The result does not depend on `workers`.
    """
    parameters = model.parameters
    if parameters.fixed[parameters.poi_index]:
        raise InputError(f"the parameter of interest, {parameters.poi}, is fixed")
    if len({systematic.name for systematic in systematics}) < len(systematics):
        raise InputError("two systematics have the same name")
    sources = _as_sources(model, source)
    errors = errors or ("profile" if isinstance(model, Mixture) else "hessian")
    plan = Plan(toys, seed, errors, workers, keep_data)

    results = run_points([Point(model, each) for each in sources], plan, label)
    points = [summarise(result) for result in results]
    influences = [result.influence for result in results]
    wanted = parameters.start[parameters.poi_index] if reference is None else reference
    central = min(range(len(points)), key=lambda index: abs(points[index].truth - wanted))
    line = fit_line(points, [each.centre for each in influences], points[central].truth)
    checks = run_checks(points, influences, line, tolerances or Tolerances())

    shifts, varied, labels = {}, [], []
    for systematic in systematics:
        sides = run_points(
            systematic.points(model, sources[central]),
            replace(plan, errors="none", keep_data=False),
            f"{label}: {systematic.name}",
        )
        shifts[systematic.name] = measure_shift(sides, line.slope.value if line else 1.0)
        varied += sides
        labels += [f"{systematic.name}:{side}" for side in _SIDES[: len(sides)]]
    summed = [shifts[systematic.name] for systematic in systematics if systematic.in_total]

    on_pools = any(point.median.pool_error for point in points)
    summary = Summary(
        poi=parameters.names[parameters.poi_index],
        verdict=overall(checks),
        source=sources[central].kind,
        seed=seed,
        points=points,
        checks=checks,
        calibration=line,
        expected_error=_expected_error(points[central], line) if line else None,
        closure=closure(points, influences, line) if line and on_pools else None,
        systematics=shifts or None,
        systematic_total=quadrature_sum(summed) if summed else None,
    )
    return Ensemble(
        summary, toy_table(results), toy_table(varied, labels=labels) if varied else None
    )


def _as_sources(
    model: Likelihood, source: Source | Sequence[Source] | Likelihood | Events | None
) -> list[Source]:
    if isinstance(source, Likelihood):
        return [OtherModel(source)]
    if isinstance(source, Events):
        return list(pools(model, source))
    return [source] if isinstance(source, Source) else list(source or [OwnModel()])


def _expected_error(point: PointSummary, line: Calibration) -> Estimate:
    width, slope = point.width.scaled(1 / line.slope.value), line.slope
    from_slope = slope.scaled(width.value / slope.value)
    error = (width.error**2 + from_slope.error**2) ** 0.5
    return Estimate(width.value, error, (width.pool_error**2 + from_slope.pool_error**2) ** 0.5)
