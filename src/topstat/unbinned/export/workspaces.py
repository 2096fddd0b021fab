"""A mixture as one pyhf workspace that fits its parameter, or as one for each value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.formats.pyhf.names import normfactor_name
from topstat.formats.pyhf.workspace import Workspace
from topstat.model.binned.specification import Channel, Declaration, Specification
from topstat.unbinned.base import UnbinnedLikelihood
from topstat.unbinned.export.centre import best_fit, with_fitted_noise
from topstat.unbinned.export.channels import ChannelBuilder
from topstat.unbinned.export.nuisances import Variations, is_shape
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.subsample import Amount, Subsample

BINS = 40

_SCAN_POINTS = 201

# As `Templates.of`.
Fill = Callable[[Subsample, Floats, Floats, int], Templates]


def to_workspace(
    mixture: UnbinnedLikelihood,
    data: Events | None = None,
    *,
    reference: float | None = None,
    bins: int = BINS,
    fill: Fill = Templates.of,
) -> Workspace:
    """A workspace in which stock pyhf fits the mixture's POI. A yield's is its normfactor.

    The signal's first parameter becomes (parameter − `reference`)/unit, as its name says, and is
    bounded to the range in which the workspace follows the mixture. `reference` is by default its
    starting value, or near the data's best value if that lies far from it or other
    parameters of the signal are fitted too. A subsample is a channel of at most `bins` bins.
    Without `data`, the observations are Asimov data. `fill` chooses and fills a channel's bins.
    """
    parameters, name = mixture.parameters, mixture.axes[0].name
    if parameters.fixed[parameters.poi_index] or parameters.constrained[parameters.poi_index]:
        raise InputError(
            f"{parameters.poi} is fixed or has a prior, and a workspace's POI is free; "
            "free it, or use to_workspaces"
        )
    values, best = _centre(mixture, data, reference)
    workspace = BinnedMixture.of(mixture, data, values, bins, fill).workspace()
    if reference is not None or parameters.fixed[0]:
        return workspace
    assert workspace.binning
    low, high = workspace.binning.provenance["valid_range"][name]
    if abs(best[0] - values[0]) > (high - low) / 4:
        return BinnedMixture.of(mixture, data, best, bins, fill).workspace()
    return workspace


def to_workspaces(
    mixture: UnbinnedLikelihood,
    data: Events | None = None,
    *,
    values: Iterable[float] | None = None,
    reference: float | None = None,
    bins: int = BINS,
) -> dict[float, Workspace]:
    """One workspace, with no POI, for each of `values`: by default, the grid's nodes.

    They share their bins and observations, so their minima of −2 ln L form a scan. The
    bins are those that `to_workspace` chooses for the same `reference`.
    """
    binned = BinnedMixture.of(mixture, data, _centre(mixture, data, reference)[0], bins)
    axis = mixture.axes[0]
    if values is None:
        low, high = binned.bounds[axis.name]
        values = axis.nodes[(low <= axis.nodes) & (axis.nodes <= high)]
    workspaces = {}
    for value in map(float, values):
        mixture.parameters.values({axis.name: value})
        workspaces[value] = binned.held_at(value).workspace({"hypothesis": {axis.name: value}})
    return workspaces


def _centre(
    mixture: UnbinnedLikelihood, data: Events | None, reference: float | None
) -> tuple[Floats, Floats]:
    """The values at which the bins are chosen, and the data's best ones."""
    parameters = mixture.parameters
    best = parameters.start if data is None else best_fit(mixture, data)
    if reference is None:
        alone = parameters.fixed[1 : len(mixture.axes)].all()
        reference = (parameters.start if alone else best)[0]
    return parameters.values({parameters.names[0]: reference}, base=best), best


