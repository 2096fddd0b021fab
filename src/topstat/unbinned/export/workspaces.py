"""A mixture as one pyhf workspace that fits its parameter, or as one for each value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import xlogy

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.formats.pyhf.provenance import described
from topstat.formats.pyhf.workspace import Workspace
from topstat.model.binned.binning import Binning, PhysicalParameter
from topstat.unbinned.export import channels
from topstat.unbinned.export.centre import best_fit
from topstat.unbinned.export.channels import Channel, Spec
from topstat.unbinned.export.joint import JointMorphing, Span
from topstat.unbinned.export.morphing import Morphing, expected_error, stretched
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.subsample import SIGNAL, Amount

if TYPE_CHECKING:
    from topstat.unbinned.mixture import Mixture

BINS = 40

_SCAN_POINTS = 201


def to_workspace(
    mixture: "Mixture",
    data: Events | None = None,
    *,
    reference: float | None = None,
    bins: int = BINS,
) -> Workspace:
    """A workspace in which stock pyhf fits the signal's first parameter.

    Its POI is (parameter − `reference`)/unit, as its name says, and is bounded to the range
    in which the workspace follows the mixture. `reference` is by default the parameter's
    starting value, or near the data's best value if that lies far from it or a second
    parameter is fitted too. Each subsample is a channel of at most `bins` bins. Without
    `data`, the observations are Asimov data.
    """
    parameters, name = mixture.parameters, mixture.axes[0].name
    if parameters.fixed[0] or parameters.constrained[0]:
        raise InputError(
            f"{name} is fixed or has a prior, and a workspace's POI is free; "
            "free it, or use to_workspaces"
        )
    values, best = _centre(mixture, data, reference)
    binned = BinnedMixture.of(mixture, data, values, bins)
    limits = binned.bounds[name]
    if _has_second(mixture):
        expected_error(binned.templates)  # It refuses a signal that says nothing of the POI.
        first = Span(name, float(values[0]), float(values[0]), *limits)
        joint = JointMorphing.widest(binned.templates, first, binned.second_span(float(values[1])))
        sides = joint.first, joint.second
        notes = {"valid_range": {s.span.name: [s.span.low, s.span.high] for s in sides}}
        settings = [side.setting for side in sides]
        return binned.workspace(joint.signals(), notes, joint.first.parameter, settings)
    morphing = Morphing.widest(binned.templates, *limits)
    if reference is None and abs(best[0] - values[0]) > (morphing.high - morphing.low) / 4:
        binned = BinnedMixture.of(mixture, data, best, bins)
        morphing = Morphing.widest(binned.templates, *limits)
    poi = stretched(name, morphing.reference, morphing.unit)
    signals = [channels.morphing_signal(each, morphing, poi.parameter) for each in binned.templates]
    bounds = morphing.alpha(np.array([morphing.low, morphing.high]))
    notes = {"valid_range": {name: [morphing.low, morphing.high]}}
    return binned.workspace(signals, notes, poi, [channels.setting(poi.parameter, 0, *bounds)])


def to_workspaces(
    mixture: "Mixture",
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
        notes = {"hypothesis": {axis.name: value}}
        if _has_second(mixture):
            held = Span(axis.name, value, value, value, value)
            second = binned.second_span(binned.best_second(value))
            joint = JointMorphing.widest(binned.templates, held, second)
            made = binned.workspace(joint.signals(), notes, None, [joint.second.setting])
        else:
            signals = [[channels.sample(SIGNAL, each.signal(value))] for each in binned.templates]
            made = binned.workspace(signals, notes)
        workspaces[value] = made
    return workspaces


def _has_second(mixture: "Mixture") -> bool:
    return len(mixture.axes) == 2 and not mixture.parameters.fixed[1]


def _centre(
    mixture: "Mixture", data: Events | None, reference: float | None
) -> tuple[Floats, Floats]:
    """The values at which the bins are chosen, and the data's best ones."""
    parameters = mixture.parameters
    best = parameters.start if data is None else best_fit(mixture, data)
    if reference is None:
        reference = (best if _has_second(mixture) else parameters.start)[0]
    return parameters.values({parameters.names[0]: reference}, base=best), best


