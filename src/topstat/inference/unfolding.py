"""Unfolding by profile likelihood: from the fit of the truth bins' strengths to spectra."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.inference.fit import fit
from topstat.inference.flat_priors import covariance_within_ranges
from topstat.inference.groups import Groups, sort_into_groups
from topstat.inference.profile import FitError, Profile
from topstat.inference.results import Result
from topstat.inference.spectra import SIMULATION, STATISTICAL, Spectrum
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.truth_bins import TruthBins
from topstat.plotting.tables import Table, with_interval

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Unfolded(Result):
    """The result of `unfold`.

    Attributes
    ----------
    absolute
        The `Spectrum` in pb, or in events if the response has no luminosity.
    normalised
        The same over its integral; None if there is one truth bin.
    total
        That integral, and the two ends of its 68% interval.
    """

    absolute: Spectrum
    normalised: Spectrum | None
    total: tuple[float, float, float]

    @property
    def spectra(self) -> list[Spectrum]:
        """The absolute one, and any normalised one."""
        return [self.absolute, *filter(None, [self.normalised])]

    def to_dict(self) -> dict[str, Any]:
        total = dict(zip(("value", "lower", "upper"), self.total, strict=True))
        own = {s.kind: s.to_dict() | s.chi2()._asdict() for s in self.spectra}
        return {**own, "total": total, **self.bounds.to_dict()}

    def bare_tables(self) -> list[Table]:
        (first,), *others = (each.bare_tables() for each in self.spectra)
        total = f"The total is {with_interval(*self.total)} {self.absolute.unit}."
        tables = [replace(first, note=f"{first.note} {total}"), *(t for own in others for t in own)]
        return [*tables, *(each.agreement_table({SIMULATION: None}) for each in self.spectra)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The absolute spectrum beside the simulation's."""
        return self.absolute.plot(ax=ax)


def unfold(
    model: Likelihood,
    data: Any = None,
    *,
    groups: Groups | None = None,
    shifts: Mapping[str, Mapping[str, float]] | None = None,
) -> Unfolded:
    """Fit the truth bins of a model that has a `Response`, and give its spectra.

    Every bin is fitted at once, with all the nuisance parameters profiled.

    Parameters
    ----------
    model
        What `build_model` made of a `Response` and any other samples, or such a model's file as
        `load` opens it.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that the model holds.
    groups
        The sources into which the covariance is split, as for `breakdown`.
    shifts
        Systematics that are not in the fit. By name, how far each moves each bin's strength.

    Returns
    -------
    Unfolded
        `absolute` and `normalised` each have `values`, a `covariance`, `chi2` and `plot`.

    Examples
    --------
    The simulation has 2,000 events in each of two bins, and the data 10% more in the second:

    >>> import numpy as np, topstat
    >>> def events(first, second):
    ...     true = np.repeat([0.5, 1.5], [first, second])
    ...     return {"t": true, "x": np.where(np.arange(len(true)) % 10, true, 2 - true)}
    >>> bins = {"x": [0, 1, 2]}
    >>> response = topstat.Response.fill(events(2000, 2000), {"t": [0, 1, 2]}, {"all": bins})
    >>> data = {"all": topstat.Histogram.fill(events(2000, 2200), bins)}
    >>> model = topstat.build_model({"top": topstat.Sample(response, statistics=False)}, data)
    >>> spectrum = topstat.unfold(model).absolute
    >>> print(spectrum.values.round(), spectrum.errors.round())
    [2000. 2200.] [51. 53.]
    """
    truth = TruthBins.among(model.specification.notes) if isinstance(model, BinnedModel) else None
    if truth is None:
        raise InputError("the model has no truth bins; build it with a Response as a sample")
    assert isinstance(model, BinnedModel)
    names = [*truth.strengths, *truth.derived]
    lacking = {
        n: text for n, text in truth.derived.items() if n not in model.specification.formulas
    }
    model = model.with_derived(lacking) if lacking else model
    model = model.with_derived([*truth.derived])
    model = model.with_parameters(model.parameters.with_poi(names))
    result = fit(model, data)
    if not result.valid:
        raise FitError(f"the fit failed: {result.reason}")
    profile = Profile(model, data, result.values)
    values, parts = _strengths(profile, truth, groups or {})
    moves = {n: np.array([own[x] for x in truth.strengths]) for n, own in (shifts or {}).items()}
    external = {name: np.outer(each, each) for name, each in moves.items()}
    parts |= {name: each + parts.get(name, 0.0) for name, each in external.items()}
    outside, plain = sum(external.values(), 0 * parts[STATISTICAL]), (values, sum(parts.values()))
    if truth.regularisation:
        centre, covariance = _unregularised(model, truth, profile)
        plain = centre, covariance + outside

    def interval(own: list[str], slopes: Floats) -> Floats:
        """The profile's, which the external shifts widen."""
        best = np.array([result[name].value for name in own])
        sides = np.transpose([result.intervals[name] or (np.nan, np.nan) for name in own]) - best
        further = np.einsum("ij,jk,ik->i", slopes, outside, slopes)
        return np.vstack([best, best + [[-1], [1]] * np.sqrt(sides**2 + further)])

    def spectrum(own: list[str], unit: str, size: float) -> Spectrum:
        predicted = size * truth.fractions / truth.widths
        (_, slopes), (centre, at_centre) = (_ratios(x, truth, unit) for x in (values, plain[0]))
        best, lower, upper = predicted * interval(own, slopes)
        slopes, at_centre = predicted[:, None] * slopes, predicted[:, None] * at_centre
        found = {name: slopes @ each @ slopes.T for name, each in parts.items()}
        whole, edges = np.sum([*found.values()], axis=0), truth.binning.edges
        tested = predicted * centre, at_centre @ plain[1] @ at_centre.T
        return Spectrum(unit, edges, best, lower, upper, whole, found, predicted, truth, tested)

    size = truth.generated.sum() / (truth.luminosity or 1.0)
    best, lower, upper = (size * interval([truth.TOTAL], truth.fractions[None])).ravel().tolist()
    return Unfolded(
        spectrum(truth.strengths, "pb" if truth.luminosity else "events", size),
        spectrum(truth.normalised, "", 1.0) if truth.normalised else None,
        (best, lower, upper),
        bounds=result.bounds,
    )


