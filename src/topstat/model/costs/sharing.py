"""Making several likelihoods agree on the parameters that they share by name."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import NamedTuple, TypeAlias

import numpy as np

from topstat._support.arrays import Bools
from topstat._support.errors import InputError
from topstat.model.base import Likelihood
from topstat.model.costs.constraints import ConstraintTerms

Limits: TypeAlias = tuple[float, float]

RENAME = "rename it in one model (pyhf.Workspace.rename, or a Mixture's name=)"


class Summand(NamedTuple):
    """One likelihood of a sum, with its dataset."""

    model: Likelihood
    dataset: Sized
    constraints: ConstraintTerms

    @property
    def limits(self) -> dict[str, Limits]:
        """Each parameter's, by name."""
        own = self.model.parameters
        return dict(zip(own.names, zip(*own.limits.tolist(), strict=True), strict=True))

    @property
    def chosen_limits(self) -> dict[str, Limits]:
        """Those limits that are not merely pyhf's defaults."""
        own = self.model.parameters
        chosen = own.fixed | np.isnan(own.soft[1])
        return {name: ends for name, ends in self.limits.items() if chosen[own.index(name)]}


def common_limits(
    summands: Sequence[Summand], others: Iterable[Mapping[str, Limits | None]]
) -> dict[str, Limits]:
    """The range that all the summands, and iminuit's own costs, allow each parameter.

    A default of pyhf gives way to a limit that was chosen, as in a combined workspace.
    """
    chosen = [*(summand.chosen_limits for summand in summands), *others]
    limits = {name: ends for summand in summands for name, ends in summand.limits.items()}
    for name in limits:
        if ranges := [ends for each in chosen if (ends := each.get(name))]:
            low, high = max(each[0] for each in ranges), min(each[1] for each in ranges)
            if not (low < high or (low == high and (low, high) in ranges)):
                told = (f"at {a:g}" if a == b else f"from {a:g} to {b:g}" for a, b in ranges)
                raise InputError(
                    f"the costs hold {name} {' and '.join(told)}, which leaves it no range; "
                    f"make these agree or, if they are two parameters, {RENAME}"
                )
            limits[name] = low, high
    return limits


def repeated_constraints(summands: Sequence[Summand]) -> list[Bools]:
    """Which of each summand's constraints an earlier summand has counted already."""
    seen: dict[tuple[str, bool], tuple[float, float]] = {}
    repeated = []
    for summand in summands:
        parameters, terms = summand.model.parameters, summand.constraints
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
                    f"parameters, {RENAME}"
                )
    return repeated
