"""Making several likelihoods agree on the parameters that they share by name."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from topstat._support.arrays import Bools
from topstat._support.errors import InputError
from topstat.model.base import Likelihood
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.binned.uses import SIMULATION_ERRORS, SMOOTH, Use, uses_of
from topstat.model.costs.constraints import Constraints
from topstat.model.parameters import FARTHEST

Limits: TypeAlias = tuple[float, float]

_RENAME = "rename it in one model (pyhf.Workspace.rename, or a Mixture's name=)"


class Part(NamedTuple):
    """One likelihood of a sum, with its dataset."""

    model: Likelihood
    dataset: Sized
    constraints: Constraints

    @classmethod
    def of(cls, model: Likelihood, dataset: Sized) -> Self:
        """The part that a model and one dataset make."""
        return cls(model, dataset, Constraints.of(model, dataset))

    @property
    def limits(self) -> dict[str, Limits]:
        """As iminuit takes them: it fixes a parameter whose limits coincide."""
        own = self.model.parameters
        bounds = np.where(own.fixed, own.start, [own.lower, own.upper])
        ends = np.where(np.abs(bounds) == FARTHEST, np.copysign(np.inf, bounds), bounds)
        return dict(zip(own.names, zip(*ends.tolist(), strict=True), strict=True))

    @property
    def chosen_limits(self) -> dict[str, Limits]:
        """Those limits that are not merely pyhf's defaults."""
        own = self.model.parameters
        chosen = own.fixed | np.isnan(own.soft[1])
        return {name: ends for name, ends in self.limits.items() if chosen[own.index(name)]}


def check_modifiers(parts: Sequence[Part]) -> None:
    """Refuse binned models in which one name stands for two things."""
    seen: dict[str, Use] = {}
    for source in (p.model.specification for p in parts if isinstance(p.model, BinnedLikelihood)):
        for name, own in uses_of(source).items():
            # A physical quantity is the same one, however each model depends on it.
            if own.kind == SMOOTH or source.declared(name).is_rescaled:
                continue
            first = seen.setdefault(name, own)
            kinds = [use.kind.replace("histosys", "normsys") for use in (first, own)]
            bins = [
                max((channel.bins for channel in use.carriers), default=0) for use in (first, own)
            ]
            if kinds[0] != kinds[1]:
                clash = f"is a {kinds[0]} in one cost and a {kinds[1]} in another"
            elif own.kind == "shapefactor" and bins[0] != bins[1]:
                clash = f"has {bins[0]} bins in one cost and {bins[1]} in another"
            elif own.kind in SIMULATION_ERRORS and _errors(name, first) != _errors(name, own):
                clash = f"is the {own.kind} of other templates in each cost"
            else:
                continue
            raise InputError(f"{name} {clash}, so their sum cannot share it; {_RENAME}")


def _errors(name: str, use: Use) -> dict[tuple[str, str], list[list[float]]]:
    return {
        (channel.name, each.name): np.array([each.nominal, each.per_bin[name].errors]).tolist()
        for channel, templates in use.carriers.items()
        for each in templates
    }


def common_limits(
    parts: Sequence[Part], others: Iterable[Mapping[str, Limits | None]]
) -> dict[str, Limits]:
    """The range that all the parts, and iminuit's own costs, allow each of the parts' parameters.

    A default of pyhf gives way to a limit that was chosen, as in a combined workspace.
    """
    chosen = [*(part.chosen_limits for part in parts), *others]
    limits = {name: ends for part in parts for name, ends in part.limits.items()}
    for name in limits:
        if ranges := [ends for each in chosen if (ends := each.get(name))]:
            low, high = max(each[0] for each in ranges), min(each[1] for each in ranges)
            if not (low < high or (low == high and (low, high) in ranges)):
                told = (f"at {a:g}" if a == b else f"from {a:g} to {b:g}" for a, b in ranges)
                raise InputError(
                    f"the costs hold {name} {' and '.join(told)}, which leaves it no range; "
                    f"make these agree or, if they are two parameters, {_RENAME}"
                )
            limits[name] = low, high
    return limits


def repeated_constraints(parts: Sequence[Part]) -> list[Bools]:
    """Which of each part's constraints an earlier part has counted already."""
    seen: dict[tuple[str, bool], tuple[float, float]] = {}
    repeated = []
    for part in parts:
        parameters, terms = part.model.parameters, part.constraints
        repeated.append(np.zeros(len(terms.parameter), np.bool_))
        for place, i in enumerate(terms.parameter.tolist()):
            name, real = parameters.names[i], bool(parameters.constrained[i])
            own = float(terms.centre[place]), float(terms.width[place])
            if (first := seen.setdefault((name, real), own)) is own:
                continue
            repeated[-1][place] = math.dist(first, own) < 1e-9 * own[1]
            # Placeholders measure nothing, so they may differ.
            if real and not repeated[-1][place]:
                raise InputError(
                    f"one cost constrains {name} to {first[0]:.10g} ± {first[1]:.10g} and another "
                    f"to {own[0]:.10g} ± {own[1]:.10g}; make these agree or, if they are two "
                    f"parameters, {_RENAME}"
                )
    return repeated
