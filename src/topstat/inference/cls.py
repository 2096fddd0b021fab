"""CLs for one signal strength, with the statistic q̃."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.toys import Plan, Toys
from topstat.fitting.bounds import BoundNotes
from topstat.inference.asymptotics import Choice, formulae_error, is_search
from topstat.inference.profile import FitError, Noted, Profile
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
from topstat.model.binned.model import BinnedModel
from topstat.model.parameters import FARTHEST
from topstat.plotting.hypotheses import Tails, plot_tails
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Below this, the Asimov data cannot tell the signal from none, and CLs is 1.
_LEAST_ASIMOV_STATISTIC = 1e-8
# The CLb below which the data count as a deficit.
_DEFICIT = 0.15


@dataclass(frozen=True, repr=False)
class Banded(HypothesisTest):
    """An observed number, and its expectation without signal.

    Attributes
    ----------
    poi
        The parameter of interest.
    observed
        The number that the data give.
    expected
        Those expected without signal, at −2σ, −1σ, the median, +1σ and +2σ.
    observed_error
        The error of `observed` from the finite number of toys; NaN without toys.
    expected_errors
        The same for each of `expected`.
    toys
        How many toys were `generated` and `failed`; None if the formulae were used.
    """

    poi: str
    observed: float
    expected: tuple[float, ...]
    observed_error: float
    expected_errors: tuple[float, ...]
    toys: ToyCount | None

    @property
    def numbers(self) -> Floats:
        """The observed number, and then the expected ones."""
        return np.array([self.observed, *self.expected])

    @property
    def errors(self) -> Floats:
        """Those of `numbers`."""
        return np.array([self.observed_error, *self.expected_errors])

    def rows(self) -> list[list[str]]:
        """A table's rows: the observed number, and then the expected ones."""
        cells = zip(("observed", *BAND_LABELS), self.numbers, self.errors, strict=True)
        return [[label, number(value, error)] for label, value, error in cells]


def banded(values: Floats, errors: Floats) -> dict[str, Any]:
    """The fields of a `Banded`, from arrays that start with the observed entry."""
    return {
        "observed": float(values[0]),
        "expected": tuple(values[1:].tolist()),
        "observed_error": float(errors[0]),
        "expected_errors": tuple(errors[1:].tolist()),
    }


