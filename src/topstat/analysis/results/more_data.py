"""The same analysis with more data."""

from collections.abc import Callable
from dataclasses import replace

from topstat.analysis.config.tables import EnsembleSpec
from topstat.ensembles.point_statistics import PointSummary
from topstat.ensembles.run import ensemble
from topstat.ensembles.sources import ToySource
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.model.base import Likelihood
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import Amount, Subsample

_MOST_TOYS = 2000


def at_luminosities(
    model: Likelihood, source: Callable[[float], ToySource], plan: EnsembleSpec, workers: int | None
) -> dict[float, PointSummary]:
    """The source's toys at each of the plan's factors on the data."""
    return {
        factor: ensemble(
            scaled_model(model, factor),
            source(factor),
            toys=min(plan.toys, _MOST_TOYS),
            seed=plan.seed,
            workers=workers,
            label="",
        ).summary.points[0]
        for factor in plan.luminosities
    }


def scaled_model(model: Likelihood, factor: float) -> Likelihood:
    """The model of `factor` times the data. Every constraint keeps its relative width."""
    if isinstance(model, Mixture):
        mixture = Mixture.of([_scaled(part, factor) for part in model.subsamples], model.priors)
        mixture.takes_rejected = model.takes_rejected
        return mixture
    assert isinstance(model, HistogramModel)
    workspace = Workspace.of(model.specification.scaled(factor))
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
