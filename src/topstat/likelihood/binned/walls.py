"""What keeps rates from going negative, and how the minimiser is eased towards it.

A bin with no events would reward a negative ν without limit. Below a floor just above zero it
therefore adds a steep parabola, the wall; both scale with what can take the bin there.

While the model is softened, the wall is gentler, and a bin with events continues as a parabola
below a knee, so that it stays finite. A count far below 1, as Asimov data have, may then fail to
pull its rate back above zero. Padding takes the other way: such counts are raised to 1 and
lowered in stages, so that the rate never leaves the positive side.
"""

import math

from topstat.compiled import inlined
from topstat.likelihood import hooks
from topstat.likelihood.binned.state import BinnedKernel
from topstat.likelihood.lanes import Lanes, load, spread, store, total, where_less

_FLOOR = 1e-7
_STIFFNESS = 1e9
_SOFTEST = 1e8
_LEAST_PADDING = 1e-11
_SHARPENING = 100.0


@inlined
def floor_of(model: BinnedKernel, block: int) -> Lanes:
    """The rates at which a block's walls begin."""
    return _FLOOR * load(model.limits.sink, block)


@inlined
def stiffness_of(model: BinnedKernel, block: int) -> Lanes:
    """A block's walls add this times the square of the depth below the floor."""
    per_sink = load(model.limits.per_sink, block)
    return per_sink * per_sink * (_STIFFNESS / model.softness[0])


@inlined
def knee_scale(model: BinnedKernel) -> float:
    """What multiplies `knee`: zero unless the model is softened, and not padded."""
    bent = model.softness[0] > 1.0 and model.dataset.padding[0] == 0.0
    return math.sqrt(model.softness[0] / _STIFFNESS) if bent else 0.0


@hooks.implements(hooks.soften, BinnedKernel)
def _soften(model: BinnedKernel) -> bool:
    needed = model.dataset.has_walls[0] or _has_corners(model)
    model.softness[0] = _SOFTEST if needed else 1.0
    return needed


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
    if model.dataset.padding[0] > 0.0:
        padding = model.dataset.padding[0] / _SHARPENING
        _raise_counts(model, padding if padding > _LEAST_PADDING else 0.0)
    elif model.softness[0] == 1.0 or not (_has_corners(model) or _touches(model)):
        model.softness[0] = 1.0
        return False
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
def _touches(model: BinnedKernel) -> bool:
    """Whether any rate is below its knee or its floor."""
    touching = spread(0.0)
    for block in range(len(model.point.rate)):
        count, knee = load(model.dataset.counts, block), load(model.dataset.knee, block)
        edge = where_less(0.0, count, knee * knee_scale(model), floor_of(model, block))
        touching += where_less(load(model.point.rate, block), edge, 1.0, 0.0)
    return total(touching) > 0.0


@inlined
def _has_corners(model: BinnedKernel) -> bool:
    return model.interpolation.linear_histosys or not model.interpolation.polynomial_normsys
