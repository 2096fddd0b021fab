"""The ensemble test of a model file, as `topstat ensemble` asks for it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress, product
from pathlib import Path
from typing import Any, Self

from topstat._support.errors import InputError, located
from topstat._support.storage.files import file_and_part
from topstat._support.storage.folders import Output, ResultFolder
from topstat._support.storage.records import Job, file_hashes
from topstat._support.storage.settings import IfUsed, Settings
from topstat._support.storage.shards import ShardDone
from topstat.ensembles.from_priors import FromPriors, with_priors
from topstat.ensembles.pool import Counts
from topstat.ensembles.recording import Destination
from topstat.ensembles.replay import Design
from topstat.ensembles.result import ENSEMBLE_ENTRIES, Ensemble
from topstat.ensembles.run import ensemble
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import OwnModel, ToySource
from topstat.ensembles.user_sources import OtherModel, nuisance_shifts, pools
from topstat.ensembles.verdict import Tolerances
from topstat.events.sources import expand_sources
from topstat.fitting.batch import Errors
from topstat.formats.kinds import is_model, language_of
from topstat.formats.others import companions
from topstat.inference.fit import fit
from topstat.loading import ModelFile, dataset_for, events_for, load
from topstat.model.base import Likelihood
from topstat.report.folder import save_with_report
from topstat.report.page import REPORT_ENTRIES


class Truth(Settings):
    """Where toys are generated, and from what: a model or event file, or the model itself."""

    at: dict[str, float] = {}
    scan: dict[str, list[float]] = {}
    at_fit: bool = False
    data: str | None = None
    source: str | None = None
    counts: Counts | None = None
    from_priors: IfUsed[bool] = False

    def sources(self, model: Likelihood, mass: float | None = None) -> list[ToySource]:
        """One source for each point. A datacard that makes the toys gets the `mass`."""
        pois = model.parameters.pois
        from_events = self.source is not None and not is_model(self.source)
        if self.counts and not from_events:
            raise InputError("--counts applies only to a --source of events")
        if self.source is None:
            kind = FromPriors if self.from_priors else OwnModel
            return [kind(at) for at in self._points(model, pois)]
        if self.from_priors:
            raise InputError("--from-priors draws from the model itself, so it takes no --source")
        if not from_events:
            generator = load(
                self.source, mass=mass if language_of(self.source) == "datacard" else None
            )
            with located(self.source):
                sources = [OtherModel(generator, at) for at in self._points(generator, pois)]
                for source in sources:
                    source.truth(model.parameters)
                return list(sources)
        if self.at_fit:
            raise InputError("--at-fit needs a model to generate from, but --source gives events")
        events = events_for(model, self.source, "signal")
        with located(self.source):
            for poi in [name for name in self.scan if name in pois] or pois[: len(self.scan)]:
                if poi not in events:
                    raise InputError(f"--scan needs a column {poi!r} of true values")
            points = self._points(model, pois)
            return [p for at in points for p in pools(model, events, at=at, counts=self.counts)]

    def shifts(self, model: Likelihood, names: Sequence[str]) -> list[Systematic]:
        """Both shifts for each nuisance parameter, at the point nearest the POIs' starts."""
        if names and self.source is not None:
            raise InputError("--shift generates from the model itself, so it takes no --source")
        parameters, pois = model.parameters, model.parameters.poi_indices
        at = min(
            self._points(model, parameters.pois) if names else [{}],
            key=lambda at: abs(parameters.values(at) - parameters.start)[pois].tolist(),
        )
        return [shift for name in names for shift in nuisance_shifts(model, name, at)]

    def _points(self, generator: Likelihood, pois: Sequence[str]) -> list[dict[str, float]]:
        if len(self.scan) > 1 and not set(self.scan) <= set(pois):
            raise InputError(
                f"--scan takes one parameter, or several POIs, not {', '.join(self.scan)}"
            )
        if both := set(self.scan) & set(self.at):
            raise InputError(f"{both.pop()} is set by both --at and --scan")
        if self.data is not None and not self.at_fit:
            raise InputError("--data is fitted only for --at-fit; to draw from it, use --source")
        base = dict(self.at)
        if self.at_fit:
            result = fit(generator, dataset_for(generator, self.data))
            if not result.valid:
                raise InputError(f"--at-fit needs a valid fit to the data, but {result.reason}")
            drawn = with_priors(generator) & self.from_priors
            kept = compress(generator.parameters.names, ~(drawn | generator.parameters.derived))
            base = {name: result[name].value for name in kept} | base
        grid = product(*self.scan.values())
        return [base | dict(zip(self.scan, values, strict=True)) for values in grid]


