"""What tests of a signal strength share: a POI that is zero without signal, and the bands."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.inference.profile import FitError, Noted, Profile, among_pois, floating
from topstat.model.base import Likelihood
from topstat.model.binned.model import NO_EVENTS, BinnedModel

_TRACE = 1e-6
BAND_SIGMAS = np.arange(-2.0, 3.0)
BAND_SHARES = ndtr(BAND_SIGMAS)
BAND_LABELS = ("expected −2σ", "expected −1σ", "expected", "expected +1σ", "expected +2σ")


def without_negative_signal(model: Likelihood) -> tuple[Likelihood, str]:
    """The model with its POI bounded at zero, and the POI's name."""
    poi, parameters = floating(model), model.parameters
    lower, upper = parameters.lower[parameters.poi_index], parameters.upper[parameters.poi_index]
    if not lower <= 0 < upper:
        raise InputError(
            f"{poi} = 0 must mean no signal, but its bounds are {lower:g} to {upper:g}; "
            "choose the signal's strength with --poi, or widen them with --bounds"
        )
    # The upper bound keeps its kind, so one that nobody stated still gives way.
    bounded = parameters.with_bounds({poi: (0.0, upper)})
    soft = parameters.soft + np.zeros(len(parameters))
    soft[0, parameters.poi_index] = math.nan
    return model.with_parameters(replace(bounded, soft=soft)), poi


def null_hypothesis(profile: Profile, poi: str) -> Floats:
    """The fit without signal or, if some events can only be signal, its limit as that vanishes."""
    found = profile.required({poi: 0.0}, or_impossible=True)
    if found.reason:
        found = profile.held({poi: _TRACE * profile.value(poi)})
    if found.reason and isinstance(model := profile.model, BinnedModel):
        rates = model.expected(profile.parameters.values({poi: 0.0}, base=profile.best.values))
        if rates[: model.bins].min() < 0:
            raise FitError(
                f"without signal, {model.bin_name(int(rates[: model.bins].argmin()))} expects "
                f"{rates[: model.bins].min():.3g} events; merge it with a neighbour"
            )
    if found.reason:
        raise FitError(f"the fit without signal failed: {found.reason}")
    return profile.parameters.values({poi: 0.0}, base=found.values)


def with_notes(result: Noted, profile: Profile, *others: Profile) -> Noted:
    """A test's result, with what bounds did in these fits. The POI's bound at zero is its own."""
    for each in (*others, profile):
        result = each.noted(result)
    poi = str(profile.parameters.poi)
    at_zero = result.bounds.held.get(poi) == 0
    result = replace(result, bounds=result.bounds.apart_from(*[poi] * at_zero))
    return among_pois(result, profile.model, poi)


def asimov_profile(observed: Profile, truth: Floats) -> Profile:
    """The fit of data that equal their expectation at `truth`, with the observed data's weights."""
    model = observed.model
    dataset = model.asimov(truth)
    if isinstance(model, BinnedModel):
        counts = dataset[:, : model.bins]
        counts[counts < NO_EVENTS] = 0.0
    if not observed.sandwich or observed.sandwich.shared:
        return Profile(model, dataset, truth)
    profile = Profile(model, model.with_mean_weight(dataset, observed.sandwich.mean_weight), truth)
    profile.sandwich = observed.sandwich
    return profile


def signal_strength(model: Likelihood, given: float | None) -> float:
    """The given strength or else the nominal one: 1 in a workspace, the start in a mixture."""
    nominal = 1.0 if isinstance(model, BinnedModel) else model.start[floating(model)]
    strength = float(nominal if given is None else given)
    if not strength > 0:
        raise InputError(f"the signal's strength must be above zero, not {strength:g}")
    return strength
