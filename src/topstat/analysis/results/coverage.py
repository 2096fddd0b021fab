"""How often an interval, a limit or a discovery test is right, in pseudo-experiments."""

from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat._support.parallel import map_blocks
from topstat.ensembles.estimates import Estimate, share
from topstat.inference.asymptotics import Choice
from topstat.inference.cls import exclusion
from topstat.inference.neyman import NeymanTest
from topstat.inference.profile import FitError, Profile, floating
from topstat.inference.results import Result, check_level
from topstat.inference.significance import discovery
from topstat.model.base import Likelihood
from topstat.plotting.tables import Table

Test = Literal["feldman-cousins", "limit", "significance"]

_SIGMAS = 3
_DEFAULT_TOYS = 500


@dataclass(frozen=True, repr=False)
class Coverage(Result):
    """The result of `coverage`. `holds` says whether it is high enough.

    Attributes
    ----------
    test
        The test that was repeated.
    truth
        The true value of the parameter of interest.
    cl
        The confidence level, which is the coverage to expect.
    covered
        The share of experiments that did not reject the truth, with its `value` and `error`.
    experiments
        Their number.
    failed
        The number whose fit failed. They count as not covering.
    """

    test: str
    truth: float
    cl: float
    covered: Estimate
    experiments: int
    failed: int

    @property
    def holds(self) -> bool:
        """Whether it falls short of `cl` by less than three standard deviations."""
        spread = np.sqrt(self.cl * (1 - self.cl) / self.experiments)
        return bool(self.covered.value > self.cl - _SIGMAS * spread)

    def tables(self) -> list[Table]:
        return [coverage_table([self])]


def coverage_table(results: list[Coverage]) -> Table:
    """A row for each result."""
    rows = [
        [
            each.test,
            f"{each.truth:.4g}",
            f"{each.cl:.4g}",
            str(each.covered),
            f"{each.failed} of {each.experiments}",
            "ok" if each.holds else "TOO LOW",
        ]
        for each in results
    ]
    headings = ["test", "truth", "nominal", "coverage", "failed", "check"]
    note = "The experiments are drawn from the fitted model, with new centres for its constraints."
    return Table("How often the truth is kept", headings, rows, note)


def coverage(
    model: Likelihood,
    test: Test,
    truth: float,
    *,
    cl: float,
    experiments: int = 1000,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> Coverage:
    """Measure how often an interval, a limit or a discovery test keeps the true value.

    The test is made on each pseudo-experiment, drawn from the model, as it would be on data. A
    right one keeps the truth in at least a share `cl` of them. `ensemble` does this for the
    profile-likelihood interval.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    test
        "feldman-cousins", "limit" (CLs) or "significance".
    truth
        The true value of the parameter of interest. It must be 0 for "significance".
    cl
        The confidence level. An experiment keeps the truth if its p-value, or CLs, is above 1 −
        `cl`.
    experiments
        The number of pseudo-experiments.
    toys
        The number of toys in each experiment's own test. By default it is 500, and a limit or a
        significance uses them only where the events are too few for the asymptotic formulae.
    asymptotic
        Always use those formulae. Feldman-Cousins intervals have none.
    seed
        The seed of the random numbers. The same seed gives the same result.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    Coverage
        `covered` is the share, with its error. `holds` says whether it falls short of `cl` by less
        than three standard deviations.

    Examples
    --------
    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> model = topstat.build_model(samples, poi="mu")
    >>> found = topstat.coverage(model, "limit", 1, cl=0.9, experiments=200, asymptotic=True)
    >>> print(f"{found.covered.value:.1f}", found.holds)
    0.9 True
    """
    check_level(cl)
    if test not in _P_VALUES:
        raise unknown_name("test", test, _P_VALUES)
    if experiments < 1 or (test == "significance" and truth):
        raise InputError("give at least one experiment, and for a significance a truth of 0")
    choice = Choice(toys, asymptotic, workers=1, usual_toys=_DEFAULT_TOYS)
    values = model.parameters.values({floating(model): truth})

    def p_value(stream: np.random.SeedSequence) -> float:
        rng = np.random.default_rng(stream)
        dataset = model.generate(values, 1, rng)
        seed = int(rng.integers(2**31))
        try:
            return _P_VALUES[test](model, dataset, truth, replace(choice, seed=seed))
        except FitError:
            return np.nan

    streams = np.random.SeedSequence(seed).spawn(experiments)
    found = np.array(map_blocks(p_value, streams, workers=workers, label=f"{test} at {truth:.4g}"))
    return Coverage(test, truth, cl, share(found > 1 - cl), experiments, int(np.isnan(found).sum()))


def _unified(model: Likelihood, data: Sized, truth: float, choice: Choice) -> float:
    """An interval spans every value that this accepts, so it covers at least as often."""
    profile, name = Profile(model, data), floating(model)
    plan = choice.plan(model, lambda: False)
    if plan is None:
        raise InputError("a Feldman-Cousins interval has no asymptotic form")
    return NeymanTest(profile, [name], plan).p_value((truth,)).value


def _limit(model: Likelihood, data: Sized, truth: float, choice: Choice) -> float:
    return exclusion(model, data, truth, choice).observed


def _discovery(model: Likelihood, data: Sized, _: float, choice: Choice) -> float:
    return discovery(model, data, None, choice).observed.p_value


_P_VALUES: dict[str, Callable[[Likelihood, Sized, float, Choice], float]] = {
    "feldman-cousins": _unified,
    "limit": _limit,
    "significance": _discovery,
}
