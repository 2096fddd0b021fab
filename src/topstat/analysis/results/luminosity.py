"""The same analysis with more data."""

import copy
from dataclasses import replace
from typing import Any

from topstat.analysis.config.tables import EnsembleSpec
from topstat.ensembles.points import PointSummary
from topstat.ensembles.pool import Pool
from topstat.ensembles.run import ensemble
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import Amount, Subsample

_MOST_TOYS = 2000


def at_luminosities(
    model: Likelihood, pool: Pool, plan: EnsembleSpec, workers: int | None
) -> dict[float, PointSummary]:
    """The pool's toys at each of the plan's factors on the data."""
    return {
        factor: ensemble(
            scaled_model(model, factor),
            scaled_pool(pool, factor),
            toys=min(plan.toys, _MOST_TOYS),
            seed=plan.seed,
            workers=workers,
            label="",
        ).summary.points[0]
        for factor in plan.luminosities
    }


def scaled_pool(pool: Pool, factor: float) -> Pool:
    """The pool whose toys hold `factor` times the events."""
    parts = [replace(part, expected=part.expected * factor) for part in pool.components]
    return replace(pool, components=parts)


def scaled_model(model: Likelihood, factor: float) -> Likelihood:
    """The model of `factor` times the data. Every constraint keeps its relative width."""
    if isinstance(model, Mixture):
        mixture = Mixture.of([_scaled(part, factor) for part in model.subsamples], model.priors)
        mixture.takes_rejected = model.takes_rejected
        return mixture
    assert isinstance(model, BinnedModel)
    spec = copy.deepcopy(model.workspace.spec)
    for sample in (sample for channel in spec["channels"] for sample in channel["samples"]):
        for owner, key in _yields_in(sample):
            owner[key] = [factor * content for content in owner[key]]
    workspace = replace(model.workspace, spec=spec)
    return (
        model.with_workspace(workspace)
        if isinstance(model, DiscriminantModel)
        else workspace.model()
    )


def _scaled(part: Subsample, factor: float) -> Subsample:
    amounts = {
        process: Amount(value * factor, error and error * factor)
        for process, (value, error) in part.amounts.items()
    }
    events = part.events and part.events * factor
    return replace(part, events=events, amounts=amounts if part.extended else part.amounts)


def _yields_in(sample: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """The lists in a workspace's sample that are counted in events."""
    places = [(sample, "data")]
    for modifier in sample["modifiers"]:
        if modifier["type"] == "histosys":
            places += [(modifier["data"], "hi_data"), (modifier["data"], "lo_data")]
        elif modifier["type"] in ("staterror", "shapesys"):
            places.append((modifier, "data"))
    return places
