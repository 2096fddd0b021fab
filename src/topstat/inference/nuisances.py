"""Where the fit leaves the nuisance parameters, and how they are correlated."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, unknown_name
from topstat.inference.covariance import covariance_of
from topstat.inference.profile import Profile
from topstat.inference.results import Result, sentences
from topstat.model.base import Likelihood
from topstat.plotting.parameters import plot_correlations, plot_pulls
from topstat.plotting.tables import Table, with_error

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_PAIRS_LISTED = 20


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


@dataclass(frozen=True, eq=False, repr=False)
class Correlations(Result):
    """The Hessian's correlations. `left_out` are on a bound or undetermined."""

    names: tuple[str, ...]
    errors: Floats
    matrix: Floats
    left_out: tuple[str, ...]

    def __getitem__(self, pair: tuple[str, str]) -> float:
        for name in set(pair).difference(self.names):
            raise unknown_name("parameter with an error", name, self.names)
        return float(self.matrix[self.names.index(pair[0]), self.names.index(pair[1])])

    @property
    def covariance(self) -> Floats:
        """The covariance matrix, in the order of `names`."""
        return self.matrix * np.outer(self.errors, self.errors)

    def bare_tables(self) -> list[Table]:
        first, second = np.triu_indices(len(self.names), 1)
        values = self.matrix[first, second]
        strongest = np.argsort(-np.abs(values), kind="stable")[:_PAIRS_LISTED]
        rows = [
            [self.names[first[k]], self.names[second[k]], f"{values[k]:+z.3f}"] for k in strongest
        ]
        note = sentences(
            [
                len(values) > len(rows) and f"These are the strongest of {len(values)} pairs.",
                len(self.left_out) and f"On a bound or undetermined: {', '.join(self.left_out)}.",
            ]
        )
        return [Table("Correlations", ["parameter", "with", "correlation"], rows, note)]

    def plot(self, *, ax: "Axes | None" = None, top: int = 20) -> list["Artist"]:
        """The matrix of the `top` parameters with the strongest correlations."""
        strength = np.abs(self.matrix - np.eye(len(self.names))).max(axis=1)
        kept = np.sort(np.argsort(-strength, kind="stable")[:top])
        return plot_correlations(
            [self.names[i] for i in kept], self.matrix[np.ix_(kept, kept)], ax=ax
        )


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


def correlations(model: Likelihood, data: Any = None) -> Correlations:
    """The correlations of the parameters that have errors."""
    profile = Profile(model, data)
    covariance, names = covariance_of(profile), np.array(model.parameters.names)
    known = covariance.known
    if not known.any():
        raise InputError("every parameter is fixed, on a bound or undetermined: none is correlated")
    errors = covariance.errors[known]
    matrix = covariance.matrix[np.ix_(known, known)] / np.outer(errors, errors)
    left_out = names[~known & ~model.parameters.fixed]
    found = Correlations(tuple(names[known].tolist()), errors, matrix, tuple(left_out.tolist()))
    return profile.noted(found, model.parameters.poi)
