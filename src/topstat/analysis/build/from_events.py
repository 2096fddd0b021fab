"""Samples kept as events: methods train on one half, and toys are drawn from the other."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from topstat._support.errors import InputError
from topstat.analysis.build.base import Saved, Study, Trained, prepare_data
from topstat.analysis.build.bootstrap import replica
from topstat.analysis.build.in_situ import InSitu
from topstat.analysis.build.training import exported, trained
from topstat.analysis.config.problems import Problems
from topstat.analysis.samples.cutflow import cutflow_table, yields_table
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.halves import Samples
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.processes import Processes, central_key
from topstat.analysis.samples.rejected import accepted
from topstat.ensembles.pool import Pool
from topstat.ensembles.sources import Source
from topstat.ensembles.template_noise import TemplateNoise
from topstat.events.fingerprints import Fingerprints
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import Workspace
from topstat.histograms.nuisances import with_nuisances
from topstat.histograms.nuisances import Nuisance, nuisances_of
from topstat.methods.base import Method, Needs, Simulation
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.methods.template import BACKGROUND
from topstat.model.base import Likelihood
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.plotting.tables import Table
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import ASSIGNED, SIGNAL

# Models that are more than their workspaces: they save themselves, and take prepared events.
_SelfContained = Mixture | DiscriminantModel


class EventStudy(Study):
    """Every method sees the same toys. One with profiled systematics is fitted in bins."""

    def __init__(self, preparer: Preparer, *, blind: bool = False) -> None:
        self._preparer, self._analysis, self.blind = preparer, preparer.analysis, blind
        self.samples = samples = Samples(preparer)
        self._cutflows = {name: each.cutflow for name, each in samples.prepared.items()}
        spec, problems = self._analysis.data, Problems()
        if spec and spec.pseudo is not None:
            rng = np.random.default_rng(self._analysis.ensemble.seed)
            pool = samples.pool(spec.pseudo, whole_events=True)
            self.data = pool.pseudo_data(list(self._analysis.observables), rng)
        elif spec:
            with problems.at("data"):
                prepared = prepare_data(preparer, list(self._cutflows.values()))
                self.data = prepared.events
                self._cutflows |= {} if blind else {"data": prepared.cutflow}
        with problems.at():
            self._systematics = samples.systematics()
        problems.raise_any()

    def check(self) -> None:
        problems = Problems()
        for name in self._analysis.treated("profiled"):
            with problems.at(f"systematics.{name}"):
                self.samples.check_changes(name)
        problems.raise_any()

    def train(self, name: str, method: Method) -> Trained:
        samples, workers = self.samples, self._preparer.workers
        training = samples.simulation(test=False, needs=method.needs)
        began = time.perf_counter()
        upcoming = self._upcoming(method.needs)
        method.prepare(training, upcoming, workers=workers, label=f"{name}: tables")
        model = trained(self._preparer, method, training, f"{name}: training")
        seconds = time.perf_counter() - began
        test = samples.simulation(test=True, needs=method.needs)
        sections = [*method.sections(model, test), *method.comparisons(model, training, test)]
        systematics = self._systematics
        if in_situ := self._in_situ(name):
            model = in_situ.extend(model, training, method.needs)
            sections.append(in_situ.section(model, systematics, workers))
            systematics = in_situ.counted_once(systematics)
        data = self.data
        if data is not None and not model.takes_rejected:
            data = accepted(data, len(samples.expectations))
        workspace, nuisances = self._profiled(self._workspace(model, None if self.blind else data))
        files: dict[str, Saved] = {"model.json": workspace, "workspace.json": workspace}
        if isinstance(model, _SelfContained):
            files["density.json" if nuisances else "model.json"] = model
        if nuisances or not isinstance(model, _SelfContained):
            model = self._for_prepared_events(workspace)
        poi = model.parameters.poi_index
        low, high = model.parameters.lower[poi], model.parameters.upper[poi]
        spreads = {each.name: each.spread for each in nuisances}
        return Trained(
            model=model,
            # A mixture's binned form may hold over less than all the generated values.
            sources=[samples.pool(v) for v in samples.points if not nuisances or low <= v <= high],
            systematics=systematics,
            dataset=None if data is None else model.observed(data),
            files=files,
            sections=sections,
            nuisances=nuisances,
            noises={each.name: each.noise for each in nuisances},
            seconds=seconds,
            pool=samples.pool(self._analysis.parameter.reference),
            replica=partial(self._replica, name, method, training),
            trained_on=_fingerprints(model, training),
            template_noise=TemplateNoise.of(model, spreads)
            if isinstance(model, HistogramModel)
            else None,
        )

    def _in_situ(self, method: str) -> InSitu | None:
        spec = self._analysis.in_situ
        return InSitu(self._analysis, self.samples) if spec and method in spec.methods else None

    def _upcoming(self, needs: Needs) -> Iterator[Events]:
        """Every test event that a method with these needs will meet."""
        pools: list[Source | None] = [self.samples.pool(value) for value in self.samples.points]
        for each in self._systematics:
            pools += [each.up, each.down, each.nominal, *each.members]
        for pool in pools:
            parts = pool.components if isinstance(pool, Pool) else ()
            yield from (
                p.events for p in parts if p.expected and (needs.rejected or not p.rejected)
            )
        if self.data is not None:
            yield self.data

    def _replica(self, name: str, method: Method, training: Simulation, number: int) -> Likelihood:
        label = f"{name}: replica {number + 1}"
        training = replica(training, number)
        model = trained(self._preparer, method, training, label)
        if in_situ := self._in_situ(name):
            model = in_situ.extend(model, training, method.needs, number)
        if isinstance(model, _SelfContained):
            return model
        return self._for_prepared_events(self._workspace(model, None))

    def selection(self) -> list[Table]:
        expected = {name: each.yields for name, each in self.samples.expectations.items()}
        seen = None
        if self.data is not None and not self.blind:
            counts = np.bincount(self.data[ASSIGNED], self.data.weights, len(expected))
            counts = counts[: len(expected)]
            seen = dict(zip(expected, counts.tolist(), strict=True))
        pseudo = "data" not in self._cutflows
        return [cutflow_table(self._cutflows), yields_table(expected, seen, pseudo)]

    def _workspace(self, model: Likelihood, data: Events | None) -> Workspace:
        if isinstance(model, _SelfContained):
            return exported(self._preparer.cache, model, data)
        assert isinstance(model, HistogramModel)
        if data is None:
            return model.workspace
        return model.with_observations(self._for_prepared_events(model.workspace).observed(data))

    def _profiled(self, workspace: Workspace) -> tuple[Workspace, list[Nuisance]]:
        """The workspace with the relative changes that each variation makes in its bins."""
        analysis, names = self._analysis, self._analysis.treated("profiled")
        if not names:
            return workspace, []
        assert workspace.binning
        for channel in workspace.binning.channels.values():
            for name in channel.edges.keys() - analysis.observables.keys():
                raise InputError(
                    f"its bins are in {name}, which it learns, so variations cannot be filled "
                    f"into them; make {names[0]} and the other profiled systematics external"
                )
        filler = Filler(self._preparer, workspace.binning.channels, half="training")
        filled = filler.fill(names, every_value=False)
        members: dict[str, dict[str, dict[str, float]]] = {}
        for sample in analysis.samples:
            channels = filled.histograms[central_key(analysis, sample)]
            members.setdefault(SIGNAL if sample == analysis.signal else BACKGROUND, {})[sample] = {
                name: each.yields[sample] / (channels[name].total or 1.0)
                for name, each in self.samples.expectations.items()
            }
        processes = Processes(analysis, filled, members, rates=False)
        nuisances = nuisances_of(processes.uncertainties(names), processes.nominal)
        varied = with_nuisances(workspace.specification(), nuisances)
        return Workspace.of(varied, workspace.measurements[0]), nuisances

    def _for_prepared_events(self, workspace: Workspace) -> HistogramModel:
        """Prepared events know their subsample, and may have lost the columns that chose it."""
        assert workspace.binning
        channels = {
            name: replace(workspace.binning.channels[name], cut=f"{ASSIGNED} == {index}")
            for index, name in enumerate(self._analysis.subsamples)
        }
        return replace(workspace, binning=replace(workspace.binning, channels=channels)).model()


def _fingerprints(model: Likelihood, training: Simulation) -> list[Fingerprints]:
    """Those of the signal and of the background, by observables that the model's events have."""
    columns = [name for name in training.ranges if name in model.observables] or training.ranges
    signal = [part.signal for part in training.subsamples]
    background = [part.background for part in training.subsamples if part.background]
    return [
        Fingerprints.joined([Fingerprints.of(events, columns) for events in tables])
        for tables in (signal, background)
        if tables
    ]
