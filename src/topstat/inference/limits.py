"""CLs upper limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from topstat._support.arrays import Floats
from topstat.inference.asymptotics import Choice
from topstat.inference.cls import Banded, CLs, Exclusion, banded
from topstat.inference.results import check_level, sentences
from topstat.inference.toys import ToyCount
from topstat.model.base import Likelihood
from topstat.plotting.hypotheses import plot_cls
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_CURVES, _MEDIAN = 6, 3
_MOST_DOUBLINGS = 60
_POINTS_DRAWN = 30
# Toys are run at strengths this factor apart, which may go so many steps past the first range.
_TOY_STEP = 1.15
_MOST_EXTRA_STEPS = 16
_SMALLEST_CLS, _LARGEST_LOG_ERROR = 1e-100, 30
# The error of interpolating between two of them, as a share of the limit.
_INTERPOLATION = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Limit(Banded):
    """The result of `upper_limit`: the `observed` limit, and five `expected` without signal.

    A limit is infinite if it lies beyond the parameter's bound, and NaN if the toys were too few.

    Attributes
    ----------
    cl
        The confidence level.
    values
        The strengths that were tested.
    curves
        A row for each of `values`: the observed CLs, and then the five expected.
    """

    cl: float
    values: Floats
    curves: Floats

    def bare_tables(self) -> list[Table]:
        limits = self.numbers
        note = sentences(
            [
                str(self.toys) if self.toys else "The limits are asymptotic.",
                bool(np.isinf(limits).any())
                and f"A dash lies beyond the upper bound of {self.poi}; raise it with --bounds.",
                bool(np.isnan(limits).any()) and "A dash needs more toys.",
            ]
        )
        title = f"{100 * self.cl:.4g}% CLs upper limits"
        return [Table(title, ["", self.poi], self.rows(), note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """CLs against the signal strength, with the expected bands."""
        observed, expected = self.curves[:, 0], self.curves[:, 1:]
        return plot_cls(self.values, observed, expected, 1 - self.cl, self.poi, ax=ax)


def upper_limit(
    model: Likelihood,
    data: Any = None,
    *,
    cl: float = 0.95,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> Limit:
    """The CLs upper limit on a signal's strength: where `cls` falls to 1 − `cl`.

    With toys, each tested strength takes `toys` with signal and as many without.

    Parameters
    ----------
    model
        A likelihood whose first parameter of interest is a signal's strength or yield: zero without
        signal.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    cl
        The confidence level.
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
    Limit
        `observed` is the limit. `expected` has five limits without signal, from −2σ to +2σ, with
        the median in the middle. `plot()` draws CLs against the strength.

    References
    ----------
    G. Cowan, K. Cranmer, E. Gross and O. Vitells, "Asymptotic formulae for likelihood-based tests
    of new physics", Eur. Phys. J. C 71 (2011) 1554, arXiv:1007.1727.

    Examples
    --------
    If the data equal the background of 100, the limit is about 2 × √100 events:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> model = topstat.build_model(samples, count(100), poi="mu")
    >>> print(f"{50 * topstat.upper_limit(model, asymptotic=True).observed:.0f} events")
    21 events
    """
    check_level(cl)
    choice, test = Choice(toys, asymptotic, seed, workers), Exclusion(model, data)
    parameters = test.profile.parameters
    bound, scale = (float(a[parameters.poi_index]) for a in (parameters.upper, parameters.scale))
    limits = test.profile.settled(lambda: _asymptotic_limits(test, scale / 10, bound, 1 - cl))
    errors = np.full(_CURVES, math.nan)
    reached = np.minimum(limits, min(bound, scale * 2.0**_MOST_DOUBLINGS))
    count, strengths = None, reached[[0, _MEDIAN]].tolist()
    plan = choice.plan(model, lambda: all(test.formulae_hold(x, choice) for x in strengths))
    if plan is None:
        values = np.linspace(0, min(1.2 * reached.max(), bound), _POINTS_DRAWN + 1)[1:]
        tests = [test.asymptotic(value) for value in values.tolist()]
    else:
        low, high = reached.min() / _TOY_STEP, reached.max() * _TOY_STEP
        tests = _toy_tests(partial(test.from_toys, plan=plan), low, high, bound, 1 - cl)
        limits, errors = _toy_limits(tests, bound, 1 - cl)
        counts = [each.toys for each in tests if each.toys]
        count = ToyCount(seed, sum(c.generated for c in counts), sum(c.failed for c in counts))
    found = Limit(
        poi=test.poi,
        **banded(limits, errors),
        toys=count,
        cl=cl,
        values=np.array([each.signal for each in tests]),
        curves=np.array([each.numbers for each in tests]),
    )
    return test.noted(found, limits[np.isfinite(limits)].tolist(), asymptotic=plan is None)


def _asymptotic_limits(test: Exclusion, guess: float, bound: float, size: float) -> Floats:
    curves = cache(lambda strength: test.asymptotic(strength).numbers)

    def limit(curve: int) -> float:
        def excess(strength: float) -> float:
            return curves(strength)[curve] - size

        # Where yields are not linear in the strength, CLs can recover past a first crossing.
        minima = test.further_minima(test.asimov if curve else test.profile)
        low = max((strength for strength in minima if excess(strength) > 0), default=0.0)
        return _root(excess, low, guess, bound)

    return np.array([limit(curve) for curve in range(_CURVES)])


def _root(excess: Callable[[float], float], start: float, guess: float, bound: float) -> float:
    """Where a function that is positive at `start` turns negative; infinity if not by `bound`."""
    low, high = start, min(start + guess, bound)
    for _ in range(_MOST_DOUBLINGS):
        if excess(high) < 0:
            return brentq(excess, low, high, xtol=1e-12 * high, rtol=1e-5)
        if high == bound:
            break
        low, high = high, min(2 * high - start, bound)
    return math.inf


def _toy_tests(
    test: Callable[[float], CLs], low: float, high: float, bound: float, size: float
) -> list[CLs]:
    """Tests from `low` to `high`, and further out until every curve crosses `size`."""
    high = min(high, bound)
    values = np.geomspace(low, high, 1 + math.ceil(math.log(high / low, _TOY_STEP)))
    tests = [test(value) for value in values.tolist()]
    for _ in range(_MOST_EXTRA_STEPS):
        if (tests[0].numbers <= size).any():
            tests.insert(0, test(tests[0].signal / _TOY_STEP))
        if (tests[-1].numbers >= size).any() and tests[-1].signal < bound:
            tests.append(test(min(tests[-1].signal * _TOY_STEP, bound)))
    return tests


def _toy_limits(tests: list[CLs], bound: float, size: float) -> tuple[Floats, Floats]:
    """Each curve's crossing, and its error from the crossings of the curve ± its error."""
    values = np.array([each.signal for each in tests])
    curves = np.array([each.numbers for each in tests]).T
    noises = np.array([each.errors for each in tests]).T
    limits, errors = np.full((2, _CURVES), math.nan)
    for k, (curve, noise) in enumerate(zip(curves, noises, strict=True)):
        # CLs = 0 says only that no toy was found, and its error is about what one would add.
        curve = np.where(curve == 0, noise / 2, curve)
        limits[k] = _crossing(values, curve, size)
        if math.isnan(limits[k]) and values[-1] == bound and curve[-1] - noise[-1] > size:
            limits[k] = math.inf
        # Far in the tail, an error may be many times its value.
        relative = np.minimum(noise / np.maximum(curve, _SMALLEST_CLS), _LARGEST_LOG_ERROR)
        shifted = [_crossing(values, curve * np.exp(n * relative), size) for n in (-1, 1)]
        distances = np.abs(np.array(shifted) - limits[k])
        if np.isfinite(distances).any():
            errors[k] = math.hypot(np.nanmean(distances), _INTERPOLATION * limits[k])
    # With few events, a toy that looks more like signal can give a lower limit.
    band = 1 + np.flatnonzero(~np.isnan(limits[1:]))
    order = band[np.argsort(limits[band], kind="stable")]
    limits[band], errors[band] = limits[order], errors[order]
    return limits, errors


def _crossing(values: Floats, curve: Floats, size: float) -> float:
    """Where the nearest falling curve crosses `size`, interpolated in ln CLs; NaN if nowhere."""
    known = np.isfinite(curve)
    if not known.any():
        return math.nan
    falling = isotonic_regression(curve[known], increasing=False).x.clip(_SMALLEST_CLS)
    return float(np.interp(-math.log(size), -np.log(falling), values[known], math.nan, math.nan))
