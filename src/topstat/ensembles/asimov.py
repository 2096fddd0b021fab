"""One weighted fit in place of a source's toys."""

from collections.abc import Sequence
from dataclasses import dataclass

from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.ensembles.estimates import Estimate, Number
from topstat.ensembles.influence import Effects
from topstat.ensembles.toys import Point
from topstat.fitting.batch import fit_batch
from topstat.fitting.newton import Status


@dataclass(frozen=True)
class AsimovFit:
    """The fit to a source's expectation, which stands for the `median` of its toys.

    The median's error is that of the finite simulation. `error` is the fit's own.
    """

    truth: float
    median: Estimate
    error: Number
    at_bound: bool


def asimov_fits(
    points: Sequence[Point], *, workers: int | None = None, label: str | None = None
) -> list[tuple[AsimovFit, Effects]]:
    """Each point's fit, and how each simulated event or group of them moves it."""
    return map_blocks(_fit, points, workers=workers, label=label)


def _fit(point: Point) -> tuple[AsimovFit, Effects]:
    model, poi = point.model, point.model.parameters.poi_index
    supply = point.source.supply(model)
    fits, truth = fit_batch(model, supply.asimov(), errors="hessian"), float(supply.truth[poi])
    if not fits.valid[0]:
        raise InputError(
            f"the Asimov fit {point.stream or f'at {truth:g}'} failed: "
            f"{Status(fits.status[0]).reason}; check that variation, or use toys"
        )
    effects = supply.influence.centre
    median = Estimate(float(fits.values[0, poi]), 0.0).with_pool(effects.error)
    error = float(fits.upper[0] - fits.lower[0]) / 2
    return AsimovFit(truth, median, error, bool(fits.at_bound[0, poi])), effects
