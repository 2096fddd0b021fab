"""How far each nuisance parameter moves the parameter of interest."""

import math
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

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
    """The POI's shifts with this parameter held one error above and below its best fit.

    Pre-fit shifts use the constraint's width. A shift that does not exist is NaN.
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
    """`impacts` runs from the largest down. `failed` names those for which a fit failed."""

    poi: str
    value: float
    at_bound: bool
    impacts: dict[str, Impact]
    failed: tuple[str, ...]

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
    """Refit with each other parameter held at its best fit ± its error, within its bounds.

    A parameter on a bound has no Hessian error, and goes to the ends of its profile interval.
    """
    poi = floating(model)
    profile = Profile(model, data)
    return among_pois(profile.noted(profile.settled(lambda: _rank(profile, poi)), poi), model, poi)


def _rank(profile: Profile, poi: str) -> Ranking:
    parameters, pulls = profile.parameters, pulls_of(profile)
    centre, widths = pulls.pop(poi), profile.model.prefit()[1]
    impacts, failed = {}, []
    for name, pull in pulls.items():
        i = parameters.index(name)
        targets = pull.value + np.array([widths[i], -widths[i], pull.error, -pull.error])
        if pull.at_bound:
            targets[3], targets[2] = profile.span(name)
        targets = np.clip(targets, parameters.lower[i], parameters.upper[i])
        wanted, fitted = np.isfinite(targets), np.full(4, math.nan)
        fitted[wanted] = [
            profile.held({name: t}).values[parameters.poi_index] for t in targets[wanted]
        ]
        if np.isnan(fitted[wanted]).any():
            failed.append(name)
        impacts[name] = Impact(*astuple(pull), *(fitted - centre.value).tolist())
    ranked = dict(sorted(impacts.items(), key=lambda item: -item[1].size))
    return Ranking(poi, centre.value, centre.at_bound, ranked, tuple(failed))
