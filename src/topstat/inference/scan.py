"""Profile-likelihood scans, in one and two dimensions."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.estimates import ONE_SIGMA
from topstat.inference.asymptotics import Choice
from topstat.inference.curve import Curve
from topstat.inference.neyman import Belt, coefficients, with_only, with_start
from topstat.inference.profile import Profile, among_pois, floating
from topstat.inference.results import HypothesisTest, Result, check_level, number, sentences
from topstat.inference.toys import ToyCount
from topstat.inference.wilks import WilksCheck, can_make_toys, profile_for_toys
from topstat.model.base import Likelihood
from topstat.model.parameters import FARTHEST
from topstat.plotting.scan import plot_contours, plot_scan
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_SIGMAS = 3.0
_LEVEL_REACH = 3.0
_LEVELS = (ONE_SIGMA, 0.95)
# A contour's toys are on a grid of so many nodes a side. Four nodes serve each point, so each
# needs only a share of an interval's toys.
_NODES, _EFFORT = 7, 0.4
_NO_TOYS = (
    "WILKS'S THEOREM MAY NOT HOLD HERE, and toys cannot be made for these data, so the contours "
    "may not cover as they should."
)


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Result):
    """The result of `scan`: a profile likelihood in one parameter.

    Attributes
    ----------
    parameter
        Its name.
    best
        Its best-fit value.
    values
        The values at which it was held, rising.
    rises
        −2 Δ ln L at each, from the best fit; NaN where the fit failed.
    """

    parameter: str
    best: float
    values: Floats
    rises: Floats

    def bare_tables(self) -> list[Table]:
        pairs = zip(self.values, self.rises, strict=True)
        rows = [[f"{value:z.6g}", number(round(float(rise), 4))] for value, rise in pairs]
        note = sentences([f"The best fit is at {self.best:z.6g}.", _failures(self.rises)])
        return [Table("Profile likelihood", [self.parameter, "−2 Δ ln L"], rows, note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The curve, with the 1σ and 2σ levels."""
        return plot_scan(self.values, self.rises, self.parameter, ax=ax)


