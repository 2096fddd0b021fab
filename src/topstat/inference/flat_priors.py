"""The covariance of a fit that has flat priors, of whose ranges the Hessian knows nothing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.inference.covariance import Covariance, covariance_of
from topstat.inference.profile import FitError, Profile


def covariance_within_ranges(profile: Profile) -> Covariance:
    """`covariance_of`, in which no flat parameter's error exceeds its prior's standard deviation.

    One that is on a bound, or undetermined, has no Hessian error. It takes that of its profile.
    """
    if not (flat := profile.parameters.flat & ~profile.parameters.fixed).any():
        return covariance_of(profile)
    with profile.exploring():
        return profile.settled(lambda: _limited(profile, flat))


def span_in_range(profile: Profile, name: str, held: Mapping[str, float]) -> tuple[float, float]:
    """A parameter's profile interval. A flat one that the data leave open has its whole range."""
    try:
        return profile.span(name, held=held)
    except FitError:
        index = profile.parameters.index(name)
        if not (profile.parameters.flat & profile.best.undetermined)[index]:
            raise
        return profile.model.one_sigma(name)


def _limited(profile: Profile, flat: Bools) -> Covariance:
    found, widest = covariance_of(profile), profile.model.prior_moments()[1]
    if (unknown := flat & ~found.known).any():
        found = covariance_of(profile, unknown)
    places = np.flatnonzero(unknown).tolist()
    added = [_profiled_move(profile, i, unknown, widest[i]) for i in places]
    moves = np.column_stack([found.moves, *added])
    for i in np.flatnonzero(flat):
        # This is what a constraint on it would do: the others keep their errors at a given value.
        if (error := np.linalg.norm(moves[i])) > widest[i]:
            along = moves[i] / error
            moves -= (1 - widest[i] / error) * np.outer(moves @ along, along)
    return replace(found, moves=moves, known=found.known | (unknown & moves.any(axis=1)))


def _profiled_move(profile: Profile, index: int, held: Bools, widest: float) -> Floats:
    """How the parameters follow one of the `held`, towards the far end of its interval."""
    names, best = profile.parameters.names, profile.best.values
    others = {names[i]: best[i] for i in np.flatnonzero(held) if i != index}
    reaches = np.array(span_in_range(profile, names[index], others)) - best[index]
    step = np.clip(reaches[np.argmax(np.abs(reaches))], -widest, widest)
    lower, upper = profile.parameters.lower[index], profile.parameters.upper[index]
    moved = profile.required(others | {names[index]: np.clip(best[index] + step, lower, upper)})
    return moved.values - best
