"""A dataset's own constraints, whose centres a toy or the Asimov data move."""

from typing import Any

import numpy as np

from topstat.arrays import Floats, Ints
from topstat.likelihood.base import Likelihood
from topstat.likelihood.binned.model import BinnedModel


def constraint_centres(model: Likelihood, dataset: Any) -> Floats:
    """The value of each parameter that its auxiliary datum favours; NaN where it has none."""
    if not isinstance(model, BinnedModel):
        return np.where(model.parameters.constrained, dataset.centres[0], np.nan)
    centres, (offset, slope) = np.full(len(model.parameters), np.nan), _line(model)
    centres[auxiliary_parameters(model)] = (np.asarray(dataset)[0, model.bins :] - offset) / slope
    return centres


def auxiliary_parameters(model: BinnedModel) -> Ints:
    """The parameter that each auxiliary datum measures."""
    offset, slope = _line(model)
    at_positions = model.auxiliary(np.arange(float(len(model.parameters))), 1, None)[0]
    return np.rint((at_positions - offset) / slope).astype(np.intp)


def _line(model: BinnedModel) -> tuple[Floats, Floats]:
    """Each auxiliary datum's expectation is offset + slope × its parameter."""
    zero, one = (model.auxiliary(np.full(len(model.parameters), x), 1, None)[0] for x in (0.0, 1.0))
    return zero, one - zero
