"""How often an interval, a limit or a discovery test is right, in pseudo-experiments."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Literal

import numpy as np

from topstat.ensembles.estimates import Estimate, share
from topstat.errors import InputError, unknown_name
from topstat.inference.exclusion import cls
from topstat.inference.profile import FitError, Profile, floating
from topstat.inference.results import Result, check_level
from topstat.inference.significance import significance
from topstat.inference.toys import plan_for
from topstat.inference.unified import unified_toys
from topstat.likelihood.base import Likelihood
from topstat.parallel import map_blocks
from topstat.plotting.tables import Table

Test = Literal["feldman-cousins", "limit", "significance"]

_SIGMAS = 3
_DEFAULT_TOYS = 500


@dataclass(frozen=True, repr=False)
class Coverage(Result):
    """The share of `experiments` in which `test` keeps the truth. Those that `failed` do not."""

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
    seed: int = 0,
    workers: int | None = None,
) -> Coverage:
    """Repeat a test of the POI's true value, as it would be made on data, on pseudo-experiments.

    Each takes its own `toys`. Without them a limit and a significance are asymptotic.
    """
    check_level(cl)
    if test not in _P_VALUES:
        raise unknown_name("test", test, _P_VALUES)
    if experiments < 1 or (test == "significance" and truth):
        raise InputError("give at least one experiment, and for a significance a truth of 0")
    toys = toys or (_DEFAULT_TOYS if test == "feldman-cousins" else None)
    values = model.parameters.values({floating(model): truth})

    def p_value(stream: np.random.SeedSequence) -> float:
        rng = np.random.default_rng(stream)
        dataset = model.generate(values, 1, rng)
        try:
            return _P_VALUES[test](model, dataset, truth, toys, int(rng.integers(2**31)))
        except FitError:
            return np.nan

    streams = np.random.SeedSequence(seed).spawn(experiments)
    found = np.array(map_blocks(p_value, streams, workers=workers, label=f"{test} at {truth:.4g}"))
    return Coverage(test, truth, cl, share(found > 1 - cl), experiments, int(np.isnan(found).sum()))


def _unified(model: Likelihood, data: Sized, truth: float, toys: int | None, seed: int) -> float:
    """An interval spans every value that this accepts, so it covers at least as often."""
    assert toys
    profile, name = Profile(model, data), floating(model)
    minimum = profile.required({name: truth})
    sample = unified_toys(profile, name, minimum, plan_for(toys, seed, 1))
    return sample.p_value(profile.rise(minimum)).value


def _limit(model: Likelihood, data: Sized, truth: float, toys: int | None, seed: int) -> float:
    return cls(model, data, signal=truth, toys=toys, seed=seed, workers=1).observed


def _discovery(model: Likelihood, data: Sized, _: float, toys: int | None, seed: int) -> float:
    return significance(model, data, toys=toys, seed=seed, workers=1).observed.p_value


_P_VALUES: dict[str, Callable[[Likelihood, Sized, float, int | None, int], float]] = {
    "feldman-cousins": _unified,
    "limit": _limit,
    "significance": _discovery,
}