@dataclass(frozen=True, eq=False, repr=False)
class Scan2D(HypothesisTest):
    """The result of `scan_2d`: a profile likelihood in two parameters.

    Attributes
    ----------
    parameters
        Their names.
    best
        Their best-fit values.
    x
        The first one's values.
    y
        The second one's values.
    rises
        `rises[i, j]` is −2 Δ ln L at `x[i]` and `y[j]`; NaN where the fit failed.
    p_values
        The p-value of each of those points from toys; None if Wilks's theorem is used.
    p_value_errors
        Their errors from the finite number of toys.
    toys
        How many toys were `generated` and `failed`; None if Wilks's theorem is used.
    held
        The other parameters of interest that were held at their starting values.
    doubtful
        Whether toys were needed, but could not be made.
    """

    parameters: tuple[str, str]
    best: tuple[float, float]
    x: Floats
    y: Floats
    rises: Floats
    p_values: Floats | None = field(default=None, kw_only=True)
    p_value_errors: Floats | None = field(default=None, kw_only=True)
    toys: ToyCount | None = field(default=None, kw_only=True)
    held: tuple[str, ...] = field(default=(), kw_only=True)
    doubtful: bool = field(default=False, kw_only=True)

    def contours(self, cl: float = ONE_SIGMA) -> list[Floats]:
        """The edge of a confidence region, where the p-value is 1 − `cl`.

        Without toys, −2 Δ ln L is there a quantile of χ² with two degrees of freedom.

        Parameters
        ----------
        cl
            The confidence level; by default 68.27%, for which that quantile is 2.30.

        Returns
        -------
        list of ndarray
            Each line of the contour, as rows of (x, y).
        """
        from contourpy import contour_generator

        check_level(cl)
        rises = self.rises.copy()
        if self.p_values is not None:
            # These are the rises for which χ² gives the toys' p-values.
            known = self.p_values > 0
            rises[known] = np.abs(2 * np.log(self.p_values[known]))
        # The root of the rise is nearly linear between grid points, and the rise is not.
        generator = contour_generator(self.x, self.y, np.sqrt(rises.T), line_type="Separate")
        return [np.asarray(line) for line in generator.lines(math.sqrt(-2 * math.log1p(-cl)))]

    def to_dict(self) -> dict[str, Any]:
        contours = [{"cl": cl, "lines": [c.tolist() for c in self.contours(cl)]} for cl in _LEVELS]
        return {**super().to_dict(), "contours": contours}

    def bare_tables(self) -> list[Table]:
        rows = [["best fit", *map(number, self.best)]]
        for cl in _LEVELS:
            lines = self.contours(cl) or [np.full((1, 2), math.nan)]
            ranges = [f"{number(v.min())} to {number(v.max())}" for v in np.vstack(lines).T]
            rows.append([f"{cl:.0%} contour", *ranges])
        note = sentences(
            [
                f"The grid has {len(self.x)} × {len(self.y)} points.",
                _failures(self.rises),
                bool(self.held) and f"Held at their starting values: {', '.join(self.held)}.",
                self._toys_note() if self.toys else "The contours are asymptotic.",
                self.doubtful and _NO_TOYS,
            ]
        )
        warning = _NO_TOYS * self.doubtful
        return [Table("Profile likelihood", ["", *self.parameters], rows, note, warning)]

    def _toys_note(self) -> str:
        values, errors = (np.array(each, float) for each in (self.p_values, self.p_value_errors))
        near = [errors.flat[np.nanargmin(np.abs(values - (1 - cl)))] for cl in _LEVELS]
        levels = " and ".join(f"{cl:.0%} ± {e:.1%}" for cl, e in zip(_LEVELS, near, strict=True))
        return f"{self.toys} Their noise makes the levels {levels}."

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The best fit, and the 68% and 95% contours."""
        contours = {f"{cl:.0%}": self.contours(cl) for cl in _LEVELS}
        return plot_contours(contours, self.best, self.parameters, (self.x, self.y), ax=ax)


def scan(
    model: Likelihood,
    data: Any = None,
    parameter: str | None = None,
    *,
    values: ArrayLike | None = None,
    points: int = 41,
) -> Scan:
    """The profile likelihood: hold a parameter at each of many values, and fit all the others.

    Use it to see whether −2 ln L is a parabola, or has several minima.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    parameter
        The one to scan; by default, the first parameter of interest.
    values
        Two or more values to hold it at. By default they span three standard deviations on each
        side.
    points
        The number of values, if `values` is not given.

    Returns
    -------
    Scan
        `rises` is −2 Δ ln L at each of `values`, and `best` is the best fit. `plot()` draws the
        curve.

    Examples
    --------
    Without signal, 100 events are expected and 150 seen, so the rise is 2 (150 ln 1.5 − 50):

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> model = topstat.build_model(samples, count(150), poi="mu")
    >>> print(topstat.scan(model, values=[0, 1, 2]).rises.round(1))
    [21.6  0.  13.7]
    """
    name = floating(model, parameter)
    profile = Profile(model, data)

    def compute() -> Scan:
        grid = _grid(profile, name, values, points)
        rises = [profile.rise(profile.held({name: value})) for value in grid]
        return Scan(name, profile.value(name), grid, np.array(rises))

    return among_pois(profile.noted(profile.settled(compute), name), model, name)


def scan_2d(
    model: Likelihood,
    data: Any = None,
    *,
    x: str | None = None,
    y: str,
    x_values: ArrayLike | None = None,
    y_values: ArrayLike | None = None,
    points: int = 25,
    alone: bool = False,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> Scan2D:
    """The profile likelihood in two parameters, from which confidence contours are drawn.

    The two are held at each point of a grid, and all the others are fitted. Where Wilks's theorem
    fails, toys on a coarser grid give the contours' thresholds.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    x
        The first parameter; by default, the first parameter of interest.
    y
        The second parameter.
    x_values, y_values
        Their values on the grid. By default they span three standard deviations on each side.
    points
        The number of values along an axis whose values are not given.
    alone
        Hold the other parameters of interest at their starting values, instead of profiling them.
    toys
        The number of pseudo-experiments at each of up to 7 × 7 points. By default, toys are used
        only where Wilks's theorem fails.
    asymptotic
        Use Wilks's theorem, whether or not it holds. Do not give `toys` too.
    seed
        The seed of the toys.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    Scan2D
        `rises[i, j]` is −2 Δ ln L at `x[i]` and `y[j]`. `contours(cl)` gives the edge of a
        confidence region, and `plot()` draws those at 68% and 95%. `method` is "toys" or
        "asymptotic".

    Examples
    --------
    The 68% contour of two parameters reaches √2.3 = 1.5 standard deviations in each:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> model = topstat.build_model(samples, count(150), [rate], poi="mu")
    >>> (contour,) = topstat.scan_2d(model, y="rate", points=15, asymptotic=True).contours()
    >>> print(f"{contour[:, 1].max():.1f}")
    1.5
    """
    first, second = floating(model, x), floating(model, y)
    if first == second:
        raise InputError(f"a two-dimensional scan needs two parameters, but both are {first}")
    names, choice = (first, second), Choice(toys, asymptotic, seed, workers)
    profile = profile_for_toys(with_only(model, names) if alone else model, data)
    held = tuple(name for name in coefficients(model) if name not in coefficients(profile.model))

    def compute() -> Scan2D:
        xs = _grid(profile, first, x_values, points, skips_gaps=True)
        ys = _grid(profile, second, y_values, points, skips_gaps=True)
        rises = [[profile.rise(profile.held({first: a, second: b})) for b in ys] for a in xs]
        best = profile.value(first), profile.value(second)
        return _with_toys(Scan2D(names, best, xs, ys, np.array(rises), held=held), profile, choice)

    return profile.noted(profile.settled(compute), first, second)


def _with_toys(found: Scan2D, profile: Profile, choice: Choice) -> Scan2D:
    """The scan, with p-values from toys if they are needed."""
    if choice.asymptotic:
        return found
    possible = choice.toys is not None or can_make_toys(profile)
    check, axes = WilksCheck(profile, choice), (found.x, found.y)
    if not (plan := check.plan(found.parameters, _LEVELS, _EFFORT)):
        return found
    if not possible:
        return replace(found, doubtful=True)
    nodes = [_nodes(a, np.fmin.reduce(found.rises, axis=1 - k)) for k, a in enumerate(axes)]
    starts = [profile.model.start[name] for name in found.parameters]
    belt = Belt(profile, found.parameters, plan, [*map(with_start, nodes, starts)])
    p_values, errors = belt.p_values(axes, found.rises, 1 - max(_LEVELS))
    return replace(found, p_values=p_values, p_value_errors=errors, toys=belt.count)


def _nodes(axis: Floats, lowest: Floats) -> Floats:
    """Places for toys, spread over those of an axis's values that the region may reach."""
    near = axis[lowest < (_SIGMAS + 0.1) ** 2]
    shares = np.linspace(0, 1, _NODES)
    return np.unique(np.quantile(near if len(near) > 1 else axis, shares, method="nearest"))