def _ratios(strengths: Floats, truth: TruthBins, unit: str) -> tuple[Floats, Floats]:
    """A spectrum over the simulation's, and its slopes by the strengths."""
    if unit:
        return strengths, np.eye(len(strengths))
    ratios = strengths / (total := strengths @ truth.fractions)
    return ratios, (np.eye(len(ratios)) - np.outer(ratios, truth.fractions)) / total


def _strengths(
    profile: Profile, truth: TruthBins, groups: Groups
) -> tuple[Floats, dict[str, Floats]]:
    """Their values, and their covariance by source: the scatter that each constraint gives."""
    model, best = profile.model, profile.best.values
    # Chance bends the data's own Hessian along systematics that the strengths can imitate.
    if not model.weighted_rows(profile.dataset):
        profile = Profile(model, model.asimov(best), best)
    covariance = covariance_within_ranges(profile)
    places = np.array([model.parameters.index(name) for name in truth.strengths])
    for index in np.flatnonzero(~covariance.known[places]).tolist():
        raise FitError(
            f"the data do not determine the truth bin {truth.describe(index)}; use more "
            "reconstructed bins, fewer truth bins, or regularisation"
        )
    moves = np.array([covariance.responses(i) for i in places.tolist()])
    moves *= np.sqrt(model.constraint_curvatures(profile.dataset, best))
    members = sort_into_groups(model, groups).members
    parts = {name: moves[:, own] @ moves[:, own].T for name, own in members.items()}
    parts = dict(sorted(parts.items(), key=lambda item: -np.trace(item[1])))
    rest = covariance.between(places, places) - sum(parts.values())
    return best[places], {STATISTICAL: rest} | {n: x for n, x in parts.items() if x.any()}


def _unregularised(model: BinnedModel, truth: TruthBins, profile: Profile) -> tuple[Floats, Floats]:
    """The strengths and their covariance without the penalties; NaN if they are undetermined."""
    try:
        values, parts = _strengths(Profile(model.without_penalties(), profile.dataset), truth, {})
    except FitError:
        return np.ones(truth.binning.bins), np.full([truth.binning.bins] * 2, np.nan)
    return values, np.sum([*parts.values()], axis=0)
