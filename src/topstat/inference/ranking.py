"""How far each nuisance parameter moves the parameter of interest."""

import math
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat.inference.flat_priors import span_in_range
from topstat.inference.profile import Profile, among_pois, floating
from topstat.inference.pulls import Pull, pulls_of
from topstat.inference.results import Result, sentences
from topstat.model.base import Likelihood
from topstat.plotting.parameters import plot_ranking
from topstat.plotting.tables import MISSING, Table, decimals, with_error

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Impact(Pull):
    """How far the parameter of interest moves when one other parameter is moved and held.

    It also has that parameter's `Pull`. A shift that does not exist is NaN.

    Attributes
    ----------
    prefit_up
        The shift with the parameter raised from its best fit by its constraint's width.
    prefit_down
        The same, lowered.
    postfit_up
        The shift with the parameter raised by its fitted error.
    postfit_down
        The same, lowered.
    """

    prefit_up: float
    prefit_down: float
    postfit_up: float
    postfit_down: float

    @property
    def shifts(self) -> tuple[float, float, float, float]:
        """Pre-fit up and down, then post-fit up and down."""
        return self.prefit_up, self.prefit_down, self.postfit_up, self.postfit_down

    @property
    def size(self) -> float:
        """The larger post-fit shift, by which parameters are ranked."""
        return float(np.abs(np.nan_to_num(self.shifts[2:])).max())


@dataclass(frozen=True, repr=False)
class Ranking(Result):
    """The result of `ranking`. `result[name]` is one parameter's `Impact`.

    Attributes
    ----------
    poi
        The parameter of interest.
    value
        Its best-fit value.
    at_bound
        Whether that is on a bound, which hides shifts.
    impacts
        By parameter, from the largest post-fit impact down.
    failed
        The parameters for which a fit failed.
    flat
        Those with a flat prior, whose pre-fit shifts are to the ends of their ranges.
    """

    poi: str
    value: float
    at_bound: bool
    impacts: dict[str, Impact]
    failed: tuple[str, ...]
    flat: tuple[str, ...] = field(default=(), repr=False)

    def __getitem__(self, name: str) -> Impact:
        return self.impacts[name]

    def bare_tables(self) -> list[Table]:
        places = 1 + decimals(max((each.size for each in self.impacts.values()), default=0.0))
        rows = [
            [
                name,
                with_error(each.pull, each.pull_error, signed=True),
                *(MISSING if math.isnan(s) else f"{s:+z.{places}f}" for s in each.shifts),
            ]
            for name, each in self.impacts.items()
        ]
        note = sentences(
            [
                f"The best fit is {self.poi} = {self.value:z.{places}f}.",
                self.at_bound and "It is on a bound, which hides shifts; widen it with --bounds.",
                len(self.failed) and f"A fit failed for: {', '.join(self.failed)}.",
                len(self.flat)
                and f"Pre-fit, a flat prior goes to the ends of its range: {', '.join(self.flat)}.",
            ]
        )
        headings = ["parameter", "pull", "pre-fit +σ", "pre-fit −σ", "post-fit +σ", "post-fit −σ"]
        return [Table(f"Impacts on {self.poi}", headings, rows, note)]

    def plot(self, *, ax: "Axes | None" = None, top: int = 20) -> list["Artist"]:
        """The `top` largest impacts as bars, with their parameters' pulls."""
        names = list(self.impacts)[:top]
        rows = np.reshape(
            [[self[n].pull, self[n].pull_error, *self[n].shifts] for n in names], (-1, 6)
        )
        return plot_ranking(names, rows[:, 0], rows[:, 1], rows[:, 2:], self.poi, ax=ax)


def ranking(model: Likelihood, data: Any = None) -> Ranking:
    """Rank the nuisance parameters by their impact on the first parameter of interest.

    Each in turn is held one standard deviation above and below its best fit, within its bounds, and
    the rest are fitted again. The impact is the change in the parameter of interest. Pre-fit
    impacts use the constraint's width, and post-fit ones the fitted error. A parameter that is on a
    bound, or has a flat prior or a constraint with two widths, goes to the ends of its profile
    interval instead. Before the fit, a flat one goes to the ends of its range.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.

    Returns
    -------
    Ranking
        `impacts` runs from the largest down. `result[name]` has `prefit_up`, `prefit_down`,
        `postfit_up` and `postfit_down`. `plot()` draws the usual ranking plot.

    Examples
    --------
    Ten more background events take ten from a signal of 50:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> model = topstat.build_model(samples, count(150), [rate], poi="mu")
    >>> print(f"{topstat.ranking(model)['rate'].prefit_up:.2f}")
    -0.20
    """
    poi = floating(model)
    profile = Profile(model, data)
    return among_pois(profile.noted(profile.settled(lambda: _rank(profile, poi)), poi), model, poi)


def _rank(profile: Profile, poi: str) -> Ranking:
    parameters, pulls = profile.parameters, pulls_of(profile)
    centre, widths = pulls.pop(poi), profile.model.prefit()[1]
    skews, flat = profile.model.skews(), profile.parameters.flat
    impacts, failed = {}, []
    for name, pull in pulls.items():
        i = parameters.index(name)
        # Unless it is measured, a derived quantity is a result, and no source of uncertainty.
        if parameters.derived[i] and not parameters.constrained[i]:
            continue
        above, below = widths[i] * (1 + skews[i]), widths[i] * (1 - skews[i])
        targets = pull.value + np.array([above, -below, pull.error, -pull.error])
        if flat[i]:
            targets[1], targets[0] = profile.model.one_sigma(name)
        if pull.at_bound or flat[i] or skews[i]:
            targets[3], targets[2] = span_in_range(profile, name, {})
        targets = np.clip(targets, parameters.lower[i], parameters.upper[i])
        wanted, fitted = np.isfinite(targets), np.full(4, math.nan)
        fitted[wanted] = [
            profile.held({name: t}).values[parameters.poi_index] for t in targets[wanted]
        ]
        if np.isnan(fitted[wanted]).any():
            failed.append(name)
        impacts[name] = Impact(*astuple(pull), *(fitted - centre.value).tolist())
    ranked = dict(sorted(impacts.items(), key=lambda item: -item[1].size))
    uniform = tuple(name for name in ranked if flat[parameters.index(name)])
    return Ranking(poi, centre.value, centre.at_bound, ranked, tuple(failed), uniform)
