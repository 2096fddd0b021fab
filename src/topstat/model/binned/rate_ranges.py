"""What a model's templates and bounds allow: which bins can be empty, or negative."""

import numpy as np

from topstat._jit.lanes import WIDTH, zeros
from topstat._support.arrays import Bools, Floats
from topstat.model.binned.coefficients import Numbered
from topstat.model.binned.layout import PackedModel
from topstat.model.binned.state import Limits
from topstat.model.parameters import Parameters

# Shifts below this many events are rounding errors, and get no steeper a barrier.
_LEAST_SINK = 1e-6


def can_rise(layout: PackedModel) -> Bools:
    """The bins whose rate can be above zero."""
    return np.concatenate(
        [
            np.max([np.maximum(t.largest_shift, t.nominal) for t in c], axis=0) > 0
            for c in layout.templates
        ]
    )


def limits_of(layout: PackedModel, parameters: Parameters) -> Limits:
    """The kernel's view of bounds and fixed parameters."""
    movable = ~(parameters.fixed | parameters.derived)
    movable[layout.shared[layout.derived :]] = False
    movable[[parameters.index(name) for name in parameters.pois]] = False
    lower, upper, flags = np.zeros((3, len(parameters) + WIDTH))
    lower[:-WIDTH], upper[:-WIDTH], flags[:-WIDTH] = parameters.lower, parameters.upper, movable
    negative = (parameters.lower[~parameters.derived] < 0).tolist() + [True] * layout.derived
    sink, per_sink = zeros(2, *layout.in_use.shape)
    depths = [np.max([_sink(t, negative) for t in c], axis=0) for c in layout.templates]
    sink[layout.in_use] = np.minimum(np.concatenate(depths), 1.0)
    per_sink[sink > 0] = 1 / np.maximum(sink[sink > 0], _LEAST_SINK)
    return Limits(lower, upper, flags, sink, per_sink)


def _sink(template: Numbered, negative: list[bool]) -> Floats:
    flips = any(negative[i] for i in (*template.factors, *template.layers))
    if template.shaping != "linear" and not flips:
        return np.zeros(len(template.nominal))
    return np.maximum(
        template.largest_shift, np.abs(template.nominal) if flips else -template.nominal
    )
