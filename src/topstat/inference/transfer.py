"""Giving one model's fit to another model, which has some of the same parameters."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, unknown_name
from topstat.inference.covariance import Covariance
from topstat.inference.flat_priors import covariance_within_ranges
from topstat.inference.profile import Profile
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.uses import SIMULATION_ERRORS


class Unmoved(NamedTuple):
    """Parameters that a fit leaves at their priors, at their starts, or without an error."""

    unfitted: tuple[str, ...]
    at_start: tuple[str, ...]
    undetermined: tuple[str, ...]


def transferred(
    fit: Profile, model: Likelihood, values: Floats, widths: Floats, separate: Collection[str]
) -> tuple[Floats, Covariance, tuple[str, ...]]:
    """The model's values and covariance after the fit, and the parameters that it did not move.

    Those keep their `values` and `widths` from before the fit, and are uncorrelated.
    """
    own, places = model.parameters, {name: i for i, name in enumerate(fit.parameters.names)}
    for name in set(separate) - set(own.names):
        raise unknown_name("parameter", name, own.names)
    source = np.array(
        [-1 if n in separate else places.get(n, -1) for n in own.names], dtype=np.intp
    )
    # Two histograms of one channel give the same names to different bins' statistical errors.
    differs = np.abs(fit.model.prefit()[1][source] - model.prefit()[1]) > 1e-6 * widths
    shared = (source >= 0) & ~(differs & (widths > 0))
    for index in np.flatnonzero(~(shared | own.constrained | own.flat | own.fixed | own.derived)):
        raise InputError(
            f"{own.names[index]} is free, but is not in the fit, so nothing predicts it; fix it"
        )
    fitted, rows = covariance_within_ranges(fit), source[shared]
    moves, bins = [fitted.moves[rows]], fitted.bins[rows]
    # What was one bin's own in the fit may act on any bins here, so each bin's moves stand alone.
    in_bin = bins[:, None] == np.unique(bins[bins >= 0])
    moves += [move[rows, None] * in_bin for move in fitted.local_moves]
    spread = np.zeros((len(own), sum(each.shape[1] for each in moves)))
    spread[shared] = np.hstack(moves)
    rest = Covariance.independent(np.where(shared, 0.0, widths), model.local)
    covariance = replace(rest, moves=np.hstack([spread[:, spread.any(axis=0)], rest.moves]))
    unfitted = tuple(own.names[i] for i in np.flatnonzero(~shared & (widths > 0)))
    return np.where(shared, fit.best.values[source], values), covariance, unfitted


def for_masked(
    fit: Profile,
    whole: BinnedModel,
    masked: Collection[str],
    values: Floats,
    widths: Floats,
    separate: Collection[str],
) -> tuple[Floats, Covariance, Unmoved]:
    """`transferred`, for the `masked` channels of a model whose others were fitted."""
    own, setup = whole.parameters, whole.configuration
    acting = whole.acts_on @ np.array([name in masked for name in whole.channels]) > 0
    # Each channel has its own simulation errors, and one name may number them anew in the fit.
    apart = ~acting | np.isin(own.names, [*separate])
    for name, place in setup.places.items():
        apart[place] |= setup.kinds[name] in SIMULATION_ERRORS
    fitted = np.isin(own.names, fit.parameters.names) & ~apart
    resting = ~fitted & (widths == 0) & ~(own.fixed | own.derived)
    held = whole.with_parameters(replace(own, fixed=own.fixed | ~fitted))
    values, covariance, unfitted = transferred(
        fit, held, values, widths * acting, list(compress(own.names, apart))
    )
    loose = fit.best.undetermined
    if (loose & fit.parameters.flat).any():
        loose = loose & ~covariance_within_ranges(fit).known
    flat = np.isin(own.names, list(compress(fit.parameters.names, loose)))
    at_start, undetermined = (
        tuple(compress(own.names, each)) for each in (resting & acting, flat & fitted)
    )
    return values, covariance, Unmoved(unfitted, at_start, undetermined)
