"""Fitting one toy of an ensemble again, with iminuit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from topstat._support.errors import InputError, unknown_name
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import ToySource
from topstat.ensembles.summary import Summary
from topstat.ensembles.toys import Plan, Point, prepare_points
from topstat.model.base import Likelihood

if TYPE_CHECKING:
    from iminuit import Minuit


@dataclass(frozen=True, eq=False)
class Design:
    """What an ensemble was run on, from which any of its toys can be made again."""

    model: Likelihood
    sources: Sequence[ToySource]
    systematics: Sequence[Systematic] = ()

    def replay(self, summary: Summary, toy: int, point: int | str) -> "Minuit":
        """iminuit's fit of a toy of the ensemble that has this summary."""
        return self.refit(summary, toy, point)[0]

    def refit(self, summary: Summary, toy: int, point: int | str) -> tuple["Minuit", float]:
        """`replay`, and its minimum as the −2 ln L that the toy's row holds."""
        from iminuit import Minuit

        toys = summary.points[0].toys
        if not 0 <= toy < toys:
            raise InputError(f"there is no toy {toy}; they are numbered from 0 to {toys - 1}")
        points, place = self._points(summary, point)
        maker = prepare_points(points, Plan(toys, summary.seed, "none"))[0][place]
        block, row = divmod(toy, maker.size)
        cost = maker.model.cost(maker.datasets(block)[row : row + 1])
        minuit = Minuit(cost, **maker.model.start).migrad().hesse()
        return minuit, cost(*minuit.values) + cost.offset

    def _points(self, summary: Summary, point: int | str) -> tuple[list[Point], int]:
        """The points that were run together with this one, and its place among them."""
        sources, systematics = self.sources, self.systematics
        if summary.asimov:
            parts = [summary.of_poi(name) for name in summary.pois]
            truths = list(zip(*([fit.truth for fit in p.medians] for p in parts), strict=True))
            place = truths.index(tuple(part.points[0].truth for part in parts))
            sources, systematics = [sources[place]], ()
        if point in range(len(sources)):
            return [Point(self.model, source) for source in sources], int(point)
        for systematic in systematics:
            if point in systematic.labels:
                points = systematic.points(self.model, sources[summary.reference_point])
                return points, systematic.labels.index(str(point))
        names = [*map(str, range(len(sources))), *(n for each in systematics for n in each.labels)]
        raise unknown_name("point", str(point), names)
