"""External shifts at the fitted value, where they differ from those at the reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.analysis.build.toys import Toys
from topstat.analysis.results.unmeasured_growth import (
    GROWTH_ROW,
    error_of_growths,
    proportional_growth,
    reshapes_the_signal,
)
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
# The largest share by which a fit's own slope is taken to change between two generated values.
_MOST_BEND = 0.1


def with_shifts_at_fit(
    summary: Summary,
    preparer: Preparer,
    model: Likelihood,
    toys: Toys,
    fitted: FitResult,
    counted: Sequence[str],
) -> Summary:
    """The summary with its external shifts taken again. Those that are `counted` are in its total.

    It gains a row if a profiled shift may have grown, and is the same object if nothing changes.
    """
    if not fitted.valid:
        return summary
    if preparer.analysis.parameter.strength:
        found = _at_strength(preparer, model, toys, fitted) if toys.systematics else {}
    else:
        found = _at_value(summary, preparer, model, toys, fitted)
        counted = [*counted, *found.keys() & {GROWTH_ROW}]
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
    summary: Summary, preparer: Preparer, model: Likelihood, toys: Toys, fitted: FitResult
) -> dict[str, Shift]:
    """A shift changes as far as other generated values show. Otherwise it may be a scale's."""
    analysis, line, shifts = preparer.analysis, summary.calibration, summary.systematics or {}
    truth = line.correct(fitted[summary.poi].value) if line else fitted[summary.poi].value
    slope, share = Slope(line.slope.value if line else 1.0), proportional_growth(preparer, truth)
    external = [s for s in toys.systematics if not (s.parameters or shifts[s.name].at_bound)]
    changes, found = dict(_changes(preparer, model, toys, external, slope, truth)), {}
    for name in (each.name for each in external):
        can_grow = reshapes_the_signal(analysis, analysis.source_of(name))
        change, error = max(share, 0.0) * can_grow * shifts[name].value, 0.0
        if measured := changes.get(name):
            beyond = without_noise(measured.value - change, measured.error)
            change, error = change + beyond, measured.pool_error * bool(beyond)
        if change:
            found[name] = _moved(shifts[name], change, error)
    if not summary.other_pois and (size := error_of_growths(preparer, model, toys, fitted, share)):
        found[GROWTH_ROW] = Shift(size / abs(slope.value), 0.0)
    return found


def _changes(
    preparer: Preparer,
    model: Likelihood,
    toys: Toys,
    systematics: Sequence[Systematic],
    slope: Slope,
    truth: float,
) -> Iterator[tuple[str, Estimate]]:
    """Each shift is made again at the nearest generated value that has its inputs and room for it.

    It changes from the reference to there as Asimov fits do, and goes on as a straight line.
    """
    analysis, reference = preparer.analysis, preparer.analysis.parameter.reference
    values = [x for x in toys.generated if (x - reference) * (truth - reference) > 0]
    if not values or abs(truth - reference) < _NEAR * min(abs(x - reference) for x in values):
        return
    assert toys.shifts_at
    left = {each.name: each for each in systematics}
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
                yield each.name, _change(near, far, value - reference).scaled(share)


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


def _change(near: Shift, far: Shift, distance: float) -> Estimate:
    """From `near` to `far`. Its error holds what the fit's own bend may have made of it.

    A fit whose slope changes with the value gives lopsided sides, and a shift that seems to change.
    Near a bound it can squeeze one side alone. Neither moves the truth any less.
    """
    # The shift that it is added to has the noise of `near` already.
    change = Estimate(far.value - near.value, near.error).with_pool(far.error)
    if not (near.up and near.down and far.up and far.down and near.value):
        return change
    before, after = (
        without_noise(up.value + down.value, math.hypot(up.error, down.error)) / 2
        for up, down in ((near.up, near.down), (far.up, far.down))
    )
    size = abs(near.value)
    bend = min(2 * abs(distance) * max(abs(before), abs(after)) / size, _MOST_BEND * size)
    squeeze = after - before * far.value / near.value
    return replace(change, error=math.hypot(change.error, bend, squeeze))


def _moved(shift: Shift, change: float, error: float) -> Shift:
    """Its sides change in proportion."""

    def moved(own: Estimate, share: float) -> Estimate:
        return Estimate(own.value + share * change, own.error, own.pool_error).with_pool(
            share * error
        )

    whole = moved(shift, 1.0)
    up, down = (
        own and moved(own, own.value / shift.value if shift.value else sign)
        for own, sign in ((shift.up, 1.0), (shift.down, -1.0))
    )
    quoted = None if shift.quoted is None else max(abs(whole.value), whole.error)
    return replace(shift, value=whole.value, error=whole.error, up=up, down=down, quoted=quoted)
