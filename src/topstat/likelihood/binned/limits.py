"""What a model's templates and bounds allow: which bins can be empty, or negative."""

import numpy as np

from topstat.arrays import Bools
from topstat.likelihood.binned.configuration import Configuration
from topstat.likelihood.binned.lanes import WIDTH, zeros
from topstat.likelihood.binned.layout import Layout, Template
from topstat.likelihood.binned.state import Limits
from topstat.likelihood.parameters import Parameters


def can_rise(layout: Layout) -> Bools:
    """The bins whose rate can be above zero."""
    return np.concatenate(
        [np.any([t.shifted | (t.nominal > 0) for t in c], axis=0) for c in layout.templates]
    )


def limits_of(layout: Layout, configuration: Configuration, parameters: Parameters) -> Limits:
    """The kernel's view of bounds and fixed parameters."""
    movable = ~parameters.fixed & (configuration.unit == 1) & (configuration.origin == 0)
    movable[layout.shared] = False
    if parameters.poi is not None:
        movable[parameters.poi_index] = False
    lower, upper, flags = np.zeros((3, len(parameters) + WIDTH))
    lower[:-WIDTH], upper[:-WIDTH], flags[:-WIDTH] = parameters.lower, parameters.upper, movable
    negative = (parameters.lower < configuration.origin).tolist()
    can_sink = zeros(*layout.in_use.shape)
    can_sink[layout.in_use] = np.concatenate(
        [np.any([_can_sink(t, negative) for t in c], axis=0) for c in layout.templates]
    )
    return Limits(lower, upper, flags, can_sink)


def _can_sink(template: Template, negative: list[bool]) -> Bools:
    flips = any(negative[i] for i in (*template.factors, *template.layers))
    return template.shifted | (template.nominal != 0 if flips else template.nominal < 0)
