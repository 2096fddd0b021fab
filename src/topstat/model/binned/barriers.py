"""What keeps rates from going negative, and how the minimiser is eased towards it.

A bin with no events would reward a negative ν without limit. Below a floor just above zero it
therefore adds a steep parabola, the barrier; both scale with what can take the bin there.

While the model is softened, the barrier is gentler, and a bin with events continues as a parabola
below a knee, so that it stays finite. A count far below 1, as Asimov data have, may then fail to
pull its rate back above zero. Padding takes the other way: such counts are raised to 1 and
lowered in stages, so that the rate never leaves the positive side.

Data with no empty bin are softened only if a fit starts where a rate is negative.
"""

import math

from topstat._jit.compiled import inlined
from topstat._jit.lanes import Lanes, load, spread, store, total, where_less
from topstat._support.arrays import Bools, Floats
from topstat.model import hooks
from topstat.model.binned.state import BinnedKernel
from topstat.model.binned.terms import ties_hold, tighten_ties

_FLOOR = 1e-7
_STIFFNESS = 1e9
_SOFTEST = 1e8
_LEAST_PADDING = 1e-11
_SHARPENING = 100.0
# A rate within this of zero is at the barrier, and one further below has gone through it.
THICKNESS = 1e-3
# An empty bin adds 2ν, which reaches 1 at ν = ½, as a parabola of this curvature does.
_EMPTY_WEIGHT = 8.0


@inlined
def floor_of(model: BinnedKernel, block: int) -> Lanes:
    """The rates at which a block's barriers begin."""
    return _FLOOR * load(model.limits.sink, block)


@inlined
def stiffness_of(model: BinnedKernel, block: int) -> Lanes:
    """A block's barriers add this times the square of the depth below the floor."""
    easing = where_less(0.0, load(model.point.cushioned, block), 1.0, 1.0 / model.softness[0])
    return full_stiffness(model, block) * easing


@inlined
def full_stiffness(model: BinnedKernel, block: int) -> Lanes:
    """That when the model is not softened."""
    per_sink = load(model.limits.per_sink, block)
    return per_sink * per_sink * _STIFFNESS


@inlined
def knee_scale(model: BinnedKernel) -> float:
    """What multiplies `knee`: zero unless the model is softened, and not padded."""
    bent = model.softness[0] > 1.0 and model.dataset.padding[0] == 0.0
    return math.sqrt(model.softness[0] / _STIFFNESS) if bent else 0.0


@hooks.implements(hooks.soften, BinnedKernel)
def _soften(model: BinnedKernel) -> bool:
    needed = model.dataset.has_barriers[0] or _has_corners(model)
    model.softness[0] = _SOFTEST if needed else 1.0
    return needed


@hooks.implements(hooks.rescue, BinnedKernel)
def _rescue(model: BinnedKernel, x: Floats, fixed: Bools) -> bool:
    sinks = spread(0.0)
    for block in range(len(model.point.rate)):
        sinks += load(model.limits.sink, block)
    model.softness[0] = _SOFTEST if total(sinks) > 0.0 else 1.0
    return model.softness[0] > 1.0


@hooks.implements(hooks.active_barriers, BinnedKernel)
def _active_barriers(model: BinnedKernel) -> float:
    return _touches(model)


@hooks.implements(hooks.is_allowed, BinnedKernel)
def _is_allowed(model: BinnedKernel) -> bool:
    breaches = spread(0.0)
    for block in range(len(model.point.rate)):
        depth = load(model.point.rate, block) * load(model.limits.per_sink, block)
        breaches += where_less(depth, -THICKNESS, 1.0, 0.0)
    return total(breaches) == 0.0 and ties_hold(model)


@hooks.implements(hooks.release_barriers, BinnedKernel)
def _release_barriers(model: BinnedKernel) -> bool:
    point, holding = model.point, spread(0.0)
    for block in range(len(point.rate) if model.dataset.has_barriers[0] else 0):
        near = THICKNESS * load(model.limits.sink, block)
        weight, count = load(point.weight, block), load(model.dataset.counts, block)
        holds = where_less(load(point.rate, block) + count, near, 1.0, 0.0)
        holds = where_less(_EMPTY_WEIGHT, weight, holds, 0.0)
        for curvature in (point.weight, point.information):
            store(curvature, block, where_less(0.0, holds, _EMPTY_WEIGHT, load(curvature, block)))
        holding += holds
    return total(holding) > 0.0


@hooks.implements(hooks.pad, BinnedKernel)
def _pad(model: BinnedKernel) -> bool:
    dataset = model.dataset
    for block in range(len(dataset.counts)):
        store(dataset.unpadded, block, load(dataset.counts, block))
    model.softness[0] = _SOFTEST
    _raise_counts(model, 1.0)
    return True


@hooks.implements(hooks.sharpen, BinnedKernel)
def _sharpen(model: BinnedKernel) -> bool:
    tightened = model.terms.derived > 0 and tighten_ties(model)
    if model.dataset.padding[0] > 0.0:
        padding = model.dataset.padding[0] / _SHARPENING
        _raise_counts(model, padding if padding > _LEAST_PADDING else 0.0)
    elif model.softness[0] == 1.0 or not (_has_corners(model) or _touches(model) > 0.0):
        model.softness[0] = 1.0
        return tightened
    model.softness[0] = max(model.softness[0] / _SHARPENING, 1.0)
    return True


@inlined
def _raise_counts(model: BinnedKernel, least: float) -> None:
    dataset = model.dataset
    dataset.padding[0] = least
    for block in range(len(dataset.counts)):
        count = load(dataset.unpadded, block)
        raised = where_less(count, least, least, count)
        store(dataset.counts, block, where_less(0.0, load(dataset.knee, block), raised, count))


@inlined
def _touches(model: BinnedKernel) -> float:
    """How many rates are below their knee or their floor."""
    touching = spread(0.0)
    for block in range(len(model.point.rate)):
        count, knee = load(model.dataset.counts, block), load(model.dataset.knee, block)
        edge = where_less(0.0, count, knee * knee_scale(model), floor_of(model, block))
        exposed = 1.0 - load(model.point.cushioned, block)
        touching += where_less(load(model.point.rate, block), edge, exposed, 0.0)
    return total(touching)


@inlined
def _has_corners(model: BinnedKernel) -> bool:
    return model.interpolation.linear_histosys or model.interpolation.cornered_normsys
