"""One weighted fit in place of a source's toys."""

from collections.abc import Sequence
from dataclasses import dataclass

from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.ensembles.estimates import Estimate, Number
from topstat.ensembles.pool_errors import Effects
from topstat.ensembles.toys import Point
from topstat.fitting.inflation import fit_inflated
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
    return asimov_fits_by_poi(points, workers=workers, label=label)[0] if points else []


def asimov_fits_by_poi(
    points: Sequence[Point], *, workers: int | None = None, label: str | None = None
) -> list[list[tuple[AsimovFit, Effects]]]:
    """`asimov_fits`, for each parameter of interest in turn."""
    by_point = map_blocks(_fit, points, workers=workers, label=label)
    return [list(each) for each in zip(*by_point, strict=True)]


def _fit(point: Point) -> list[tuple[AsimovFit, Effects]]:
    model, pois = point.model, point.model.parameters.poi_indices
    supply = point.source.for_pois().supply(model)
    fits = fit_inflated(model, supply.asimov(), supply.inflation(model), errors="hessian")
    truths = supply.truth[pois].tolist()
    if not fits.valid[0]:
        at = f"at {', '.join(f'{truth:g}' for truth in truths)}"
        raise InputError(
            f"the Asimov fit {point.stream or at} failed: "
            f"{Status(fits.status[0]).reason}; check that variation, or use toys"
        )
    found = []
    for place, (poi, truth) in enumerate(zip(pois, truths, strict=True)):
        own, effects = fits.of_poi(place), supply.influence.of_poi(place).centre
        median = Estimate(float(own.values[0, poi]), 0.0).with_pool(effects.error)
        error = float(own.upper[0] - own.lower[0]) / 2
        found.append((AsimovFit(truth, median, error, bool(own.at_bound[0, poi])), effects))
    return found
