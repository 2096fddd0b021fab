"""The error of the parameter of interest, split among groups of nuisance parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.inference.covariance import Covariance
from topstat.inference.flat_priors import covariance_within_ranges
from topstat.inference.groups import Groups, sort_into_groups
from topstat.inference.profile import Profile, among_pois, floating
from topstat.inference.results import Result, sentences
from topstat.model.base import Likelihood
from topstat.plotting.parameters import plot_breakdown
from topstat.plotting.tables import MISSING, Table, decimals

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_CLEARLY_LESS = 0.95


@dataclass(frozen=True)
class GroupError:
    """One group's part of the error on the parameter of interest.

    Attributes
    ----------
    up
        What the upper profile error loses, in quadrature, when the group is held at its best fit.
    down
        The same for the lower error.
    additive
        The scatter that fluctuations of the group's auxiliary measurements give the fit, from the
        Hessian. Unlike `up` and `down`, these add in quadrature to the total. A flat prior has no
        such measurement, and counts with what holding it takes off the error. NaN where it does not
        exist.
    parameters
        The group's members.
    """

    up: float
    down: float
    additive: float
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Breakdown(Result):
    """The result of `breakdown`. `result[group]` is one group's `GroupError`.

    Attributes
    ----------
    poi
        The parameter of interest.
    value
        Its best-fit value.
    at_bound
        Whether a bound cuts its interval short.
    groups
        By name, the largest first.
    systematic
        All the groups at once.
    statistical
        `statistical.additive` is the statistical error: the scatter that the data alone give the
        fit. Its `up` and `down` are the errors of another fit, in which every group is held, and
        can be smaller.
    total
        The whole error.
    left_out
        The model's own groups that have no row, since their members would count twice.
    """

    poi: str
    value: float
    at_bound: bool
    groups: dict[str, GroupError]
    systematic: GroupError
    statistical: GroupError
    total: GroupError
    left_out: tuple[str, ...] = field(default=(), repr=False)

    def __getitem__(self, group: str) -> GroupError:
        return self.groups[group]

    def bare_tables(self) -> list[Table]:
        places = 1 + decimals(max(self.total.up, self.total.down))
        rows = [
            [
                name,
                str(len(each.parameters) or ""),
                *(
                    MISSING if math.isnan(size) else f"{sign}{size:.{places}f}"
                    for sign, size in (("+", each.up), ("−", each.down), ("", each.additive))
                ),
            ]
            for name, each in self._rows()
        ]
        note = sentences(
            [
                "Up and down come from holding a group fixed; only the last column adds up.",
                "The statistical error is the scatter that the data alone give the whole fit.",
                self.at_bound
                and f"A bound of {self.poi} cuts its interval; widen it with --bounds.",
                len(self.left_out)
                and f"These groups overlap the rows: {', '.join(self.left_out)}. "
                "Pick them with --group NAME.",
            ]
        )
        title = f"The error of {self.poi} = {self.value:z.{places}f}"
        return [Table(title, ["source", "parameters", "up", "down", "additive"], rows, note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """A bar for each source."""
        names, parts = zip(*self._rows(), strict=True)
        sizes = np.array([[part.down, part.up, part.additive] for part in parts]).T
        down, up = np.where(np.isnan(sizes[:2]), sizes[2], sizes[:2])
        return plot_breakdown(names, down, up, self.poi, ax=ax)

    def _rows(self) -> list[tuple[str, GroupError]]:
        sums = {
            "systematic": self.systematic,
            "with all held": replace(self.statistical, additive=math.nan),
            "statistical": replace(self.statistical, up=math.nan, down=math.nan),
            "total": self.total,
        }
        groups = [(f"group {n}" if n in sums else n, each) for n, each in self.groups.items()]
        return [*groups, *sums.items()]


def breakdown(model: Likelihood, data: Any = None, *, groups: Groups | None = None) -> Breakdown:
    """Split the error of the first parameter of interest into statistical and systematic parts.

    Each group gets two answers. `up` and `down` are the usual ones: hold the group fixed, and
    subtract the new error from the total in quadrature. Those need not add up to the total.
    `additive` comes from the covariance matrix, and does.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    groups
        By name, a group's nuisance parameters, patterns such as "JES_*", or the model's own
        groups, such as a datacard's. Or just the names of some of those. The model's other groups
        follow, the largest first, unless they overlap one that has a row. Other systematics are
        grouped by kind, and other free parameters count as statistical.

    Returns
    -------
    Breakdown
        `result[group]`, `statistical`, `systematic` and `total` each have `up`, `down` and
        `additive`.

    Examples
    --------
    For a signal of 50, the statistical error is √150/50, and a background of 100 ± 10 adds 10/50:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> model = topstat.build_model(samples, count(150), [rate], poi="mu")
    >>> found = topstat.breakdown(model, groups={"background": "rate"})
    >>> print(f"{found.statistical.additive:.2f} {found['background'].additive:.2f}")
    0.24 0.20
    """
    poi, (members, left_out) = floating(model), sort_into_groups(model, groups or {})
    profile = Profile(model, data)
    found = profile.noted(profile.settled(lambda: _split(profile, poi, members)), poi)
    return among_pois(replace(found, left_out=left_out), model, poi)


def _split(profile: Profile, poi: str, members: Mapping[str, list[int]]) -> Breakdown:
    parameters, value = profile.parameters, profile.value(poi)
    error, variances = _additive_variances(profile)
    has_share = parameters.constrained | profile.parameters.flat

    def errors(held: Sequence[int]) -> Floats:
        values = {parameters.names[i]: profile.best.values[i] for i in held}
        lower, upper = profile.span(poi, held=values)
        return np.array([upper - value, value - lower])

    def component(held: Sequence[int]) -> GroupError:
        up, down = np.sqrt(np.maximum(total**2 - errors(held) ** 2, 0.0)).tolist()
        shares = [variances[i] for i in held if has_share[i]]
        additive = math.sqrt(np.maximum(sum(shares), 0.0)) if shares or not held else math.nan
        return GroupError(up, down, additive, tuple(parameters.names[i] for i in held))

    total, everything = errors([]), [i for group in members.values() for i in group]
    theirs, with_all_held = variances[everything].sum(), errors(everything)
    rest, least = math.sqrt(np.maximum(error**2 - theirs, 0.0)), min(with_all_held.min(), error)
    # Fitting more cannot lessen the scatter. It seems to where chance bends the data's likelihood.
    if rest < _CLEARLY_LESS * least and not profile.sandwich:
        rest, variances = least, variances * (error**2 - least**2) / theirs
    groups = {name: component(group) for name, group in members.items()}
    return Breakdown(
        poi=poi,
        value=value,
        at_bound=bool(profile.interval(poi).cut.any()),
        groups=dict(sorted(groups.items(), key=lambda item: -item[1].up - item[1].down)),
        systematic=component(everything),
        statistical=_whole(with_all_held, rest),
        total=_whole(total, error),
    )


def _whole(errors: Floats, additive: float) -> GroupError:
    return GroupError(float(errors[0]), float(errors[1]), additive)


def _additive_variances(profile: Profile) -> tuple[float, Floats]:
    """The POI's Hessian error, and each constraint's share of its square: cov(POI, θ)² × ½χ²″.

    Flat priors take what holding them removes, and the constraints' shares are with those held.
    """
    covariance, poi = covariance_within_ranges(profile), profile.parameters.poi_index
    curvature = profile.model.constraint_curvatures(profile.dataset, profile.best.values)
    flat = np.flatnonzero(profile.parameters.flat & covariance.known)
    flat = flat[flat != poi]
    error, (slopes, shares) = float(covariance.errors[poi]), _regression(covariance, poi, flat)
    followed = sum(slope * covariance.responses(i) for slope, i in zip(slopes, flat, strict=True))
    moves = (covariance.responses(poi) - followed) * np.sqrt(curvature)
    variances = moves**2
    variances[flat] = shares
    if profile.sandwich and (shared := profile.sandwich.shared):
        # Two constraints that fluctuate together each take half of their common term.
        centres = slice(len(shared.counts), None)
        variances += moves * (shared.correlations[centres, centres] @ moves)
    return error, variances * (math.nan if math.isnan(error) else 1)


def _regression(covariance: Covariance, poi: int, others: Ints) -> tuple[Floats, Floats]:
    """The POI's slopes on some parameters, and each one's share of the variance that they explain.

    The shares are along the uncorrelated combinations that lie nearest to the parameters, so they
    add up, are not negative, and depend on no order.
    """
    errors = covariance.errors[others]
    sizes, axes = np.linalg.eigh(covariance.between(others, others) / np.outer(errors, errors))
    root = axes / np.sqrt(sizes) @ axes.T
    moves = root @ (covariance.between(np.array([poi]), others)[0] / errors)
    return root @ moves / errors, moves**2