@dataclass(frozen=True, eq=False)
class BinnedMixture:
    """A mixture's templates and observations, and its parameters' values and constraints."""

    templates: list[Templates]
    observations: Sequence[Floats]
    amounts: dict[str, Amount]
    asimov: bool
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    squares: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, mixture: "Mixture", data: Events | None, values: Floats, bins: int) -> Self:
        """With the bins and the templates that suit these values of the parameters."""
        if bins < 2:
            raise InputError(f"bins must be at least 2, not {bins}")
        parameters = mixture.parameters
        # The signal's second parameter is counted from its own start, wherever the data put it.
        origins = values.copy()
        origins[1 : len(mixture.axes)] = parameters.start[1 : len(mixture.axes)]
        origins = np.where(parameters.constrained & ~parameters.fixed, mixture.prefit()[0], origins)
        members = None if data is None else mixture.observed(data).curves.subsample
        templates, observations, squares = [], [], dict[str, Floats]()
        for index, part in enumerate(mixture.subsamples):
            seen = None if data is None else data.take(np.asarray(members == index))
            yields, size = mixture.shares(index, origins), max(seen.weights.sum() if seen else 0, 1)
            if not part.extended:
                if seen is None and part.events is None:
                    raise InputError("the model's size is unknown; give data, or set `events`")
                yields = yields * (part.events or size)
            each = Templates.of(part, yields, values[: len(mixture.axes)], bins)
            if seen is None:
                observations.append(each.signal(values[0]) + each.background)
            else:
                place = each.binning.bin_of(seen)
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
        return cls(templates, observations, amounts, data is None, bounds, squares)

    def second_span(self, centre: float) -> Span:
        """The signal's second parameter, to be followed around `centre`."""
        name = self.templates[0].subsample.signal.axes[1].name
        value, prior = self.amounts[name]
        return Span(name, value, centre, *self.bounds[name], prior)

    def best_second(self, value: float) -> float:
        """Roughly where the second parameter is likeliest, with the first at `value`."""
        span = self.second_span(0.0)
        values = np.linspace(span.low, span.high, _SCAN_POINTS)
        log_likelihood = -0.5 * ((values - span.origin) / (span.prior or np.inf)) ** 2
        for each, counts in zip(self.templates, self.observations, strict=True):
            rates = each.signals([value], values)[0] + each.background
            log_likelihood += xlogy(counts, rates / rates.sum(axis=1)[:, None]).sum(axis=1)
        return float(values[log_likelihood.argmax()])

    def workspace(
        self,
        signals: Sequence[list[Spec]],
        notes: dict[str, Any],
        poi: PhysicalParameter | None = None,
        settings: Sequence[Spec] = (),
    ) -> Workspace:
        """The workspace with these signal samples in its channels."""
        builders = [Channel(each, self.amounts, self.bounds) for each in self.templates]
        specs = [builder.spec(signal) for builder, signal in zip(builders, signals, strict=True)]
        settings = [*settings, *(setting for each in builders for setting in each.settings)]
        axis = self.templates[0].subsample.signal.axes[0]
        config = {"poi": poi.parameter if poi else "", "parameters": settings}
        observations = [
            {"name": each.name, "data": counts.tolist()}
            for each, counts in zip(self.templates, self.observations, strict=True)
        ]
        spec = {
            "version": "1.0.0",
            "channels": specs,
            "observations": observations,
            "measurements": [{"name": axis.name + "_asimov" * self.asimov, "config": config}],
        }
        centre = self.templates[0].hypothesis[0]
        kind = f"Asimov data at {axis.name} = {centre:g}" if self.asimov else None
        provenance = {
            **described(observations, kind, self.squares),
            **notes,
            "constraints": {n: a._asdict() for n, a in self.amounts.items() if a.error},
        }
        binnings = {each.name: each.binning for each in self.templates}
        return Workspace(spec, Binning(binnings, poi, provenance))


def amounts_of(mixture: "Mixture", values: Floats) -> dict[str, Amount]:
    """Each parameter's value and constraint, with any that the user has since fixed."""
    given = dict(mixture.priors)
    for part in mixture.subsamples:
        given |= {part.parameter_name(process): each for process, each in part.amounts.items()}
    parameters = mixture.parameters
    return {
        name: Amount(float(value), 0.0 if fixed else given[name].error if name in given else None)
        for name, value, fixed in zip(parameters.names, values, parameters.fixed, strict=True)
    }
