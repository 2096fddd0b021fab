"""The significance of a signal."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr, ndtri

from topstat._support.arrays import Floats
from topstat.ensembles.toys import Plan
from topstat.fitting.newton import Status
from topstat.inference.asymptotics import WORST_ERROR, Choice, formulae_error, is_search
from topstat.inference.profile import Profile
from topstat.inference.results import HypothesisTest, number, sentences
from topstat.inference.signal import (
    BAND_LABELS,
    BAND_SHARES,
    BAND_SIGMAS,
    asimov_profile,
    null_hypothesis,
    signal_strength,
    with_notes,
    without_negative_signal,
)
from topstat.inference.toys import (
    Sampled,
    ToyCount,
    ToySet,
    count_toys,
    minima,
    pooled,
    rises,
    sampled_tails,
    tail_values,
)
from topstat.model.base import Likelihood
from topstat.plotting.hypotheses import Tails, plot_tails
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Past the first q0, toys at the best fit are added to reach the tail. Past the second, 20σ, no
# error of the formulae can matter.
_FAR_TAIL, _BEYOND_DOUBT = 4.0, 400.0
_LEAST_STATISTIC = 1e-6
_LEAST_P_VALUE = 1e-250


@dataclass(frozen=True)
class Excess:
    """How unlikely an excess is without signal.

    Attributes
    ----------
    p_value
        The chance that background alone gives one at least as large.
    sigmas
        The same in Gaussian standard deviations: zero for a deficit, and infinite if background
        cannot give it.
    p_value_error
        The p-value's error from the finite number of toys; NaN without toys.
    sigmas_error
        The same for `sigmas`.
    """

    p_value: float
    sigmas: float
    p_value_error: float = math.nan
    sigmas_error: float = math.nan


@dataclass(frozen=True, repr=False)
class Significance(HypothesisTest):
    """The result of `significance`.

    Attributes
    ----------
    poi
        The parameter of interest.
    signal
        Its value for the expected significances.
    statistic
        The observed q0.
    observed
        The data's `p_value` and `sigmas`.
    expected
        Those expected with that signal, at −2σ, −1σ, the median, +1σ and +2σ.
    toys
        How many toys were `generated` and `failed`; None if the formulae were used.
    tails
        The curves that `plot` draws.
    """

    poi: str
    signal: float
    statistic: float
    observed: Excess
    expected: tuple[Excess, ...]
    toys: ToyCount | None
    tails: Tails = field(repr=False)

    def bare_tables(self) -> list[Table]:
        entries = [self.observed, *self.expected]
        rows = [
            [
                label,
                number(each.sigmas, each.sigmas_error),
                number(each.p_value, each.p_value_error),
            ]
            for label, each in zip(("observed", *BAND_LABELS), entries, strict=True)
        ]
        dash = "A dash is impossible without signal."
        note = sentences(
            [
                f"q0 = {self.statistic:.4g}. Expected values are for {self.poi} = {self.signal:g}.",
                str(self.toys) if self.toys else "The p-values are asymptotic.",
                any(math.isinf(e.sigmas) for e in entries) and dash,
            ]
        )
        return [Table(f"Significance of {self.poi} > 0", ["", "σ", "p-value"], rows, note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The statistic's tail probability with and without signal."""
        return plot_tails(self.tails, self.statistic, "q0", ax=ax)


