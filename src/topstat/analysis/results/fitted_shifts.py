"""External shifts at the fitted value, where they differ from those at the reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.analysis.build.toys import Toys
from topstat.analysis.samples.other_values import can_be_made
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.calibration import Slope
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import Centre, Shift, Systematic, measure_shift, quadrature_sum
from topstat.ensembles.sources import ToySource
from topstat.ensembles.summary import Summary
from topstat.fitting.single import FitResult
from topstat.histograms.noise import without_noise
from topstat.model.base import Likelihood
from topstat.model.parameters import FARTHEST

# Of the way from the reference to the next generated value.
_NEAR = 0.1


def with_shifts_at_fit(
    summary: Summary,
    preparer: Preparer,
    model: Likelihood,
    toys: Toys,
    fitted: FitResult,
    counted: Sequence[str],
) -> Summary:
    """The summary with its external shifts taken again. Those that are `counted` are in its total.

    It is the same object if none changes.
    """
    if not (toys.systematics and fitted.valid):
        return summary
    if preparer.analysis.parameter.strength:
        found = _at_strength(preparer, model, toys, fitted)
    else:
        found = dict(_at_value(summary, preparer, model, toys, fitted[summary.poi].value))
    if not found:
        return summary
    shifts = {**(summary.systematics or {}), **found}
    total = quadrature_sum(shifts[name].counted for name in counted)
    return replace(summary, systematics=shifts, systematic_total=total)


def _at_strength(
    preparer: Preparer, model: Likelihood, toys: Toys, fitted: FitResult
) -> Mapping[str, Shift]:
    """From toys with the free parameters at their fitted values."""
    parameter, plan = preparer.analysis.parameter, preparer.analysis.ensemble
    assert toys.at
    parameters = model.parameters
    free = np.flatnonzero(~parameters.constrained)
    there = toys.at({parameters.names[i]: float(fitted.values[i]) for i in free})
    # A bound near the fit would cut the shifts short.
    unbounded = parameters.widened.with_bounds({parameter.name: (-FARTHEST, FARTHEST)})
    found = ensemble(
        model.with_parameters(unbounded),
        there.reference,
        toys=plan.toys,
        seed=plan.seed,
        systematics=there.systematics,
        asimov=plan.asimov,
        workers=preparer.workers,
        label="shifts at the fit",
    )
    return found.summary.systematics or {}


def _at_value(
    summary: Summary, preparer: Preparer, model: Likelihood, toys: Toys, fitted: float
) -> Iterator[tuple[str, Shift]]:
    """Each shift is made again at the nearest generated value that has its inputs and room for it.

    It changes from the reference to there as Asimov fits do, and goes on as a straight line.
    """
    analysis, line, shifts = preparer.analysis, summary.calibration, summary.systematics or {}
    reference, truth = analysis.parameter.reference, line.correct(fitted) if line else fitted
    slope = Slope(line.slope.value) if line else Slope()
    values = [x for x in toys.generated if (x - reference) * (truth - reference) > 0]
    if not values or abs(truth - reference) < _NEAR * min(abs(x - reference) for x in values):
        return
    assert toys.shifts_at
    left = {s.name: s for s in toys.systematics if not (s.parameters or shifts[s.name].at_bound)}
    for value in sorted(values, key=lambda x: abs(x - truth)):
        sources = dict.fromkeys(map(analysis.source_of, left))
        if not (names := [name for name in sources if can_be_made(preparer, name, value)]):
            continue
        there = [each for each in toys.shifts_at(value, names) if each.name in left]
        both = [*there, *(left[each.name] for each in there)]
        found = _asimov_shifts(model, both, toys.reference, slope, preparer.workers)
        for each, far, near in zip(there, found, found[len(there) :], strict=False):
            if far and near:
                del left[each.name]
                share = (truth - reference) / (value - reference)
                if (moved := _moved(shifts[each.name], near, far, share)) != shifts[each.name]:
                    yield each.name, moved


def _asimov_shifts(
    model: Likelihood,
    systematics: Sequence[Systematic],
    reference: ToySource,
    slope: Slope,
    workers: int | None,
) -> list[Shift | None]:
    """None where a fit fails, or a bound may cut the shift short."""
    groups = [each.points(model, reference, paired=False) for each in systematics]
    points = {id(point.source): point for group in groups for point in group}

    def centre(key: int) -> Centre | None:
        try:
            ((fit, effects),) = asimov_fits([points[key]], workers=1)
        except InputError:
            return None
        return None if fit.at_bound else Centre(fit.median.value - fit.truth, effects)

    fitted = dict(zip(points, map_blocks(centre, [*points], workers=workers), strict=True))
    centres = ([fitted[id(point.source)] for point in group] for group in groups)
    return [
        measure_shift(each, [*filter(None, own)], slope) if all(own) else None
        for each, own in zip(systematics, centres, strict=True)
    ]


def _moved(shift: Shift, near: Shift, far: Shift, share: float) -> Shift:
    """By this share of the change from `near` to `far`, less the part that is noise."""
    change = far.value - near.value
    if not (real := without_noise(change, math.hypot(near.error, far.error))):
        return shift
    share *= real / change

    def moved(own: Estimate, start: Estimate, end: Estimate) -> Estimate:
        value = own.value + share * (end.value - start.value)
        return Estimate(value, own.error, own.pool_error).with_pool(share * end.error)

    whole = moved(shift, near, far)
    up, down = (
        own and start and end and moved(own, start, end)
        for own, start, end in ((shift.up, near.up, far.up), (shift.down, near.down, far.down))
    )
    quoted = None if shift.quoted is None else max(abs(whole.value), whole.error)
    return replace(shift, value=whole.value, error=whole.error, up=up, down=down, quoted=quoted)
