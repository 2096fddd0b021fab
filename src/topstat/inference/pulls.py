"""Where the fit leaves the nuisance parameters."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat.inference.profile import Profile
from topstat.inference.results import Result
from topstat.model.base import Likelihood
from topstat.plotting.parameters import plot_pulls
from topstat.plotting.tables import Table, with_error

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Pull:
    """`pull` is (value − centre)/width of the constraint, and `pull_error` is error/width.

    Both are NaN without a constraint. `error` is NaN on a bound, or if undetermined.
    """

    value: float
    error: float
    pull: float
    pull_error: float
    at_bound: bool


@dataclass(frozen=True, repr=False)
class Pulls(Result):
    """Every floating parameter, in the model's order."""

    parameters: dict[str, Pull]

    def __getitem__(self, name: str) -> Pull:
        return self.parameters[name]

    def bare_tables(self) -> list[Table]:
        rows = [
            [
                name,
                with_error(each.value, each.error),
                with_error(each.pull, each.pull_error, signed=True),
                "at a bound" if each.at_bound else "undetermined" * math.isnan(each.error),
            ]
            for name, each in self.parameters.items()
        ]
        note = "A pull and its error are in units of the constraint's width before the fit."
        return [Table("Pulls", ["parameter", "value", "pull", ""], rows, note)]

    def plot(self, *, ax: "Axes | None" = None, top: int = 200) -> list["Artist"]:
        """The constrained parameters; if there are more than `top`, those pulled furthest."""
        pulled = [name for name, each in self.parameters.items() if not math.isnan(each.pull)]
        kept = set(sorted(pulled, key=lambda name: -abs(self[name].pull))[:top])
        names = [name for name in pulled if name in kept]
        columns = np.reshape([[self[n].pull, self[n].pull_error] for n in names], (-1, 2)).T
        return plot_pulls(names, *columns, ax=ax)


def pulls(model: Likelihood, data: Any = None) -> Pulls:
    """Each floating parameter's fit, beside its constraint."""
    profile = Profile(model, data)
    return profile.noted(Pulls(pulls_of(profile)), model.parameters.poi)


def pulls_of(profile: Profile) -> dict[str, Pull]:
    """The floating parameters of a fit, by name."""
    values, errors = profile.best.values, profile.described().errors[0]
    centre, width = profile.model.centres(profile.dataset), profile.model.prefit()[1]
    columns = (values, errors, (values - centre) / width, errors / width, profile.at_bound())
    rows = zip(*(column.tolist() for column in columns), strict=True)
    named = zip(profile.parameters.names, profile.parameters.fixed, rows, strict=True)
    return {name: Pull(*row) for name, fixed, row in named if not fixed}