@dataclass(frozen=True, eq=False)
class BinnedMixture:
    """A mixture's templates and observations, and its parameters' values and constraints."""

    templates: list[Templates]
    observations: Sequence[Floats]
    amounts: dict[str, Amount]
    asimov: bool
    poi: str
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    squares: dict[str, Floats] = field(default_factory=dict)
    centre: Floats | None = None
    further: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        mixture: UnbinnedLikelihood,
        data: Events | None,
        values: Floats,
        bins: int,
        fill: Fill = Templates.of,
    ) -> Self:
        """With the bins and the templates that suit these values of the parameters."""
        if bins < 2:
            raise InputError(f"bins must be at least 2, not {bins}")
        parameters = mixture.parameters
        # The signal's other parameters are counted from their starts, wherever the data put them.
        origins = values.copy()
        origins[1 : len(mixture.axes)] = parameters.start[1 : len(mixture.axes)]
        origins = np.where(parameters.constrained & ~parameters.fixed, mixture.prefit()[0], origins)
        members = None if data is None else mixture.observed(data).curves.subsample
        templates, observations, squares = [], [], dict[str, Floats]()
        for index, part in enumerate(with_fitted_noise(mixture, data)):
            seen = None if data is None else data.take(np.asarray(members == index))
            yields, size = mixture.shares(index, origins), max(seen.weights.sum() if seen else 0, 1)
            if not part.extended:
                if seen is None and part.events is None:
                    raise InputError("the model's size is unknown; give data, or set `events`")
                yields = yields * (part.events or size)
            each = fill(part, yields, values[: len(mixture.axes)], bins)
            if seen is None:
                observations.append(each.signal(values[0]) + each.background)
            else:
                place = replace(each.binning, cut=None).bin_of(seen)
                counts, squares[each.name] = (
                    np.bincount(place, seen.weights**power, each.binning.bins).astype(np.float64)
                    for power in (1, 2)
                )
                observations.append(counts)
                if not part.extended:
                    each = replace(each, yields=yields * size / yields.sum())
            templates.append(each)
        limits = zip(parameters.lower.tolist(), parameters.upper.tolist(), strict=True)
        bounds = dict(zip(parameters.names, limits, strict=True))
        amounts = amounts_of(mixture, origins)
        factors = {
            each.subsample.parameter_name(process): normfactor_name(each.name, process)
            for each in templates
            for process in each.subsample.amounts
        }
        poi = parameters.names[parameters.poi_index]
        found = cls(
            templates, observations, amounts, data is None, factors.get(poi, poi), bounds, squares
        )
        free = [n for n in parameters.pois[1:] if n not in factors and amounts[n].error is None]
        return replace(found, further=tuple(free))

    def held_at(self, value: float) -> Self:
        """With the first parameter fixed, and the others roughly where they are then likeliest."""
        axes, hypothesis = (
            self.templates[0].subsample.signal.axes,
            self.templates[0].hypothesis.copy(),
        )
        hypothesis[0] = value
        for place, axis in enumerate(axes[1:], start=1):
            origin, prior = self.amounts[axis.name]
            values = np.linspace(*self.bounds[axis.name], _SCAN_POINTS) if prior != 0 else [origin]
            log_likelihood = -0.5 * ((np.array(values) - origin) / (prior or np.inf)) ** 2
            for each, counts in zip(self.templates, self.observations, strict=True):
                signal, points = (
                    each.morphed(hypothesis.tolist()),
                    np.tile(hypothesis, (len(values), 1)),
                )
                assert signal.morphing
                points[:, place] = values
                rates = signal.nominal + signal.morphing.shifts_at(points) + each.background
                log_likelihood += xlogy(counts, rates / rates.sum(axis=1)[:, None]).sum(axis=1)
            hypothesis[place] = values[log_likelihood.argmax()]
        amounts = self.amounts | {axes[0].name: Amount(value, 0.0)}
        return replace(self, amounts=amounts, poi=axes[0].name, centre=hypothesis, further=())

    def specification(self, notes: Mapping[str, Any] | None = None) -> Specification:
        """The binned model, whose signal is morphed in all of its parameters."""
        axes, parameters, channels = self.templates[0].subsample.signal.axes, {}, []
        bounds = {axis.name: (axis.low, axis.high) for axis in axes} | self.bounds
        morphed = [
            t.parameter
            for t in self.templates[0].subsample.tilts
            if not is_shape(t, self.amounts[t.parameter])
        ]
        for name in (*(axis.name for axis in axes), *morphed):
            (value, error), (low, high) = self.amounts[name], bounds[name]
            prior: dict[str, Any] = {"measured": value, "error": error} if error else {}
            parameters[name] = Declaration(
                min(max(value, low), high), (low, high), fixed=error == 0, **prior
            )
        for each, counts in zip(self.templates, self.observations, strict=True):
            builder = ChannelBuilder(each, self.amounts, self.bounds)
            channels.append(
                Channel(
                    each.name,
                    Variations(each, self.amounts, bounds).on(builder.samples()),
                    counts,
                    self.squares.get(each.name),
                    each.binning,
                )
            )
            parameters |= builder.parameters
        name, generated = axes[0].name, self.templates[0].hypothesis[0]
        constraints = {n: amount._asdict() for n, amount in self.amounts.items() if amount.error}
        if name == self.poi and not parameters[name].fixed:
            _check_sensitive(self.templates)
        return Specification(
            channels,
            parameters,
            pois=(self.poi, *self.further),
            asimov=f"Asimov data at {name} = {generated:g}" if self.asimov else None,
            notes={**(notes or {}), "constraints": constraints},
        )

    def workspace(self, notes: Mapping[str, Any] | None = None) -> Workspace:
        """That model for stock pyhf, where it holds best around the templates' hypothesis."""
        names = [axis.name for axis in self.templates[0].subsample.signal.axes]
        centre = self.templates[0].hypothesis if self.centre is None else self.centre
        measurement = names[0] + "_asimov" * self.asimov
        return Workspace.of(
            self.specification(notes), measurement, dict(zip(names, centre.tolist(), strict=True))
        )


def _check_sensitive(channels: Sequence[Templates]) -> None:
    value, axis = channels[0].hypothesis[0], channels[0].subsample.signal.axes[0]
    information = sum(
        np.sum(each.slope(value) ** 2 / (each.signal(value) + each.background)) for each in channels
    )
    if not information * (axis.high - axis.low) ** 2 > 1e-6:
        raise InputError(f"the expected events do not depend on {axis.name}; check the yields")


def amounts_of(mixture: UnbinnedLikelihood, values: Floats) -> dict[str, Amount]:
    """Each parameter's value and constraint, with any that the user has since fixed."""
    given = {
        t.parameter: Amount(t.origin, t.unit) for t in mixture.subsamples[0].tilts
    } | mixture.priors
    for part in mixture.subsamples:
        given |= {part.parameter_name(process): each for process, each in part.amounts.items()}
    parameters = mixture.parameters
    return {
        name: Amount(float(value), 0.0 if fixed else given[name].error if name in given else None)
        for name, value, fixed in zip(parameters.names, values, parameters.fixed, strict=True)
    }
