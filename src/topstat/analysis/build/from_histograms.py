"""Samples kept as histograms: all the simulation is in the templates, and toys are per bin."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.build.base import Saved, Study, Trained, data_input, prepare_data
from topstat.analysis.build.binnings import choose_binnings, holds_out
from topstat.analysis.config.problems import Problems
from topstat.analysis.samples.cutflow import cutflow_table, yields_table
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.histograms import Channels
from topstat.analysis.samples.preparer import Prepared, Preparer
from topstat.analysis.samples.processes import Processes, central_key
from topstat.analysis.samples.ready_made import check_inputs, read_binned
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import OwnModel
from topstat.ensembles.template_noise import TemplateNoise
from topstat.histograms.building import Sample, build_workspace, build_workspaces
from topstat.histograms.changes import Change, expected_by_channel, transferred
from topstat.histograms.histogram import GROUPS, Histogram
from topstat.histograms.morphing import Morph
from topstat.histograms.noise import Noise, noise_of
from topstat.histograms.nuisances import nuisances_of
from topstat.methods.base import Method
from topstat.methods.morphing_test import morphing_section
from topstat.methods.template import Template
from topstat.model.binned.model import BinnedModel
from topstat.plotting.tables import Table


class HistogramStudy(Study):
    """Memory and the toys' time depend on the bins, and not on the number of events."""

    def __init__(self, preparer: Preparer, method: Template, *, blind: bool = False) -> None:
        self._preparer, self._analysis, self.blind = preparer, preparer.analysis, blind
        analysis, self._method = self._analysis, method
        check_inputs(analysis)
        binnings, held_out = choose_binnings(preparer, method), holds_out(analysis, method)
        self._filler = Filler(preparer, binnings, "test" if held_out else None)
        share = analysis.ensemble.test_fraction if held_out else 1.0
        self._filled = filled = self._filler.fill(analysis.systematics)
        self._cutflows = {
            n: dict(filled.cutflows[n]) for n in analysis.samples if n in filled.cutflows
        }
        members: dict[str, dict[str, dict[str, float]]] = {}
        problems = Problems()
        for name, spec in analysis.samples.items():
            with problems.at(f"samples.{name}"):
                Prepared.check_cutflow(self._cutflows.get(name, {}))
                if central_key(analysis, name) not in filled.histograms:
                    raise InputError(f"it has no event at {analysis.parameter.reference:g}")
            factors = dict.fromkeys(analysis.subsamples, spec.scale / share)
            members.setdefault(spec.merge or name, {})[name] = factors
        problems.raise_any()
        self._processes = Processes(analysis, filled, members, rates=True)
        for name in analysis.subsamples:
            if not any(each[name].values.any() for each in self._processes.nominal.values()):
                problems.add(f"subsamples.{name}: is empty in every sample; loosen or remove it")
        problems.raise_any()
        self._signal = analysis.samples[analysis.signal].merge or analysis.signal
        self._samples = {name: self._sample(name) for name in members}
        with located("data"):
            self._observed = self._observations()

    def check(self) -> None:
        with located("methods.template"):
            self.train("template", self._method)

    def train(self, name: str, method: Method) -> Trained:
        analysis, parameter, nominal = (
            self._analysis,
            self._analysis.parameter,
            self._processes.nominal,
        )
        profiled = self._processes.uncertainties(analysis.treated("profiled"))
        nuisances = nuisances_of(profiled, nominal)
        inputs = self._samples, None if self.blind else self._observed, nuisances
        build = partial(
            build_workspace,
            poi=parameter.name,
            start=parameter.reference,
            bounds=parameter.bounds,
            weighted=self.data is not None or None,
        )
        workspace = build(*inputs)
        model = with_data = workspace.model()
        if self.blind:
            with_data = build(self._samples, self._observed, nuisances).model()
        files: dict[str, Saved] = {"model.json": workspace, "workspace.json": workspace}
        morph, spreads = (
            self._samples[self._signal].histograms,
            {n.name: n.spread for n in nuisances},
        )
        spreads |= {parameter.name: morph.slope_spread} if isinstance(morph, Morph) else {}
        template_noise = TemplateNoise.of(model, spreads)
        external = list(self._external(model, template_noise))
        trained = Trained(
            model=model,
            sources=[OwnModel({parameter.name: value}) for value in self._points(model)],
            systematics=[systematic for _, systematic, _ in external],
            dataset=None if self._observed is None else with_data.observed(),
            files=files,
            sections=[],
            calibrate=False,
            template_noise=template_noise,
            nuisances=nuisances,
            owners={systematic.name: owner for owner, systematic, _ in external},
            noises={each.name: each.noise for each in nuisances}
            | {systematic.name: noise for _, systematic, noise in external},
        )
        if parameter.strength:
            return trained
        for value, each in build_workspaces(*inputs).items():
            files[f"workspaces/{value:g}.json"] = each
        section = morphing_section(self._samples, analysis.labels)
        return replace(trained, sections=[section], tables=section.test.tables())

    def selection(self) -> list[Table]:
        nominal, data = self._processes.nominal, self._analysis.data
        expected = {
            channel: {name: each[channel].total for name, each in nominal.items()}
            for channel in self._analysis.subsamples
        }
        shown = None if self.blind else self._observed
        seen = None if shown is None else {c: h.total for c, h in shown.items()}
        cutflow = [cutflow_table(self._cutflows)] if self._cutflows else []
        if self._filler.half:
            note = "Cuts or bins are chosen on other simulated events than these held-out ones."
            cutflow = [replace(table, note=f"{table.note} {note}".strip()) for table in cutflow]
        return [*cutflow, yields_table(expected, seen, bool(data and data.pseudo is not None))]

    def _sample(self, process: str) -> Sample:
        analysis, parameter = self._analysis, self._analysis.parameter
        specs = [analysis.samples[name] for name in self._processes.members[process]]
        if any((s.role, s.normfactors) != (specs[0].role, specs[0].normfactors) for s in specs):
            raise InputError(
                f"the samples merged into {process} need the same role and normfactors"
            )
        factors, histograms = list(specs[0].normfactors), self._processes.nominal[process]
        statistics = any(spec.statistics for spec in specs)
        if process != self._signal or parameter.strength:
            factors += [parameter.name] * (process == self._signal)
            return Sample(histograms, factors, statistics=statistics)
        if not self._method.rate and "normfactors" not in specs[0].model_fields_set:
            factors = [f"{process}_norm"]
        nodes = {
            key.value: self._processes.merged(process, {key.sample: channels})
            for key, channels in self._filled.histograms.items()
            if key.sample == analysis.signal and key.value is not None
        }
        with located(f"samples.{analysis.signal}"):
            morph = self._method.morph(parameter.name, parameter.reference, nodes)
        return Sample(morph, factors, statistics=statistics)

    def _observations(self) -> Channels | None:
        analysis, spec, binnings = self._analysis, self._analysis.data, self._filler.binnings
        if spec is None:
            return None
        if spec.pseudo is not None:
            return self._pseudo_data(spec.pseudo)
        if analysis.has_histograms(spec):
            total: Channels = {}
            files = data_input(analysis)
            for source in self._preparer.sources(files):
                found = read_binned(self._preparer, source, files, "data", None, binnings)
                total = {c: total[c] + each if total else each for c, each in found.items()}
            return total
        prepared = prepare_data(self._preparer, list(self._cutflows.values()))
        self.data = prepared.events
        self._cutflows |= {} if self.blind else {"data": prepared.cutflow}
        places = self._filler.place(prepared.events)
        return {name: place.histogram(with_variances=True) for name, place in places.items()}

    def _pseudo_data(self, truth: float) -> Channels:
        morph, nominal = self._samples[self._signal].histograms, self._processes.nominal
        if isinstance(morph, Morph) and truth not in morph.nodes:
            listed = ", ".join(f"{value:g}" for value in morph.values)
            raise InputError(f"pseudo: no sample has {truth:g}; the choices are {listed}")
        signal = (
            morph.nodes[truth]
            if isinstance(morph, Morph)
            else {c: h * truth for c, h in morph.items()}
        )
        rng = np.random.default_rng(self._analysis.ensemble.seed)
        expected = expected_by_channel(nominal | {self._signal: signal})
        return {
            name: Histogram(binning, rng.poisson(np.maximum(expected[name], 0)).astype(np.float64))
            for name, binning in self._filler.binnings.items()
        }

    def _points(self, model: BinnedModel) -> list[float]:
        morph, analysis = self._samples[self._signal].histograms, self._analysis
        inner = morph.values[1:-1] if isinstance(morph, Morph) else []
        points = sorted({*(analysis.ensemble.points or inner), analysis.parameter.reference})
        with located("ensemble.points"):
            for value in points:
                model.parameters.values({analysis.parameter.name: value})
        return points

    def _external(
        self, model: BinnedModel, templates: TemplateNoise | None
    ) -> Iterator[tuple[str, Systematic, Noise]]:
        """Each piece of each external systematic: the model's expectation, changed by it."""
        analysis, nominal = self._analysis, self._processes.nominal
        yields = model.yields(model.parameters.start)
        for uncertainty in self._processes.uncertainties(analysis.treated("external")):
            spec = analysis.systematics[uncertainty.name]
            for name, changes in uncertainty.components(nominal).items():
                sources = [
                    replace(self._source(yields, change), templates=templates) for change in changes
                ]
                shift = spec.shift(name, sources, self._source(yields, {}))
                yield uncertainty.name, shift, noise_of(changes, nominal)

    def _source(
        self, yields: Mapping[str, Mapping[str, np.ndarray]], change: Change
    ) -> ExpectedCounts:
        counts = {channel: np.sum(list(each.values()), axis=0) for channel, each in yields.items()}
        spread = {channel: np.zeros((GROUPS, len(each))) for channel, each in counts.items()}
        for (process, channel), rows in change.items():
            own = self._processes.nominal[process][channel].values
            moved = transferred(rows, own, yields[channel][process])
            counts[channel] += moved[0]
            spread[channel] += moved[1:]
        return ExpectedCounts(counts, spread=spread if change else None)
