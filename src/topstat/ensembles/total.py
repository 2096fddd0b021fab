"""The total error, which is one formula for every method.

It is the calibrated spread of toys whose systematics are at nominal, as their constraints' centres
are; each systematic's shift through the whole fit; and the finite simulation. A constraint that is
too sure of itself narrows the fit's own interval, but it cannot lower this.
"""

import math
from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass, replace

import numpy as np

from topstat.ensembles.calibration import toy_error
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.point_statistics import PointSummary, summarise
from topstat.ensembles.recording import Recorder
from topstat.ensembles.shifts import Shift, Systematic, quadrature_sum, sides_in_quadrature
from topstat.ensembles.sources import Supply, ToySource
from topstat.ensembles.toys import Plan, Point
from topstat.model.base import Likelihood
from topstat.plotting.rounding import Rounding
from topstat.plotting.tables import as_error

_MOST_TOYS = 10_000
# In errors.
_CLEAR = 2.0
_LOPSIDED = 0.1


@dataclass(frozen=True)
class TotalError(Estimate):
    """An expected total error: an `Estimate`, in which each shift counts with one size.

    Attributes
    ----------
    below, above
        How far the truth may lie below the result and above it, with each shift's own sides. They
        are None unless they differ by more than a tenth of the total, and more than its `error`.

    Examples
    --------
    >>> print(TotalError(2.5, 0.1, below=3.2, above=1.6))
    2.50 ± 0.10 (+1.60 −3.20)
    >>> TotalError(2.5, 0.1).sides
    (2.5, 2.5)
    """

    below: float | None = None
    above: float | None = None

    @property
    def sides(self) -> tuple[float, float]:
        """Its sizes below the result and above it, whether they differ or not."""
        return self.below or self.value, self.above or self.value

    def __str__(self) -> str:
        if self.below is None:
            return super().__str__()
        return f"{super().__str__()} ({as_error(*self.sides, Rounding.of(self.value, self.error))})"


@dataclass(frozen=True)
class AtLuminosity:
    """The errors at the reference with some factor on the data."""

    expected_error: Estimate
    total_error: TotalError


@dataclass(frozen=True, eq=False)
class _TrueCentres(ToySource):
    source: ToySource
    names: Collection[str]

    @property
    def kind(self) -> str:
        return self.source.kind

    def supply(self, model: Likelihood) -> Supply:
        own = self.source.supply(model)
        draw, truth, places = (
            own.draw,
            own.truth,
            np.flatnonzero(np.isin(model.parameters.names, [*self.names])),
        )

        def held(toys: int, rng: np.random.Generator) -> Sized:
            return model.with_true_centres(draw(toys, rng), truth, places)

        return replace(own, draw=held)


def toys_at_rest(
    model: Likelihood, source: ToySource, systematics: Sequence[Systematic], plan: Plan
) -> list[PointSummary]:
    """For each POI, with the profiled systematics' centres at nominal; or none, without any."""
    if not (names := {name for each in systematics for name in each.parameters}):
        return []
    plan = replace(plan, toys=min(plan.toys, _MOST_TOYS), errors="none", keep_data=False)
    (toys,) = Recorder().run([Point(model, _TrueCentres(source.for_pois(), names))], [0], plan, "")
    return [summarise(toys.of_poi(place)) for place in range(len(model.parameters.pois))]


def change_at_rest(redrawn: PointSummary, at_rest: PointSummary) -> Estimate | None:
    """That of the median if the centres are at rest, as the data's are; None, if it is not clear.

    Redrawn centres move the median where a systematic is lopsided, and that is no bias.
    """
    change, noise = at_rest.median.value - redrawn.median.value, toy_error(at_rest.median)
    return Estimate(change, noise) if abs(change) > _CLEAR * noise else None


def moved(median: Estimate, change: Estimate) -> Estimate:
    """A median or an offset, with its `change_at_rest`."""
    error = math.hypot(median.error, change.error)
    return Estimate(median.value + change.value, error, median.pool_error)


def total_error(spread: Estimate, shifts: Sequence[Shift], simulation: float = 0.0) -> TotalError:
    """From its three parts, all calibrated. `spread` may be a total that lacks these shifts."""
    finite = Estimate(simulation if math.isfinite(simulation) else 0.0, 0.0)
    whole = quadrature_sum([spread, *(each.counted for each in shifts), finite])
    own = spread.sides if isinstance(spread, TotalError) else spread.value
    below, above = np.hypot(np.hypot(own, finite.value), sides_in_quadrature(shifts)).tolist()
    sides = (
        (below, above)
        if abs(above - below) > max(whole.error, _LOPSIDED * whole.value)
        else (None, None)
    )
    return TotalError(whole.value, whole.error, whole.pool_error, *sides)