@dataclass(frozen=True, repr=False)
class CLs(Banded):
    """The result of `cls`. `observed` is `clsb`/`clb`, and `expected` is its band without signal.

    Attributes
    ----------
    signal
        The strength that was tested.
    statistic
        The observed q̃.
    clsb
        The chance of a q̃ at least as large with that signal.
    clb
        The same chance without signal.
    tails
        The curves that `plot` draws.
    """

    signal: float
    statistic: float
    clsb: float
    clb: float
    tails: Tails = field(repr=False)

    def bare_tables(self) -> list[Table]:
        parts = f"q̃ = {self.statistic:.4g}, CLs+b = {self.clsb:.4g} and CLb = {self.clb:.4g}."
        note = sentences([parts, str(self.toys) if self.toys else "They are asymptotic."])
        return [Table(f"CLs of {self.poi} = {self.signal:g}", ["", "CLs"], self.rows(), note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The statistic's tail probability with and without signal."""
        return plot_tails(self.tails, self.statistic, "q̃", ax=ax)


class Exclusion:
    """Tests of any strength on one dataset. They share the fit and the data without signal."""

    def __init__(self, model: Likelihood, data: Any) -> None:
        self.model, self.poi = without_negative_signal(model)
        self.profile = Profile(self.model, data)
        self._null = null_hypothesis(self.profile, self.poi)
        self._free_fits: dict[tuple[str, Plan], Toys] = {}

    @cached_property
    def asimov(self) -> Profile:
        """The expectation without signal."""
        return asimov_profile(self.profile, self._null)

    @cached_property
    def _deficit(self) -> Floats | None:
        """Values that expect as few events as were seen, which may be outside their bounds."""
        model, dataset, null = self.profile.model, self.profile.dataset, self._null
        if not isinstance(model, BinnedModel):
            seen = int(np.count_nonzero(dataset.curves.subsample[dataset.draws.rows] >= 0))
            share = max(seen, 0.5) / max(model.toy_rows(null), 0.5)
            return np.where(np.isinf(model.parameters.upper), share * null, null)
        with suppress(FitError, InputError):
            bounds = {
                self.poi: (-FARTHEST, float(model.parameters.upper[model.parameters.poi_index]))
            }
            unbounded = model.with_parameters(model.parameters.with_bounds(bounds))
            return Profile(unbounded, dataset, null).best.values
        return None

    def statistic(self, profile: Profile, strength: float) -> float:
        """q̃: the profile's rise at a strength above the best fit, and zero below."""
        if strength <= profile.value(self.poi):
            return 0.0
        rise = profile.rise(profile.required({self.poi: strength}))
        # That fit may have turned up a lower minimum, at a larger strength.
        return rise if profile.value(self.poi) < strength else 0.0

    def further_minima(self, profile: Profile) -> list[float]:
        """The strengths above zero at which a profile has a minimum, if it can have several."""
        if not self.model.search_ceilings()[self.model.parameters.poi_index]:
            return []
        return [x for x in profile.interval(self.poi).minima[0, :, 0].tolist() if x > 0]

    def formulae_hold(self, strength: float, choice: Choice) -> bool:
        """Whether enough events tell this strength from none for the asymptotic formulae."""
        if is_search(self.asimov, self.poi, strength):
            return False
        with_signal = self.asimov.required({self.poi: strength}).values

        def trial(plan: Plan) -> Floats:
            toys, formulae = self.from_toys(strength, plan), self.asymptotic(strength)
            # The median CLs is both tails of a Gaussian.
            rows = -ndtri(
                np.array([formulae.numbers, toys.numbers, toys.numbers + toys.errors]) / 2
            )
            return np.array([*rows[:2], rows[1] - rows[2]])

        error = formulae_error(self.profile, self._null, with_signal)
        return choice.trusts(self.profile, error, trial)

    def noted(self, result: Noted, strengths: Iterable[float], *, asymptotic: bool) -> Noted:
        """A result, with what bounds do in the fits at these strengths and without signal."""
        parameters = self.model.parameters
        profiles = [self.profile, self.asimov] if asymptotic else [self.profile]
        profiles[-1].notes = BoundNotes()
        self.profile.notes = BoundNotes.of(parameters, self._null)
        for strength in strengths:
            for profile in profiles:
                self.statistic(profile, strength)
            reached = BoundNotes.of(parameters, parameters.with_fixed({self.poi: strength}).start)
            self.profile.notes |= BoundNotes(widened=reached.widened)
        return with_notes(result, *profiles)

    def asymptotic(self, strength: float) -> CLs:
        """The test, with q̃'s asymptotic distributions."""
        q, asimov = (self.statistic(each, strength) for each in (self.profile, self.asimov))
        separation = math.sqrt(max(asimov, _LEAST_ASIMOV_STATISTIC))

        def deviate(statistic: Any) -> Floats:
            """The unit Gaussian variable, under the signal, that gives this q̃."""
            beyond = (statistic + separation**2) / (2 * separation)
            return np.where(statistic <= separation**2, np.sqrt(statistic), beyond)

        deviates = np.append(deviate(q), separation - BAND_SIGMAS)
        ratios = np.exp(log_ndtr(-deviates) - log_ndtr(separation - deviates))
        values = tail_values(q, asimov, 9.0)
        curves = ndtr(-deviate(values)), ndtr(separation - deviate(values))
        return CLs(
            poi=self.poi,
            **banded(ratios, ratios * math.nan),
            toys=None,
            signal=strength,
            statistic=q,
            clsb=float(ndtr(-deviates[0])),
            clb=float(ndtr(separation - deviates[0])),
            tails=Tails(values, dict(zip(self._names(strength), curves, strict=True))),
        )

    def from_toys(self, strength: float, plan: Plan) -> CLs:
        """The test, with toys drawn at the fits to the data with this signal and with none."""
        held, (with_signal, without) = {self.poi: strength}, self._names(strength)
        truth, q = self.profile.required(held).values, self.statistic(self.profile, strength)
        truths = {with_signal: truth, without: self._null}
        # A deficit lies in the tail of both hypotheses, which toys near the data must fill.
        if self.asymptotic(strength).clb < _DEFICIT and self._deficit is not None:
            truths["the deficit"] = self._deficit
        sets = [ToySet(self.profile, at, plan, f"toys at {name}") for name, at in truths.items()]

        def statistics_of(toys: ToySet) -> Floats:
            key = toys.label, plan
            free, (fixed,) = self._free_fits.get(key) or toys.fit({})[0], toys.fit(held)
            if toys is not sets[0]:
                self._free_fits[key] = free
            below = free.fits.values[:, self.model.parameters.poi_index] < strength
            return toys.tied(np.where(below, rises(free, fixed), minima(free) * 0), free, q)

        both, background, *_ = pooled(sets, [statistics_of(toys) for toys in sets])
        statistics = [q, *background.quantiles(1 - BAND_SHARES)]
        clsb, clb = both.tail(statistics), background.tail(statistics)
        divisor = np.where(clb > 0, clb, math.nan)
        ratios = clsb / divisor
        pairs = zip(statistics, ratios, strict=True)
        errors = np.array([both.noise(both.moves(x) - r * background.moves(x)) for x, r in pairs])
        errors /= divisor
        # With few events a band's quantile can jump to the next count, which dwarfs that error.
        reach = 2 * np.sqrt(BAND_SHARES * (1 - BAND_SHARES) / background.size)
        for shares in (1 - BAND_SHARES - reach, 1 - BAND_SHARES + reach):
            others = background.quantiles(np.clip(shares, 0, 1))
            moved = both.tail(others) / background.tail(others)
            errors[1:] = np.hypot(errors[1:], np.abs(moved - ratios[1:]) / math.sqrt(8))
        return CLs(
            poi=self.poi,
            **banded(ratios, errors),
            toys=count_toys(plan, both),
            signal=strength,
            statistic=q,
            clsb=float(clsb[0]),
            clb=float(clb[0]),
            tails=sampled_tails({with_signal: both, without: background}, q),
        )

    def _names(self, strength: float) -> tuple[str, str]:
        return f"{self.poi} = {strength:.6g}", f"{self.poi} = 0"


def cls(
    model: Likelihood,
    data: Any = None,
    *,
    signal: float | None = None,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> CLs:
    """Test whether the data exclude one signal strength, by the CLs method.

    CLs is the p-value of signal plus background, divided by the chance of as low a result from
    background alone. That division keeps a downward fluctuation from excluding a signal too small
    to be seen. The test statistic is the profile likelihood ratio q̃. `upper_limit` finds the
    strength at which CLs crosses a threshold.

    Parameters
    ----------
    model
        A likelihood whose first parameter of interest is a signal's strength or yield: zero without
        signal.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    signal
        The strength to test; by default 1 in a binned model, and the starting value in a mixture.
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
    CLs
        The strength is excluded at 95% if `observed` is below 0.05. `expected` has five values
        without signal, from −2σ to +2σ. `method` is "toys" or "asymptotic".

    References
    ----------
    G. Cowan, K. Cranmer, E. Gross and O. Vitells, "Asymptotic formulae for likelihood-based tests
    of new physics", Eur. Phys. J. C 71 (2011) 1554, arXiv:1007.1727.

    Examples
    --------
    The data equal the background of 100. They do not exclude 10 signal events, but do exclude 25:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> model = topstat.build_model(samples, count(100), poi="mu")
    >>> for strength in (0.2, 0.5):
    ...     print(f"{topstat.cls(model, signal=strength, asymptotic=True).observed:.2f}")
    0.33
    0.02
    """
    return exclusion(model, data, signal, Choice(toys, asymptotic, seed, workers))


def exclusion(model: Likelihood, data: Any, signal: float | None, choice: Choice) -> CLs:
    """`cls`, with its choice of toys in one object."""
    test = Exclusion(model, data)
    strength = signal_strength(model, signal)
    plan = choice.plan(model, lambda: test.formulae_hold(strength, choice))
    found = test.from_toys(strength, plan) if plan else test.asymptotic(strength)
    return test.noted(found, [strength], asymptotic=plan is None)
