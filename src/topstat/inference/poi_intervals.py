"""Each parameter of interest's intervals, alone and with the others profiled."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat._support.errors import InputError
from topstat.ensembles.estimates import ONE_SIGMA
from topstat.inference.accepted import Allowed, Region, allowed
from topstat.inference.asymptotics import Choice
from topstat.inference.compatibility import Compatibility, compatibility_at, starting_point
from topstat.inference.neyman import coefficients, with_only
from topstat.inference.profile import Profile, floating, floating_pois
from topstat.inference.results import Result, check_level, sentences
from topstat.inference.toys import ToyCount
from topstat.inference.wilks import WilksCheck, profile_for_toys
from topstat.model.base import Likelihood
from topstat.plotting.regions import Bars, plot_regions
from topstat.plotting.tables import MISSING, Table, decimals

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class PoiInterval:
    """One parameter's results in `PoiIntervals`.

    Attributes
    ----------
    profiled
        With the other parameters of interest fitted too.
    alone
        With them held at their starting values. None if there are no others, or if this parameter
        is a formula of them.
    """

    profiled: Allowed
    alone: Allowed | None

    def fits(self) -> dict[str, Allowed]:
        """Those of the two that exist, by what is done with the other parameters."""
        return {"profiled": self.profiled} | ({"alone": self.alone} if self.alone else {})


@dataclass(frozen=True, eq=False, repr=False)
class PoiIntervals(Result):
    """The result of `intervals`. `result[name].profiled[0.95].pieces` is one region.

    Attributes
    ----------
    levels
        The confidence levels, rising.
    parameters
        Each parameter's `profiled` and `alone` results, by name.
    at_start
        The `compatibility` of the data with all parameters of interest at their starting values.
    """

    levels: tuple[float, ...]
    parameters: dict[str, PoiInterval]
    at_start: Compatibility = field(repr=False)

    def __getitem__(self, name: str) -> PoiInterval:
        return self.parameters[name]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"at_start": self.at_start.to_dict()}

    def bare_tables(self) -> list[Table]:
        rows, counts = [], list[ToyCount]()
        for name, each in self.parameters.items():
            places = _decimals(each.fits().values())
            for kind, fit in each.fits().items():
                value = MISSING if math.isnan(fit.value) else f"{fit.value:z.{places}f}"
                regions = [_text(region, fit.bounds, places) for region in fit.regions]
                rows.append([name, kind, value, *regions, _source(fit)])
                counts += [fit.toys] if fit.toys else []
        toys = [sum(each.generated for each in counts), sum(each.failed for each in counts)]
        note = sentences(
            [
                any(each.alone for each in self.parameters.values())
                and "Alone, the other parameters of interest are at their starting values.",
                str(ToyCount(counts[0].seed, *toys)) if counts else "",
                bool(counts) and "The last column has the largest error that they leave on an end.",
            ]
        )
        headings = ["parameter", "fit", "best", *map(_percent, self.levels), "thresholds"]
        return [Table("Confidence intervals", headings, rows, note), *self.at_start.bare_tables()]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """A row for each parameter, with a thick bar for the lowest level and a thin one above."""
        rows = {
            name: {
                kind: Bars(fit.value, [region.pieces for region in fit.regions])
                for kind, fit in each.fits().items()
            }
            for name, each in self.parameters.items()
        }
        starts = {name: value for name, value in self.at_start.point.items() if name in rows}
        return plot_regions(rows, [*map(_percent, self.levels)], starts, ax=ax)


def intervals(
    model: Likelihood,
    data: Any = None,
    parameters: str | Iterable[str] = (),
    *,
    cl: float | Sequence[float] = (ONE_SIGMA, 0.95),
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> PoiIntervals:
    """Each parameter's confidence regions, alone and with the others profiled: an EFT fit's table.

    Where yields are quadratic in a coefficient, its region can have several pieces, and −2 Δ ln L
    need not follow a χ² distribution. So Wilks's theorem is checked first. Where it fails, the
    thresholds come from toys, as in `feldman_cousins`.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives. The starting values of its parameters of interest stand for the Standard Model.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    parameters
        One name or several; by default, every parameter of interest.
    cl
        One confidence level or several; by default 68.27% and 95%.
    toys
        The number of pseudo-experiments at each of about a dozen values of a parameter. By default,
        toys are used only where Wilks's theorem fails.
    asymptotic
        Use Wilks's theorem, whether or not it holds. Do not give `toys` too.
    seed
        The seed of the toys.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    PoiIntervals
        `result[name].profiled` and `.alone` each have the best-fit `value` and the `method`, and
        give a region by its level: `result[name].alone[0.95].pieces`. `at_start` is the
        compatibility with the Standard Model. `plot()` draws the summary.

    References
    ----------
    F. Bernlochner, D. Fry, S. Menary and E. Persson, arXiv:2207.01350, on Wilks's theorem in fits
    of effective field theories.

    Examples
    --------
    A yield of 400 + 100 c² cannot tell c from −c, so 500 events allow two ranges:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> new = topstat.Sample(count(100), "square", statistics=False)
    >>> samples = {"new": new, "standard": topstat.Sample(count(400), statistics=False)}
    >>> options = {"parameters": {"c": topstat.Parameter(0)}, "formulas": {"square": "c**2"}}
    >>> model = topstat.build_model(samples, count(500), poi="c", **options)
    >>> found = topstat.intervals(model)["c"].profiled
    >>> print(found.method, *(f"{low:.1f} to {high:.1f}," for low, high in found[0.68].pieces))
    toys -1.1 to -0.9, 0.9 to 1.1,
    """
    levels = sorted({*np.ravel(cl).astype(float).tolist()})
    choice = Choice(toys, asymptotic, seed, workers)
    if not levels:
        raise InputError("give at least one confidence level, such as cl=0.95")
    for level in levels:
        check_level(level)
    given = [parameters] if isinstance(parameters, str) else list(parameters)
    names = [floating(model, name) for name in given] or floating_pois(model)
    profile = profile_for_toys(model, data)

    def together() -> tuple[dict[str, Allowed], Compatibility]:
        check = WilksCheck(profile, choice)
        profiled = {name: allowed(check, name, levels) for name in names}
        return profiled, compatibility_at(check, starting_point(model))

    (profiled, at_start), found, notes = profile.settled(together), {}, profile.notes
    for name in names:
        alone = None
        if name in coefficients(model) and len(coefficients(model)) > 1:
            own = Profile(with_only(profile.model, [name]), profile.dataset)
            alone = own.settled(partial(_alone, own, choice, name, levels))
            notes |= own.notes
        found[name] = PoiInterval(profiled[name], alone)
    result = PoiIntervals(tuple(levels), found, at_start, bounds=notes)
    return profile.noted(result, *names[: len(names) == 1])


def _alone(profile: Profile, choice: Choice, name: str, levels: list[float]) -> Allowed:
    return allowed(WilksCheck(profile, choice), name, levels)


def _percent(cl: float) -> str:
    return "68%" if cl == ONE_SIGMA else f"{100 * cl:.6g}%"


def _decimals(fits: Iterable[Allowed]) -> int:
    """Enough for two digits of the narrowest piece's half-width."""
    widths = np.concatenate([np.ptp(fit.regions[0].pieces, axis=1) for fit in fits])
    widths = widths[np.isfinite(widths) & (widths > 0)]
    return max(0, 1 - math.floor(math.log10(widths.min() / 2))) if len(widths) else 2


def _text(region: Region, bounds: tuple[float, float], places: int) -> str:
    def end(value: float) -> str:
        if math.isinf(value):
            return "∞" if value > 0 else "-∞"
        return f"{value:z.{places}f}" + " (bound)" * (value in bounds)

    return " ∪ ".join(f"[{end(low)}, {end(high)}]" for low, high in region.pieces)


def _source(fit: Allowed) -> str:
    errors = np.concatenate([np.ravel(region.errors) for region in fit.regions])
    worst = float(np.nan_to_num(errors).max())
    return "Wilks" if not fit.toys else f"toys, ± {worst:.{decimals(worst)}f}" if worst else "toys"
