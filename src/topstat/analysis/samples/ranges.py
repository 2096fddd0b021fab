"""Mistakes that only the events show, and that would give a wrong number."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.special import bdtrc

from topstat._support.errors import InputError
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.schema import Analysis
from topstat.ensembles.pool import FEWEST_EFFECTIVE_EVENTS, Pool
from topstat.events.table import same_value
from topstat.methods.base import Method

Cutflow = Mapping[str, int]

# The share of the data that a range may cut beyond what it cuts of any sample.
_MOST_EXCESS = 0.2
_UNLIKELY = 1e-6


def check_data_range(analysis: Analysis, data: Cutflow, samples: Sequence[Cutflow]) -> None:
    """Refuse data of which an observable's range cuts far more than of any simulated sample."""
    for name, step in analysis.range_cuts().items():
        before, lost = lost_at(data, step)
        shares = [n / total for total, n in (lost_at(each, step) for each in samples) if total]
        if not (lost and shares):
            continue
        allowed = min(max(shares) + _MOST_EXCESS, 1.0)
        if lost == before or bdtrc(lost - 1, before, allowed) < _UNLIKELY:
            low, high = analysis.observables[name].range
            raise InputError(
                f"{lost / before:.0%} of its events have {name} outside the templates' range, "
                f"{low:g} to {high:g}, against at most {max(shares):.0%} in the simulation; "
                "check its units, or cut those events in [selection]"
            )


def lost_at(cutflow: Cutflow, step: str) -> tuple[int, int]:
    """How many events reached a step, and how many of them failed it."""
    for earlier, later in pairwise(cutflow):
        if later == step:
            return cutflow[earlier], cutflow[earlier] - cutflow[later]
    return 0, 0


def check_grid(
    analysis: Analysis,
    generated: Sequence[float],
    methods: Mapping[str, Method],
    *,
    in_bins: bool = False,
) -> None:
    """Refuse true values that no sample has, or that lie outside a method's grid."""
    problems, parameter, plan = Problems(), analysis.parameter, analysis.ensemble
    if len(generated) < 2:
        problems.add(
            f"it needs two or more values of {parameter.name}, but has {len(generated)}; "
            "add samples, or set strength = true under [parameter]",
            f"samples.{analysis.signal}",
        )
        problems.raise_any()
    pseudo = (analysis.pseudo_truth or {}).get(parameter.name)
    wanted = [("parameter.reference", parameter.reference)]
    wanted += [("ensemble.points", value) for value in plan.points or ()]
    wanted += [("data.pseudo", pseudo)] if pseudo is not None else []
    listed = ", ".join(f"{each:g}" for each in generated)
    # Toys drawn in bins come from the morphing, which holds between the samples too.
    between = {"ensemble.points"} if in_bins else set()
    for key, value in wanted:
        inside = key in between and generated[0] <= value <= generated[-1]
        if not (inside or same_value(generated, value).any()):
            problems.add(f"{key}: no sample has {value:g}; the choices are {listed}")
        for name, method in methods.items():
            low, high = getattr(method, "span", None) or (-np.inf, np.inf)
            if not low <= value <= high:
                problems.add(
                    f"{key}: {value:g} is outside the grid of methods.{name}, {low:g} to "
                    f"{high:g}; widen its span"
                )
    problems.raise_any()


def check_pool(pool: Pool, problems: Problems) -> None:
    """Note each sample that has too few effective events, before any method is trained."""
    at = ", ".join(f"{name} = {value:g}" for name, value in pool.truth.items())
    parts = [part for part in pool.components if part.expected and not part.rejected]
    for sample in dict.fromkeys(part.sample for part in parts):
        own = [part for part in parts if part.sample == sample]
        weights = [p.events.weights * p.expected / p.events.weights.sum() for p in own]
        event = np.unique(np.hstack([p.events.identifiers for p in own]), return_inverse=True)[1]
        sums = np.bincount(event, np.hstack(weights))
        sums = sums / np.abs(sums).max()
        if (effective := sums.sum() ** 2 / (sums @ sums)) < FEWEST_EFFECTIVE_EVENTS - 1e-6:
            where = f" at {at}" * (own[0].process == 0)
            problems.add(
                f"the pool of {sample!r}{where} has {effective:.0f} effective events, and toys "
                f"need {FEWEST_EFFECTIVE_EVENTS}; simulate more, or loosen the selection"
            )
