"""A mixture as one pyhf workspace that fits its parameter, or as one for each value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import xlogy

from topstat.arrays import Floats
from topstat.errors import InputError
from topstat.events.table import Events
from topstat.likelihood.binned.binning import Binning, PhysicalParameter
from topstat.likelihood.binned.provenance import described
from topstat.likelihood.binned.workspace import Workspace
from topstat.likelihood.export import channels
from topstat.likelihood.export.channels import Channel, Spec
from topstat.likelihood.export.morphing import Morphing, expected_error, rounded_square, stretch
from topstat.likelihood.export.templates import Templates
from topstat.likelihood.unbinned.subsample import Amount

if TYPE_CHECKING:
    from topstat.likelihood.unbinned.mixture import Mixture

BINS = 40

_SCAN_POINTS = 1001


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
    starting value, or near the data's best value if that lies far from it. Each subsample
    is a channel of at most `bins` bins. Without `data`, the observations are Asimov data.
    """
    binned = BinnedMixture.of(mixture, data, reference, bins)
    name = mixture.axes[0].name
    if binned.amounts[name].error is not None:
        raise InputError(
            f"{name} is fixed or has a prior, and a workspace's POI is free; "
            "free it, or use to_workspaces"
        )
    morphing = Morphing.widest(binned.templates)
    if reference is None and data is not None:
        best = binned.best_value()
        if abs(best - morphing.reference) > (morphing.high - morphing.low) / 4:
            binned = BinnedMixture.of(mixture, data, best, bins)
            morphing = Morphing.widest(binned.templates)
    poi = stretched(name, morphing.reference, morphing.unit)
    signals = [
        channels.morphing_signal(each, morphing, poi.parameter, binned.second_parameter(each))
        for each in binned.templates
    ]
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
    binned = BinnedMixture.of(mixture, data, reference, bins)
    axis = mixture.axes[0]
    workspaces = {}
    for value in map(float, axis.nodes if values is None else values):
        mixture.parameters.values({axis.name: value})
        signals = [
            channels.signal(each.signal(value), binned.second_parameter(each))
            for each in binned.templates
        ]
        workspaces[value] = binned.workspace(signals, {"hypothesis": {axis.name: value}})
    return workspaces


@dataclass(frozen=True, eq=False)
class BinnedMixture:
    """A mixture's templates and observations, and its parameters' values and constraints."""

    templates: list[Templates]
    observations: Sequence[Floats]
    amounts: dict[str, Amount]
    asimov: bool

    @classmethod
    def of(
        cls, mixture: "Mixture", data: Events | None, reference: float | None, bins: int
    ) -> Self:
        if bins < 2:
            raise InputError(f"bins must be at least 2, not {bins}")
        parameters = mixture.parameters
        values = parameters.values({} if reference is None else {mixture.axes[0].name: reference})
        members = None if data is None else mixture.observed(data).curves.subsample
        templates, observations = [], []
        for index, part in enumerate(mixture.subsamples):
            seen = None if data is None else data.take(np.asarray(members == index))
            yields = mixture.shares(index, values)
            if not part.extended:
                if seen is None and part.events is None:
                    raise InputError("the model's size is unknown; give data, or set `events`")
                yields = yields * (part.events or max(len(seen or ()), 1))
            each = Templates.of(part, yields, values[: len(mixture.axes)], bins)
            if seen is None:
                observations.append(each.signal(values[0]) + each.background)
            else:
                counts = np.bincount(each.binning.bin_of(seen), minlength=each.binning.bins)
                observations.append(counts.astype(np.float64))
                if not part.extended:
                    each = replace(each, yields=yields * max(len(seen), 1) / yields.sum())
            templates.append(each)
        return cls(templates, observations, amounts_of(mixture, values), asimov=data is None)

    def best_value(self) -> float:
        """Roughly where the data's likelihood peaks, with the other parameters at their starts."""
        axis = self.templates[0].subsample.signal.axes[0]
        values = np.linspace(axis.low, axis.high, _SCAN_POINTS)
        log_likelihood = np.zeros(len(values))
        for each, counts in zip(self.templates, self.observations, strict=True):
            rates = np.array([each.signal(value) for value in values]) + each.background
            log_likelihood += xlogy(counts, rates / rates.sum(axis=1)[:, None]).sum(axis=1)
        decimals = -int(np.floor(np.log10(expected_error(self.templates))))
        return float(np.clip(values[log_likelihood.argmax()].round(decimals), axis.low, axis.high))

    def second_parameter(self, templates: Templates) -> dict[str, Floats]:
        """The odd and even parts of the histosys of the signal's second parameter, if it varies.

        They follow the templates at one error to either side.
        """
        if (found := self._second()) is None:
            return {}
        second, steps, _ = found
        nominal = templates.signal(second.reference, axis=1)
        changes = [templates.signal(second.reference + step, axis=1) - nominal for step in steps]
        alpha = steps / second.unit
        basis = np.column_stack([alpha, rounded_square(alpha)])
        return {second.parameter: np.linalg.lstsq(basis, np.array(changes))[0]}

    def _second(self) -> tuple[PhysicalParameter, Floats, Spec] | None:
        """The second parameter, the steps at which it is matched, and its setting."""
        axes = self.templates[0].subsample.signal.axes
        if len(axes) < 2 or self.amounts[axes[1].name].error == 0:
            return None
        value, prior = self.amounts[axes[1].name]
        room = np.array([axes[1].low, axes[1].high]) - value
        error = expected_error(self.templates, axis=1)
        if prior is None:
            second = stretched(axes[1].name, value, stretch(error, np.abs(room).max()))
        else:
            second = PhysicalParameter(axes[1].name, axes[1].name, value, prior)
        steps = np.clip(np.array([-1, 1]) * min(error, second.unit), *room)
        return second, steps, channels.setting(second.parameter, 0, *(room / second.unit))

    def workspace(
        self,
        signals: Sequence[list[Spec]],
        notes: dict[str, Any],
        poi: PhysicalParameter | None = None,
        settings: Sequence[Spec] = (),
    ) -> Workspace:
        """The workspace with these signal samples in its channels."""
        builders = [Channel(each, self.amounts) for each in self.templates]
        specs = [builder.spec(signal) for builder, signal in zip(builders, signals, strict=True)]
        settings = [*settings, *(setting for each in builders for setting in each.settings)]
        if second := self._second():
            settings.append(second[2])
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
        centre = self.amounts[axis.name].value
        kind = f"Asimov data at {axis.name} = {centre:g}" if self.asimov else None
        provenance = {
            **described(observations, kind),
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


def stretched(name: str, reference: float, unit: float) -> PhysicalParameter:
    """The parameter (name − reference)/unit, called for example mtop_minus_172p5_over_1000."""
    shift, scale = (
        np.format_float_positional(abs(number), 10, fractional=False, trim="-").replace(".", "p")
        for number in (reference, unit)
    )
    sign = "plus" if reference < 0 else "minus"
    return PhysicalParameter(f"{name}_{sign}_{shift}_over_{scale}", name, reference, unit)