class ModelTest(Settings):
    """Everything that decides the toys, as a run records it, so that it can be run again."""

    model: ModelFile
    truth: Truth = Truth()
    toys: int
    seed: int
    shift: list[str] = []
    errors: Errors | None = None
    tolerances: dict[str, float] = {}
    keep_data: bool = False

    @classmethod
    def of(cls, job: Job) -> Self:
        """The test that was recorded, with its files where they are now."""
        test = cls.from_dict(job.arguments)
        base = job.base(test.model.path)
        return test._with_files(lambda name: str(base / name))

    def design(self) -> Design:
        """The model, and the sources of its toys."""
        model = self.model.load()
        sources = self.truth.sources(model, self.model.mass)
        return Design(model, sources, self.truth.shifts(model, self.shift))

    def settings(self) -> dict[str, Any]:
        """What says which run it is: its files' contents, wherever they lie, and its options."""
        placeless = self._with_files(lambda name: file_and_part(name)[1] or "")._as_json()
        del placeless["toys"]
        return {"inputs": file_hashes(self.inputs()), **placeless}

    def inputs(self) -> list[str]:
        """Every file that it reads."""
        events = [file for file in (self.truth.data, self.truth.source) if file]
        files = [file for each in events for file in expand_sources([each])]
        source = self.truth.source
        for model in [self.model.path, *([source] if source and is_model(source) else [])]:
            files += map(str, companions(model, self.model.mass))
        return [self.model.path, *self.model.patches, *files]

    def run(self, output: Output, workers: int | None = None) -> tuple[Ensemble | None, Path]:
        """The result, which a shard does not have, and its folder."""
        settings = None
        # A file that cannot be hashed is better explained by the attempt to load it.
        with suppress(InputError):
            settings = self.settings()
        tolerances, design = Tolerances.with_changes(self.tolerances), self.design()
        if settings is None or settings != self.settings():
            raise InputError("an input was changed during the run; run again once it is complete")
        folder = ResultFolder.choose(
            output,
            f"{Path(self.model.path.removesuffix('.gz')).stem}-ensemble",
            entries=(*ENSEMBLE_ENTRIES, *REPORT_ENTRIES),
            settings=settings,
            toys=self.toys,
            job=Job.here("ensemble", self._as_json()),
            inputs=self.inputs(),
            several_pois=len(design.model.parameters.pois) > 1,
        )
        result = None
        with folder.writing() as draft, suppress(ShardDone):
            result = ensemble(
                design.model,
                design.sources,
                toys=self.toys,
                seed=self.seed,
                systematics=design.systematics,
                errors=self.errors,
                tolerances=tolerances,
                keep_data=self.keep_data,
                workers=workers,
                out=Destination(folder),
            )
            save_with_report(result, draft)
        return result, folder.path

    def _as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"model": json.loads(self.model.model_dump_json())}

    def _with_files(self, rename: Callable[[str], str]) -> Self:
        model, truth = self.model, self.truth
        files = {"path": rename(model.path), "patches": list(map(rename, model.patches))}
        events = {key: rename(file) for key in ("data", "source") if (file := getattr(truth, key))}
        return self.model_copy(
            update={
                "model": model.model_copy(update=files),
                "truth": truth.model_copy(update=events),
            }
        )
