"""The fit of one dataset."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from topstat._support.errors import InputError
from topstat.blinding import ASIMOV_NOTE, has_asimov_observations, hidden_offsets
from topstat.fitting.batch import Fits, fit_batch
from topstat.fitting.bounds import BoundNotes
from topstat.fitting.inflation import Inflation, fit_inflated
from topstat.fitting.single import WITHHELD, FitResult, Fitted, Region, poor_fit_remark
from topstat.inference.pieces import minima_within, pieces_of
from topstat.inference.profile import FitError, Profile, notes_of_interval
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.model.sandwich import Sandwich


def fit(model: Likelihood, data: Any = None, *, blind: bool = False) -> FitResult:
    """Fit a model to one dataset by maximum likelihood, exactly as toys are fitted.

    Every parameter gets an error from the curvature of −2 ln L (the Hessian). Each parameter of
    interest also gets a 68% profile-likelihood interval. Weighted data, and channels that hold the
    same events, have their errors corrected with the sandwich covariance. A fit that fails raises
    no error, so look at `valid`.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    blind
        Add a hidden offset to each parameter of interest. Keep that for real data: a fit whose
        answer is known gives the offset away.

    Returns
    -------
    FitResult
        `result[name]` has a parameter's `value` and `error`. `interval` is the first parameter of
        interest's. `valid` says whether the fit succeeded, and `warning` what to know before
        quoting it.

    Examples
    --------
    150 events over a known background of 100 are 1 ± √150/50 times a signal of 50:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> result = topstat.fit(topstat.build_model(samples, count(150), poi="mu"))
    >>> print(result.valid, f"{result['mu'].value:.2f} ± {result['mu'].error:.2f}")
    True 1.00 ± 0.24
    >>> print("{:.2f} to {:.2f}".format(*result.interval))
    0.76 to 1.25
    """
    check_is_model(model)
    parameters = model.parameters
    if blind:
        offsets = hidden_offsets(model)
        if data is None and has_asimov_observations(model):
            raise InputError(f"{ASIMOV_NOTE} Give it data, or do not blind it.")
        try:
            return fit(model, data).blinded(offsets)
        except FitError:
            # Its own message may hold a value.
            raise FitError(f"there is no blind result: {WITHHELD}") from None
    dataset = model.as_dataset(data)
    fits, levels = fit_batch(model, dataset), [1.0] * len(parameters.pois)
    if fits.valid[0] and (sandwich := Sandwich.of(model, dataset, fits.values[0])):
        inflation = Inflation.of(model, sandwich)
        fits, levels = fit_inflated(model, dataset, inflation), inflation.levels
    rows = model.weighted_rows(dataset)
    columns = (fits.values[0], fits.errors[0], fits.at_bound[0], parameters.fixed)
    named = zip(parameters.names, *(column.tolist() for column in columns), strict=True)
    regions = {}
    bounds = BoundNotes.of(parameters, fits.values[0], fits.at_bound[0]).apart_from(
        *parameters.pois
    )
    for place, name in enumerate(parameters.pois):
        regions[name] = _region(model, dataset, fits.of_poi(place), name, levels[place])
        # One POI's bound may hold the fits behind another's interval.
        bounds |= notes_of_interval(parameters, fits.of_poi(place), name).apart_from(name)
    return FitResult(
        valid=bool(fits.valid[0]),
        reason=fits.reason(0, parameters.names),
        twice_nll=float(fits.twice_nll[0]),
        regions=regions,
        bounds=bounds,
        poor_fit=_poor_fit(model, dataset, fits) if fits.valid[0] else "",
        effective_events=float(rows.weights.sum()) / rows.mean_weight if rows else None,
        parameters={
            name: Fitted(value, error if math.isfinite(error) else None, at_bound, fixed)
            for name, value, error, at_bound, fixed in named
        },
    )


def _region(model: Likelihood, dataset: Any, fits: Fits, name: str, level: float) -> Region:
    ends, cut = (float(fits.lower[0]), float(fits.upper[0])), bool(fits.cut.any())
    if math.isnan(sum(ends)):
        return Region()
    if len(minima_within(fits, level)) < 2:
        return Region(ends, cut, (ends,))
    pieces, parameters = (
        pieces_of(Profile(model, dataset), name, fits, 1.0),
        model.parameters.widened,
    )
    bounds = np.array([parameters.lower, parameters.upper])[:, parameters.index(name)]
    return Region(ends, cut, pieces, bool(np.isin(pieces, bounds).any()))


def _poor_fit(model: Likelihood, dataset: Any, fits: Fits) -> str:
    """A remark, if a binned model does not describe the data."""
    if not isinstance(model, BinnedModel):
        return ""
    # Most fits are plainly good enough, and need no test. χ² passes n + 2.3√(2n) in under 4%.
    parameters, rates = model.parameters, model.expected(fits.values[0])[: model.bins]
    filled, rows = rates > 0, model.weighted_rows(dataset)
    freedom = max(filled.sum() - parameters.freedom, 1)
    plausible = (
        fits.twice_nll[0] - model.saturated(dataset)[0] < freedom + 2.3 * (2 * freedom) ** 0.5
    )
    if plausible and not rows:
        return ""
    from scipy.special import chdtrc

    from topstat.inference.asymptotics import mean_deviances
    from topstat.inference.goodness_of_fit import goodness_of_fit

    with suppress(FitError):
        # Toys could take minutes. Sparse bins raise the deviance's mean, and that is allowed for.
        test = goodness_of_fit(model, dataset, asymptotic=True)
        scale = mean_deviances(rates[rates > 0] / (rows.mean_weight if rows else 1.0)).mean()
        freedom = test.degrees_of_freedom + fits.at_bound[0, ~parameters.constrained].sum()
        return poor_fit_remark(float(chdtrc(freedom or math.nan, test.deviance / scale)))
    return ""
