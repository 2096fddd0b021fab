"""The same analysis with more data."""

import math
from dataclasses import replace

from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.analysis.build.bootstrap import ROW
from topstat.analysis.build.toys import Toys
from topstat.analysis.config.tables import EnsembleSpec
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.calibration import Slope
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.pool_errors import Effects
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import Centre, Shift, measure_shift
from topstat.ensembles.sources import ToySource
from topstat.ensembles.summary import Summary
from topstat.ensembles.total import AtLuminosity, total_error, toys_at_rest
from topstat.ensembles.toys import Plan, Point
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import Amount, Subsample

_MOST_TOYS = 2000


def at_luminosities(
    model: Likelihood, toys: Toys, summary: Summary, spec: EnsembleSpec, workers: int | None
) -> tuple[dict[float, PointSummary], Summary]:
    """The toys at each of the factors on the data, and the summary with their errors.

    The shifts are those of Asimov fits, and the calibration slope stays.
    """
    if not spec.luminosities:
        return {}, summary
    plan = Plan(min(spec.toys, _MOST_TOYS), spec.seed, "none", workers)
    line, nominal, reference = summary.calibration, toys.nominal, toys.reference
    slope, counted = (
        Slope(line.slope.value) if line else Slope(),
        [s for s in toys.systematics if s.in_total],
    )
    models = {factor: scaled_model(model, factor) for factor in spec.luminosities}
    shifts: dict[float, list[Shift]] = {factor: [] for factor in models}

    def centres(source: ToySource) -> list[Centre]:
        ready = source.encoded_by(model)
        try:
            fits = asimov_fits([Point(models[x], ready.scaled(x)) for x in models], workers=1)
        except InputError:
            # The total is then missing, which must not cost the run its other results.
            return [Centre(math.nan, Effects())] * len(models)
        return [Centre(fit.median.value - fit.truth, effects) for fit, effects in fits]

    groups = [[p.source for p in s.points(model, reference, paired=False)] for s in counted]
    distinct = {id(source): source for group in groups for source in group}
    fitted = dict(
        zip(distinct, map_blocks(centres, [*distinct.values()], workers=workers), strict=True)
    )
    for systematic, group in zip(counted, groups, strict=True):
        for factor, *sides in zip(models, *(fitted[id(each)] for each in group), strict=True):
            shifts[factor].append(measure_shift(systematic, sides, slope))

    points, errors, own = {}, {}, summary.points[summary.reference_point].median.pool_error
    for factor, larger in models.items():
        source = nominal.scaled(factor).for_pois()
        found = ensemble(larger, source, toys=plan.toys, seed=plan.seed, workers=workers, label="")
        points[factor] = point = found.summary.points[0]
        spread = (toys_at_rest(larger, source, toys.systematics, plan) or [point])[0].width
        # The line is as uncertain as its pools make the fit.
        simulation = line.offset.error * point.median.pool_error / own if line and own else 0.0
        simulation = math.hypot(simulation, line.misfit if line else 0.0)
        if template := (summary.systematics or {}).get(ROW):
            shifts[factor] += [template] * (not isinstance(model, BinnedModel))
        scale = 1 / abs(slope.value)
        total = total_error(spread.scaled(scale), shifts[factor], simulation * scale)
        errors[f"{factor:g}"] = AtLuminosity(point.width.scaled(scale), total)
    return points, replace(summary, luminosities=errors)


def scaled_model(model: Likelihood, factor: float) -> Likelihood:
    """The model of `factor` times the data. Every constraint keeps its relative width."""
    if isinstance(model, Mixture):
        return model.with_subsamples([_scaled(part, factor) for part in model.subsamples])
    assert isinstance(model, HistogramModel)
    if isinstance(model, DiscriminantModel):
        return model.with_workspace(Workspace.of(model.unshifted.specification().scaled(factor)))
    return HistogramModel(model.specification.scaled(factor))


def _scaled(part: Subsample, factor: float) -> Subsample:
    amounts = {
        process: Amount(value * factor, error and error * factor)
        for process, (value, error) in part.amounts.items()
    }
    events = part.events and part.events * factor
    return replace(part, events=events, amounts=amounts if part.extended else part.amounts)
