"""The model of a method that learns from the events of the training half."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from topstat._support.errors import InputError
from topstat.analysis.build.bootstrap import replica, resampled_pool
from topstat.analysis.build.built import Built, Saved, for_prepared_events
from topstat.analysis.build.export import Export, SelfContained
from topstat.analysis.build.in_situ import InSitu
from topstat.analysis.build.training import extended, trained
from topstat.analysis.samples.other_values import can_be_made, other_values
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.rejected import accepted
from topstat.analysis.samples.train_and_test import Samples
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import ToySource
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.nuisances import Nuisance
from topstat.histograms.shifting import with_exact_shifts
from topstat.methods.base import Method, Simulation
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.methods.nuisances.profiling import with_systematics
from topstat.model.base import Likelihood
from topstat.unbinned.mixture import Mixture


class _Taught(NamedTuple):
    """The training half's pools, from which a mixture learns its responses."""

    pools: Sequence[Pool]
    systematics: Sequence[Systematic]

    def resampled(self, number: int) -> "_Taught":
        def again(each: Systematic) -> Systematic:
            up, down, nominal = (
                resampled_pool(side, number) if isinstance(side, Pool) else None
                for side in (each.up, each.down, each.nominal)
            )
            members = [resampled_pool(m, number) for m in each.members if isinstance(m, Pool)]
            return replace(each, up=up, down=down, nominal=nominal, members=members)

        pools = [resampled_pool(each, number) for each in self.pools]
        return _Taught(pools, list(map(again, self.systematics)))


def values_of_shifts(method: Method, reference: float, generated: Sequence[float]) -> list[float]:
    """Those at which an unblinded result's external shifts may be made again.

    Long work on single events is done before the fit, so it is kept to two of them.
    """
    is_quick = type(method).prepare is Method.prepare
    return [*generated] if is_quick else other_values(reference, generated)


@dataclass(frozen=True, eq=False)
class EventBuilder:
    """A mixture profiles its systematics event by event, unless one of them needs bins.

    `systematics` are of the test half.
    If it is `blind`, the data enter `Built.dataset` and nothing else.
    """

    preparer: Preparer
    samples: Samples
    systematics: Sequence[Systematic]
    data: Events | None
    blind: bool

    def build(self, name: str, method: Method) -> tuple[Built, float]:
        """One method's likelihood, and the seconds that its training took."""
        samples, analysis, workers = self.samples, self.preparer.analysis, self.preparer.workers
        training = samples.simulation(test=False, needs=method.needs)
        began = time.perf_counter()
        taught = self._taught(name)
        upcoming = self._upcoming(name, method, taught)
        method.prepare(training, upcoming, workers=workers, label=f"{name}: tables")
        model = trained(self.preparer, method, training, f"{name}: training")
        whole = self._with_systematics(name, model, taught)
        seconds = time.perf_counter() - began
        test = samples.simulation(test=True, needs=method.needs)
        exhibits = [*method.sections(model, test), *method.comparisons(model, training, test)]
        binned, model = analysis.fitted(name) if whole is model else [], whole
        if (in_situ := InSitu.of(analysis, name)) and isinstance(model, Mixture):
            exhibits.append(in_situ.section(model, samples, self.systematics, workers))
        data = self.data
        if data is not None and not model.takes_rejected:
            data = accepted(data, len(analysis.subsamples))
        export = Export(self.preparer, samples, None if self.blind else data)
        nuisances, share = list[Nuisance](), 0.0
        if binned:
            workspace, nuisances, share = export.with_nuisances(model, name)
        elif (
            isinstance(model, Mixture)
            and taught.systematics
            and not (in_situ or analysis.parameters)
        ):
            workspace, notes = export.with_total_error(model)
            exhibits += notes
        else:
            workspace = export.plain(model)
        files: dict[str, Saved] = {"model.json": workspace, "workspace.json": workspace}
        if isinstance(model, DiscriminantModel):
            files["model.json"] = model = model.with_workspace(workspace) if binned else model
            files["workspace.json"] = model.workspace if binned else workspace
        elif isinstance(model, Mixture):
            files["density.json" if nuisances else "model.json"] = model
        if files["model.json"] is workspace:
            source = workspace.specification()
            if nuisances and (exact := with_exact_shifts(source)) is not source:
                source, files["model.json"] = exact, HistogramModel(exact)
                files["workspace.json"] = Workspace.of(exact, workspace.measurements[0])
            model = for_prepared_events(analysis, source)
        dataset = None if data is None else model.observed(data)
        again = partial(self._replica, name, method, training, taught)
        return Built(model, dataset, files, exhibits, nuisances, again, noise_share=share), seconds

    def _taught(self, method: str) -> _Taught:
        analysis = self.preparer.analysis
        names = analysis.fitted(method)
        if not names or any(analysis.systematics[name].needs_bins for name in names):
            return _Taught([], [])
        return _Taught(self.samples.pools("training"), self.samples.taught(names))

    def _with_systematics(self, method: str, model: Likelihood, taught: _Taught) -> Likelihood:
        analysis = self.preparer.analysis
        if analysis.varied_parameters and not isinstance(model, Mixture):
            raise InputError("its model is no Mixture, so it cannot learn further parameters")
        if not (taught.systematics and isinstance(model, Mixture)):
            return model
        free = [
            piece
            for name, spec in analysis.systematics.items()
            if spec.treatments(method) == {"free"}
            for piece in analysis.pieces_of(name)
        ]
        priors, varied = dict[str, float | None].fromkeys(free), analysis.varied_parameters
        values = {name: spec.values for name, spec in varied.items()}
        if in_situ := InSitu.of(analysis, method):
            priors[in_situ.name], values[in_situ.name] = in_situ.prior, in_situ.values
        cache, workers = self.preparer.cache, self.preparer.workers
        learn = partial(with_systematics, model, *taught, priors=priors, values=values)
        whole = extended(cache, model, (taught, priors, values), partial(learn, workers=workers))
        if not varied:
            return whole
        parameters = whole.parameters.with_bounds({n: spec.limits for n, spec in varied.items()})
        return whole.with_parameters(parameters.with_poi(analysis.quoted))

    def _upcoming(self, name: str, method: Method, taught: _Taught) -> Iterator[Events]:
        """Every event that the method will meet after its training."""
        pools: list[ToySource | None] = [self.samples.pool(value) for value in self.samples.points]
        pools += [*taught.pools, *self.samples.pools("test")] if taught.pools else []
        systematics, needs = [*self.systematics, *taught.systematics], method.needs
        analysis = self.preparer.analysis
        values = values_of_shifts(method, analysis.parameter.reference, self.samples.generated)
        for value in () if self.blind or self.data is None else values:
            names = [
                each for each in analysis.external(name) if can_be_made(self.preparer, each, value)
            ]
            systematics += self.samples.shifts_at(value, names)
        for each in systematics:
            pools += [*each.sides, each.nominal]
        for pool in pools:
            parts = pool.components if isinstance(pool, Pool) else ()
            yield from (
                p.events for p in parts if p.expected and (needs.rejected or not p.rejected)
            )
        if self.data is not None:
            yield self.data

    def _replica(
        self, name: str, method: Method, training: Simulation, taught: _Taught, number: int
    ) -> Likelihood:
        analysis, training = self.preparer.analysis, replica(training, number)
        model = trained(self.preparer, method, training, f"{name}: replica {number + 1}")
        model = self._with_systematics(name, model, taught.resampled(number))
        if isinstance(model, SelfContained):
            return model
        workspace = Export(self.preparer, self.samples, None).plain(model)
        return for_prepared_events(analysis, workspace.specification())