def _grid(
    profile: Profile, name: str, values: ArrayLike | None, points: int, *, skips_gaps: bool = False
) -> Floats:
    if values is None:
        pieces = Curve(profile, name).pieces(_SIGMAS)
        # A profile that levels off has no end, and is shown well past the usual bounds.
        usual = profile.parameters.usual[:, profile.parameters.index(name)]
        reach = _LEVEL_REACH * (np.abs(usual) + abs(profile.value(name))) * [-1, 1]
        ends = np.array([pieces[0][0], pieces[-1][1]])
        low, high = np.where(np.abs(ends) >= FARTHEST, reach, ends).tolist()
        values = np.linspace(low, high, max(points, 0))
        if skips_gaps and len(pieces) > 1 and points >= 4 * len(pieces):
            # Pieces that are far apart would otherwise get a point or two each.
            shares = map(len, np.array_split(values, len(pieces)))
            parts = zip(np.clip(pieces, low, high), shares, strict=True)
            values = np.concatenate([np.linspace(a, b, count) for (a, b), count in parts])
    grid = np.unique(np.asarray(values, dtype=np.float64))
    if len(grid) < 2:
        raise InputError(f"a scan needs two or more different values of {name}")
    return grid


def _failures(rises: Floats) -> str:
    failed = np.count_nonzero(np.isnan(rises))
    return f"{failed} of {rises.size} fits failed." if failed else ""
