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
    """One parameter's fit, beside its constraint.

    Attributes
    ----------
    value
        Its best-fit value.
    error
        Its error after the fit; NaN on a bound, or if the fit does not determine it.
    pull
        (value − the constraint's centre)/the constraint's width; NaN without a constraint. Of two
        widths, that on the value's side counts.
    pull_error
        `error` over that width. It is below 1 if the data constrain the parameter further.
    at_bound
        Whether the fit ended on one of its bounds.
    """

    value: float
    error: float
    pull: float
    pull_error: float
    at_bound: bool


@dataclass(frozen=True, repr=False)
class Pulls(Result):
    """The result of `pulls`. `result[name]` is one parameter's `Pull`.

    Attributes
    ----------
    parameters
        Every parameter that is not fixed, in the model's order.
    """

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
    """How far the fit moves each nuisance parameter, and how much it narrows its error.

    A pull is the fitted value less the centre of the parameter's constraint, in units of that
    constraint's width. A large pull, or an error far below 1, deserves an explanation.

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
    Pulls
        `result[name]` has `value`, `error`, `pull` and `pull_error`, for every parameter that is
        not fixed. `plot()` draws the constrained ones.

    Examples
    --------
    A count of 110 and a prediction of 100 ± 10 are about equally precise, so the fit goes halfway,
    and the error falls by √2:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> samples = {"background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> found = topstat.pulls(topstat.build_model(samples, count(110), [rate]))["rate"]
    >>> print(f"{found.pull:.1f} ± {found.pull_error:.1f}")
    0.5 ± 0.7
    """
    profile = Profile(model, data)
    return profile.noted(Pulls(pulls_of(profile)), model.parameters.poi)


def pulls_of(profile: Profile) -> dict[str, Pull]:
    """The floating parameters of a fit, by name."""
    values, errors = profile.best.values, profile.described().errors[0]
    centre = profile.model.centres(profile.dataset)
    width = profile.model.widths_towards(profile.dataset, values)
    columns = (values, errors, (values - centre) / width, errors / width, profile.at_bound())
    rows = zip(*(column.tolist() for column in columns), strict=True)
    named = zip(profile.parameters.names, profile.parameters.fixed, rows, strict=True)
    return {name: Pull(*row) for name, fixed, row in named if not fixed}
