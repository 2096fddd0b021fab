"""The ensemble test of a model file, as `topstat ensemble` asks for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from topstat.analysis.models import dataset_for, events_for, load
from topstat.ensembles.origins import OtherModel, nuisance_shifts, pools
from topstat.ensembles.pool import Counts
from topstat.ensembles.result import Ensemble
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import OwnModel, Source
from topstat.errors import InputError, located
from topstat.fitting.single import fit
from topstat.likelihood.base import Likelihood
from topstat.report.ensemble import ensemble_contents
from topstat.report.page import write_page


@dataclass(frozen=True)
class Truth:
    """Where toys are generated, and from what: a model or event file, or the model itself."""

    at: Mapping[str, float] = field(default_factory=dict)
    scan: Mapping[str, Sequence[float]] = field(default_factory=dict)
    at_fit: bool = False
    data: str | None = None
    source: str | None = None
    counts: Counts | None = None

    def sources(self, model: Likelihood) -> list[Source]:
        """One source for each point."""
        from_events = self.source is not None and not self.source.endswith(".json")
        if self.counts and not from_events:
            raise InputError("--counts applies only to a --source of events")
        if self.source is None:
            return [OwnModel(at) for at in self._points(model)]
        if not from_events:
            generator = load(self.source)
            with located(self.source):
                sources = [OtherModel(generator, at) for at in self._points(generator)]
                for source in sources:
                    source.truth(str(model.parameters.poi))
                return list(sources)
        if self.at_fit:
            raise InputError("--at-fit needs a model to generate from, but --source gives events")
        events = events_for(model, self.source)
        with located(self.source):
            if self.scan and str(model.parameters.poi) not in events:
                raise InputError(f"--scan needs a column {model.parameters.poi!r} of true values")
            points = self._points(model)
            return [p for at in points for p in pools(model, events, at=at, counts=self.counts)]

    def shifts(self, model: Likelihood, names: Sequence[str]) -> list[Systematic]:
        """Both shifts for each nuisance parameter, at the point nearest the POI's start."""
        if names and self.source is not None:
            raise InputError("--shift generates from the model itself, so it takes no --source")
        parameters, poi = model.parameters, model.parameters.poi_index
        at = min(
            self._points(model) if names else [{}],
            key=lambda at: abs(parameters.values(at)[poi] - parameters.start[poi]),
        )
        return [shift for name in names for shift in nuisance_shifts(model, name, at)]

    def _points(self, generator: Likelihood) -> list[dict[str, float]]:
        if len(self.scan) > 1:
            raise InputError(f"--scan takes one parameter, not {', '.join(self.scan)}")
        if both := set(self.scan) & set(self.at):
            raise InputError(f"{both.pop()} is set by both --at and --scan")
        if self.data is not None and not self.at_fit:
            raise InputError("--data is fitted only for --at-fit; to draw from it, use --source")
        base = dict(self.at)
        if self.at_fit:
            result = fit(generator, dataset_for(generator, self.data))
            if not result.valid:
                raise InputError(f"--at-fit needs a valid fit to the data, but {result.reason}")
            base = {name: each.value for name, each in result.parameters.items()} | base
        return [base | {name: v} for name, values in self.scan.items() for v in values] or [base]


def save_with_report(result: Ensemble, folder: Path) -> None:
    """Write an ensemble's folder."""
    result.save(folder)
    write_page(ensemble_contents(result, folder), folder)