def significance(
    model: Likelihood,
    data: Any = None,
    *,
    signal: float | None = None,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> Significance:
    """The discovery significance: how unlikely the data are if there is no signal.

    It tests the hypothesis that the parameter of interest is zero, with the profile likelihood
    ratio q0. Each hypothesis takes its nuisance parameters from the fit to the data under it. If
    the signal's mass is free, toys give the p-value of an excess anywhere in its range, which
    allows for the look-elsewhere effect.

    Parameters
    ----------
    model
        A likelihood whose first parameter of interest is a signal's strength or yield: zero without
        signal.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    signal
        The strength for the expected significance; by default 1 in a binned model, and the starting
        value in a mixture.
    toys
        The number of pseudo-experiments for each hypothesis. By default, toys are run only where
        the events are too few for the asymptotic formulae.
    asymptotic
        Use the asymptotic (large-sample) formulae, however few the events are. Do not give `toys`
        too.
    seed
        The seed of the toys.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    Significance
        `observed` has the `p_value` and its `sigmas`. `expected` has five such, from −2σ to +2σ,
        with the median in the middle. `method` is "toys" or "asymptotic".

    References
    ----------
    G. Cowan, K. Cranmer, E. Gross and O. Vitells, "Asymptotic formulae for likelihood-based tests
    of new physics", Eur. Phys. J. C 71 (2011) 1554, arXiv:1007.1727.

    Examples
    --------
    150 events over a known background of 100 give √(2 (150 ln 1.5 − 50)) standard deviations:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> model = topstat.build_model(samples, count(150), poi="mu")
    >>> print(f"{topstat.significance(model, asymptotic=True).observed.sigmas:.2f}")
    4.65
    """
    return discovery(model, data, signal, Choice(toys, asymptotic, seed, workers))


def discovery(model: Likelihood, data: Any, signal: float | None, choice: Choice) -> Significance:
    """`significance`, with its choice of toys in one object."""
    model, poi = without_negative_signal(model)
    strength, profile = signal_strength(model, signal), Profile(model, data)
    with_signal, null = profile.required({poi: strength}).values, null_hypothesis(profile, poi)
    q0, names = _q0(profile, poi), (f"{poi} = 0", f"{poi} = {strength:g}")
    asimov = cache(lambda: asimov_profile(profile, with_signal))

    def formulae_miss(fitted: Profile) -> float:
        if not _LEAST_STATISTIC < _q0(fitted, poi) < _BEYOND_DOUBT:
            return 0.0
        if is_search(fitted, poi, fitted.value(poi)):
            return math.inf
        return formulae_error(fitted, fitted.best.values, null_hypothesis(fitted, poi))

    def from_formulae() -> Significance:
        median = math.sqrt(_q0(asimov(), poi))
        sigmas = [math.sqrt(q0), *np.maximum(median + BAND_SIGMAS, 0.0).tolist()]
        observed, *expected = (Excess(float(ndtr(-z)), z) for z in sigmas)
        values = tail_values(q0, median**2, 9.0)
        curves = ndtr(-np.sqrt(values)), ndtr(median - np.sqrt(values))
        tails = Tails(values, dict(zip(names, curves, strict=True)))
        return Significance(poi, strength, q0, observed, tuple(expected), None, tails)

    def from_toys(plan: Plan) -> Significance:
        truths = dict(zip(names, (null, with_signal), strict=True))
        if _FAR_TAIL < q0 < math.inf:
            truths["the best fit"] = profile.best.values
        sets = [ToySet(profile, at, plan, f"toys at {name}") for name, at in truths.items()]
        background, both, *_ = pooled(sets, [_toy_q0(each, poi, q0) for each in sets])
        observed, expected = _excess(background, q0), _expected(background, both)
        tails = sampled_tails(dict(zip(names, (background, both), strict=True)), q0)
        count = count_toys(plan, background)
        return Significance(poi, strength, q0, observed, tuple(expected), count, tails)

    def trial(plan: Plan) -> Floats:
        toys, formulae = ([r.observed, *r.expected] for r in (from_toys(plan), from_formulae()))
        pairs = zip(formulae, toys, strict=True)
        return np.array([(one.sigmas, other.sigmas, other.sigmas_error) for one, other in pairs]).T

    def formulae_hold() -> bool:
        error = formulae_miss(profile)
        return error <= WORST_ERROR and choice.trusts(
            profile, max(error, formulae_miss(asimov())), trial
        )

    if plan := choice.plan(model, formulae_hold):
        return with_notes(from_toys(plan), profile)
    return with_notes(from_formulae(), profile, asimov())


def _q0(profile: Profile, poi: str) -> float:
    rise = profile.rise(profile.required({poi: 0.0}, or_impossible=True))
    return rise if profile.value(poi) > 0 else 0.0


def _toy_q0(toys: ToySet, poi: str, observed: float) -> Floats:
    """Toys that are impossible without signal are the most significant ones, and no failures."""
    free, held = toys.fit({}, {poi: 0.0})
    impossible = (held.fits.status == Status.UNDEFINED) & np.isfinite(minima(free))
    return toys.tied(np.where(impossible, math.inf, rises(free, held)), free, observed)


def _excess(background: Sampled, statistic: float, extra_error: float = 0.0) -> Excess:
    p = background.p_value(statistic)
    if p.value < _LEAST_P_VALUE and _BEYOND_DOUBT < statistic < math.inf:
        return Excess(float(ndtr(-math.sqrt(statistic))), math.sqrt(statistic))
    error, sigmas = math.hypot(p.error, extra_error), max(0.0, -float(ndtri(p.value)))
    slope = math.sqrt(2 * math.pi) * math.exp(sigmas**2 / 2) if p.value > 0 else math.nan
    return Excess(p.value, sigmas, error, error * slope)


def _expected(background: Sampled, signal: Sampled) -> list[Excess]:
    """The excess at each quantile of the toys with signal, whose own noise adds to its error."""
    noise: Floats = np.sqrt(BAND_SHARES * (1 - BAND_SHARES) / signal.size)
    lows, middles, highs = (
        signal.quantiles(np.clip(BAND_SHARES + n * noise, 0, 1)) for n in (-1, 0, 1)
    )
    return [
        _excess(
            background, middle, (background.p_value(low).value - background.p_value(high).value) / 2
        )
        for low, middle, high in zip(lows, middles, highs, strict=True)
    ]
