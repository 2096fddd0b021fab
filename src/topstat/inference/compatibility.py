"""The p-value of one point in any number of parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc, ndtri

from topstat._support.errors import InputError
from topstat.ensembles.estimates import Estimate
from topstat.inference.asymptotics import Choice
from topstat.inference.neyman import NeymanTest, coefficients
from topstat.inference.profile import floating
from topstat.inference.results import HypothesisTest, check_level, number, sentences
from topstat.inference.toys import ToyCount, tail_values
from topstat.inference.wilks import WilksCheck, profile_for_toys
from topstat.model.base import Likelihood
from topstat.plotting.hypotheses import Tails, plot_tails
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# There is only one place to run toys at, so it gets more.
_EFFORT = 2.5
# The theorem is checked at the point's own confidence level, within these.
_LEVELS = (0.95, 0.99)


@dataclass(frozen=True, eq=False, repr=False)
class Compatibility(HypothesisTest):
    """The result of `compatibility`.

    Attributes
    ----------
    point
        The values that were tested, by name.
    statistic
        −2 Δ ln L there, from the best fit.
    p_value
        The chance of a statistic at least as large, if those values are true.
    p_value_error
        Its error from the finite number of toys; NaN without toys. Beyond the last toy the p-value
        is extrapolated, and this is as large as the p-value.
    sigmas
        The p-value in Gaussian standard deviations, counting both sides.
    asymptotic_p_value
        What Wilks's theorem gives, with a degree of freedom for each value.
    toys
        How many toys were `generated` and `failed`; None if the theorem was used.
    tails
        The curves that `plot` draws.
    """

    point: dict[str, float]
    statistic: float
    p_value: float
    p_value_error: float
    sigmas: float
    asymptotic_p_value: float
    toys: ToyCount | None
    tails: Tails = field(repr=False)

    def inside(self, cl: float = 0.95) -> bool:
        """Whether the point lies in the joint confidence region.

        Parameters
        ----------
        cl
            The region's confidence level.

        Returns
        -------
        bool
            True if the p-value exceeds 1 − `cl`.
        """
        check_level(cl)
        return self.p_value > 1 - cl

    def bare_tables(self) -> list[Table]:
        place = ", ".join(f"{name} = {value:zg}" for name, value in self.point.items())
        row = [number(self.statistic), number(self.p_value, self.p_value_error)]
        row += [f"{self.sigmas:z.2f}" if math.isfinite(self.sigmas) else number(math.nan)]
        wilks = f"Wilks's theorem gives p = {self.asymptotic_p_value:.3g}."
        note = sentences(
            [
                f"{self.toys} {wilks}" if self.toys else "The p-value is asymptotic.",
                self.p_value_error == self.p_value > 0
                and "No toy is as far out as the data, so the p-value is extrapolated.",
            ]
        )
        return [Table(f"Compatibility: {place}", ["−2 Δ ln L", "p-value", "σ"], [row], note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The statistic's tail probability by Wilks's theorem, and in any toys."""
        return plot_tails(self.tails, self.statistic, "−2 Δ ln L", ax=ax)


def compatibility(
    model: Likelihood,
    data: Any = None,
    point: Mapping[str, float] | None = None,
    *,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> Compatibility:
    """The p-value of a point in any number of parameters, such as the Standard Model.

    The point is inside the joint confidence region if its p-value exceeds 1 − CL. The statistic is
    −2 Δ ln L, with all other parameters profiled.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    point
        The values to test, by name. By default, every parameter of interest at its starting value.
    toys
        The number of pseudo-experiments. By default, toys are used only where Wilks's theorem
        fails.
    asymptotic
        Use Wilks's theorem, whether or not it holds. Do not give `toys` too.
    seed
        The seed of the toys.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    Compatibility
        It has the `p_value` and its `sigmas`, and `inside(cl)` says whether the point is in the
        region. `method` is "toys" or "asymptotic".

    Examples
    --------
    10,100 events where 10,000 are expected are one standard deviation away:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> samples = {"signal": topstat.Sample(count(10_000), "mu", statistics=False)}
    >>> found = topstat.compatibility(topstat.build_model(samples, count(10_100), poi="mu"))
    >>> print(f"{found.p_value:.2f} {found.inside(0.95)} {found.method}")
    0.32 True asymptotic
    """
    choice = Choice(toys, asymptotic, seed, workers)
    if point is not None and not point:
        raise InputError('the point has no values; give some by name, such as {"c": 0}')
    given = {floating(model, name): float(value) for name, value in (point or {}).items()}
    values = given or starting_point(model)
    for name in values:
        others = model.parameters.with_fixed({n: v for n, v in values.items() if n != name})
        if others.still[others.index(name)]:
            raise InputError(f"{name} follows from the point's other values; leave it out")
    profile = profile_for_toys(model, data)
    found = profile.settled(lambda: compatibility_at(WilksCheck(profile, choice), values))
    return profile.noted(found, *values)


def starting_point(model: Likelihood) -> dict[str, float]:
    """Each parameter of interest at its starting value."""
    return {name: model.start[name] for name in coefficients(model) or [floating(model)]}


def compatibility_at(check: WilksCheck, point: dict[str, float]) -> Compatibility:
    """`compatibility`, for a likelihood that has been fitted already."""
    profile, place = check.profile, tuple(point.values())
    rise = profile.rise(profile.required(point, or_impossible=True))
    wilks = float(chdtrc(len(point), rise))
    values = tail_values(rise, 9.0 + len(point))
    p, curves, count = Estimate(wilks, math.nan), {"χ²": chdtrc(len(point), values)}, None
    level = float(np.clip(1 - wilks, *_LEVELS))
    if math.isfinite(rise) and (plan := check.plan(list(point), [level], _EFFORT, trial=False)):
        test = NeymanTest(profile, list(point), plan)
        curves["toys"] = np.max([sample.tail(values) for sample in test.samples(place)], axis=0)
        p, count = test.p_value(place), test.count
    sigmas = abs(float(ndtri(p.value / 2)))
    return Compatibility(point, rise, p.value, p.error, sigmas, wilks, count, Tails(values, curves))
